"""Self-play over the generations: results against fixed opponents, and the mix of strategies."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from neat_gym.errors import NeatGymError
from neat_gym.plots.style import add_legend, create_axes, downsample_rows, prepare_generation_axes
from neat_gym.storage.history import (
    ACTION_COLUMN_PREFIX,
    BENCHMARK_COLUMN_PREFIX,
    BENCHMARK_ERROR_PREFIX,
    INVADER_COLUMN_PREFIX,
    ROLE_COLUMN_PREFIX,
    HistoryRow,
    get_metric_columns,
)

_GENERIC_PREFIXES = (
    ACTION_COLUMN_PREFIX,
    BENCHMARK_COLUMN_PREFIX,
    BENCHMARK_ERROR_PREFIX,
    INVADER_COLUMN_PREFIX,
    ROLE_COLUMN_PREFIX,
)
_ROWS_PER_WINDOW = 20
"""A smoothing window's effective width is the number of rows divided by this."""


def has_game_metrics(history: Sequence[HistoryRow]) -> bool:
    """Return whether `history` has results against the fixed players of a game's own evaluator."""
    return any(not name.startswith(_GENERIC_PREFIXES) for name in history[-1].judged)


def has_fixed_opponent_results(history: Sequence[HistoryRow]) -> bool:
    """Return whether `history` has any column that `plot_judges` draws."""
    if not history:
        return False
    return has_game_metrics(history) or bool(_get_columns(history[-1:], ROLE_COLUMN_PREFIX))


