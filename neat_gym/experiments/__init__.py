"""Comparing settings over many seeds."""

from neat_gym.experiments.comparison import Comparison, compare
from neat_gym.experiments.trials import Trial
from neat_gym.experiments.variants import Variant, grid
from neat_gym.storage.recipe import Recipe, read_recipe

__all__ = ["Comparison", "Recipe", "Trial", "Variant", "compare", "grid", "read_recipe"]
