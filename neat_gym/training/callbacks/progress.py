"""An agent's progress on standard error: a live bar on a terminal, and plain lines elsewhere.

In a notebook, each line replaces the previous line.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from neat_gym.storage.history import HistoryRow
from neat_gym.training.callbacks.base import Callback
from neat_gym.training.limits import Usage
from neat_gym.training.run import Run

LINE_INTERVAL = 2.0
"""The minimum number of seconds between plain lines."""
_BAR_WIDTH = 60
_BLOCKS = "▁▂▃▄▅▆▇█"


class ProgressCallback(Callback):
    """Shows the latest history row and, during a long generation, its steps so far."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._target = run.target
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._write_line: Callable[[str], object] = partial(self._console.print, soft_wrap=True)
        self._live: Live | None = None
        self._row: HistoryRow | None = None
        self._printed_row: HistoryRow | None = None
        self._row_time = time.monotonic()
        self._next_line_time = 0.0

    def on_training_start(self) -> None:
        self._row_time = time.monotonic()
        self._write_line(f"Training on {self._run.trainer.description}.")
        if self._console.is_jupyter:
            self._write_line = _create_notebook_writer()
        elif self._console.is_terminal:
            self._live = Live(
                console=self._console, get_renderable=self._render_panel, redirect_stdout=False
            )
            self._live.start()
        self._run.env.budget.listeners.append(self._print_step_count_if_due)

    def on_generation_end(self) -> None:
        self._row = self._run.history[-1]
        self._row_time = time.monotonic()
        if self._live is None and self._row_time >= self._next_line_time:
            self._print_row()

    def on_training_end(self) -> None:
        history = self._run.history
        self._row = history[-1] if history else None
        self._run.env.budget.listeners.remove(self._print_step_count_if_due)
        if self._live is not None:
            self._live.stop()
        elif self._row is not self._printed_row:
            self._print_row()

    def _print_row(self) -> None:
        self._write_line("  ".join(self._format_row()))
        self._printed_row = self._row
        self._next_line_time = time.monotonic() + LINE_INTERVAL

    def _print_step_count_if_due(self) -> None:
        now = time.monotonic()
        due_time = max(self._next_line_time, self._row_time + LINE_INTERVAL)
        if self._live is None and now >= due_time:
            self._write_line(self._format_step_count())
            self._next_line_time = now + LINE_INTERVAL

    def _format_row(self) -> list[str]:
        row = self._row
        if row is None:
            return []
        coverage = "" if row.coverage is None else f"  coverage {row.coverage:.1%}"
        target = "" if self._target is None else f"; target {self._target:g}"
        steps_per_second = row.timesteps / row.seconds
        return [
            f"generation {row.generation}  species {len(row.species)}  genomes {row.population}"
            f"{coverage}  steps {row.timesteps:,} ({steps_per_second:,.0f}/s)  {row.seconds:.1f} s",
            f"champion {row.format_validated()}{target}",
        ]

    def _format_step_count(self) -> str:
        step_count = self._run.env.budget.steps
        seconds = time.monotonic() - self._row_time
        score = "no score yet" if self._row is None else f"champion {self._row.validated:.6g}"
        return f"Playing the next generation: {step_count:,} steps in {seconds:.0f} s; {score}"

    def _render_panel(self) -> Group:
        row = self._row
        limits = self._run.limits
        lines = self._format_row()
        if row is None or time.monotonic() > self._row_time + LINE_INTERVAL:
            lines.append(self._format_step_count())
        if row is None or limits.is_open_ended:
            bar = ProgressBar(total=None, width=_BAR_WIDTH)
        else:
            fractions = limits.get_used_fractions(Usage(row.timesteps, row.generation, row.seconds))
            bar = ProgressBar(total=1, completed=max(fractions.values()), width=_BAR_WIDTH)
        if row is not None and not self._console.options.ascii_only:
            history = self._run.history
            stride = math.ceil(len(history) / _BAR_WIDTH)
            lines.append(format_sparkline([item.validated for item in history[::-stride][::-1]]))
        return Group(*map(Text, lines), bar)


def format_sparkline(scores: Sequence[float]) -> str:
    """Return a block character for each of `scores`, or a space if it is not finite."""
    finite_scores = list(filter(math.isfinite, scores))
    low = min(finite_scores, default=0)
    span = max(finite_scores, default=0) - low or 1
    return "".join(
        _BLOCKS[round((len(_BLOCKS) - 1) * (score - low) / span)] if math.isfinite(score) else " "
        for score in scores
    )


def _create_notebook_writer() -> Callable[[str], object]:
    """Return a function that replaces the text of one notebook output."""
    from IPython.display import display

    output = display({"text/plain": ""}, raw=True, display_id=True)
    return lambda text: output.update({"text/plain": text}, raw=True)
