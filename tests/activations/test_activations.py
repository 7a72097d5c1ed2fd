import math
import pickle
import subprocess
import sys
from math import exp

import numpy as np
import pytest

from neat_gym import Config, NeatAgent, NeatGymError, Network, Population, register_activation
from neat_gym.activations.formula import evaluate_derivative, evaluate_formula
from neat_gym.activations.registry import (
    BUILT_IN,
    INLINED,
    get_activation_code,
    get_registered_formula,
)
from neat_gym.hybrid import FineTuneOptions


def compute_sigmoid(x):
    return 1 / (1 + exp(-x))


def compute_sinc(x):
    if x == 0:
        return 1.0
    return math.sin(x) / x


USER_ACTIVATIONS = {
    "swish": lambda x: x * compute_sigmoid(x),
    "sinc": compute_sinc,
    "staircase": lambda x: math.floor(2 * x) / 2 if abs(x) < 2 else float(x) % 1,
    "signed_root": lambda x: np.sign(x) * np.sqrt(abs(x)) + np.cos(x) ** 3,
    "piecewise": lambda x: max(0.1 * x, min(x, 1.5), math.log(1 + x * x) - 1),
}
for name, function in USER_ACTIVATIONS.items():
    register_activation(name, function)


def create_single_node_network(activation):
    network = Network(1, 1)
    network.genome.genes["activation"][0] = get_activation_code(activation)
    network.set_weights(np.float32([0, 1]))
    return network


@pytest.mark.parametrize("name", USER_ACTIVATIONS)
def test_kernel_matches_the_registered_function(name):
    inputs = np.float32([-3.3, -1.1, -0.3, 0, 0.2, 0.9, 1.7, 4.4])
    expected = [USER_ACTIVATIONS[name](x) for x in inputs.tolist()]
    actual = create_single_node_network(name).activate(inputs[:, None])[:, 0]
    assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", [*BUILT_IN[len(INLINED) :], *USER_ACTIVATIONS])
def test_derivative_matches_finite_differences(name):
    formula = get_registered_formula(get_activation_code(name))
    x = np.array([-1.1, -0.3, 0.2, 0.9, 1.7])
    expected = (evaluate_formula(formula, x + 1e-6) - evaluate_formula(formula, x - 1e-6)) / 2e-6
    assert evaluate_derivative(formula, x) == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_gradient_descent_trains_through_a_registered_activation():
    inputs = np.linspace(-2, 2, 32)[:, None]
    targets = np.array([[USER_ACTIVATIONS["swish"](1.5 * x - 0.5)] for x in inputs[:, 0]])
    population = Population(
        n_inputs=1,
        n_outputs=1,
        seed=0,
        output_activation="swish",
        hybrid="lamarck",
        dataset=(inputs, targets),
        fine_tune_options=FineTuneOptions(steps=300, learning_rate=0.05),
    )
    population.step(lambda networks: -((networks.activate(inputs) - targets) ** 2).mean((1, 2)))
    assert population.best.genome.genes["weight"] == pytest.approx([-0.5, 1.5], abs=0.01)


def test_files_and_pickles_load_in_a_process_with_other_activation_codes(tmp_path):
    settings = {"activations": ["sinc", "piecewise"], "initial_nodes": 3, "seed": 0, "workers": 1}
    agent = NeatAgent("CartPole-v1", run_dir=tmp_path / "run", **settings)
    agent.learn(generations=2, target=None).champion.save(tmp_path / "network.json")
    (tmp_path / "agent.pickle").write_bytes(pickle.dumps(agent))
    script = """
import pickle, neat_gym
from neat_gym import NeatAgent, Network
neat_gym.register_activation("doubling", lambda x: 2 * x)
print(Network.load("network.json").activate([1, 2, 3, 4]).tolist())
print(NeatAgent.load("run").evaluate(3).mean)
for agent in NeatAgent.resume("run"), pickle.load(open("agent.pickle", "rb")):
    print(agent.population.activate([[1, 2, 3, 4]]).sum())
"""
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    champion_outputs = agent.champion.activate([1, 2, 3, 4]).tolist()
    output_sum = agent.population.activate([[1, 2, 3, 4]]).sum()
    expected = [champion_outputs, agent.evaluate(3).mean, output_sum, output_sum]
    assert process.stdout.splitlines() == list(map(str, expected)), process.stderr


def test_registered_activation_runs_in_workers_and_in_the_twin(eager_workers):
    settings = {"activations": ["swish"], "initial_nodes": 2, "seed": 0}
    agent = NeatAgent("CartPole-v1", workers=2, **settings).learn(generations=20)
    assert {node.activation for node in agent.champion.nodes} == {"identity", "swish"}
    assert agent.evaluate(8).mean > 400


def invert_or_return_zero(x):
    try:
        return 1 / x
    except ZeroDivisionError:
        return 0


def halve_until_small(x):
    while x > 1:
        x /= 2
    return x


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("arctan", np.arctan, "arctan is not among"),
        ("erf", math.erf, "not among the operations"),
        ("inverse", invert_or_return_zero, "at 0.0"),
        ("halving", halve_until_small, "has a loop"),
        ("relu", abs, "already has the name"),
        ("swish", abs, "already has the name"),
        ("*/", abs, "must be an identifier"),
    ],
)
def test_invalid_registration_is_rejected(name, function, message):
    with pytest.raises(NeatGymError, match=message):
        register_activation(name, function)


def test_unknown_activation_error_explains_registration():
    with pytest.raises(NeatGymError, match=r"Did you mean 'relu'.*register_activation"):
        Config(activations=["rellu"])


def test_formula_in_a_file_is_validated(tmp_path):
    path = tmp_path / "network.json"
    create_single_node_network("swish").save(path)
    path.write_text(path.read_text().replace('"exp"', '"eval"').replace("swish", "corrupted"))
    with pytest.raises(NeatGymError, match="well-formed"):
        Network.load(path)
