"""The activation functions of neat-python that are not inlined, with its gains and clipping."""

from collections.abc import Callable
from typing import Any

import numpy as np

_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772


def _scale_and_clip(x: Any, gain: float) -> Any:
    return np.clip(gain * x, -60, 60)


FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "neat_sigmoid": lambda x: 1 / (1 + np.exp(-_scale_and_clip(x, 5))),
    "neat_tanh": lambda x: np.tanh(2.5 * x),
    "sin": lambda x: np.sin(_scale_and_clip(x, 5)),
    "gauss": lambda x: np.exp(-5 * np.clip(x, -3.4, 3.4) ** 2),
    "elu": lambda x: x if x > 0 else np.expm1(x),
    "lelu": lambda x: x if x > 0 else 0.005 * x,
    "selu": lambda x: _SELU_SCALE * (x if x > 0 else _SELU_ALPHA * np.expm1(x)),
    "softplus": lambda x: np.log1p(np.exp(_scale_and_clip(x, 5))) / 5,
    "clamped": lambda x: np.clip(x, -1, 1),
    "inv": lambda x: 1 / x if x else 0,
    "log": lambda x: np.log(max(x, 1e-7)),
    "exp": lambda x: np.exp(np.clip(x, -60, 60)),
    "hat": lambda x: max(1 - abs(x), 0),
    "square": lambda x: x**2,
    "cube": lambda x: x**3,
}
NAME_TRANSLATIONS = {
    name.removeprefix("neat_"): name for name in [*FUNCTIONS, "identity", "relu", "abs"]
}
"""Maps neat-python's names to neat_gym's. Its sigmoid and tanh are steeper than the standard."""
