"""Loads each export format as a function `act(observation, state, mask) -> (action, state)`."""

import ctypes
import runpy
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from neat_gym import NeatAgent, Network
from neat_gym.policy.spaces import Box, count_values, split_columns
from neat_gym.storage.champion import save_champion

C_FLAGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
C_ADAPTER = """
#include "2 go.h"

int act(int is_episode_start, const double *input, const unsigned char *mask, double *output) {
    static policy_2_go_state state, initial_state;
    policy_2_go_number observation[POLICY_2_GO_OBSERVATIONS], action[POLICY_2_GO_ACTIONS] = {0};
    if (is_episode_start) state = initial_state;
    for (int index = 0; index < POLICY_2_GO_OBSERVATIONS; index++)
        observation[index] = input[index];
    int is_valid = policy_2_go_act(&state, observation, mask, action);
    for (int index = 0; index < POLICY_2_GO_ACTIONS; index++) output[index] = action[index];
    return is_valid;
}
"""
ONNX_DTYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(int64)": np.int64}


def name_leaves(value, name):
    """Return the non-empty arrays of a nested `value`, by `name` followed by their dotted keys."""
    if not isinstance(value, dict | tuple):
        return {name: value} if np.size(value) else {}
    leaves = {}
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        leaves |= name_leaves(child, f"{name}.{getattr(key, 'name', key)}")
    return leaves


def assert_same_action(actual_leaves, expected_action):
    """Compare an export's action, which is in the form of `name_leaves`, with `predict`'s."""
    expected_leaves = name_leaves(expected_action, "action")
    assert actual_leaves.keys() == expected_leaves.keys()
    for name, expected in expected_leaves.items():
        assert np.shape(actual_leaves[name]) == np.shape(expected)
        np.testing.assert_allclose(actual_leaves[name], expected, rtol=0, atol=1e-3)


def replace_policy(agent, directory, **fields):
    """Return an agent that has the champion of `agent`, with these `fields` of its policy."""
    champion = agent.saved_champion()
    path = directory / "champion.json"
    save_champion(path, replace(champion, policy=replace(champion.policy, **fields)))
    return NeatAgent.load(path)


def import_python_export(agent, directory):
    """Return the exported module's own `act`, whose actions are nested."""
    agent.export(directory / "policy.py")
    return runpy.run_path(str(directory / "policy.py"))["act"]


def load_python_actor(agent, directory):
    exported_act = import_python_export(agent, directory)

    def act(observation, state, mask):
        action, state = exported_act(observation, state, mask)
        return name_leaves(action, "action"), state

    return act


def load_onnx_actor(agent, directory):
    import onnx
    import onnxruntime

    path = directory / "policy.onnx"
    agent.export(path)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Idle pool threads spin.
    session = onnxruntime.InferenceSession(path, options)
    inputs = {tensor.name: tensor for tensor in session.get_inputs()}
    output_names = [tensor.name for tensor in session.get_outputs()]

    def act(observation, state, mask):
        feed = {}
        for name, value in name_leaves(observation, "observation").items():
            feed[name] = np.array([value])
            assert (inputs[name].type == "tensor(int64)") == (feed[name].dtype.kind != "f")
        for name in inputs.keys() & {"state", "frame"}:
            feed[name] = state[name] if state else np.zeros((1, inputs[name].shape[1]))
        feed = {name: value.astype(ONNX_DTYPES[inputs[name].type]) for name, value in feed.items()}
        if mask is not None and "observation.action_mask" not in inputs:
            mask_dtype = bool if "bool" in inputs["action_mask"].type else None
            feed["action_mask"] = np.array([mask], mask_dtype)
        outputs = dict(zip(output_names, session.run(None, feed), strict=True))
        state = {name: outputs.pop(f"next_{name}", None) for name in ("state", "frame")}
        return {name: value[0] for name, value in outputs.items()}, state

    return act


def load_c_actor(agent, directory):
    if not shutil.which("cc"):
        pytest.skip("There is no C compiler.")
    agent.export(directory / "2 go.h")  # The name is not a valid C identifier.
    (directory / "main.c").write_text(C_ADAPTER)
    command = ["cc", *C_FLAGS, "-shared", "-fPIC", "main.c", "-o", "main.so", "-lm"]
    subprocess.run(command, cwd=directory, check=True)
    library = ctypes.CDLL(str(directory / "main.so"))
    if isinstance(agent, Network):
        action_space = Box.from_size(agent.n_outputs)
    else:
        action_space = agent.saved_champion().policy.spec.action_space

    def act(observation, state, mask):
        leaves = name_leaves(observation, "observation").values()
        flat_observation = np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=float)
        flat_mask = None if mask is None else np.uint8(mask)
        flat_action = np.zeros((1, count_values(action_space)))
        mask_pointer = None if mask is None else flat_mask.ctypes
        assert library.act(state is None, flat_observation.ctypes, mask_pointer, flat_action.ctypes)
        action = {
            ".".join(map(str, ["action", *path])): view[0]
            for path, _, view in split_columns(action_space, flat_action)
            if view.size
        }
        return action, "running"  # The library holds the state.

    return act


ACTOR_LOADERS = [
    pytest.param(load_python_actor, id="python"),
    pytest.param(load_c_actor, id="c"),
    pytest.param(load_onnx_actor, id="onnx", marks=pytest.mark.extras),
]
