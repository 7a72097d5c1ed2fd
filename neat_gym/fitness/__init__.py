"""Evaluators, which score a population by episodes or by matches."""

from neat_gym.fitness.context import Context
from neat_gym.fitness.evaluator import Evaluator
from neat_gym.fitness.scores import Scores
from neat_gym.storage.components import Component

__all__ = ["Component", "Context", "Evaluator", "Scores"]
