"""The scalar and the SIMD observation encoder agree with NumPy, with every optional argument."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from neat_gym.nn.jit import kernel
from neat_gym.nn.lanes import LANES, allocate_lanes, view_rows
from neat_gym.policy.kernel_tables import (
    OBSERVATION_NOT_FINITE,
    OBSERVATION_OUT_OF_RANGE,
    OBSERVATION_VALID,
    KernelTables,
    encode_observation,
    encode_observation_lanes,
)
from neat_gym.policy.spaces import to_space_spec
from neat_gym.policy.spec import PolicySpec

SPEC = PolicySpec(
    observation_space=to_space_spec(
        Dict(a=Box(-9, 9, (2,)), b=Discrete(2, start=5)), "observation"
    ),
    action_space=to_space_spec(Discrete(2), "action"),
    unit_range=False,
    mean=np.array([1, -2, 0, 0.5]),
    scale=np.array([0.5, 100, 1, 2]),
)


@kernel
def run_scalar_encoder(observation, categories, statistics, inputs, moments):
    return encode_observation(observation, categories, statistics, inputs, moments, True)


@kernel
def run_masked_encoder(observation, statistics, inputs, is_active, sums):
    encode_observation_lanes(
        view_rows(observation),
        None,
        statistics,
        view_rows(inputs),
        view_rows(is_active)[0],
        view_rows(sums),
    )


@kernel
def run_gathering_encoder(observation, source_rows, statistics, inputs):
    encode_observation_lanes(
        view_rows(observation), source_rows, statistics, view_rows(inputs), None, None
    )


@pytest.fixture
def lane_observation():
    observation = allocate_lanes(4)
    observation[:] = np.random.default_rng(0).normal(size=(4, LANES))
    return observation


def test_scalar_encoder_expands_categories_and_accumulates_moments():
    tables = KernelTables.from_spec(SPEC)
    inputs = np.zeros(4)
    moments = np.zeros((2, 4))

    def encode_values(*values):
        return run_scalar_encoder(
            np.array(values, float), tables.categories, tables.statistics, inputs, moments
        )

    assert encode_values(3, 4, 6) == OBSERVATION_VALID
    assert inputs.tolist() == [1, 10, 0, 1]
    assert moments.tolist() == [[2, 6, 0, 0.5], [4, 36, 0, 0.25]]
    assert encode_values(3, 4, 7) == OBSERVATION_OUT_OF_RANGE
    assert encode_values(np.inf, 4, 5) == OBSERVATION_NOT_FINITE


def test_scalar_encoder_accepts_a_flat_observation_without_moments():
    observation = np.float32([3, 4, 0, 1])
    inputs = np.zeros(4, np.float32)
    assert run_scalar_encoder(observation, None, SPEC.statistics, inputs, None) == OBSERVATION_VALID
    np.testing.assert_array_equal(inputs, SPEC.normalize_observations(observation))


def test_simd_encoder_zeroes_inactive_lanes(lane_observation):
    inputs = allocate_lanes(4)
    sums = allocate_lanes(8)
    is_active = allocate_lanes(1)
    is_active[0, ::2] = 1
    run_masked_encoder(lane_observation, SPEC.statistics, inputs, is_active, sums)
    offsets = is_active * (lane_observation - SPEC.mean[:, None])
    expected = is_active * SPEC.normalize_observations(lane_observation.T).T
    np.testing.assert_allclose(inputs, expected, atol=1e-5)
    np.testing.assert_allclose(sums, [*offsets, *offsets**2], atol=1e-5)


def test_simd_encoder_gathers_its_source_rows(lane_observation):
    inputs = allocate_lanes(4)
    source_rows = np.array([2, 0, 0, 3])
    run_gathering_encoder(lane_observation, source_rows, SPEC.statistics, inputs)
    expected = SPEC.normalize_observations(lane_observation[source_rows].T).T
    np.testing.assert_allclose(inputs, expected, atol=1e-5)
