"""Reading the networks and config files that the real neat-python package uses."""

import json
import math
import pickle
import random
import re
from pathlib import Path

import gymnasium as gym
import neat
import numpy as np
import pytest
from neat.export import export_network_json

from neat_gym import Config, NeatAgent, NeatGymError, Network, Population, register_activation

pytestmark = pytest.mark.filterwarnings("ignore:datetime.datetime.utcnow")
CONFIG = Path(__file__).parents[2] / "config" / "config-test"
ACTIVATIONS = list(neat.activations.ActivationFunctionSet().functions)


def create_mutated_network(seed, activations, is_recurrent=False, aggregations=("sum",)):
    """Return a neat-python network whose genome has been mutated 25 times."""
    random.seed(seed)
    config = neat.Config(
        genome_type=neat.DefaultGenome,
        reproduction_type=neat.DefaultReproduction,
        species_set_type=neat.DefaultSpeciesSet,
        stagnation_type=neat.DefaultStagnation,
        filename=CONFIG,
    )
    genome_config = config.genome_config
    genome_config.feed_forward = not is_recurrent
    genome_config.activation_options = activations
    genome_config.activation_default = "random"
    if len(aggregations) > 1:
        genome_config.aggregation_options = aggregations
        genome_config.aggregation_default = "random"
        genome_config.response_init_stdev = 2.0
    genome_config.add_activation("wave", wave_activation)
    genome = next(iter(neat.Population(config).population.values()))
    for _ in range(25):
        genome.mutate(genome_config)
    network_class = neat.nn.RecurrentNetwork if is_recurrent else neat.nn.FeedForwardNetwork
    return network_class.create(genome, config)


def wave_activation(z):
    """A custom activation. neat-python exports it under the name "wave"."""
    return math.cos(z) if z > 0 else 1.0


def convert_network(original, directory):
    export_network_json(original, directory / "winner.json")
    return Network.from_neat_python(directory / "winner.json")


def assert_same_outputs(original, directory):
    inputs = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
    actual = convert_network(original, directory).activate(inputs)
    expected = [original.activate(row) for row in inputs.tolist()]
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_every_activation_gives_the_same_values(name, tmp_path):
    function = neat.activations.ActivationFunctionSet().get(name)
    node = (0, function, neat.aggregations.sum_aggregation, 0.0, 1.0, [(-1, 1.0)])
    network = convert_network(neat.nn.FeedForwardNetwork([-1], [0], [node]), tmp_path)
    inputs = np.float32([-99, -13, -4, -1, -0.3, -1e-3, 0, 1e-3, 0.3, 1, 4, 13, 99])
    expected = [function(value) for value in inputs.tolist()]
    actual = network.activate(inputs[:, None])[:, 0]
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("is_recurrent", [False, True])
def test_mutated_networks_give_the_same_outputs(is_recurrent, tmp_path):
    excluded = {"inv", "exp"}
    if is_recurrent:  # In a cycle, these amplify float32 rounding errors without bound.
        excluded |= {"log", "sin", "square", "cube"}
    activations = [name for name in ACTIVATIONS if name not in excluded]
    for seed in range(60):
        assert_same_outputs(create_mutated_network(seed, activations, is_recurrent), tmp_path)


@pytest.mark.parametrize("is_recurrent", [False, True])
def test_every_supported_aggregation_gives_the_same_outputs(is_recurrent, tmp_path):
    aggregations = ["sum", "product", "max", "min", "mean"]
    for seed in range(60):
        original = create_mutated_network(seed, ["tanh"], is_recurrent, aggregations)
        assert_same_outputs(original, tmp_path)


@pytest.mark.parametrize("fitness", [math.inf, -math.inf, math.nan])
def test_export_with_non_finite_metadata_loads(fitness, tmp_path):
    path = tmp_path / "winner.json"
    export_network_json(create_mutated_network(0, ["relu"]), path, metadata={"fitness": fitness})
    assert Population(4, 2, start_from=path).ask()[0].activate(np.ones(4)) == pytest.approx(
        Network.from_neat_python(path).activate(np.ones(4))
    )


def test_a_custom_activation_must_be_registered(tmp_path):
    with pytest.raises(NeatGymError, match=r"'wave'.*register_activation"):
        convert_network(create_mutated_network(0, ["wave"]), tmp_path)
    register_activation("wave", wave_activation)
    assert_same_outputs(create_mutated_network(0, ["wave"]), tmp_path)


@pytest.mark.parametrize("is_recurrent", [False, True])
def test_a_converted_network_initializes_a_population(is_recurrent, tmp_path):
    original = create_mutated_network(1, ["tanh", "elu"], is_recurrent)
    inputs = np.eye(4)
    expected = convert_network(original, tmp_path).activate(inputs)
    population = Population(4, 2, seed=0, start_from=tmp_path / "winner.json", recurrent=True)
    for _ in range(5):
        population.step(
            lambda networks: -abs(networks.activate(inputs) - expected).sum(axis=(1, 2))
        )
    assert population.best_fitness > -1e-5


