"""Pure-Python reference implementations of the kernels, and factories of test genomes."""

import math

import numpy as np

from neat_gym import Config, NeatAgent
from neat_gym.activations.registry import INLINED
from neat_gym.evolution.innovations import InnovationTracker
from neat_gym.evolution.mutation import Mutator
from neat_gym.nn.genomes import create_minimal_genomes
from neat_gym.policy.policy import Policy

ACTIVATION_FUNCTIONS = {
    "identity": lambda x: x,
    "tanh": math.tanh,
    "sigmoid": lambda x: 1 / (1 + math.exp(min(-x, 700))),
    "steep_sigmoid": lambda x: 1 / (1 + math.exp(min(-4.9 * x, 700))),
    "relu": lambda x: max(x, 0),
    "sine": math.sin,
    "gaussian": lambda x: math.exp(-x * x),
    "abs": abs,
}
AGGREGATION_FUNCTIONS = {
    "sum": sum,
    "product": math.prod,
    "max": lambda terms: max(terms, default=0),
    "min": lambda terms: min(terms, default=0),
    "mean": lambda terms: sum(terms) / len(terms) if terms else 0,
}


def activate(network, samples):
    """Return the outputs of `network` for `samples`, which are consecutive time steps."""
    nodes = {node.id: node for node in network.nodes}
    incoming_links = {node_id: [] for node_id in nodes}
    for link in network.links:
        if link.enabled and link.role != "leak":
            incoming_links[link.target].append(link)

    def evaluate_node(node_id, values, previous_values):
        if node_id not in values:
            node = nodes[node_id]
            terms = []
            for link in incoming_links[node_id]:
                if link.source in nodes and nodes[link.source].depth >= node.depth:
                    source_value = min(max(previous_values[link.source], -1e6), 1e6)
                else:
                    source_value = evaluate_node(link.source, values, previous_values)
                terms.append(link.weight * source_value)
            net_input = node.bias + AGGREGATION_FUNCTIONS[node.aggregation](terms)
            activation = ACTIVATION_FUNCTIONS[node.activation](net_input)
            rate = 1 / node.time_constant
            previous_value = min(max(previous_values[node_id], -1e6), 1e6)
            values[node_id] = rate * activation + (1 - rate) * previous_value
        return values[node_id]

    output_ids = range(network.n_inputs, network.n_inputs + network.n_outputs)
    node_values = dict.fromkeys(nodes, 0.0)
    outputs = []
    for sample in samples:
        values = dict(enumerate(sample))
        node_values = {node_id: evaluate_node(node_id, values, node_values) for node_id in nodes}
        outputs.append([node_values[node_id] for node_id in output_ids])
    return np.array(outputs)


def compute_distance(first_genes, second_genes, config):
    """Return NEAT's compatibility distance between two genomes' genes."""
    first = dict(zip(first_genes["innovation"].tolist(), first_genes["weight"], strict=True))
    second = dict(zip(second_genes["innovation"].tolist(), second_genes["weight"], strict=True))
    node_ids = {gene["innovation"] for gene in [*first_genes, *second_genes] if gene["source"] < 0}
    unmatched = (first.keys() ^ second.keys()) - node_ids
    excess_count = sum(innovation > min(max(first), max(second)) for innovation in unmatched)
    weight_difference = np.mean(
        [abs(first[innovation] - second[innovation]) for innovation in first.keys() & second.keys()]
    )
    return (
        config.excess_coefficient * excess_count
        + config.disjoint_coefficient * (len(unmatched) - excess_count)
        + config.weight_coefficient * weight_difference
    )


def assign_species(genomes, representatives, threshold, config):
    """Return the index of each genome's first compatible representative, adding any new ones."""
    representatives = list(representatives)
    species_indices = []
    for genes in map(genomes.get_genes, range(len(genomes))):
        for species_index, representative in enumerate(representatives):
            if compute_distance(genes, representative, config) < threshold:
                species_indices.append(species_index)
                break
        else:
            species_indices.append(len(representatives))
            representatives.append(genes)
    return species_indices


def create_initial_genomes(count, seed=0, n_inputs=3, n_outputs=2, **settings):
    """Return `count` minimal genomes, and a `Mutator` for them."""
    config = Config(**settings)
    rng = np.random.default_rng(seed)
    genomes = create_minimal_genomes(n_inputs, n_outputs, count, config, rng)
    return genomes, Mutator(config, InnovationTracker.from_sizes(n_inputs, n_outputs), rng)


def create_mutated_genomes(count, seed=0, rounds=30, **settings):
    """Return varied genomes (deep, pruned, with dead ends, all activations) and their `Mutator`."""
    high_mutation_settings = {
        "add_link_rate": 0.7,
        "add_node_rate": 0.35,
        "delete_link_rate": 0.4,
        "delete_node_rate": 0.1,
        "toggle_rate": 0.3,
        "activation_rate": 0.3,
        "activations": INLINED,
        "neutral_growth": False,
        "initial_links": 0.5,
    }
    genomes, mutator = create_initial_genomes(count, seed, **high_mutation_settings | settings)
    for _ in range(rounds):
        genomes = mutator.mutate(genomes)
    genomes.genes["weight"] = mutator.rng.normal(0, 0.6, len(genomes.genes))
    return genomes, mutator


def create_grown_agent(env, **settings):
    """Return an untrained agent whose champion has 12 hidden nodes and small random weights."""
    agent = NeatAgent(env, seed=0, workers=1, **settings)
    run = agent._run
    rng = np.random.default_rng(0)
    mutator = Mutator(run.config, run.state.generation.innovations, rng)
    genome = run.policy.genome
    for _ in range(12):
        genome = mutator.add_link(mutator.add_node(genome, np.zeros(1, int)), np.zeros(1, int))
    run.initial_policy = Policy(
        genome.with_weights(rng.normal(0, 0.1, len(genome.genes))), run.policy.spec
    )
    return agent
