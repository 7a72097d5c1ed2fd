"""Games with teams, several roles, and players that join late or leave early."""

from runpy import run_path

import numpy as np
import pettingzoo
import pytest
from toy_games import (
    CoordinationGame,
    RockPaperScissors,
    SimultaneousGame,
    StaggeredPlayersGame,
    TwoRoleGame,
)

from neat_gym import Config, NeatAgent, NeatGymError
from neat_gym.envs.multiagent.single_agent import SingleAgentEnv, play_match
from neat_gym.envs.multiagent.structure import GameStructure
from neat_gym.games import DilemmaGame, GameEnv, TicTacToeGame, tournament
from neat_gym.games.terminal import play_in_terminal
from neat_gym.training.match_validation import run_validation

HUNTERS = ("hunter_0", "hunter_1")


def create_connect_four():
    return pettingzoo.make("aec", "classic/connect_four-v3")


def create_two_role_agent(run_directory, workers):
    return NeatAgent.selfplay(TwoRoleGame, seed=0, workers=workers, run_dir=run_directory)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("two_roles") / "run"


@pytest.fixture(scope="module")
def two_role_agent(run_directory):
    """An agent that is trained to optimality, and saved in `run_directory`."""
    return create_two_role_agent(run_directory, workers=1).learn(generations=7)


@pytest.mark.parametrize(
    ("create_game", "role_count", "teams", "needs_mixed_strategy"),
    [
        (TwoRoleGame, 2, (HUNTERS,), False),
        (CoordinationGame, 1, (CoordinationGame.possible_agents,), False),
        (StaggeredPlayersGame, 1, (), False),
        (RockPaperScissors, 1, (), True),
        (TicTacToeGame, 1, (), False),
        (create_connect_four, 1, (), False),
        (lambda: DilemmaGame(end_chance=0.1), 1, (), True),
    ],
)
def test_game_structure_is_inferred(create_game, role_count, teams, needs_mixed_strategy):
    structure = GameStructure.from_env(SingleAgentEnv(create_game()), Config())
    assert len(structure.roles) == role_count
    assert structure.teams == teams
    assert structure.needs_mixed_strategy == needs_mixed_strategy


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"roles": [["hunter_0", "hunter_1"]]}, "leaves out"),
        ({"roles": [["hunter_0", "hare"], ["hunter_1"]]}, "differ in their spaces"),
        ({"teams": [["hunter_0", "hunter1"]]}, "Did you mean 'hunter_1'"),
    ],
)
def test_invalid_roles_and_teams_raise(settings, message):
    with pytest.raises(NeatGymError, match=message):
        NeatAgent.selfplay(TwoRoleGame, workers=1, **settings).learn(generations=1)


def test_players_that_join_late_or_leave_early_get_correct_returns():
    env = SingleAgentEnv(StaggeredPlayersGame())
    expected = {"a": 2, "b": 3, "c": 6, "d": 0}
    for seed, name in enumerate(expected):
        player_return, opponent_return = play_match(env, env.opponent, env.opponent, seed=seed)
        assert player_return == expected[name]
        assert opponent_return == pytest.approx((11 - expected[name]) / 3)
    agent = NeatAgent.selfplay(
        StaggeredPlayersGame, seed=0, workers=1, episodes=1, population_size=4
    ).learn(generations=2)
    assert {name: agent.evaluate(2, player=name).mean for name in expected} == expected


def test_team_plays_and_is_scored_together():
    agent = NeatAgent.selfplay(CoordinationGame, seed=0, workers=1).learn(generations=6)
    assert agent.evaluate(20).mean == 4


def test_every_role_learns_and_one_file_holds_all(two_role_agent, run_directory, tmp_path):
    columns = two_role_agent.history[-1].judged
    assert (columns["role_hunter"], columns["role_hare"]) == (8, 4)
    loaded = NeatAgent.load(run_directory, TwoRoleGame, workers=1)
    assert loaded.evaluate(20).mean == 8
    assert loaded.evaluate(20, player="hare").mean == 4
    assert loaded.predict([1, -1], player="hunter_1")[0] == 1
    assert loaded.predict([[-1], [1]], player="hare")[0].tolist() == [0, 2]
    loaded.export(tmp_path / "hare.py", player="hare")
    assert run_path(str(tmp_path / "hare.py"))["act"]([1])[0] == 2
    with pytest.raises(NeatGymError, match="hunter_0, hunter_1, hare"):
        loaded.predict([1, 1])
    with pytest.raises(NeatGymError, match="Did you mean 'hare'"):
        loaded.predict([1], player="hair")


