"""`prune` and `max_links`."""

import gymnasium as gym
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import ComparisonEnv, DotEnv, RecallEnv, StepCounter, ToyEnv

from neat_gym import NeatAgent, NeatGymError, Network, Population
from neat_gym.evolution.editing import limit_links, remove_genes, remove_unused_nodes
from neat_gym.hybrid.pruning.saliency import Sensitivities
from neat_gym.hybrid.pruning.sparse_training import SparseTrainer, count_links
from neat_gym.network import Networks
from neat_gym.nn.dataset import Dataset
from neat_gym.nn.invariants import check_genomes

INPUTS = np.random.default_rng(0).normal(size=(400, 3))


class TwoOfEightEnv(ToyEnv):
    """Only the first two of 8 observed values matter."""

    observation_space = gym.spaces.Box(-1, 1, (8,))
    action_space = gym.spaces.Box(-2, 2, (1,))
    length = 20

    def compute_reward(self, action):
        return -float(np.square(action[0] - self.observation[0] + self.observation[1]))


def get_read_inputs(network):
    return {link.source for link in network.links if link.source < network.n_inputs}


@pytest.fixture(scope="module")
def trained_agent():
    agent = NeatAgent(TwoOfEightEnv, seed=0, workers=1, critic=False, initial_nodes=2)
    return agent.learn(generations=60)


@given(seed=st.integers(0, 1000), max_links=st.integers(0, 20), recurrent=st.booleans())
def test_limit_links_keeps_the_largest_weights_and_removes_unused_nodes(seed, max_links, recurrent):
    genomes, _ = reference.create_mutated_genomes(3, seed, recurrent=recurrent)
    limited = limit_links(genomes, max_links)
    check_genomes(limited, recurrent=recurrent)
    for old, new in zip(Networks(genomes), Networks(limited), strict=True):
        old_weights, new_weights = (
            sorted((abs(link.weight) for link in network.links if link.enabled), reverse=True)
            for network in (old, new)
        )
        assert new_weights == old_weights[:max_links]
        cleaned = remove_unused_nodes(new.genome)
        check_genomes(cleaned, recurrent=recurrent)
        np.testing.assert_array_equal(
            Network.from_genome(cleaned).activate(INPUTS[:4]), new.activate(INPUTS[:4])
        )


def test_saliency_is_the_loss_of_removing_a_link_from_a_linear_network():
    genomes, _ = reference.create_mutated_genomes(1, 3, activations=["identity"], toggle_rate=0)
    outputs = Network.from_genome(genomes).activate(INPUTS)
    dataset = Dataset.from_arrays((INPUTS, outputs), genomes, "squared_error")
    positions = np.flatnonzero((genomes.genes["source"] >= 0) & genomes.genes["enabled"])
    sensitivities = Sensitivities.from_dataset(genomes, dataset, np.random.default_rng(0))
    expected = [
        (
            Network.from_genome(remove_genes(genomes, np.array([position]))).activate(INPUTS)
            - outputs
        )
        .var(axis=0)
        .sum()
        for position in positions
    ]
    assert max(expected) > 0.01
    assert sensitivities.compute_saliencies(genomes.genes[positions]) == pytest.approx(
        expected, rel=0.01, abs=1e-5
    )


def test_regrowth_adds_the_link_that_the_targets_need():
    genome = limit_links(Network(3, 1, seed=0).genome, 0)
    dataset = Dataset.from_arrays((INPUTS, 2 * INPUTS[:, 1]), genome, "squared_error")
    grown = SparseTrainer(dataset, np.random.default_rng(0)).rewire_genome(genome, 1)
    (link,) = Network.from_genome(grown).links
    assert (link.source, link.weight) == (1, pytest.approx(2, abs=0.05))


def test_a_network_is_pruned_to_the_relevant_inputs():
    targets = INPUTS[:, 0] - 2 * INPUTS[:, 2]
    network = Population(3, 1, seed=0, initial_nodes=6).ask()[0]
    dataset = Dataset.from_arrays((INPUTS, targets), network.genome, "squared_error")
    trainer = SparseTrainer(dataset, np.random.default_rng(0))
    network = Network.from_genome(trainer.rewire_genome(network.genome, 27))
    pruned = network.prune((INPUTS, targets))
    assert get_read_inputs(pruned) == {0, 2}
    assert pruned.pareto_front.selected.links == count_links(pruned.genome) <= 4
    assert pruned.pareto_front.selected.score < 0.3
    assert network.pareto_front is None


