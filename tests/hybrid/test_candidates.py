import asyncio
import math

import numpy as np
import pytest

from neat_gym import Config, NeatAgent, NeatGymError, Network
from neat_gym.hybrid import (
    FineTuneOptions,
    HybridPolicy,
    evaluate_candidate,
    evaluate_candidate_async,
)

INPUTS = np.random.default_rng(0).normal(size=(30, 2))
TARGETS = INPUTS[:, 0] - INPUTS[:, 1]
OPTIONS = FineTuneOptions(steps=100, learning_rate=0.05, seed=0)
BALDWIN = HybridPolicy("always")
LAMARCK = HybridPolicy("always", persist_trained_weights=True)


@pytest.fixture
def network():
    return Network(2, 1, seed=0)


def compute_fitness(network):
    return -float(((network.activate(INPUTS)[:, 0] - TARGETS) ** 2).mean())


async def compute_fitness_async(network):
    await asyncio.sleep(0)
    return compute_fitness(network)


def run_evaluation(network, policy, scorer=compute_fitness, evaluate=evaluate_candidate, **kwargs):
    kwargs.setdefault("fine_tune_options", OPTIONS)
    return evaluate(network, (INPUTS, TARGETS), policy=policy, score_network=scorer, **kwargs)


def test_never_policy_scores_the_original_network(network):
    scored_networks = []

    def record_network(scored_network):
        scored_networks.append(scored_network)
        return 3

    result = run_evaluation(network, HybridPolicy(), record_network)
    assert result.fitness == 3
    assert result.trained_network is None
    assert scored_networks == [network]


def test_baldwinian_policy_scores_a_trained_copy_and_leaves_the_original(network):
    initial_fitness = compute_fitness(network)
    result = run_evaluation(network, BALDWIN)
    assert type(result.trained_network) is Network
    assert result.fitness == compute_fitness(result.trained_network) > -0.01
    assert compute_fitness(network) == initial_fitness < -0.01


def test_lamarckian_policy_writes_back_the_scored_weights(network):
    compute_fitness(network)  # Caches the compiled network, which must then be invalidated.
    result = run_evaluation(network, LAMARCK)
    assert network.links == result.trained_network.links
    assert compute_fitness(network) == result.fitness


def test_weights_are_not_written_back_if_scoring_fails(network):
    initial_links = network.links
    with pytest.raises(ZeroDivisionError):
        run_evaluation(network, LAMARCK, lambda _: 1 / 0)
    with pytest.raises(NeatGymError, match="must return one number"):
        run_evaluation(network, "lamarck", lambda _: None)
    run_evaluation(network, LAMARCK, lambda _: math.nan)
    assert network.links == initial_links


def test_async_scorer_works_inside_and_outside_an_event_loop(network):
    async def evaluate_in_event_loop():
        with pytest.raises(NeatGymError, match="await evaluate_candidate_async"):
            run_evaluation(network, BALDWIN, compute_fitness_async)
        evaluations = [
            run_evaluation(network, BALDWIN, scorer, evaluate=evaluate_candidate_async)
            for scorer in (compute_fitness, compute_fitness_async)
        ]
        return [result.fitness for result in await asyncio.gather(*evaluations)]

    expected = run_evaluation(network, BALDWIN, compute_fitness_async).fitness
    assert asyncio.run(evaluate_in_event_loop()) == [expected, expected]


def test_conditional_policy_needs_a_rank_and_tunes_only_the_best(network):
    policy = HybridPolicy("conditional", top_share=0.07)
    with pytest.raises(NeatGymError, match="has no rank"):
        run_evaluation(network, policy)
    assert run_evaluation(network, policy, rank=6, population_size=100).trained_network is not None
    assert run_evaluation(network, policy, rank=7, population_size=100).trained_network is None
    assert run_evaluation(network, HybridPolicy("conditional", top_k=2), rank=2).metrics is None


def test_tuning_without_options_is_rejected(network):
    with pytest.raises(NeatGymError, match="needs fine_tune_options"):
        run_evaluation(network, BALDWIN, fine_tune_options=None)
    with pytest.raises(NeatGymError, match="needs fine_tune_options"):
        Config(hybrid=BALDWIN)


def test_policy_may_be_an_object_a_name_a_dict_or_dotted_fields():
    dotted_fields = {"fine_tune_options.steps": 100, "fine_tune_options.learning_rate": 0.05}
    config = Config(hybrid=LAMARCK, fine_tune_options=FineTuneOptions(100, 0.05))
    assert Config(hybrid="lamarck", **dotted_fields) == config == Config(**config.as_dict())
    assert config.updated(**{"hybrid.persist_trained_weights": False}).hybrid == BALDWIN


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hybrid": "sometimes"}, "never, baldwin, lamarck"),
        ({"hybrid.finetune": "always"}, "Did you mean 'fine_tune'"),
        ({"hybrid.top_share": 0}, "top_share must be"),
        ({"fine_tune_options.steps": 3}, "learning_rate has no default"),
    ],
)
def test_invalid_policy_is_rejected(settings, message):
    with pytest.raises(NeatGymError, match=message):
        Config(**settings)


def test_tuning_in_self_play_is_rejected():
    with pytest.raises(NeatGymError, match="cannot be combined"):
        NeatAgent.selfplay("tictactoe", hybrid="baldwin", fine_tune_options=OPTIONS)
