"""A population's progress, as plain lines on standard error."""

import sys
from collections.abc import Callable

from neat_gym.training.callbacks.base import Callback, PeriodicTask
from neat_gym.training.population_state import PopulationState


class PopulationProgressCallback(Callback):
    """Prints the latest generation every two seconds, and when `learn` returns."""

    def __init__(self, get_state: Callable[[], PopulationState]) -> None:
        self._get_state = get_state
        self._task = PeriodicTask(self._print_row, interval=2, max_time_fraction=1)

    def on_generation_end(self) -> None:
        self._task.run_if_due()

    def on_final_results(self) -> None:
        self._print_row()

    def _print_row(self) -> None:
        state = self._get_state()
        if not state.history:
            return
        row = state.history[-1]
        coverage = "" if row.coverage is None else f"  coverage {row.coverage:.1%}"
        print(
            f"generation {row.generation}  best {state.fitness_sign * state.best_fitness:.6g}  "
            f"species {len(row.species)}  genomes {row.population}{coverage}",
            file=sys.stderr,
        )
