"""Interoperability with the Axelrod library."""

import math
import pickle

import numpy as np
import pytest

from neat_gym import NeatAgent
from neat_gym.envs.multiagent.single_agent import play_match
from neat_gym.games import axelrod_player
from neat_gym.games.dilemma.env import DilemmaEnv
from neat_gym.games.dilemma.machines import get_classic_strategies
from neat_gym.games.dilemma.rules import DilemmaRules

pytestmark = pytest.mark.extras

TURNS = 50
AXELROD_NAMES = {
    "always_cooperate": "Cooperator",
    "always_defect": "Defector",
    "tit_for_tat": "TitForTat",
    "suspicious_tit_for_tat": "SuspiciousTitForTat",
    "tit_for_two_tats": "TitFor2Tats",
    "grudger": "Grudger",
    "win_stay_lose_shift": "WinStayLoseShift",
}


@pytest.fixture(scope="module")
def axl():
    import axelrod

    return axelrod


def play_axelrod_match(axl, player, opponent):
    match = axl.Match((player, opponent), TURNS, seed=0, match_attributes={"length": math.inf})
    match.play()
    return match.final_score()


def play_env_match(env, player, opponent):
    return play_match(env, env.resolve_player(player), env.resolve_player(opponent), seed=0)


def test_deterministic_classics_score_as_in_axelrod(axl):
    env = DilemmaEnv(turns=TURNS)
    for name, axelrod_name in AXELROD_NAMES.items():
        for opponent in [*AXELROD_NAMES.values(), "Prober", "CyclerCCD", "Gradual", "EvolvedANN5"]:
            player_class = getattr(axl, axelrod_name)
            expected = play_axelrod_match(axl, player_class(), getattr(axl, opponent)())
            assert play_env_match(env, name, f"axelrod:{opponent}") == expected


def test_stochastic_classics_have_axelrod_probabilities(axl):
    from neat_gym.games.dilemma.axelrod_tables import convert_strategies

    machines = convert_strategies(("axelrod:GTFT", "axelrod:ZDExtort2"), DilemmaRules())
    for machine, name in zip(machines, ("generous_tit_for_tat", "extortioner"), strict=True):
        assert machine.cooperation == pytest.approx(get_classic_strategies()[name].cooperation)


def test_deterministic_tables_convert_exactly(axl):
    from neat_gym.games.dilemma.axelrod_players import AxelrodOpponent
    from neat_gym.games.dilemma.axelrod_tables import convert_table_player

    env = DilemmaEnv(noise=0.1, turns=60)
    checked_count = 0
    for strategy in axl.short_run_time_strategies:
        player = AxelrodOpponent.from_strategy(strategy, env.rules)
        machine = convert_table_player(player.clone_player())
        if machine and set(machine.cooperation) <= {0, 1}:
            checked_count += 1
            assert play_env_match(env, machine, "random") == play_env_match(env, player, "random")
    assert checked_count > 20


@pytest.mark.parametrize("name", ["Grudger", "CyclerCCCD", "HardTitForTat"])
def test_approximation_matches_a_strategy_with_short_memory(axl, name):
    from neat_gym.games.dilemma.axelrod_tables import convert_strategies

    env = DilemmaEnv()

    def compute_mean_score(opponent):
        classics = get_classic_strategies()
        return np.mean([play_env_match(env, classic, opponent)[0] / 200 for classic in classics])

    (approximation,) = convert_strategies((f"axelrod:{name}",), env.rules)
    expected = compute_mean_score(f"axelrod:{name}")
    assert compute_mean_score(approximation) == pytest.approx(expected, abs=0.1)


def test_recurrent_champion_plays_in_axelrod_tournaments(axl, tmp_path):
    agent = NeatAgent.selfplay(
        "prisoners-dilemma", seed=0, recurrent=True, add_link_rate=1, opponents="axelrod:Prober"
    )
    agent.learn(generations=5).save(tmp_path / "champion.json")
    player = axelrod_player(tmp_path / "champion.json")
    env = DilemmaEnv(turns=TURNS)
    for opponent in (axl.Prober(), axl.Alternator(), axl.Prober()):
        assert play_axelrod_match(axl, player, opponent) == play_env_match(env, agent, opponent)
    players = [pickle.loads(pickle.dumps(player)), axelrod_player(agent, "copy"), axl.Alternator()]
    results = axl.Tournament(players, turns=20, repetitions=1).play(progress_bar=False)
    assert results.scores[0] == results.scores[1]
    assert {axelrod_player(agent).name, "copy"} < set(results.ranked_names)


def test_different_champions_have_different_names(axl):
    first, second = (NeatAgent.selfplay("prisoners-dilemma", seed=seed) for seed in (0, 1))
    players = [axelrod_player(agent) for agent in (first, first, second)]
    assert sorted(axl.MoranProcess(players).population_distribution().values()) == [1, 2]
