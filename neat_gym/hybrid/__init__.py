"""Gradient descent inside evolution: parameter vectors, fine-tuning, and scoring a candidate."""

from neat_gym.config import FineTuneOptions, HybridPolicy
from neat_gym.hybrid.candidates import CandidateResult, evaluate_candidate, evaluate_candidate_async
from neat_gym.hybrid.tuning import FineTuneMetrics, FineTuneResult, fine_tune_vector
from neat_gym.hybrid.vectors import (
    Layout,
    ParameterVector,
    from_parameter_vector,
    to_parameter_vector,
)

__all__ = [
    "CandidateResult",
    "FineTuneMetrics",
    "FineTuneOptions",
    "FineTuneResult",
    "HybridPolicy",
    "Layout",
    "ParameterVector",
    "evaluate_candidate",
    "evaluate_candidate_async",
    "fine_tune_vector",
    "from_parameter_vector",
    "to_parameter_vector",
]
