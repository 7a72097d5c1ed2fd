"""A run's report: one HTML page, with the recipe and the command that reproduce the run."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from neat_gym.policy.policy import get_node_labels
from neat_gym.rollout.evaluation import Evaluation
from neat_gym.storage.files import write_atomically
from neat_gym.storage.recipe import Recipe, encode_recipe
from neat_gym.storage.run_directory import FIGURE_NAMES
from neat_gym.training.commands import format_command
from neat_gym.training.figures import (
    get_plotted_target,
    record_episode,
    render_episode_images,
    render_figures,
)
from neat_gym.training.run import Run
from neat_gym.training.stopping import STOP_REASON_LABELS
from neat_gym.training.summary import describe_champion, explain_shortfall, format_score

if TYPE_CHECKING:
    from neat_gym.page.document import Report

_INTERACTIVE_FIGURES = {"fitness", "species", "size", "network"}
_REPORTED_PACKAGES = ("neat-gym", "gymnasium", "numba", "numpy")
_REPRODUCIBLE_STOP_REASONS = ("solved", "stalled", "timesteps", "generations")


def create_recipe(run: Run) -> Recipe:
    """Return the recipe that reproduces `run`. It names the directory's copies of input files."""
    recipe = Recipe(
        env=run.env.name.id,
        env_kwargs=run.env.name.kwargs,
        seed=run.seed,
        limits=asdict(run.limits),
        config=run.config,
    )
    if run.eval_env:
        eval_name = run.eval_env.name
        recipe = replace(recipe, eval_env=eval_name.id, eval_env_kwargs=eval_name.kwargs)
    directory = run.directory
    if directory is None:
        return recipe
    file_names = {
        name: directory.get_opponent_path(position).name
        for position, name in enumerate(run.config.players, start=1)
        if name in run.opponents
    }
    return replace(
        recipe,
        config=run.config.with_players(lambda name: file_names.get(name, name)),
        demonstrations=directory.demonstrations.name if run.state.has_demonstrations else None,
        start_from=tuple(path.name for path in directory.list_ancestor_paths()),
    )


def create_report(
    run: Run,
    score: Evaluation | None = None,
    options: Sequence[str] = (),
    analyses: Mapping[str, Any] | None = None,
    plays_episodes: bool = True,
) -> Report:
    """Return the whole page of `run`.

    Args:
        run: The run to describe.
        score: An evaluation of the champion, if there is one.
        options: The command-line options that supply the env and any functions.
        analyses: By heading, None or a result that has a text and a `plot` method.
        plays_episodes: Whether to include replays and the figure of any filters.
    """
    from neat_gym.plots.style import render_figure

    report = _create_live_report(run, score, options)
    images = render_figures(run, set(FIGURE_NAMES) - _INTERACTIVE_FIGURES)
    listings = {}
    for heading, analysis in (analyses or {}).items():
        if analysis is not None:
            plotted = analysis.plot()
            images[heading] = render_figure(
                plotted.axes[0] if hasattr(plotted, "savefig") else plotted
            )
            listings[heading] = str(analysis)
    if plays_episodes:
        images |= render_episode_images(run)
        report = replace(report, replays=_record_replays(run, report.champions))
    return replace(
        report,
        images={name.capitalize(): content for name, content in images.items()},
        listings={**listings, **report.listings},
    )


def create_directory_report(run: Run, is_final: bool) -> Report:
    """Return the page that training writes. A final one also writes the figure of any filters."""
    if not is_final:
        return _create_live_report(run, score=None, options=())
    # Only an env that is created from its id can be played without side effects on it.
    plays_episodes = run.env.runner.is_registered and run.stop_reason is not None
    report = create_report(run, plays_episodes=plays_episodes)
    if run.directory and "Filters" in report.images:
        write_atomically(run.directory.get_figure_path("filters"), report.images["Filters"])
    return report


def _create_live_report(run: Run, score: Evaluation | None, options: Sequence[str]) -> Report:
    """Return the parts of the page that need neither Matplotlib's rendering nor an episode."""
    from neat_gym.page.document import Report
    from neat_gym.page.networks import ShownChampion, describe_champions
    from neat_gym.page.timeline import describe_timeline

    champions = [
        ShownChampion(record.generation, record.score, record.policy.genome)
        for record in run.list_champions()
    ] or [ShownChampion(run.usage.generations, None, run.policy.genome)]
    command = format_command(_get_train_command(run, options))
    versions = [f"{package} {version(package)}" for package in _REPORTED_PACKAGES]
    return Report(
        title=run.env.name.label,
        result=_summarize_result(run, score),
        timeline=describe_timeline(run.history, get_plotted_target(run), not run.config.fitness),
        champions=describe_champions(champions, get_node_labels(run.env.name, run.policy.spec)),
        listings={
            "To repeat this run": (
                f"# In the run directory, where config.toml has the settings below:\n{command}"
            ),
            "Settings": encode_recipe(create_recipe(run)).decode(),
            "Versions": "\n".join([f"Python {platform.python_version()}", *versions]),
        },
    )


def _record_replays(run: Run, champions: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return the replays of the first, the middle and the last of `champions`."""
    policies = [record.policy for record in run.list_champions()[:-1]] + [run.policy]
    replays = []
    for index in sorted({0, len(policies) // 2, len(policies) - 1}):
        if replay := record_episode(run, policies[index]):
            replays.append(replay | {"generation": champions[index]["generation"]})
    return replays


def _summarize_result(run: Run, score: Evaluation | None) -> dict[str, object]:
    """Return the rows of the report's table, without those that have no value."""
    usage = run.usage
    last_row = run.history[-1] if run.history else None
    training_score = last_row.training_score if last_row else None
    hidden_node_count, link_count = run.policy.genome.complexity()
    shortfall_label = "Advice" if run.target is None else "Why it is not solved"
    rows = {
        "Ending": STOP_REASON_LABELS.get(str(run.stop_reason), run.stop_reason),
        "Strength": score and run.config.selfplay and describe_champion(run),
        "Score": score and format_score(score, run.history),
        **(score.format_details() if score else {}),
        shortfall_label: score and explain_shortfall(run, score),
        "Score in training's validation": last_row and last_row.format_validated(),
        "Score on the training env": None if training_score is None else f"{training_score:.6g}",
        "Training": f"{usage.generations:,} generations, {usage.timesteps:,} env steps",
        "Time": f"{usage.seconds:.1f} s",
        "Champion": f"{hidden_node_count} hidden nodes, {link_count} links",
        "Champion's origin": last_row and last_row.origin,
        "Seed": str(run.seed),
    }
    return {label: value for label, value in rows.items() if value}


def _get_train_command(run: Run, options: Sequence[str]) -> list[str]:
    """Return the arguments of a command that ends in the same generation as `run` did."""
    if not options and not run.env.name.id:
        options = ["--env", "MODULE:FACTORY"]
    if run.eval_env and not run.eval_env.name.id and "--eval-env" not in options:
        options = [*options, "--eval-env", "MODULE:FACTORY"]
    arguments = ["neat-gym", "train", "config.toml", *options]
    if run.stop_reason not in _REPRODUCIBLE_STOP_REASONS:
        arguments += ["--generations", str(run.usage.generations)]
    if run.stop_reason == "time_limit":
        arguments += ["--time-limit", "1e9"]
    return arguments
