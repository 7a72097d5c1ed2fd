from dataclasses import replace
from itertools import combinations

import gymnasium as gym
import numpy as np
import pytest
import reference
from self_play_helpers import InspectableAgent

from neat_gym import NeatAgent, NeatGymError
from neat_gym.envs.multiagent.single_agent import play_match
from neat_gym.games import Character, GameEnv, describe, tournament
from neat_gym.games.dilemma.champions import DilemmaChampion, create_network_player
from neat_gym.games.dilemma.character import find_nearest_classics, get_classic_cooperation_rates
from neat_gym.games.dilemma.env import DilemmaEnv
from neat_gym.games.dilemma.machines import get_classic_strategies
from neat_gym.games.dilemma.matches import play_compiled_matches
from neat_gym.games.dilemma.rules import FEATURES
from neat_gym.nn.batch import build_network_batch
from neat_gym.nn.genomes import NODE
from neat_gym.nn.threads import ThreadPool
from neat_gym.policy.policy import Policy
from neat_gym.policy.spaces import Choices
from neat_gym.rollout.requests import RolloutRequest

ENV_ID = "neat_gym/PrisonersDilemma-v0"


def play_env_match(player, opponent, **rules):
    env = DilemmaEnv(**rules)
    return play_match(env, env.resolve_player(player), env.resolve_player(opponent), seed=0)


def run_kernel(request, env):
    payoffs = env.rules.payoffs
    return play_compiled_matches(request, env.rules, payoffs=payoffs, threads=ThreadPool(1))


def create_linear_champion(**weights_by_input):
    """Return a champion that defects if the weighted sum of the named inputs is positive."""
    champion = NeatAgent.selfplay("prisoners-dilemma", workers=1).saved_champion()
    genome = champion.policy.genome
    input_names = [name.replace(" ", "_") for name in DilemmaEnv().observation_names]
    is_defect_gene = genome.genes["target"] == len(input_names) + 1
    weights = np.zeros(len(genome.genes))
    for name, weight in weights_by_input.items():
        source = NODE if name == "bias" else input_names.index(name)
        weights[is_defect_gene & (genome.genes["source"] == source)] = weight
    return replace(champion, policy=replace(champion.policy, genome=genome.with_weights(weights)))


def test_tit_for_tat_against_always_defect():
    assert play_env_match("tit_for_tat", "always_defect", turns=10) == (9, 14)
    payoffs = (4, -1, 6, 0)
    assert play_env_match("tit-for-tat", "always_defect", turns=10, payoffs=payoffs) == (-1, 6)


@pytest.mark.parametrize("tit_for_tat", [[1, 0, 1, 0], lambda observation: int(observation[1] < 0)])
def test_tables_and_functions_are_opponents(tit_for_tat):
    alternator = {"even": ["C", "odd", "odd"], "odd": ["D", "even", "even"]}
    assert play_env_match(tit_for_tat, alternator, turns=4) == (3 + 0 + 5 + 0, 3 + 5 + 0 + 5)


def test_observation_matches_the_documentation():
    env = gym.make(ENV_ID, opponent="suspicious_tit_for_tat", memory=2)
    assert not env.reset()[0].any()
    for action in (0, 1, 1):  # The opponent plays D, C, D.
        observation, *_ = env.step(action)
    expected = [-1, -1, -1, 1, -1 / 3, -1 / 3, 0.36, 0.36, -1, 1, 0.2, -0.2, -0.168, 10 / 13]
    assert observation == pytest.approx(expected)
    assert gym.make(ENV_ID, memory=1, features=[]).reset()[0].shape == (2,)


def test_noise_and_end_chance_have_their_rates():
    env = DilemmaEnv(noise=0.1, end_chance=0.05, turns=10_000)
    cooperator = env.resolve_player("always_cooperate")
    match_count = 300
    actions = []
    for seed in range(match_count):
        play_match(env, cooperator, cooperator, seed=seed)
        actions += env.game.action_log
    assert len(actions) / match_count == pytest.approx(20, rel=0.15)
    assert np.mean(actions, axis=0) == pytest.approx([0.1, 0.1], abs=0.015)


