"""Every export format selects the actions of `predict` throughout an episode."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import reference
from exported_actors import (
    ACTOR_LOADERS,
    assert_same_action,
    import_python_export,
    load_c_actor,
    load_onnx_actor,
    replace_policy,
)
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from toy_envs import IMAGES, SPACES, AnySpaceEnv, MaskedEnv

from neat_gym import NeatAgent, NeatGymError, Population, register_activation
from neat_gym.activations.registry import BUILT_IN
from neat_gym.policy.masks import create_mask_getter

register_activation(
    "every_operation",
    lambda x: np.sqrt(x) * np.cos(x) if x > 0 else np.floor(x) + np.sin(x) / (x or 1) - abs(x),
)


@pytest.fixture(params=ACTOR_LOADERS)
def load_actor(request):
    return request.param


@pytest.fixture
def assert_same_episodes(load_actor, tmp_path):
    def compare_episodes(agent, env, episode_count=3):
        act = load_actor(agent, tmp_path)
        get_mask = create_mask_getter(env)
        for seed in range(episode_count):
            observation, info = env.reset(seed=seed)
            expected_state = None
            exported_state = None
            is_done = False
            while not is_done:
                mask = get_mask(observation, info)
                action, expected_state = agent.predict(
                    observation, expected_state, action_masks=mask
                )
                exported_action, exported_state = act(observation, exported_state, mask)
                assert_same_action(exported_action, action)
                observation, _, terminated, truncated, info = env.step(action)
                is_done = terminated or truncated

    return compare_episodes


# Module-scoped fixtures train each agent once for all formats.


@pytest.fixture(scope="module", params=SPACES, ids=str)
def space_case(request):
    env = AnySpaceEnv(request.param, request.param)
    agent = NeatAgent(env, seed=0, workers=1, weight_scale=2, population_size=4, episodes=1)
    return agent.learn(generations=1), env


@pytest.fixture(scope="module", params=["CartPole-v1", "Pendulum-v1"])
def paper_case(request):
    agent = NeatAgent(request.param, seed=0, workers=1, preset="paper").learn(generations=5)
    return agent, gym.make(request.param)


@pytest.fixture(
    scope="module",
    params=[("TicTacToe", 8, 30), ("PrisonersDilemma", 8, 2), ("ConnectFour", 1, 3)],
    ids=lambda case: case[0],
)
def game_case(request):
    game, generations, episode_count = request.param
    env_id = f"neat_gym/{game}-v0"
    agent = NeatAgent.selfplay(env_id, seed=0, workers=1, population_size=20)
    return agent.learn(generations=generations), gym.make(env_id), episode_count


@pytest.fixture(scope="module", params=IMAGES.values(), ids=IMAGES)
def image_case(request):
    env = gym.wrappers.TimeLimit(AnySpaceEnv(request.param, Box(-1, 1, (2,))), 3)
    return reference.create_grown_agent(env, recurrent=True, architecture="convolution"), env


def test_every_space(space_case, assert_same_episodes):
    assert_same_episodes(*space_case)


def test_saturating_outputs_of_the_paper_preset(paper_case, assert_same_episodes):
    assert_same_episodes(*paper_case, episode_count=1)


def test_every_game(game_case, assert_same_episodes):
    assert_same_episodes(*game_case)


def test_image_preprocessing_and_filters(image_case, assert_same_episodes):
    assert_same_episodes(*image_case, episode_count=2)


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_every_topology_and_activation(seed, recurrent, assert_same_episodes, tmp_path):
    env = AnySpaceEnv(Box(-1, 1, (3,)), Box(-9, 9, (2,)))
    genome, _ = reference.create_mutated_genomes(1, seed, rounds=40, recurrent=recurrent)
    agent = replace_policy(NeatAgent(env, recurrent=recurrent), tmp_path, genome=genome)
    assert_same_episodes(agent, env)


@pytest.mark.parametrize("mask_source", ["info", "observation", "method"])
def test_every_mask_source(mask_source, assert_same_episodes):
    assert_same_episodes(NeatAgent(MaskedEnv(mask_source), seed=0), MaskedEnv(mask_source))


def test_multibinary_mask(assert_same_episodes):
    env = AnySpaceEnv(action_space=MultiBinary(4))
    env.get_info = lambda: {"action_mask": np.int8([1, 0, 2, 2])}
    assert_same_episodes(NeatAgent(env, seed=0), env)


def test_a_bare_network_gives_its_outputs_with_every_activation(load_actor, tmp_path):
    names = [*BUILT_IN, "every_operation"]
    population = Population(
        3, 2, seed=0, activations=names, initial_nodes=150, weight_scale=0.05, population_size=4
    )
    network = population.ask()[0]
    network.set_weights(np.random.default_rng(0).normal(0, 0.1, len(network.genome.genes)))
    assert {node.activation for node in network.nodes} == set(names)
    act = load_actor(network, tmp_path)
    for inputs in np.float32([[0.1, -2, 1], [25, -12, 3]]):
        outputs = act(inputs, None, None)[0]["action"]
        np.testing.assert_allclose(outputs, network.activate(inputs), rtol=1e-3, atol=1e-4)


def test_the_python_export_takes_a_dict_of_masks(tmp_path):
    agent = NeatAgent(AnySpaceEnv(action_space=Dict(a=Discrete(3), b=Box(0, 1), c=MultiBinary(2))))
    mask = {"a": [0, 0, 1], "b": None, "c": np.int8([1, 0])}
    action, _ = import_python_export(agent, tmp_path)([0, 0], mask=mask)
    assert action["a"] == 2
    assert action["c"] == [1, 0]


def test_the_python_export_needs_no_package_and_escapes_user_text(tmp_path):
    key = '"""\'\n\\{0} é'
    agent = NeatAgent(AnySpaceEnv(Dict({key: Discrete(2)}), Tuple([Discrete(3)])), seed=0)
    agent.export(tmp_path / "policy.py")
    code = f"import policy; print(policy.act({{{key!r}: 1}})[0][0])"
    output = subprocess.check_output([sys.executable, "-S", "-E", "-c", code], cwd=tmp_path)
    assert int(output) == agent.predict({key: 1})[0][0]


