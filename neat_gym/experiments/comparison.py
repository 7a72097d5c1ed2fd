"""Running variants on the same seeds, and summarising them with bootstrap intervals."""

import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from neat_gym.errors import NeatGymError, format_suggestion, validate_integer
from neat_gym.experiments.result_cache import read_variant_names, run_missing_jobs
from neat_gym.experiments.tables import format_si, format_table
from neat_gym.experiments.trials import Trial
from neat_gym.experiments.variants import MAX_RUN_COUNT, RunResult, Variant
from neat_gym.rollout.resources import Resources
from neat_gym.storage.files import PathLike, write_atomically
from neat_gym.storage.schemas.runs import Job

SIGNIFICANCE_LEVEL = 0.05
_RESAMPLE_COUNT = 2000
_CURVE_POINT_COUNT = 60

COLUMNS: dict[str, Callable[[Trial], float]] = {
    "Score": lambda trial: math.nan if trial.score is None else trial.score,
    "Evaluations": lambda trial: trial.evaluations,
    "Env steps": lambda trial: trial.timesteps,
    "Hidden nodes": lambda trial: trial.hidden_nodes,
    "Links": lambda trial: trial.links,
    "Species": lambda trial: trial.species,
    "ms a generation": lambda trial: (
        1000 * (trial.typical_seconds or trial.seconds / max(1, trial.generations))
    ),
}
"""The default columns of the table, and how each is read from a trial."""


def compute_bootstrap_interval(
    values: Sequence[float], statistic: Any = np.median
) -> tuple[float, float, float]:
    """Return `statistic` of `values`, and the bounds of its 95% percentile bootstrap interval."""
    resamples = np.random.default_rng(0).choice(values, (_RESAMPLE_COUNT, len(values)))
    low, high = np.percentile(statistic(resamples, axis=1), [2.5, 97.5])
    return float(statistic(values)), float(low), float(high)


