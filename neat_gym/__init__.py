"""Evolve neural-network controllers for Gymnasium environments with NEAT."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from neat_gym.activations import register_activation
from neat_gym.config import Config
from neat_gym.config.registration import register_envs
from neat_gym.envs.compiled.env import CompiledEnv
from neat_gym.errors import EnvFailure, NeatGymError

if TYPE_CHECKING:
    from neat_gym.agent import NeatAgent
    from neat_gym.archive import Archive
    from neat_gym.envs.compiled.game import CompiledGame
    from neat_gym.envs.twins.matching import check_twin
    from neat_gym.network import Network
    from neat_gym.population import Population
    from neat_gym.rollout.objectives import Episode
    from neat_gym.training.callbacks.tensorboard import TensorBoardCallback
    from neat_gym.training.demonstrations import record_demonstrations

__all__ = [
    "Archive",
    "CompiledEnv",
    "CompiledGame",
    "Config",
    "EnvFailure",
    "Episode",
    "NeatAgent",
    "NeatGymError",
    "Network",
    "Population",
    "TensorBoardCallback",
    "check_twin",
    "record_demonstrations",
    "register_activation",
]

_LAZY_MODULES = {
    "Archive": ".archive",
    "CompiledGame": ".envs.compiled.game",
    "Episode": ".rollout.objectives",
    "NeatAgent": ".agent",
    "Network": ".network",
    "Population": ".population",
    "TensorBoardCallback": ".training.callbacks.tensorboard",
    "check_twin": ".envs.twins.matching",
    "record_demonstrations": ".training.demonstrations",
}
"""The module that defines each public name whose import loads Numba."""
_LAZY_SUBPACKAGES = ("experiments", "games", "hybrid", "plots")

register_envs()


def __getattr__(name: str) -> Any:
    """Import a public name on first use, which keeps `import neat_gym` fast."""
    if name in _LAZY_SUBPACKAGES:
        return import_module(f".{name}", __name__)
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name], __name__), name)
