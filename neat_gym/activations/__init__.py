"""The registry of activation functions, as formulas that kernels, files and exporters all read."""

from neat_gym.activations.registry import register_activation

__all__ = ["register_activation"]