@pytest.mark.parametrize(
    ("env_kwargs", "message"),
    [
        ({"payoffs": (3, 0, 7, 1)}, "no dilemma"),
        ({"payoffs": (3, 1, 5, 0)}, "no dilemma"),
        ({"payoffs": 3}, "four numbers"),
        ({"noise": 2}, "from 0 to 1"),
        ({"memory": 0}, "from 1 to 100"),
        ({"features": ["their_cooperatoin"]}, "Did you mean 'their_cooperation'"),
        ({"features": 5}, "no feature 5"),
        ({"opponent": "titfortat"}, "Did you mean 'tit_for_tat'"),
        ({"opponent": [1, 0]}, "4 or 5 numbers"),
        ({"opponent": {"a": ["C", "a", "b"]}}, "maps each state"),
    ],
)
def test_invalid_rules_raise(env_kwargs, message):
    with pytest.raises(NeatGymError, match=message):
        NeatAgent(ENV_ID, env_kwargs=env_kwargs)


@pytest.mark.parametrize("recurrent", [False, True])
def test_compiled_matches_equal_env_matches(recurrent):
    env = DilemmaEnv(turns=30)
    spec = NeatAgent(ENV_ID, workers=1).saved_champion().policy.spec
    genomes, _ = reference.create_mutated_genomes(5, n_inputs=14, recurrent=recurrent)
    players = [create_network_player(Policy(genomes.take([index]), spec)) for index in range(5)]
    classics = get_classic_strategies().values()
    machines = [machine for machine in classics if set(machine.cooperation) <= {0, 1}]
    opponents = machines * 3 + players  # The machines need more than one tile of 16 matches.
    request = RolloutRequest(
        build_network_batch(genomes),
        spec,
        seeds=range(len(opponents)),
        return_cutoffs=(30,),
        opponents=opponents,
    )
    result = run_kernel(request, env)
    assert result.step_count == 30 * result.returns.size
    for player, returns in zip(players, result.returns.tolist(), strict=True):
        expected = {
            opponent: play_match(env, player, opponent, seed=0)[0]
            for opponent in machines + players
        }
        assert returns == [expected[opponent] for opponent in opponents]
        # A player in both seats has a separate recurrent state in each.
        copy = replace(player, policy=replace(player.policy))
        assert play_match(env, player, player, seed=0) == play_match(env, player, copy, seed=0)


def test_compiled_matches_have_the_env_noise_and_lengths():
    env = DilemmaEnv(noise=0.1, end_chance=0.1)
    policy = create_linear_champion(their_move_1_ago=-1).policy
    player = create_network_player(policy)
    opponent = get_classic_strategies()["extortioner"]
    request = RolloutRequest.from_policy(policy, range(20_000), 200, opponents=[opponent])
    result = run_kernel(request, env)
    assert result.lengths.mean() == pytest.approx(10, rel=0.03)
    expected = np.mean([play_match(env, player, opponent, seed=seed)[0] for seed in range(1000)])
    assert result.returns.mean() == pytest.approx(expected, rel=0.08)


@pytest.mark.parametrize(
    ("rules", "env_match_count", "tolerance"),
    [({"turns": 30}, 2, 1e-6), ({"noise": 0.1, "end_chance": 0.2}, 500, 0.12)],
)
def test_vectorized_tournament_scores_equal_env_scores(rules, env_match_count, tolerance):
    env = DilemmaEnv(**rules)
    sources = [
        "suspicious_tit_for_tat",
        create_linear_champion(their_move_1_ago=-1),
        "grudger",
        create_linear_champion(bias=0.5, my_move_1_ago=1),
    ]
    for pair in combinations(map(env.resolve_player, sources), 2):
        scores = env.play_matches(*pair, seeds=range(10 * env_match_count), teams=())
        expected = GameEnv.play_matches(env, *pair, seeds=range(env_match_count), teams=())
        assert scores.mean(axis=0) == pytest.approx(expected.mean(axis=0), abs=tolerance)


