"""The step budgets for validating a champion, which gives the score that the history reports.

Validation steps the Python env. If training does too, the budget is a fraction of one generation's
steps. If training is compiled, a validation step costs as much as hundreds of training steps, so
the budget is a far smaller fraction.
"""

from neat_gym.fitness.context import Context

_GENERATION_FRACTION = 0.25
_COMPILED_ENV_STEP_RATIO = 100_000
"""The number of compiled training steps for each step of validation on a single-agent env."""
_COMPILED_GAME_SPEEDUP = 400
"""The approximate number of steps of compiled matches that take as long as one step in Python."""
_COMPILED_GAME_TIME_FRACTION = 0.015


def get_steps_per_generation(context: Context) -> float:
    """Return the mean number of training steps in the generations so far."""
    return context.step_counts["training"] / max(1, context.generation.index)


def compute_validation_budget(context: Context) -> float:
    """Return the steps for one validation on the backend that training uses."""
    return _GENERATION_FRACTION * get_steps_per_generation(context)


def compute_compiled_env_budget(context: Context) -> float:
    """Return the steps for one validation in Python, if training uses a compiled env."""
    return context.step_counts["training"] / _COMPILED_ENV_STEP_RATIO


def compute_compiled_game_budget(context: Context, generation_count: int) -> float:
    """Return the steps in Python for a compiled game's champion of age `generation_count`."""
    compiled_steps = generation_count * get_steps_per_generation(context)
    return _COMPILED_GAME_TIME_FRACTION * compiled_steps / _COMPILED_GAME_SPEEDUP
