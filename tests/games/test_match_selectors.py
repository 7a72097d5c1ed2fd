"""A game's champion is selected against the population, and scored on separate matches."""

import pytest
from strategic_games import OBSERVATION, CompiledPriceWar, PriceWar, TravelersDilemma
from toy_games import RockPaperScissors, TwoRoleGame

from neat_gym import NeatAgent
from neat_gym.rollout.seeds import SeedStream, get_episode_seeds

FIRMS = ("firm_0", "firm_1")
SMALL_RUN = {"workers": 1, "episodes": 1, "population_size": 12}


class SharedRewardGame(TwoRoleGame):
    """All three players get the sum, so one role's score depends on the other role's champion."""

    def compute_rewards(self, actions):
        rewards = super().compute_rewards(actions)
        return dict.fromkeys(rewards, rewards["hunter_0"] + rewards["hare"])


@pytest.fixture(scope="module")
def compiled_agent():
    # Its selection rounds are further apart, so it needs more generations.
    return NeatAgent.selfplay(CompiledPriceWar, seed=0, workers=1).learn(generations=40)


def assert_stays_at_equilibrium(agent, max_action, player=None):
    for _ in range(5):
        agent.learn(generations=1)
        assert agent.predict(OBSERVATION, player=player)[0] <= max_action


def assert_validation_matches_evaluate(agent):
    # The validation returns of a role other than the first have no public accessor. The last role
    # is validated last in a generation, so its score is up to date.
    role = agent._run.state.role_states[-1]
    player = role.players[0] if agent._run.state.roles else None
    expected = role.champion_state.champion.validation_returns.tolist()
    seed = get_episode_seeds(SeedStream.SELECTION, role.generation.seed, 1, draw=1)[0]
    assert len(expected) >= 8
    assert agent.evaluate(len(expected), seed, player=player).returns == expected


@pytest.mark.parametrize(
    ("game", "population_size", "max_action"),
    [
        (PriceWar, 12, 1),
        pytest.param(TravelersDilemma, "auto", 0, marks=pytest.mark.slow),
        pytest.param(PriceWar(("a", "b", "c")), 12, 1, marks=pytest.mark.slow),
    ],
)
@pytest.mark.filterwarnings("ignore:Some players' rewards correlate")
def test_champion_stays_at_equilibrium(game, population_size, max_action):
    settings = SMALL_RUN | {"population_size": population_size}
    agent = NeatAgent.selfplay(game, seed=0, **settings).learn(generations=12)
    assert_stays_at_equilibrium(agent, max_action)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Some players' rewards correlate")
def test_role_champion_stays_at_equilibrium():
    roles = [FIRMS[:1], FIRMS[1:]]
    agent = NeatAgent.selfplay(
        PriceWar, seed=0, workers=1, population_size=12, critic=False, roles=roles
    )
    assert_stays_at_equilibrium(agent.learn(generations=10), max_action=1, player=FIRMS[0])


@pytest.mark.slow
def test_compiled_champion_stays_at_equilibrium(compiled_agent):
    assert_stays_at_equilibrium(compiled_agent, max_action=1)


@pytest.mark.parametrize("game", [PriceWar, RockPaperScissors, TwoRoleGame, SharedRewardGame])
def test_reported_score_equals_evaluate_on_validation_seeds(game):
    agent = NeatAgent.selfplay(game, seed=1, **SMALL_RUN).learn(generations=4)
    assert_validation_matches_evaluate(agent)


@pytest.mark.slow
def test_compiled_game_score_equals_evaluate_on_validation_seeds(compiled_agent):
    assert_validation_matches_evaluate(compiled_agent)


def test_dilemma_reports_match_count_and_opponents():
    agent = NeatAgent.selfplay("prisoners-dilemma", seed=0, workers=1, env_kwargs={"turns": 10})
    row = agent.learn(generations=1).history[-1]
    assert row.validated_episodes == 11 * 16
    assert "against itself and classics" in row.validated_on