def format_with_interval(values: Sequence[float], statistic: Any = np.median) -> str:
    """Return `statistic` of `values` and its bootstrap interval, as in "50 (20 to 100)"."""
    estimate, low, high = map(format_si, compute_bootstrap_interval(values, statistic))
    return estimate if low == high else f"{estimate} ({low} to {high})"


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`, from which tables and learning curves are made.

    Attributes:
        trials: The trials of each variant, in the order of the seeds.
        kept: All trials in the cache file, including those of earlier comparisons.
        champions: The champion file of each trial, in a directory beside the cache file.
    """

    trials: dict[str, list[Trial]]
    kept: dict[str, list[Trial]] | None = None
    champions: dict[str, list[Path]] = field(default_factory=dict)

    def table(self, columns: Iterable[str] = COLUMNS) -> str:
        """Format the median and its 95% interval for each variant and column.

        An unsolved run counts with the budget that it used. If no run had a target, there is no
        column of solved runs.

        Args:
            columns: Any of the default columns, or numeric columns of the history, which are
                read at the end of each run.

        Returns:
            A Markdown table.

        Raises:
            NeatGymError: A column is unknown.
        """
        columns = list(columns)
        rows = []
        for name in self.trials:
            cells = [format_with_interval(self.measured(name, column)) for column in columns]
            if self._has_target:
                cells.insert(0, self.format_success_rate(name))
            rows.append([name, *cells])
        if self._has_target:
            columns.insert(0, "Solved")
        return format_table(["Variant", *columns], rows)

    def test_difference(self, name: str, other_name: str, column: str = "Score") -> float:
        """Test whether two variants differ, by a two-sided Mann-Whitney U test.

        Args:
            name: A variant's name.
            other_name: Another variant's name.
            column: A column, as in `table`. Runs without a value are left out.

        Returns:
            The p-value, or NaN if a variant has no value.

        Raises:
            NeatGymError: `column` is unknown.
        """
        from scipy.stats import mannwhitneyu  # SciPy is slow to import.

        values, other_values = (self._get_known_values(key, column) for key in (name, other_name))
        if not (values and other_values):
            return math.nan
        return (
            1.0
            if len({*values, *other_values}) == 1
            else float(mannwhitneyu(values, other_values).pvalue)
        )

    def format_differences(self, columns: Iterable[str] = ()) -> str:
        """Compare each variant with the first, by its score and by the cost of reaching any target.

        Args:
            columns: Further columns to compare, as in `table`.

        Returns:
            A Markdown table of the differences of the medians and their p-values, or "" if there
            is only one variant.

        Raises:
            NeatGymError: A column is unknown.
        """
        first_name, *other_names = self.trials
        if not other_names:
            return ""
        columns = [*columns, "Score"]
        if self._has_target:
            columns.append("Env steps" if self._has_env else "Evaluations")

        def format_cell(name: str, column: str) -> str:
            p_value = self.test_difference(name, first_name, column)
            if math.isnan(p_value):
                return ""
            median, first_median = (
                np.median(self._get_known_values(key, column)) for key in (name, first_name)
            )
            verdict = "significant" if p_value < SIGNIFICANCE_LEVEL else "not significant"
            return f"{format_si(float(median - first_median))} (p = {p_value:.2g}, {verdict})"

        rows = [[name, *(format_cell(name, column) for column in columns)] for name in other_names]
        return format_table([f"Minus {first_name}", *columns], rows)

    def format_success_rate(self, name: str) -> str:
        """Return how many runs of the variant `name` were solved, also as a percentage."""
        if not any(trial.has_target for trial in self.trials[name]):
            return "no target"
        percentages = [100 if trial.solved else 0 for trial in self.trials[name]]
        rate = format_with_interval(percentages, np.mean)
        return f"{percentages.count(100)} of {len(percentages)}: {rate}%"

    def measured(self, name: str, column: str) -> list[float]:
        """Read one column from each trial of a variant.

        Args:
            name: The variant's name.
            column: A column, as in `table`.

        Returns:
            One value for each seed.

        Raises:
            NeatGymError: `column` is unknown.
        """
        trials = self.trials[name]
        if column in COLUMNS:
            return [COLUMNS[column](trial) for trial in trials]
        self._check_history_column(column)
        return [float(_get_series(trial, column)[1, -1]) for trial in trials]

    def curves(self, column: str | None = None) -> dict[str, np.ndarray]:
        """Compute each variant's median learning curve. A finished run keeps its last value.

        Args:
            column: A column of the history, by generation. By default, the champion's score by
                env steps or evaluations.

        Returns:
            For each variant, rows of x, the median, and the bounds of its 95% interval.
        """
        curves = {}
        for name, trials in self.trials.items():
            if column:
                series = [_get_series(trial, column) for trial in trials if column in trial.columns]
            else:
                series = [np.array(trial.curve).T for trial in trials if trial.curve]
            if series:
                curves[name] = _compute_median_curve(series)
        return curves

    def plot(self, ax: Any = None, column: str | None = None) -> Any:
        """Draw `curves(column)`.

        Args:
            ax: The Matplotlib axes to draw on. By default, those of a new figure.
            column: As in `curves`.

        Returns:
            The axes.

        Raises:
            NeatGymError: `column` is unknown.
        """
        from neat_gym.plots import plot_curves

        if column:
            self._check_history_column(column)
            return plot_curves(self.curves(column), ax, xlabel="Generation", ylabel=column)
        return plot_curves(
            self.curves(), ax, xlabel="Env steps" if self._has_env else "Evaluations"
        )

    def save(self, folder: PathLike, measures: Sequence[str] = ()) -> None:
        """Write `table.md` and `curves.png` for all runs in the cache file.

        Args:
            folder: The output directory.
            measures: Columns of the history to add to the table. Each also gets a figure.

        Raises:
            NeatGymError: A column is unknown, or a file cannot be written.
        """
        from neat_gym.plots.style import render_figure

        all_runs = Comparison(self.kept or self.trials)
        tables = all_runs.table([*measures, *COLUMNS]), all_runs.format_differences(measures)
        table = "\n\n".join(filter(None, tables))
        write_atomically(Path(folder, "table.md"), f"{table}\n".encode())
        write_atomically(Path(folder, "curves.png"), render_figure(all_runs.plot()))
        for column in measures:
            file_name = f"curves-{re.sub(r'\W', '_', column)}.png"
            write_atomically(Path(folder, file_name), render_figure(all_runs.plot(column=column)))

    @property
    def _has_env(self) -> bool:
        return any(trials[0].timesteps for trials in self.trials.values())

    @property
    def _has_target(self) -> bool:
        return any(trial.has_target for trials in self.trials.values() for trial in trials)

    def _get_known_values(self, name: str, column: str) -> list[float]:
        return [value for value in self.measured(name, column) if not math.isnan(value)]

    def _check_history_column(self, column: str) -> None:
        known_columns = dict.fromkeys(
            name for trials in self.trials.values() for trial in trials for name in trial.columns
        )
        if column not in known_columns:
            raise NeatGymError(
                f"The histories have no column {column!r}."
                f"{format_suggestion(column, known_columns)} "
                f"They have {', '.join(known_columns)}. Finished runs are kept."
            )


def compare(
    variants: Mapping[str, Variant],
    seeds: int | Sequence[int],
    ledger: PathLike,
    *,
    workers: int | None = None,
    cluster: Any = None,
    progress_bar: bool = False,
) -> Comparison:
    """Run each variant on each seed, with one core for each run.

    Cached runs are not repeated, so the same call continues after an interruption.

    Args:
        variants: The variants, by name.
        seeds: The seeds, or their number.
        ledger: The JSON Lines file that caches finished runs.
        workers: The number of processes. By default, one for each core.
        cluster: A Dask client or a scheduler's address, in place of local processes.
        progress_bar: Print a line to standard error for each finished run.

    Returns:
        The trials of each variant.

    Raises:
        NeatGymError: A variant is invalid, or the number of runs is not from 1 to 100,000.
    """
    if not isinstance(seeds, Sequence):
        seeds = range(validate_integer("seeds", seeds, minimum=1))
    if not 0 < len(seeds) * len(variants) <= MAX_RUN_COUNT:
        raise NeatGymError(f"A comparison takes 1 to {MAX_RUN_COUNT:,} runs: variants times seeds.")
    cache_path = Path(ledger)
    fingerprints = {name: variant.fingerprint for name, variant in variants.items()}
    runners = {fingerprints[name]: variant.runner() for name, variant in variants.items()}
    # Jobs are ordered by seed, so that an unfinished comparison treats all variants alike.
    jobs: dict[Job, Any] = {
        (fingerprint, seed): partial(run_seed, seed)
        for seed in seeds
        for fingerprint, run_seed in runners.items()
    }

    def get_champion_path(fingerprint: str, seed: int) -> Path:
        return cache_path.with_suffix(".champions") / f"{fingerprint}-{seed}.json"

    def store_result(job: Any, result: RunResult) -> Trial:
        fingerprint, seed = job
        trial, champion_file = result
        if champion_file:
            write_atomically(get_champion_path(fingerprint, seed), champion_file)
        for name in fingerprints:
            if progress_bar and fingerprints[name] == fingerprint:
                print(f"Finished {name}, seed {seed}.", file=sys.stderr, flush=True)
        return trial

    # Of several identical variants, the first gives its name.
    names = {fingerprint: name for name, fingerprint in reversed(fingerprints.items())}
    results = run_missing_jobs(
        cache_path, jobs, Resources(workers, cluster), on_result=store_result, names=names
    )
    cached_trials: dict[Any, dict[Any, Trial]] = {}
    for (fingerprint, seed), result in sorted(results.items()):
        cached_trials.setdefault(fingerprint, {})[seed] = msgspec.convert(result, Trial)
    all_variants = (
        _label_superseded_variants(cached_trials, fingerprints, cache_path) | fingerprints
    )
    return Comparison(
        trials={
            name: [cached_trials[fingerprint][seed] for seed in seeds]
            for name, fingerprint in fingerprints.items()
        },
        kept={
            name: list(cached_trials[fingerprint].values())
            for name, fingerprint in all_variants.items()
        },
        champions={
            name: [get_champion_path(fingerprint, seed) for seed in seeds]
            for name, fingerprint in fingerprints.items()
        },
    )


def _label_superseded_variants(
    cached_trials: Mapping[str, object], current_fingerprints: Mapping[str, str], cache_path: Path
) -> dict[str, str]:
    """Map a unique name to each fingerprint of `cached_trials` that no current variant has."""
    stored_names = read_variant_names(cache_path)
    current = set(current_fingerprints.values())
    earlier_fingerprints: dict[str, str] = {}
    for fingerprint in dict.fromkeys([*stored_names, *cached_trials]):
        if fingerprint in current or fingerprint not in cached_trials:
            continue
        name = stored_names.get(fingerprint, "Variant")
        is_taken = name in current_fingerprints or name in earlier_fingerprints
        if is_taken or fingerprint not in stored_names:
            name = f"{name} (earlier, {fingerprint[:6]})"
        earlier_fingerprints[name] = fingerprint
    return earlier_fingerprints


def _get_series(trial: Trial, column: str) -> np.ndarray:
    """Return (2, points): the generations and the values of `column`, or NaN if it is absent."""
    if column not in trial.columns:
        return np.array([[0], [np.nan]])
    return np.array([trial.columns["generation"], trial.columns[column]], float)


def _compute_median_curve(series: Sequence[np.ndarray]) -> np.ndarray:
    """Return rows of x, median, low and high, from one step function (2, points) for each run."""
    first_x = max(run_x[0] for run_x, _ in series)
    last_x = max(run_x[-1] for run_x, _ in series)
    x = np.linspace(first_x, last_x, _CURVE_POINT_COUNT)
    values = np.array([run_y[run_x.searchsorted(x, "right") - 1] for run_x, run_y in series])
    return np.column_stack([x, [compute_bootstrap_interval(sample) for sample in values.T]])
