import gymnasium as gym
import numpy as np
import pytest
import reference
from matplotlib.colors import to_rgb
from toy_envs import AnySpaceEnv

from neat_gym import Network, Population, plots
from neat_gym.envs.source.labels import get_node_labels
from neat_gym.plots.layout import NetworkLayout, get_enabled_links
from neat_gym.plots.paths import extract_strongest_paths
from neat_gym.plots.style import BLUE


@pytest.mark.parametrize("recurrent", [False, True])
def test_links_are_styled_by_sign_magnitude_and_recurrence(recurrent):
    genome, _ = reference.create_mutated_genomes(1, rounds=60, recurrent=recurrent)
    network = Network.from_genome(genome)
    links = [link for link in network.links if link.enabled]
    links.sort(key=lambda link: abs(link.weight))
    positions = NetworkLayout.from_genome(genome).positions
    depths = {node.id: node.depth for node in network.nodes}

    lines, nodes = plots.plot_network(network).collections
    assert len(set(positions.values())) == len(nodes.get_offsets()) == 3 + len(network.nodes)
    assert list(lines.get_linewidths()) == sorted(lines.get_linewidths())
    for link, path, colour, (_, dashes) in zip(
        links, lines.get_segments(), lines.get_colors(), lines.get_linestyles(), strict=True
    ):
        is_recurrent = depths.get(link.source, 0) >= depths[link.target]
        endpoints = np.array([positions[link.source], positions[link.target]])
        assert path[[0, -1]] == pytest.approx(endpoints)
        assert (tuple(colour[:3]) == to_rgb(BLUE)) == (link.weight > 0)
        assert (dashes is not None) == is_recurrent
        assert is_recurrent or path[0, 0] < path[-1, 0]


def test_large_network_is_pruned_to_complete_paths():
    genome = Population(40, 4, seed=0, initial_nodes=30, population_size=2).ask()[0].genome
    links = get_enabled_links(extract_strongest_paths(genome, 70))
    source_ids = set(links["source"].tolist())
    target_ids = set(links["target"].tolist())
    assert 60 <= len(links) <= 80
    assert source_ids - set(range(44)) == target_ids - set(range(44))
    assert set(range(40, 44)) <= target_ids


def test_node_labels_come_from_the_docstring_the_env_or_the_spaces():
    cart_pole = gym.make("CartPole-v1")
    assert get_node_labels(cart_pole, "observation")[2] == "Pole Angle"
    assert get_node_labels(cart_pole, "action")[0] == "Push cart to the left"
    dilemma = gym.make("neat_gym/PrisonersDilemma-v0")
    assert get_node_labels(dilemma, "action") == ("cooperate", "defect")
    space = gym.spaces.Dict(gear=gym.spaces.Discrete(2, start=1), speed=gym.spaces.Box(0, 1, (1,)))
    assert get_node_labels(AnySpaceEnv(space), "observation") == ("gear 1", "gear 2", "speed")


@pytest.fixture(scope="module")
def networks():
    population = Population(
        3, 1, seed=0, structure="conglomerate", population_size=40, receive_rate=0.3
    )
    for _ in range(15):
        population.step(lambda networks: networks.genomes.sizes())
    return population.ask()


def test_conglomerate_links_are_shaded_by_frequency(networks):
    innovations = [link.innovation for network in networks for link in network.links]
    carrier_counts = np.sort(np.unique(innovations, return_counts=True)[1])
    all_lines, champion_lines, *_ = plots.plot_conglomerate(networks, networks[0]).collections
    red_levels = all_lines.get_colors()[:, 0]
    assert np.array_equal(np.sign(np.diff(red_levels)), -np.sign(np.diff(carrier_counts)))
    assert len(champion_lines.get_segments()) == sum(link.enabled for link in networks[0].links)


def test_crossover_child_has_only_links_of_its_parents(networks):
    _, shared, first_only, second_only, child = (
        {path.tobytes() for path in lines.get_segments()}
        for lines in plots.plot_crossover(networks, 3, 30).collections[:5]
    )
    assert len(shared | first_only) == len(networks[3].links)
    assert shared <= child <= shared | first_only | second_only
