import numpy as np
import pytest

import neat_gym.nn.lane_math  # noqa: F401
from neat_gym.nn.jit import helper, kernel
from neat_gym.nn.lanes import LANES, allocate_lanes, view_rows

OPERATION_COUNT = 21
NAN_PROPAGATING_OPERATION_COUNT = 17


@helper
def apply_operations(x, y):
    """Apply every operation: in NumPy when called from Python, and on `Lanes` in a kernel."""
    return (
        np.tanh(x),
        np.sin(x),
        np.cos(x),
        np.exp(x),
        np.sqrt(abs(x)),
        np.floor(x),
        np.rint(x),
        x + y,
        2 - x,
        x * y,
        x / y,
        -x,
        x**3,
        y**-2,
        np.minimum(x, y),
        np.maximum(x, 1),
        np.clip(x, -1, 2.5),
        np.where(x > y, x, 3),
        (x < y) & (x >= 0),
        (x <= y) | (x == 3),
        ~(x != np.floor(x)),
    )


@kernel
def fill_results(x, y, results):
    for tile in range(len(x)):
        for index, result in enumerate(apply_operations(view_rows(x)[tile], view_rows(y)[tile])):
            view_rows(results)[index * len(x) + tile] = result


def apply_simd_operations(x, y):
    results = np.empty((OPERATION_COUNT, len(x) // LANES, LANES), np.float32)
    fill_results(x.reshape(-1, LANES), y.reshape(-1, LANES), results)
    return results.reshape(OPERATION_COUNT, -1)


def test_every_operation_matches_numpy_within_1e_6():
    rng = np.random.default_rng(0)
    parts = [np.arange(-80, 80), rng.uniform(-80, 80, 8000), rng.normal(size=8000)]
    x = np.concatenate(parts).astype(np.float32)
    y = rng.normal(size=len(x)).astype(np.float32)
    expected = np.array(apply_operations(x.astype(float), y.astype(float)), float)
    np.testing.assert_allclose(apply_simd_operations(x, y), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("value", [1e9, -1e30])
def test_bounded_functions_stay_bounded_for_huge_inputs(value):
    x = np.full(LANES, value, np.float32)
    tanh, sin, cos = apply_simd_operations(x, x)[:3, 0]
    assert tanh == np.sign(value)
    assert max(abs(sin), abs(cos)) <= 1.001


def test_nan_propagates():
    nan = np.full(LANES, np.nan, np.float32)
    assert np.isnan(apply_simd_operations(nan, nan)[:NAN_PROPAGATING_OPERATION_COUNT]).all()


def test_lane_arrays_are_aligned_to_a_cache_line():
    assert all(allocate_lanes(size).ctypes.data % 64 == 0 for size in range(1, 20))