def test_loaded_champion_continues_training_all_roles(two_role_agent, run_directory):
    loaded = NeatAgent.load(run_directory, TwoRoleGame, workers=1)
    assert loaded.learn(generations=0).evaluate(20, player="hare").mean == 4
    assert loaded.learn(generations=1).evaluate(20, player="hare").mean == 4
    assert loaded.num_timesteps < 1.5 * two_role_agent.num_timesteps


@pytest.mark.figures
def test_role_scores_are_plotted(tmp_path):
    create_two_role_agent(tmp_path, workers=1).learn(generations=1)
    assert (tmp_path / "judges.png").exists()


def test_roles_are_reproducible_across_workers_and_resume(two_role_agent, tmp_path):
    create_two_role_agent(tmp_path, workers=2).learn(generations=3)
    resumed = NeatAgent.resume(tmp_path, TwoRoleGame, workers=1).learn(generations=2)
    assert resumed.history == two_role_agent.history[:5]


@pytest.mark.usefixtures("two_role_agent")
def test_champion_with_roles_plays_in_tournaments_and_the_terminal(run_directory, capsys):
    standings = tournament({"champion": run_directory, "random": "random"}, TwoRoleGame, matches=12)
    assert standings.names == ["champion", "random"]
    env = GameEnv(TwoRoleGame())
    play_in_terminal(env, run_directory, seat="hare", seed=0, read_input=lambda prompt: "2")
    assert "You lose: 0 to 8." in capsys.readouterr().out


def test_function_opponent_must_be_passed_again_on_resume(tmp_path):
    def play_rock(observation):
        return 0

    settings = {"opponents": [play_rock], "peers": 0, "hall_of_fame": 0, "teams": [], "workers": 2}
    agent = NeatAgent.selfplay(
        RockPaperScissors, seed=0, run_dir=tmp_path, population_size=8, **settings
    )
    agent.learn(generations=2)
    with pytest.raises(NeatGymError, match=r"function play_rock.* code"):
        NeatAgent.resume(tmp_path, RockPaperScissors).learn(generations=1)
    resumed = NeatAgent.resume(tmp_path, RockPaperScissors, workers=1, opponents=[play_rock])
    assert resumed.learn(generations=1).generation == 3
    standings = tournament([play_rock, lambda observation, mask: 1], RockPaperScissors, matches=2)
    assert standings.names == ["<lambda>", "play_rock"]


@pytest.mark.extras
def test_mpe_game_trains_by_name_and_records_a_replay(tmp_path):
    agent = NeatAgent.selfplay("simple_tag", seed=0, workers=1).learn(generations=1)
    agent.replay(tmp_path / "tag.gif", player="agent_0")
    assert (tmp_path / "tag.gif").stat().st_size > 10_000
    assert np.ndim(agent.predict(np.zeros(14), player="agent_0")[0]) == 0


@pytest.mark.parametrize("target", [100, None])
def test_finished_generation_is_kept_if_time_runs_out_during_validation(target, monkeypatch):
    class NoisyTeamGame(SimultaneousGame):
        length = 4

        def get_observation(self, agent):
            return np.float32(self.signs)

        def compute_rewards(self, actions):
            reward = np.equal([actions["a"], actions["b"]], 1 + self.signs).sum()
            return dict.fromkeys(actions, reward + self.rng.normal())

    delays = []

    def run_slow_validation(policy, context):
        if context.runner.budget.max_steps == np.inf:  # The limits have been suspended.
            delays.append(1000)
        return run_validation(policy, context)

    monkeypatch.setattr("neat_gym.training.roles.run_validation", run_slow_validation)
    monkeypatch.setattr("neat_gym.rollout.budget.monotonic", lambda: sum(delays))
    players = {"roles": [["a"], ["b"]], "teams": [["a", "b"]]}
    agent = NeatAgent.selfplay(NoisyTeamGame, seed=0, workers=1, population_size=10, **players)
    agent.learn(generations=1, time_limit=60, target=target)
    assert delays
    assert agent.generation == 1