def test_user_text_cannot_end_the_comment_of_the_c_header(tmp_path):
    key = "*/ ??/\n#error $x"
    agent = NeatAgent(AnySpaceEnv(Dict({key: Discrete(2)})), seed=0)
    action, _ = load_c_actor(agent, tmp_path)({key: 1}, None, None)
    assert_same_action(action, agent.predict({key: 1})[0])


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(NeatGymError, match=r"end in \.py or \.onnx"):
        NeatAgent("CartPole-v1").export(tmp_path / "policy.c")


def test_onnx_export_names_its_missing_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    for name in list(sys.modules):
        if name.startswith("neat_gym.storage.export.onnx_"):
            monkeypatch.delitem(sys.modules, name)
    with pytest.raises(NeatGymError, match=r'pip install "\.\[onnx\]"'):
        NeatAgent("CartPole-v1").export(tmp_path / "policy.onnx")


@pytest.mark.extras
def test_onnxruntime_logs_no_warning(tmp_path, capfd):
    agent = NeatAgent("CartPole-v1", seed=0)
    capfd.readouterr()
    load_onnx_actor(agent, tmp_path)(np.zeros(4), None, None)
    assert "onnxruntime" not in capfd.readouterr().err


@pytest.mark.extras
def test_onnx_export_refuses_colliding_input_names(tmp_path):
    space = Dict({"a.b": Discrete(2), "a": Dict(b=Discrete(2))})
    with pytest.raises(NeatGymError, match=r"Export to \.py instead"):
        NeatAgent(AnySpaceEnv(space)).export(tmp_path / "policy.onnx")


@pytest.mark.parametrize("suffix", [".py", ".h"])
def test_a_small_network_is_short_code_with_the_envs_names(suffix, tmp_path):
    env = AnySpaceEnv(Box(-1, 1, (3,)), Box(0, 1, (1,)))
    env.observation_names = ("climb rate", "climb-rate", '*/ """ int')
    env.action_names = ("throttle",)
    agent = NeatAgent(env, seed=0, workers=1, critic=False, add_node_rate=0).learn(generations=1)
    agent.export(tmp_path / f"policy{suffix}")
    code = (tmp_path / f"policy{suffix}").read_text()
    assert len(code.splitlines()) < 60
    for text in (
        "in_climb_rate ",
        "in_climb_rate_1 ",
        "in_int ",
        "out_throttle",
        "climb rate: -",
        "3 multiply-adds",
    ):
        assert text in code
    assert f"Score: {agent.history[-1].validated:.6g}" in code


def test_names_cannot_break_straight_line_code(assert_same_episodes):
    env = AnySpaceEnv(Box(-1, 1, (3,)), Discrete(3, start=-1))
    env.observation_names = ('*/ """ ??/\n#error', "", "é")
    env.action_names = ("a", "a", "\\")
    assert_same_episodes(NeatAgent(env, seed=0, workers=1, critic=False).learn(generations=1), env)


@pytest.mark.parametrize("suffix", [".py", ".h"])
def test_table_exports_omit_code_for_other_architectures(suffix, tmp_path):
    NeatAgent("FrozenLake-v1", seed=0).export(tmp_path / f"policy{suffix}")
    code = (tmp_path / f"policy{suffix}").read_text()
    for text in ("_select_move", "image", "mask_entries", "# begin", "// begin"):
        assert text not in code