def test_self_play_finds_a_cooperator_that_resists_exploitation():
    agent = NeatAgent.selfplay("prisoners-dilemma", seed=0, workers=1).learn(generations=60)
    players = {"champion": agent, "tit_for_tat": "tit_for_tat", "always_defect": "always_defect"}
    standings = tournament(players, matches=1)
    champion_payoffs = standings.payoffs[standings.names.index("champion")]
    payoffs = dict(zip(standings.names, champion_payoffs, strict=True))
    assert payoffs["champion"] > 2.95
    assert payoffs["tit_for_tat"] > 2.95
    assert payoffs["always_defect"] > 0.9
    assert agent.history[-1].judged["score_tit_for_tat"] > 2.9
    assert set(agent.history[-1].strategies.values()) <= get_classic_strategies().keys()


@pytest.mark.parametrize(
    ("weights", "traits", "nearest"),
    [
        ({"their_move_1_ago": -1}, {"retaliates", "forgives", "resists"}, "tit_for_tat"),
        ({"their_defections": 1}, {"retaliates", "exploits", "resists"}, "grudger"),
        ({"bias": 1}, {"defects_first", "retaliates", "exploits", "resists"}, "always_defect"),
        ({}, {"forgives"}, "always_cooperate"),
    ],
)
def test_describe_identifies_known_strategies(weights, traits, nearest):
    trait_names = ("defects_first", "retaliates", "forgives", "exploits", "resists")
    expected = Character(**{name: name in traits for name in trait_names}, nearest=nearest)
    assert describe(create_linear_champion(**weights)) == expected


def test_every_classic_but_random_is_nearest_to_itself():
    nearest_names = find_nearest_classics(get_classic_cooperation_rates())
    for name, nearest_name in zip(get_classic_strategies(), nearest_names, strict=True):
        assert (nearest_name == name) == (name != "random")


def test_champion_plays_in_an_env_with_other_features():
    env_kwargs = {"memory": 3, "features": [], "turns": 10}
    agent = NeatAgent(ENV_ID, seed=0, env_kwargs=env_kwargs, workers=1, critic=False)
    agent.learn(generations=2)
    expected = tournament([agent, "grudger"], matches=1)
    standings = tournament(["grudger", agent], ENV_ID, matches=1, env_kwargs={"turns": 10})
    assert sorted(standings.payoffs.ravel()) == sorted(expected.payoffs.ravel())


def test_champion_with_other_actions_is_rejected_before_the_kernel():
    champion = create_linear_champion()
    spec = replace(champion.policy.spec, action_space=Choices((), "int64", (3,), (0,)))
    with pytest.raises(NeatGymError, match="other observations or actions"):
        describe(replace(champion, policy=replace(champion.policy, spec=spec)))


def test_champion_rules_are_recovered_without_saved_env_arguments():
    env_kwargs = {"opponent": lambda _: 0, "memory": 3, "features": FEATURES[:8]}
    champion = NeatAgent(ENV_ID, env_kwargs=env_kwargs).saved_champion()
    rules = DilemmaChampion.from_saved(champion).rules
    assert rules.memory == 3
    assert rules.features == FEATURES[:8]


def test_compiled_matches_end_at_max_episode_steps():
    agent = InspectableAgent.selfplay(ENV_ID, workers=1, max_episode_steps=5, population_size=4)
    agent.learn(generations=1)
    assert agent.get_training_steps() == 4 * 5 * agent.history[0].episodes


def test_run_directory_keeps_a_copy_of_opponent_files(tmp_path):
    opponent_path = tmp_path / "opponent.json"
    run_directory = tmp_path / "run"
    opponent = NeatAgent.selfplay(ENV_ID, workers=1, invaders="always_defect", invader_share=1)
    opponent.learn(generations=1).save(opponent_path)
    settings = {
        "seed": 0,
        "workers": 1,
        "opponents": f"grudger,{opponent_path}",
        "env_kwargs": {"turns": 5},
    }
    expected = NeatAgent.selfplay(ENV_ID, **settings).learn(generations=4).history
    NeatAgent.selfplay(ENV_ID, run_dir=run_directory, **settings).learn(generations=2)
    opponent_path.unlink()
    assert NeatAgent.resume(run_directory).learn(generations=2).history == expected
    repeated = NeatAgent.from_recipe(run_directory / "config.toml")
    assert repeated.learn(generations=4).history == expected