def test_an_agent_gives_a_converted_network_unnormalized_observations(tmp_path):
    def create_rescaled_env():
        space = gym.spaces.Box(-np.inf, np.inf, (4,))
        return gym.wrappers.TransformObservation(
            gym.make("CartPole-v1"), lambda observation: 500 * observation + 300, space
        )

    input_keys = [-1, -2, -3, -4]
    links = list(zip(input_keys, [0.1, 0.3, 1.0, 0.6], strict=True))
    activation = neat.activations.tanh_activation
    node = (1, activation, neat.aggregations.sum_aggregation, -6.0, 0.01, links)
    convert_network(neat.nn.FeedForwardNetwork(input_keys, [0, 1], [node]), tmp_path)
    agent = NeatAgent(
        create_rescaled_env,
        seed=0,
        workers=1,
        population_size=6,
        start_from=tmp_path / "winner.json",
    )
    assert agent.evaluate(5).mean == 500
    assert agent.learn(generations=1).evaluate(5).mean == 500
    assert max(abs(link.weight) for link in agent.champion.links) < 100


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda file: file["nodes"][0]["aggregation"].update(name="median"),
            "aggregation 'median'",
        ),
        (lambda file: file.update(network_type="ctrnn"), "node model is 'ctrnn'"),
        (lambda file: file.update(format_version="2.0"), "format version is 2.0"),
        (lambda file: file["connections"].append({"from": 0, "to": 0, "weight": 1}), "has a cycle"),
        (lambda file: file["nodes"][0].update(bias=1e300), "not a finite number"),
        (lambda file: file["nodes"][0].update(bias=math.nan), "not a finite number"),
    ],
)
def test_an_unsupported_network_is_refused_with_the_reason(edit, message, tmp_path):
    file = json.loads(export_network_json(create_mutated_network(0, ["relu"])))
    edit(file)
    (tmp_path / "winner.json").write_text(json.dumps(file))
    with pytest.raises(NeatGymError, match=message):
        Network.from_neat_python(tmp_path / "winner.json")


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_is_refused_with_conversion_instructions(protocol, tmp_path):
    path = tmp_path / "winner.pkl"
    path.write_bytes(pickle.dumps(neat.DefaultGenome(1), protocol))
    for load_file in (Network.from_neat_python, lambda path: Population(4, 2, start_from=path)):
        with pytest.raises(NeatGymError, match="export_network_json"):
            load_file(path)


def test_a_config_file_gives_settings_and_warns_of_other_keys(tmp_path):
    path = tmp_path / "config"
    path.write_text(CONFIG.read_text(), "utf-8-sig", newline="\r\n")
    with pytest.warns(
        UserWarning, match="no counterpart.*response_mutate_rate.*target"
    ) as warnings:
        config = Config.from_neat_python(path)
    assert "pop_size" not in str(warnings[0].message)
    assert (config.population_size, config.initial_links, config.recurrent) == (40, 0.75, False)
    assert config.activations == ("neat_sigmoid", "neat_tanh", "relu")
    assert (config.excess_coefficient, config.shift_size, config.stagnation) == (1.5, 0.2, 20)
    assert NeatAgent("CartPole-v1", config, seed=0).learn(generations=100).stop_reason == "solved"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("aggregation_default = sum", "aggregation_default = maxabs", "aggregation maxabs"),
        ("[DefaultGenome]", "[IZGenome]", "IZGenome"),
        ("= 40", "= many", "pop_size cannot be 'many'"),
        ("partial_direct 0.75", "ful", "initial_connection cannot be"),
        ("= max\nfitness", "= best\nfitness", "fitness_criterion cannot be 'best'"),
        ("conn_add_prob = 0.9", "conn_add_prob = -1", "conn_add_prob cannot be '-1'"),
        ("bias_max_value = 1.2", "bias_max_value = nan", "bias_max_value cannot be"),
        ("[NEAT]", "", "no section headers"),
    ],
)
def test_an_unsupported_config_file_is_refused_with_the_reason(old, new, message, tmp_path):
    (tmp_path / "config").write_text(CONFIG.read_text().replace(old, new))
    with pytest.raises(NeatGymError, match=message):
        Config.from_neat_python(tmp_path / "config")


def test_a_config_file_sets_the_direction_and_the_aggregations(tmp_path):
    text = CONFIG.read_text().replace("= max\nfitness", "= min\nfitness")
    text = text.replace("aggregation_default = sum", "aggregation_default = product")
    text = text.replace("aggregation_options = sum", "aggregation_options = sum max")
    (tmp_path / "config").write_text(
        text.replace("aggregation_mutate_rate = 0.0", "aggregation_mutate_rate = 0.5")
    )
    with pytest.warns(UserWarning, match="direction='minimize'"):
        config = Config.from_neat_python(tmp_path / "config")
    population = Population(4, 2, config, seed=0, workers=1)
    assert config.direction == "minimize"
    assert {node.aggregation for node in population.ask()[0].nodes} == {"product"}
    population.learn(lambda _: 0, generations=2)
    aggregations = {node.aggregation for network in population.ask() for node in network.nodes}
    assert aggregations == {"product", "sum", "max"}


def test_nodes_keep_the_default_activation_if_it_never_mutates(tmp_path):
    text = re.sub(r"(activation_mutate_rate *=).*", r"\1 0", CONFIG.read_text())
    (tmp_path / "config").write_text(re.sub(r"(activation_default *=).*", r"\1 relu", text))
    with pytest.warns(UserWarning, match="no counterpart"):
        assert Config.from_neat_python(tmp_path / "config").activations == ("relu",)
