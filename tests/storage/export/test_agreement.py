"""Every export agrees with `predict` under each mask form and each image encoding."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import reference
from exported_actors import (
    ACTOR_LOADERS,
    C_FLAGS,
    assert_same_action,
    import_python_export,
    replace_policy,
)
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from toy_envs import AnySpaceEnv

from neat_gym import NeatAgent, NeatGymError

ROOT = Path(__file__).parents[3]
MIXED_ACTION = Dict(move=Discrete(3), switches=MultiBinary(2))
MASK_FORMS = {
    "tuple": (Tuple([MultiBinary(3), MultiBinary(2)]), MultiDiscrete([3, 2])),
    "matrix": (MultiBinary((2, 3)), MultiDiscrete([3, 3])),
    "choices": (MultiDiscrete([2, 2, 2]), Discrete(3)),
    "scalars": (Tuple([Discrete(2)] * 3), Discrete(3)),
    "bools": (Box(0, 1, (5,), bool), MIXED_ACTION),
    "negative integers": (Box(-1, 2, (5,), np.int8), MIXED_ACTION),
    "fractions": (Box(0, 1, (5,)), MIXED_ACTION),
    "tiny fractions": (Box(0, 1e-60, (3,), np.float64), Discrete(3)),
    "reordered keys": (
        Dict([("switches", Box(0, 1, (2,), bool)), ("move", MultiBinary(3))]),
        MIXED_ACTION,
    ),
    "nested": (
        Tuple([Tuple([MultiBinary(2), Box(0, 1, (2,), bool)]), Box(0, 2, (2,), np.int8)]),
        Dict(moves=MultiDiscrete([2, 2]), switches=MultiBinary(2)),
    ),
}


@pytest.fixture(params=ACTOR_LOADERS)
def assert_agreement(request, tmp_path):
    def compare_actions(agent, observations):
        act = request.param(agent, tmp_path)
        expected_state = None
        exported_state = None
        for observation in observations:
            expected, expected_state = agent.predict(observation, expected_state)
            actual, exported_state = act(observation, exported_state, None)
            assert_same_action(actual, expected)

    return compare_actions


@pytest.mark.parametrize(("mask_space", "action_space"), MASK_FORMS.values(), ids=MASK_FORMS)
def test_mask_in_the_observation(mask_space, action_space, assert_agreement):
    space = Dict(a=Box(-1, 1, (2,)), action_mask=mask_space, seed=0)
    observations = [space.sample() for _ in range(40)]
    for observation in observations:
        mask = observation["action_mask"]
        if isinstance(mask, np.ndarray) and mask.dtype.kind == "f":
            mask[mask < mask_space.high / 2] = 0
    assert_agreement(NeatAgent(AnySpaceEnv(space, action_space), seed=0), observations)


@pytest.mark.parametrize("aggregation", ["product", "max", "min", "mean"])
@pytest.mark.parametrize("shape", [(3,), (6, 6)], ids=["flat", "filters"])
def test_aggregations_and_time_constants(aggregation, shape, assert_agreement, tmp_path):
    space = Box(-1, 1, shape, seed=0)
    agent = reference.create_grown_agent(
        AnySpaceEnv(space, Box(-9, 9, (2,))),
        architecture="flat" if len(shape) == 1 else "convolution",
        aggregations=[aggregation, "sum"],
        recurrent=True,
    )
    genome = agent.champion.genome
    agent = replace_policy(agent, tmp_path, genome=genome.with_weights(5 * genome.genes["weight"]))
    assert any(node.time_constant > 1 for node in agent.champion.nodes)
    assert any(node.aggregation == aggregation for node in agent.champion.nodes)
    assert_agreement(agent, [space.sample() for _ in range(10)])


def test_mask_beside_an_image(assert_agreement):
    space = Dict(a=Box(0, 1, (6, 6)), action_mask=Tuple([MultiBinary(2)] * 2), seed=0)
    agent = NeatAgent(AnySpaceEnv(space, MultiDiscrete([2, 2])), seed=0)
    assert_agreement(agent, [space.sample() for _ in range(10)])


@pytest.mark.parametrize(
    ("action_space", "mask"),
    [
        (MultiDiscrete([2, 3]), (None, [0, 0, 1])),
        (MultiDiscrete([[2, 2], [2, 2]]), (([0, 1], None), [1, 0, 0, 1])),
        (Tuple([Discrete(2)] * 3), np.array([[0, 1, 1], [0, 0, 1]])),
        (MultiBinary(3), [True, True, 0]),
    ],
)
def test_mask_argument_of_the_python_export(action_space, mask, tmp_path):
    agent = NeatAgent(AnySpaceEnv(Box(-1, 1, (2,)), action_space), seed=0)
    act = import_python_export(agent, tmp_path)
    for observation in np.random.default_rng(0).uniform(-1, 1, (10, 2)):
        expected = agent.predict(observation, action_masks=mask)[0]
        np.testing.assert_array_equal(act(observation, mask=mask)[0], expected)


@pytest.mark.parametrize("mask_space", [MultiBinary(2), Dict(other=MultiBinary(3))], ids=str)
def test_mask_that_does_not_match_the_action_is_refused(mask_space, tmp_path):
    with pytest.raises(NeatGymError, match="observation's action mask"):
        NeatAgent(AnySpaceEnv(Dict(action_mask=mask_space), Discrete(3))).export(
            tmp_path / "policy.h"
        )


def test_large_integers_are_not_rounded(assert_agreement, tmp_path):
    space = Box(2**30, 2**30 + 8, (1,), np.int64, seed=0)
    agent = NeatAgent(AnySpaceEnv(space, Box(-9, 9, (1,))), seed=0)
    spec = replace(agent.saved_champion().policy.spec, mean=space.low + 4.0)
    agent = replace_policy(agent, tmp_path, spec=spec)
    assert_agreement(agent, [space.sample() for _ in range(5)])


@pytest.mark.parametrize(
    ("space", "max_value"),
    [
        (Box(0, 255, (6, 7), np.uint8), 30),
        (Box(0, 255, (6, 7), np.float32), 14),
        (Box(-np.inf, np.inf, (6, 7)), 500),
        (Box(0, 255, (49, 47), np.uint8), 255),
    ],
    ids=["large codes", "fractional codes", "unbounded", "partial blocks"],
)
def test_image_encoding(space, max_value, assert_agreement):
    agent = reference.create_grown_agent(
        AnySpaceEnv(space, Box(-1, 1, (2,))), architecture="convolution"
    )
    frames = np.random.default_rng(0).uniform(0, max_value, (2, *space.shape))
    assert_agreement(agent, frames.astype(space.dtype))


@pytest.mark.parametrize("name", ["colour_image", "filter_critic"])
def test_image_encoding_of_revision_1(name, assert_agreement):
    agent = NeatAgent.load(ROOT / "tests/storage/version_2" / name / "champion.json")
    image_spec = agent.saved_champion().policy.spec.image_spec
    assert image_spec.revision == 1
    max_value = 20 if image_spec.codes else 255
    frames = np.random.default_rng(0).integers(
        max_value, size=(4, *image_spec.shape), dtype=np.uint8
    )
    assert_agreement(agent, frames)


@pytest.mark.skipif(not shutil.which("cc"), reason="There is no C compiler.")
def test_c_example_in_the_manual_runs(tmp_path):
    (code,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs/export.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "main.c").write_text(code)
    NeatAgent("CartPole-v1", seed=0).export(tmp_path / "policy.h")
    subprocess.run(["cc", *C_FLAGS, "main.c", "-o", "main", "-lm"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "main"], check=True)
