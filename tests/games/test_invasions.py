import csv

import numpy as np
import pytest

from neat_gym import NeatAgent, NeatGymError
from neat_gym.envs.multiagent.single_agent import play_match
from neat_gym.games import invasion
from neat_gym.games.dilemma.env import DilemmaEnv
from neat_gym.games.dilemma.machines import get_classic_strategies

DETERMINISTIC_CLASSICS = [
    name for name, machine in get_classic_strategies().items() if set(machine.cooperation) <= {0, 1}
]


def create_agent(invader, **settings):
    defaults = {"population_size": 40, "species_target": 1, "opponents": [], "hall_of_fame": 0}
    return NeatAgent.selfplay(
        "prisoners-dilemma", seed=0, workers=1, invaders=[invader], **defaults | settings
    )


def train_uniform_population(name, **settings):
    return create_agent(name, invader_share=1, **settings).learn(generations=1)


@pytest.mark.parametrize("name", DETERMINISTIC_CLASSICS)
def test_classic_genome_plays_as_its_machine(name):
    agent = train_uniform_population(name)
    env = DilemmaEnv()
    script = "CCDCDDDCC"
    next_turns = [*range(1, len(script)), 0]
    opponent = env.resolve_player(
        {turn: [move, next_turns[turn], next_turns[turn]] for turn, move in enumerate(script)}
    )

    def record_actions(player):
        play_match(env, env.resolve_player(player), opponent, seed=0)
        return env.game.action_log

    assert record_actions(agent) == record_actions(name)
    assert agent.history[0].judged[f"like_{name}"] == 1


@pytest.mark.figures
def test_history_shows_defectors_invading_cooperators(tmp_path):
    train_uniform_population("always_cooperate").save(tmp_path / "cooperator.json")
    run_directory = tmp_path / "run"
    agent = create_agent(
        "always_defect",
        run_dir=run_directory,
        invasion_generation=2,
        start_from=[tmp_path / "cooperator.json"],
        peers=8,
        weight_mutation_rate=0,
    ).learn(generations=6)
    with (run_directory / "history.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["invader_1"]) for row in rows[:3]] == [0, 0, 0.1]
    assert float(rows[-1]["invader_1"]) == 1
    assert float(rows[0]["share_CC"]) > 0.9
    assert float(rows[-1]["share_DD"]) > 0.9
    assert {record.stock for record in agent.census} == {1}
    assert (run_directory / "shares.png").exists()


@pytest.mark.parametrize(
    ("name", "noise", "expected", "tolerance"),
    [
        ("suspicious_tit_for_tat", 0, [0, 0, 1, 0], 0),
        ("always_cooperate", 0.1, [0.81, 0.18, 0.01, 0.9], 0.03),
    ],
)
def test_outcome_fractions(name, noise, expected, tolerance):
    metrics = train_uniform_population(name, env_kwargs={"noise": noise}).history[0].judged
    columns = ("share_CC", "share_CD", "share_DD", "cooperation_rate")
    assert [metrics[column] for column in columns] == pytest.approx(expected, abs=tolerance)


def test_champion_file_invades_and_is_copied_to_the_run_directory(tmp_path):
    path = tmp_path / "grudger.json"
    train_uniform_population("grudger").save(path)
    create_agent(str(path), invasion_generation=2, run_dir=tmp_path / "run").learn(generations=1)
    path.unlink()
    resumed = NeatAgent.resume(tmp_path / "run").learn(generations=2)
    assert resumed.history[2].judged["invader_1"] == 0.1


def test_unsupported_invasions_raise():
    with pytest.raises(NeatGymError, match="cannot move by chance"):
        create_agent("extortioner").learn(generations=1)
    with pytest.raises(NeatGymError, match="weight_search"):
        create_agent("grudger", weight_search="adaptive")


def test_fixation_probability_matches_a_simulated_moran_process():
    size = 8
    result = invasion("tit_for_tat", "always_defect", count=2, size=size, env_kwargs={"turns": 10})
    rng = np.random.default_rng(0)
    invaders = np.full(20_000, 2)
    while (is_running := (invaders > 0) & (invaders < size)).any():
        residents = size - invaders
        invader_fitness = invaders * np.exp(((invaders - 1) * 3 + residents * 0.9) / (size - 1))
        resident_fitness = residents * np.exp((invaders * 1.4 + (residents - 1)) / (size - 1))
        birth_probabilities = invader_fitness / (invader_fitness + resident_fitness)
        is_invader_birth = rng.random(len(invaders)) < birth_probabilities
        is_invader_death = rng.random(len(invaders)) < invaders / size
        invaders[is_running & is_invader_birth] += 1
        invaders[is_running & is_invader_death] -= 1
    assert result.takeover == pytest.approx((invaders == size).mean(), abs=0.015)
    assert result.spreads
    assert result.by_drift == 0.25
