"""`neat-gym compare` and `neat-gym plot`."""

import sys
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from neat_gym.cli import options
from neat_gym.cli.parsing import (
    create_recipe,
    find_unused_path,
    load_env_options,
    parse_eval_env,
    parse_limits,
    parse_settings,
    parse_value_lists,
)
from neat_gym.config.registration import GAMES
from neat_gym.errors import NeatGymError


class ImageFormat(StrEnum):
    png = "png"
    svg = "svg"
    pdf = "pdf"


def compare_variants(
    tasks: Annotated[
        list[str] | None, Argument(metavar="ENV_ID|GAME|RECIPE.toml...", help="One variant each.")
    ] = None,
    grid: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B,...", help="Try each value of a setting, or of env_kwargs.KEY."),
    ] = None,
    extra_columns: Annotated[
        list[str] | None,
        Option("--measure", metavar="COLUMN", help="Also compare this column of the history."),
    ] = None,
    seed_count: Annotated[
        int, Option("--seeds", metavar="N", min=1, help="Runs of each variant.")
    ] = 10,
    first_seed: Annotated[int, Option(metavar="N", min=0)] = 0,
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="For the runs, the table and the curves.")
    ] = Path("comparison"),
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    timesteps: options.Timesteps = None,
    generations: options.Generations = None,
    time_limit: options.TimeLimit = None,
    target: options.Target = None,
    settings: options.Settings = None,
    demonstrations: options.Demonstrations = None,
    imports: options.Imports = None,
    factory: options.Factory = None,
    env_kwargs: options.EnvKwargs = None,
    eval_env: options.EvalEnv = None,
    eval_env_kwargs: options.EvalEnvKwargs = None,
) -> None:
    """Run recipes, or a grid of settings, on many seeds. Repeat the command to continue."""
    from neat_gym import experiments
    from neat_gym.experiments.comparison import COLUMNS

    limits = parse_limits(
        timesteps=timesteps, generations=generations, time_limit=time_limit, target=target
    )
    env = load_env_options(imports, factory, env_kwargs)
    variants = {}
    for task in tasks or [None]:  # type: ignore[list-item]
        recipe = create_recipe(task, env, ["selfplay=true"] if task in GAMES else None)
        held_out = parse_eval_env(eval_env, eval_env_kwargs, recipe)
        eval_factory = held_out["eval_env"] if callable(held_out["eval_env"]) else None
        recipe = replace(
            recipe,
            limits=recipe.limits | limits,
            demonstrations=demonstrations or recipe.demonstrations,
            eval_env=None if eval_factory else held_out["eval_env"],
            eval_env_kwargs=held_out["eval_env_kwargs"] or recipe.eval_env_kwargs,
        )
        variants[task or str(factory)] = experiments.Variant(
            recipe, env.factory, eval_env=eval_factory
        )
    common_settings = parse_settings(settings)
    grid_variants = experiments.grid(variants, parse_value_lists("--grid", grid), **common_settings)
    try:
        with redirect_stdout(sys.stderr):
            comparison = experiments.compare(
                grid_variants,
                range(first_seed, first_seed + seed_count),
                output_directory / "runs.jsonl",
                workers=workers,
                cluster=cluster,
                progress_bar=True,
            )
    except KeyboardInterrupt:
        print("Finished runs are kept. To continue, give the same command.", file=sys.stderr)
        raise Exit(options.EXIT_INTERRUPTED) from None
    comparison.save(output_directory, extra_columns or ())
    print(comparison.table([*(extra_columns or ()), *COLUMNS]))
    if differences := comparison.format_differences(extra_columns or ()):
        print(f"\n{differences}")
    print(
        f"\nMedians, with 95% intervals. The table, curves and champions are in {output_directory}"
    )


def plot_runs(
    run_directories: Annotated[list[Path], Argument(metavar="DIR...", help="Run directories.")],
    image_format: Annotated[ImageFormat, Option("--format")] = ImageFormat.png,
    output_directory: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="[default: the run's, or a new one for several runs]"),
    ] = None,
) -> None:
    """Redraw a run's figures, or overlay several runs."""
    from neat_gym.plots.style import render_figure
    from neat_gym.rollout.resources import Resources
    from neat_gym.storage.files import write_atomically
    from neat_gym.training.checkpoint import CheckpointSummary
    from neat_gym.training.figures import get_figure_plotters, get_overlay_plotters
    from neat_gym.training.initialization import resume_run

    runs = {
        str(directory): resume_run(directory, Resources(), {}, CheckpointSummary)
        for directory in run_directories
    }
    for name, run in runs.items():
        if not run.history:
            raise NeatGymError(f"{name} has no generation to draw yet. Resume it first.")
    if len(runs) == 1:
        (run,) = runs.values()
        with suppress(NeatGymError), run.env.open_runner():  # Only the env knows its threshold.
            run.limits = replace(run.limits, target=run.target)
        plotters = get_figure_plotters(run)
        output_directory = output_directory or run_directories[0]
    else:
        plotters = get_overlay_plotters(runs)
        output_directory = output_directory or find_unused_path(Path("overlay"))
    for name, plot_figure in plotters.items():
        path = output_directory / f"{name}.{image_format}"
        write_atomically(path, render_figure(plot_figure(), image_format))
        print(f"Wrote {path}")
