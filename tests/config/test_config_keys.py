"""Each key of neat-python's config file, compared with what that package does."""

import configparser
import random
import re
import warnings
from pathlib import Path

import neat
import numpy as np
import pytest

from neat_gym import Config, Population
from neat_gym.config.neat_python_keys import COUNTERPARTS, FIXED_VALUES
from neat_gym.evolution.ranking import Ranking
from neat_gym.evolution.speciation import ScoredPopulation, Species, drop_stagnant_species
from neat_gym.evolution.speciation.distance import compute_distances
from neat_gym.nn.invariants import check_genomes

TEMPLATE = Path(__file__).with_name("config-test")
MANUAL = Path(__file__).parents[2] / "docs" / "from-neat-python.md"
FIXED_STRUCTURE = {
    "initial_connection": "full_direct",
    "conn_add_prob": 0,
    "conn_delete_prob": 0,
    "node_add_prob": 0,
    "node_delete_prob": 0,
}


@pytest.fixture
def load_configs(tmp_path):
    """Return our config, neat-python's and our warning, for the template with `overrides`."""

    def load(**overrides):
        text = TEMPLATE.read_text()
        for key, value in overrides.items():
            line = "" if value is None else f"{key} = {value}"
            text, count = re.subn(rf"(?m)^{key} *=.*", line, text)
            assert count == 1
        path = tmp_path / "config"
        path.write_text(text)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            config = Config.from_neat_python(path)
        classes = neat.DefaultGenome, neat.DefaultReproduction, neat.DefaultSpeciesSet
        return config, neat.Config(*classes, neat.DefaultStagnation, path), str(caught[0].message)

    return load


def create_reference_genomes(reference_config):
    random.seed(0)
    return list(neat.Population(reference_config).population.values())


def get_link_type(source, target, get_node_type):
    return get_node_type(source), "self" if source == target else get_node_type(target)


@pytest.mark.parametrize("feed_forward", [True, False])
@pytest.mark.parametrize("num_hidden", [0, 3])
@pytest.mark.parametrize("name", [*neat.genome.DefaultGenomeConfig.allowed_connectivity, None])
def test_initial_connection_gives_the_same_links(name, num_hidden, feed_forward, load_configs):
    config, reference_config, warning = load_configs(
        initial_connection=f"{name} 0.5" if name and "partial" in name else name,
        num_hidden=num_hidden,
        feed_forward=feed_forward,
    )
    genomes = create_reference_genomes(reference_config)
    networks = Population(4, 2, config, seed=0).ask()
    check_genomes(networks.genomes, recurrent=not feed_forward)

    def get_node_type(node_id):
        return "input" if node_id < 4 else "output" if node_id < 6 else "hidden"

    expected_types = {
        get_link_type(source + 4, target + 4, get_node_type)
        for genome in genomes
        for source, target in genome.connections
    }
    link_types = {
        get_link_type(link.source, link.target, get_node_type)
        for network in networks
        for link in network.links
    }
    assert link_types == expected_types
    assert {len(network.links) for network in networks} == {len(genomes[0].connections)}
    assert {len(network.nodes) for network in networks} == {len(genomes[0].nodes)}
    assert "initial_connection" not in warning


def test_unconnected_genomes_grow_links(load_configs):
    config, _, _ = load_configs(initial_connection="unconnected", num_hidden=0)
    population = Population(4, 2, config, seed=0, workers=1)
    assert population.learn(lambda network: len(network.links), generations=5).best_fitness > 2


def test_initial_genes_follow_the_init_keys(load_configs):
    config, _, _ = load_configs(
        pop_size=300, bias_init_stdev=0.05, weight_init_stdev=2, activation_default="relu"
    )
    networks = Population(4, 2, config, seed=0).ask()
    nodes = [node for network in networks for node in network.nodes]
    assert np.std([node.bias for node in nodes]) == pytest.approx(0.05, rel=0.1)
    assert {node.activation for node in nodes} == {"relu"}
    weights = np.abs([link.weight for network in networks for link in network.links])
    assert weights.max() == pytest.approx(1.2)
    assert np.mean(weights > 1.19) == pytest.approx(0.55, abs=0.04)


def test_split_nodes_start_with_activation_default(load_configs):
    config, _, _ = load_configs(
        activation_default="relu", activation_mutate_rate=1e-9, node_add_prob=1
    )
    population = Population(4, 2, config, seed=0, workers=1).learn(lambda _: 0, generations=3)
    assert {node.activation for network in population.ask() for node in network.nodes} == {"relu"}