def plot_benchmarks(history: Sequence[HistoryRow], ax: Axes | None = None) -> Axes:
    """Plot the champion's score against each of `benchmark_opponents`, with its standard error.

    Args:
        history: The `history` of a self-play agent.
        ax: The axes to draw on; by default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_generation_axes(ax or create_axes(), "Champion's return ± standard error")
    rows = downsample_rows(history)
    generations = [row.generation for row in rows]
    errors = _get_columns(rows, BENCHMARK_ERROR_PREFIX)
    for name, scores in _get_columns(rows, BENCHMARK_COLUMN_PREFIX).items():
        ax.step(generations, scores, where="post", label=f"Against {name}")
        lower = scores - errors[name]
        upper = scores + errors[name]
        ax.fill_between(generations, lower, upper, step="post", alpha=0.2, linewidth=0)
    add_legend(ax, column_count=3)
    return ax


def plot_actions(
    history: Sequence[HistoryRow], ax: Axes | None = None, *, names: Sequence[str] = ()
) -> Axes:
    """Plot each action's fraction of the population's moves.

    Args:
        history: The `history` of a self-play agent.
        ax: The axes to draw on; by default, those of a new figure.
        names: The name of each action; by default, its index.

    Returns:
        The axes.
    """
    ax = prepare_generation_axes(ax or create_axes(), "Fraction of the population's moves")
    rows = downsample_rows([row for row in history if row.learner is None])
    fractions = _get_columns(rows, ACTION_COLUMN_PREFIX)
    is_few = len(fractions) <= len(colormaps["tab10"].colors)  # type: ignore[attr-defined]
    ax.stackplot(
        [row.generation for row in rows],
        np.nan_to_num(list(fractions.values())),
        linewidth=0,
        labels=names if len(names) == len(fractions) else list(fractions),
        colors=None if is_few else colormaps["turbo"](np.linspace(0, 1, len(fractions))),
    )
    ax.set_ylim(0, 1)
    add_legend(ax, column_count=8)
    return ax


def plot_judges(history: Sequence[HistoryRow], ax: Axes | None = None) -> Axes:
    """Plot each generation's results against a game's fixed reference opponents.

    Scores against several opponents are drawn as a heat map, and the scores of several roles as
    lines. Otherwise the first metric uses the right-hand axis, and the rest are fractions of games.

    Args:
        history: The `history` of a self-play agent.
        ax: The axes to draw on; by default, those of a new figure.

    Returns:
        The axes.

    Raises:
        NeatGymError: If `history` has no such results.
    """
    if not has_fixed_opponent_results(history):
        raise NeatGymError("This history has no results against fixed opponents. Use plot_fitness.")
    ax = ax or create_axes()
    rows = downsample_rows(history)
    if _get_columns(rows, "score_"):
        _draw_opponent_scores(ax, rows)
    elif _get_columns(rows, ROLE_COLUMN_PREFIX):
        _draw_role_scores(ax, rows)
    else:
        _draw_game_metrics(ax, rows)
    return ax


def _draw_opponent_scores(ax: Axes, rows: Sequence[HistoryRow]) -> None:
    prepare_generation_axes(ax, "")
    scores = _get_columns(rows, "score_")
    generations = [row.generation for row in rows]
    smoothed = np.array([_smooth_series(series) for series in scores.values()])
    mesh = ax.pcolormesh(
        generations, range(len(scores)), smoothed, shading="nearest", rasterized=True
    )
    ax.set_yticks(range(len(scores)), list(map(_format_label, scores)), parse_math=False)
    ax.invert_yaxis()
    error_description = _describe_smoothing_error(np.array(list(scores.values())))
    ax.set_title(
        "The best genome against each opponent\n"
        f"Running mean of 3 matches per generation{error_description}",
        loc="left",
        size=10,
        parse_math=False,
    )
    ax.figure.colorbar(mesh, ax=ax, label="Score per turn")


def _describe_smoothing_error(scores: np.ndarray) -> str:
    """Describe the largest standard error of the smoothed `scores` (opponents, generations).

    The noise variance is estimated from the differences between consecutive generations.
    """
    generation_count = scores.shape[1]
    if generation_count < 2 or not np.isfinite(scores).all():
        return ""
    variance = np.square(np.diff(scores)).mean(axis=1).max() / 2
    window = _create_window(generation_count, width_factor=1)
    return f"; standard error up to {np.sqrt(variance * np.sum(window**2)) / window.sum():.2g}"


def _draw_role_scores(ax: Axes, rows: Sequence[HistoryRow]) -> None:
    prepare_generation_axes(ax, "Each role's champion's score")
    generations = [row.generation for row in rows]
    last_row = rows[-1]
    if last_row.validated_episodes is not None:
        scores = np.array([row.validated for row in rows])
        errors = np.array([row.validated_error for row in rows], float)
        ax.fill_between(generations, scores - errors, scores + errors, alpha=0.2, linewidth=0)
        # The legend occupies the title's position, so the caption goes under the x axis.
        ax.set_xlabel(
            f"Generation\nScores on {last_row.validated_on}. Shaded: the first role's standard "
            f"error, over {last_row.validated_episodes:,} matches at the end",
            parse_math=False,
            wrap=True,
        )
    for role, series in _get_columns(rows, ROLE_COLUMN_PREFIX).items():
        ax.plot(generations, series, linewidth=1.4, label=_format_label(role))
    add_legend(ax, list(ax.lines), column_count=4)


def _draw_game_metrics(ax: Axes, rows: Sequence[HistoryRow]) -> None:
    """Draw the first metric on a right-hand axis, and the others as fractions of games."""
    prepare_generation_axes(ax, "Fraction of games")
    generations = [row.generation for row in rows]
    metrics = {
        name: series
        for name, series in _get_columns(rows, "").items()
        if not name.startswith(_GENERIC_PREFIXES)
    }
    if "losing_lines" in metrics:
        ax.set_xlabel("Generation\nThe best genome's results are exact, over all games")

    main_name = next(iter(metrics))
    main_series = metrics.pop(main_name)
    main_label = _format_label(main_name)
    is_count = np.nanmax(main_series) > 1
    right_ax = ax.twinx()
    right_lines = right_ax.plot(
        generations, main_series, "k", linewidth=2, label=f"{main_label} (right)"
    )
    right_ax.set(ylabel=main_label, yscale="symlog" if is_count else "linear")
    right_ax.set_ylim(0, None if is_count else 1.02)
    right_ax.spines["top"].set_visible(False)

    for name, series in metrics.items():
        ax.plot(generations, series, linewidth=1.4, label=_format_label(name))
    add_legend(ax, [*right_lines, *ax.lines], column_count=4)


def plot_shares(history: Sequence[HistoryRow], ax: Axes | None = None) -> Axes:
    """Plot the fraction of the population that descends from each invader.

    For the prisoner's dilemma, also plot the fraction of turns that end in each outcome.

    Args:
        history: The `history` of a self-play agent.
        ax: The axes to draw on; by default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_generation_axes(ax or create_axes(), "Fraction")
    rows = downsample_rows(history)
    generations = [row.generation for row in rows]
    outcome_fractions = _get_columns(rows, "share_")
    if outcome_fractions:
        ax.stackplot(
            generations,
            np.nan_to_num(list(outcome_fractions.values())),
            linewidth=0,
            labels=["Both cooperate", "One defects", "Both defect"],
            colors=["#9ccbe6", "#eeeeee", "#f2b98a"],
        )
    line_styles = cycle(["-", "--", ":", "-."])
    for invader, series in _get_columns(rows, INVADER_COLUMN_PREFIX).items():
        label = f"Descendants of invader {invader}"
        ax.plot(generations, series, "k", linestyle=next(line_styles), label=label)
    ax.set_ylim(0, 1.01)
    add_legend(ax, column_count=4)
    return ax