def test_an_agent_is_pruned_to_the_relevant_inputs(trained_agent, tmp_path):
    pruned = trained_agent.prune(0.02, 40_000)
    assert get_read_inputs(pruned.champion) == {0, 1}
    assert count_links(pruned.champion.genome) <= 4 < count_links(trained_agent.champion.genome)
    front = pruned.pareto_front
    assert [point.links for point in front] == sorted({point.links for point in front})
    assert [point.score for point in front] == sorted(point.score for point in front)
    pruned.save(tmp_path / "pruned.json")
    score = pruned.saved_champion().provenance.score
    loaded = NeatAgent.load(tmp_path / "pruned.json", TwoOfEightEnv, workers=1)
    assert loaded.evaluate(len(score.returns), score.seed).mean == front.selected.score
    assert NeatAgent.load(front[0]).champion.links == front[0].network.links
    assert front.plot().get_xlabel() == "Links"
    assert pruned.learn(generations=1).generation == trained_agent.generation + 1


def test_a_loaded_champion_is_pruned_within_its_budget(trained_agent):
    envs = []

    def create_env():
        envs.append(StepCounter(TwoOfEightEnv()))
        return envs[-1]

    pruned = NeatAgent.load(trained_agent, create_env, workers=1).prune(total_timesteps=20_000)
    step_count = sum(env.steps for env in envs)
    assert 10_000 < step_count == pruned.num_timesteps - trained_agent.num_timesteps < 24_000


def test_a_recurrent_champion_keeps_its_memory():
    agent = NeatAgent(RecallEnv, seed=0, workers=1, recurrent=True, critic=False, add_link_rate=0.5)
    pruned = agent.learn(generations=60, target=0.99).prune(total_timesteps=10_000)
    assert pruned.evaluate(30).mean == 1


@pytest.mark.parametrize(
    ("create_agent", "arguments", "message"),
    [
        (lambda: NeatAgent(ComparisonEnv), {"tolerance": 5}, "tolerance must be a fraction"),
        (lambda: NeatAgent(ComparisonEnv), {"total_timesteps": 0}, "total_timesteps"),
        (lambda: NeatAgent(DotEnv, architecture="convolution"), {}, "train it with max_links"),
        (lambda: NeatAgent.selfplay("tictactoe"), {}, "train it with max_links"),
    ],
)
def test_what_cannot_be_pruned_is_refused(create_agent, arguments, message):
    with pytest.raises(NeatGymError, match=message):
        create_agent().prune(**arguments)


@pytest.mark.parametrize(
    "create_agent",
    [
        lambda **settings: NeatAgent(TwoOfEightEnv, critic=False, add_link_rate=0.9, **settings),
        lambda **settings: NeatAgent(TwoOfEightEnv, structure="conglomerate", **settings),
        lambda **settings: NeatAgent(
            ComparisonEnv, selection="map-elites", initial_nodes=3, **settings
        ),
        lambda **settings: NeatAgent(DotEnv, architecture="convolution", critic=False, **settings),
        lambda **settings: NeatAgent.selfplay("tictactoe", population_size=10, **settings),
        lambda **settings: NeatAgent(
            TwoOfEightEnv, start_from=Network(8, 1, seed=0), critic=False, **settings
        ),
    ],
)
def test_max_links_bounds_every_champion_and_genome(create_agent):
    def check_sizes(agent):
        assert (
            max(count_links(network.genome) for network in [agent.champion, *agent.population]) <= 5
        )

    create_agent(seed=0, workers=1, max_links=5).learn(
        generations=3, target=None, callback=check_sizes
    )


@pytest.mark.slow
def test_the_learners_actor_is_distilled_to_max_links():
    agent = NeatAgent(TwoOfEightEnv, seed=0, workers=1, critic=True, max_links=6).learn(
        generations=2
    )
    assert agent.history[-1].origin == "gradient"
    assert count_links(agent.champion.genome) <= 6
    assert agent.evaluate(20).mean > -3


def test_max_links_bounds_a_populations_best_network():
    population = Population(6, 2, seed=0, max_links=4, add_link_rate=0.9, workers=1)
    population.learn(lambda network: len(network.links), generations=5)
    assert count_links(population.best.genome) == 4


def test_a_budget_that_scoring_uses_up_gives_a_warning(trained_agent):
    with pytest.warns(UserWarning, match="no smaller network was tried"):
        trained_agent.prune(total_timesteps=10)


def test_a_champion_without_finite_scores_is_refused():
    def create_env():
        return gym.wrappers.TransformReward(TwoOfEightEnv(), lambda reward: np.nan)

    with pytest.raises(NeatGymError, match="NaN"):
        NeatAgent(create_env, seed=0, workers=1).prune()