@pytest.mark.parametrize(("mutate_rate", "replace_rate"), [(0.3, 0.2), (0.8, 0.7), (0, 0.1)])
def test_mutation_rates_apply_per_gene(mutate_rate, replace_rate, load_configs):
    config, _, _ = load_configs(
        **FIXED_STRUCTURE,
        pop_size=1000,
        survival_threshold=0,
        compatibility_threshold=1000,
        weight_mutate_rate=mutate_rate,
        weight_replace_rate=replace_rate,
        weight_mutate_power=1e-4,
        bias_mutate_rate=0.1,
        bias_replace_rate=0,
        enabled_mutate_rate=0.4,
    )
    population = Population(4, 2, config, seed=0)
    parent = population.ask().genomes.get_genes(0)
    population.tell(-np.arange(1000))
    children = population.ask().genomes.genes.reshape(1000, -1)[2:]
    is_node = parent["source"] < 0
    changes = abs(children["weight"] - parent["weight"])
    is_shifted = (changes[:, ~is_node] > 0) & (changes[:, ~is_node] < 1e-3)
    assert is_shifted.mean() == pytest.approx(mutate_rate, abs=0.03)
    assert is_shifted.mean(axis=1).std() < 0.15
    expected_replace_rate = min(replace_rate, 1 - mutate_rate)
    assert (changes[:, ~is_node] > 1e-3).mean() == pytest.approx(expected_replace_rate, abs=0.03)
    assert (changes[:, is_node] > 0).mean() == pytest.approx(0.1, abs=0.03)
    assert (~children["enabled"][:, ~is_node]).mean() == pytest.approx(0.2, abs=0.03)
    is_activation_changed = (children["activation"] != parent["activation"])[:, is_node]
    assert is_activation_changed.mean(axis=0) == pytest.approx([0.3 * 2 / 3] * 4, abs=0.05)


def test_elitism_copies_that_many_genomes(load_configs):
    config, _, _ = load_configs(elitism=3, compatibility_threshold=1000)
    population = Population(4, 2, config, seed=0)
    parents = population.ask()
    population.tell(np.arange(40))
    assert [population.ask()[index].links for index in range(3)] == [
        parents[index].links for index in (39, 38, 37)
    ]


def test_species_elitism_protects_the_best_stagnant_species(load_configs):
    config, _, _ = load_configs(species_elitism=3)
    genomes = Population(4, 2, config, seed=0).ask().genomes.take(range(5))
    fitness = -np.arange(5.0)
    scored_population = ScoredPopulation(
        100, genomes, np.full(5, -1), Ranking.from_fitness(fitness)
    )
    species = [
        Species(
            index,
            -1,
            1,
            genomes.copy_genome(index),
            np.array([index]),
            best_fitness=0,
            generations_since_improvement=50,
        )
        for index in range(5)
    ]
    assert drop_stagnant_species(species, scored_population, config) == species[:3]


def convert_to_reference_genome(network):
    genome = neat.DefaultGenome(0)
    for node in network.nodes:
        gene = genome.nodes[node.id] = neat.genes.DefaultNodeGene(node.id)
        vars(gene).update(bias=node.bias, activation=node.activation)
        vars(gene).update(response=1, time_constant=1, aggregation="sum")
    for link in network.links:
        key = link.source, link.target
        gene = genome.connections[key] = neat.genes.DefaultConnectionGene(key, link.innovation)
        vars(gene).update(weight=link.weight, enabled=link.enabled)
    return genome


def test_distance_equals_that_of_neat_python(load_configs):
    config, reference_config, _ = load_configs(enabled_mutate_rate=0.3)
    population = Population(4, 2, config, seed=0, workers=1).learn(lambda _: 0, generations=6)
    networks = population.ask()
    genomes = [convert_to_reference_genome(network) for network in networks]
    expected = [genome.distance(genomes[9], reference_config.genome_config) for genome in genomes]
    actual = compute_distances(networks.genomes, np.arange(40), networks[9].genome, config)
    assert actual == pytest.approx(expected, rel=1e-5)


def test_every_key_changes_a_setting_or_is_named_in_the_warning(load_configs):
    alternatives = {
        "fitness_criterion": "mean",
        "initial_connection": "fs_neat",
        "activation_default": "relu",
        "activation_options": "sigmoid sin",
        "structural_mutation_surer": "true",
        "species_fitness_func": "mean",
        "True": "False",
        "False": "True",
        "gaussian": "uniform",
    }
    parser = configparser.ConfigParser()
    parser.read(TEMPLATE)
    base_config, _, _ = load_configs()
    for section in parser.values():
        for key, text in section.items():
            if key.startswith("aggregation_"):  # With only sum, these have no effect.
                continue
            value = alternatives.get(key) or alternatives.get(text)
            value = value or (int(text) + 1 if text.isdigit() else float(text) + 0.01)
            config, _, warning = load_configs(**{key: value})
            assert config != base_config or re.search(rf"\b{key}\b", warning), key


def test_warning_omits_keys_that_are_honoured(load_configs):
    _, _, warning = load_configs(response_init_stdev=0, response_mutate_rate=0)
    assert re.search(r"left out: (.*?)\.", warning)[1].split(", ") == [
        "reset_on_extinction",
        "species_fitness_func",
        "min_species_size",
    ]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("weight_min_value", 0),
        ("bias_max_value", 1e6),
        ("elitism", 0),
        ("activation_default", None),
    ],
)
def test_warning_names_a_key_that_is_honoured_in_part(key, value, load_configs):
    assert re.search(rf"\b{key}\b", load_configs(**{key: value})[2])


def read_manual_table(second_heading):
    """Map each name in a table's first column to the names in its second."""
    table = MANUAL.read_text().split(f"| neat-python key | {second_heading} |")[1].split("\n\n")[0]
    rows = [
        [re.findall(r"`(.*?)`", cell) for cell in line.split("|")[1:3]]
        for line in table.splitlines()[2:]
    ]
    return {key: tuple(names) for keys, names in rows for key in keys}


def test_tables_in_the_manual_equal_the_code():
    assert read_manual_table("neat_gym setting") == {
        key: counterpart.settings for key, counterpart in COUNTERPARTS.items()
    }
    assert read_manual_table("Supported value") == {
        key: (value,) for key, value in FIXED_VALUES.items()
    }