def plot_strategies(history: Sequence[HistoryRow], ax: Axes | None = None) -> Axes:
    """Plot the population's composition by strategy, smoothed over generations.

    Each species counts toward the named strategy that is nearest to its best genome.

    Args:
        history: The `history` of a self-play agent on the prisoner's dilemma.
        ax: The axes to draw on; by default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_generation_axes(ax or create_axes(), "Fraction of genomes (running mean)")
    rows = downsample_rows(history)
    names = sorted({name for row in rows for name in row.strategies.values()})
    genome_counts = np.zeros((len(names), len(rows)))
    strategy_by_species: dict[int, str] = {}
    for row_index, row in enumerate(rows):
        strategy_by_species |= row.strategies  # A species has no entry in its last generation.
        for species in row.species:
            if species.id in strategy_by_species:
                strategy_index = names.index(strategy_by_species[species.id])
                genome_counts[strategy_index, row_index] += species.size
    used_indices = np.flatnonzero(genome_counts.any(axis=1))
    fractions = genome_counts[used_indices] / genome_counts.sum(axis=0).clip(min=1)
    ax.stackplot(
        [row.generation for row in rows],
        [_smooth_series(series, width_factor=2) for series in fractions],
        linewidth=0,
        colors=[f"C{index}" for index in used_indices],
        labels=[_format_label(names[index]) for index in used_indices],
    )
    ax.set_ylim(0, 1)
    add_legend(ax, column_count=4)
    return ax


def _get_columns(rows: Sequence[HistoryRow], prefix: str) -> dict[str, np.ndarray]:
    """Return the `judged` columns whose names start with `prefix`, keyed by the rest."""
    return {
        name.removeprefix(prefix): np.array([row.judged.get(name, np.nan) for row in rows])
        for name in get_metric_columns(rows)
        if name.startswith(prefix)
    }


def _create_window(value_count: int, width_factor: int) -> np.ndarray:
    """Return a Hann window, without its zero endpoints, for a series of `value_count` values."""
    return np.hanning(3 + 2 * width_factor * value_count // _ROWS_PER_WINDOW)[1:-1][:value_count]


def _smooth_series(values: np.ndarray, width_factor: int = 1) -> np.ndarray:
    """Return the weighted moving average of `values`, renormalized at both ends."""
    window = _create_window(len(values), width_factor)
    return np.convolve(values, window, "same") / np.convolve(np.ones(len(values)), window, "same")


def _format_label(name: str) -> str:
    return name.replace("_", " ").capitalize()
