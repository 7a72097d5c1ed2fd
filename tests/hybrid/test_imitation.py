"""Fine-tuning inside evolution, on a dataset, on demonstrations or on the critic's actions."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from toy_envs import (
    AnySpaceEnv,
    ComparisonEnv,
    MaskedEnv,
    RecallEnv,
    StepCounter,
    ToyEnv,
    TrackingEnv,
)

from neat_gym import NeatAgent, NeatGymError, Population, record_demonstrations
from neat_gym.hybrid import FineTuneOptions, HybridPolicy
from neat_gym.plots import plot_fitness

X = np.random.default_rng(0).normal(size=(40, 2))
Y = 6 * X[:, 0] - 4 * X[:, 1]
OPTIONS = FineTuneOptions(100, 0.2)
HYBRID_POLICIES = ["baldwin", "lamarck", "conditional"]


def compute_fitness(networks):
    return -((networks.activate(X)[:, :, 0] - Y) ** 2).mean(axis=1)


def create_population(hybrid, generations=0, options=OPTIONS, **settings):
    population = Population(
        2, 1, seed=0, hybrid=hybrid, fine_tune_options=options, dataset=(X, Y), **settings
    )
    for _ in range(generations):
        population.step(compute_fitness)
    return population


class HighDimensionalSign(ComparisonEnv):
    """Too many weights for a few generations of evolution alone."""

    observation_space = Box(-1, 1, (40,))
    length = 30


def select_sign_action(observation):
    return int(observation[0] > observation[1])


@pytest.mark.parametrize("structure", ["innovation", "conglomerate"])
def test_lamarckian_tuning_is_inherited_and_baldwinian_is_not(structure):
    for hybrid, is_inherited in (("lamarck", True), ("baldwin", False)):
        population = create_population(hybrid, 2, structure=structure)
        assert population.best_fitness > -0.01
        assert ((population.best.activate(X)[:, 0] - Y) ** 2).mean() == pytest.approx(
            -population.best_fitness, abs=1e-6
        )
        assert (abs(population.state.species[0].distribution.mean[1] - 6) < 1) == is_inherited
        assert (compute_fitness(population.ask())[0] > -0.01) == is_inherited
        assert population.history[0].untuned < -10


def test_conditional_tunes_the_best_and_breaks_ties_by_index():
    population = create_population(
        HybridPolicy("conditional", top_k=3), population_size=6, options=FineTuneOptions(1, 1e-4)
    )
    untuned_outputs = population.ask().activate(X)
    population.tell([0, 5, np.nan, 5, 9, 5])
    assert population.generation == 0
    assert population.ask().activate(X) == pytest.approx(untuned_outputs[[4, 1, 3]], abs=0.01)
    population.tell([1, 2, 7])
    assert (population.generation, population.history[0].best, population.history[0].untuned) == (
        1,
        7,
        5,
    )


def test_weights_with_nan_fitness_are_not_inherited():
    population = create_population("lamarck", population_size=4)
    initial_network = population.ask()[0]
    population.step(lambda networks: np.full(4, np.nan))
    assert population.ask()[0].links == initial_network.links


@pytest.fixture(scope="module")
def untuned_history():
    return NeatAgent("CartPole-v1", seed=0, workers=1).learn(generations=5, target=None).history


@pytest.mark.filterwarnings("ignore:The dataset is ignored")
@pytest.mark.parametrize("hybrid", HYBRID_POLICIES)
def test_zero_steps_give_the_same_run_as_never(hybrid, untuned_history):
    options = FineTuneOptions(0, 0.1)
    assert create_population(hybrid, 5, options).history == create_population("never", 5).history
    agent = NeatAgent("CartPole-v1", seed=0, workers=1, hybrid=hybrid, fine_tune_options=options)
    assert agent.learn(generations=5, target=None).history == untuned_history


def test_tuning_a_population_requires_a_valid_dataset():
    for dataset, message in ((None, "Pass dataset"), ((X, Y[1:]), "targets have shape")):
        with pytest.raises(NeatGymError, match=message):
            Population(2, 1, hybrid="baldwin", fine_tune_options=OPTIONS, dataset=dataset)


@pytest.mark.parametrize("hybrid", HYBRID_POLICIES)
def test_demonstrations_are_learnt_and_the_saved_champion_keeps_its_score(hybrid, tmp_path):
    record_demonstrations(HighDimensionalSign, select_sign_action, 30).save(
        tmp_path / "demonstrations.npz"
    )
    settings = {"hybrid": hybrid, "fine_tune_options": OPTIONS}
    agent = NeatAgent(
        HighDimensionalSign,
        seed=0,
        workers=1,
        demonstrations=tmp_path / "demonstrations.npz",
        **settings,
    )
    agent.learn(generations=1).save(tmp_path / "champion.json")
    assert (
        NeatAgent.load(tmp_path, HighDimensionalSign, workers=1).evaluate(20).mean
        > 27
        > agent.history[0].untuned
    )
    assert "Best, untuned" in [line.get_label() for line in plot_fitness(agent.history).lines]


def test_recurrent_networks_learn_from_demonstrations_through_time():
    env = RecallEnv()
    demonstrations = record_demonstrations(env, lambda _: env.cue, 20)
    agent = NeatAgent(
        RecallEnv,
        seed=0,
        workers=1,
        recurrent=True,
        add_link_rate=1,
        demonstrations=demonstrations,
        hybrid="baldwin",
        fine_tune_options=OPTIONS,
    )
    assert agent.learn(generations=2).evaluate().mean == 1


def test_nested_spaces_and_ranges_are_imitated():
    actions = Dict(a=Box(2, 8, (1,)), b=MultiDiscrete([2, 3], start=[1, 0]))
    env = AnySpaceEnv(Dict(x=Discrete(2, start=5), y=Box(-1, 1, (1,))), actions)

    def select_action(observation):
        return {"a": np.float32(5 + 2 * observation["y"]), "b": np.array([observation["x"] - 4, 2])}

    agent = NeatAgent(
        env,
        seed=0,
        workers=1,
        demonstrations=record_demonstrations(env, select_action),
        hybrid="baldwin",
        fine_tune_options=FineTuneOptions(300, 0.05),
    ).learn(generations=1)
    action, _ = agent.predict({"x": 5, "y": np.float32([0.5])})
    assert (action["a"][0], action["b"].tolist()) == (pytest.approx(6, abs=0.05), [1, 2])


@pytest.mark.parametrize(
    ("demonstrations", "message"),
    [
        ((np.zeros((5, 3)), np.zeros(5)), "this env needs"),
        ((np.zeros((0, 2)), np.zeros(0)), "empty"),
        ((np.full((5, 2), np.nan), np.zeros(5)), "NaN"),
        ((np.zeros((5, 2)), np.zeros(4)), "one of each"),
        ((np.zeros((5, 2)), np.full(5, 2)), "not among the env's choices"),
        (__file__, "numpy.savez"),
        (3, r"\(observations, actions\)"),
    ],
)
def test_invalid_demonstrations_are_refused_before_training(demonstrations, message):
    with pytest.raises(NeatGymError, match=message):
        NeatAgent(
            ToyEnv, demonstrations=demonstrations, hybrid="lamarck", fine_tune_options=OPTIONS
        )


def test_a_file_of_demonstrations_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "demonstrations.npz", observations=np.array([{}]), actions=[0])
    with pytest.raises(NeatGymError, match="allow_pickle"):
        NeatAgent(ToyEnv, demonstrations=tmp_path / "demonstrations.npz")


def test_tuning_on_the_critics_actions_improves_the_next_generation():
    settings = {"population_size": 300, "episodes": 1, "weight_scale": 0.3}
    options = FineTuneOptions(20, 0.02, batch_size=128)
    agent = NeatAgent(
        TrackingEnv, seed=0, workers=1, hybrid="baldwin", fine_tune_options=options, **settings
    )
    baseline = NeatAgent(TrackingEnv, seed=0, workers=1, **settings).learn(generations=2)
    agent.learn(generations=2)
    assert agent.history[0].mean == baseline.history[0].mean
    assert agent.history[1].mean > 0.8 * baseline.history[1].mean


@pytest.mark.parametrize("hybrid", HYBRID_POLICIES)
def test_every_step_of_learning_from_rewards_is_counted(hybrid):
    env = StepCounter(TrackingEnv())
    options = FineTuneOptions(5, 0.01)
    agent = NeatAgent(env, seed=0, workers=1, hybrid=hybrid, fine_tune_options=options)
    assert agent.learn(generations=4).num_timesteps == env.steps


def test_learning_from_rewards_uses_the_real_env_and_reports_why():
    agent = NeatAgent(gym.make("CartPole-v1"), hybrid="lamarck", fine_tune_options=OPTIONS)
    assert "the critic needs each step" in agent.rollout


def test_tuning_respects_biases_false():
    dataset = X, Y + 3
    population = Population(
        2, 1, hybrid="lamarck", fine_tune_options=OPTIONS, dataset=dataset, biases=False
    )
    population.step(compute_fitness)
    assert {node.bias for node in population.best.nodes} == {0}


def test_lamarckian_tuning_moves_the_search_distribution_when_all_networks_tie():
    population = create_population("lamarck")
    population.step(lambda networks: np.ones(len(networks)))
    assert population.state.species[0].distribution.mean[1:3] == pytest.approx([6, -4], abs=0.2)


@pytest.mark.parametrize("mask_source", ["info", "observation", "method"])
def test_a_recorded_agent_respects_action_masks(mask_source):
    demonstrations = record_demonstrations(
        MaskedEnv(mask_source), NeatAgent(MaskedEnv(mask_source), seed=0), 5
    )
    assert len(set(demonstrations.actions)) == 4  # The env asserts that each was allowed.


def test_a_teacher_may_return_a_bool_but_not_an_invalid_action():
    assert set(
        record_demonstrations("CartPole-v1", lambda observation: observation[2] > 0, 1).actions
    ) == {0, 1}
    for teacher, message in ((lambda _: 7, "7 is not in Discrete"), ("a.json", "NeatAgent.load")):
        with pytest.raises(NeatGymError, match=message):
            record_demonstrations("CartPole-v1", teacher)


def test_a_teacher_whose_predict_takes_no_mask_is_recorded_on_an_env_with_one():
    class Teacher:
        def predict(self, observation, state=None, deterministic=False):
            return 0, None

    assert record_demonstrations("Taxi-v4", Teacher(), 1).actions.tolist() == [0] * 200
