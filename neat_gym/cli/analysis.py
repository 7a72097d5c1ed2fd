"""`neat-gym prune` and `neat-gym explain`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Option

from neat_gym.cli import options
from neat_gym.cli.champions import load_agent
from neat_gym.cli.parsing import find_unused_path, load_env_options, parse_eval_env


def prune_champion(
    champion: options.Champion,
    output_path: Annotated[
        Path | None,
        Option(
            "--out", metavar="FILE.json", help="[default: a new pruned.json beside the champion]"
        ),
    ] = None,
    tolerance: Annotated[
        float,
        Option(metavar="F", help="The fraction of the gain over random play that may be lost."),
    ] = 0.05,
    timesteps: Annotated[
        float | None,
        Option(metavar="N", help="The env steps to use. [default: 2 to 5 times those of training]"),
    ] = None,
    fitness: options.Fitness = None,
    workers: options.Workers = None,
    imports: options.Imports = None,
    factory: options.Factory = None,
    env_kwargs: options.EnvKwargs = None,
    eval_env: options.EvalEnv = None,
    eval_env_kwargs: options.EvalEnvKwargs = None,
    as_json: options.AsJson = False,
) -> None:
    """Search for the smallest champion that keeps the score, and plot score against size."""
    from neat_gym.storage.recipe import read_recipe

    step_budget: Any = "auto" if timesteps is None else timesteps
    with redirect_stdout(sys.stderr):
        env = load_env_options(imports, factory, env_kwargs)
        recipe_path = champion / "config.toml"  # A run's directory names its held-out env.
        recipe = read_recipe(recipe_path) if recipe_path.exists() else None
        held_out = parse_eval_env(eval_env, eval_env_kwargs, recipe)
        agent = load_agent(champion, None, env, workers=workers, fitness=fitness, **held_out)
        pruned = agent.prune(tolerance, step_budget, progress_bar=True)
    output_path = output_path or _find_path_beside(champion, "pruned.json")
    pruned.save(output_path)
    front = pruned.pareto_front
    assert front is not None
    figure_path = find_unused_path(output_path.with_suffix(".png"))
    _write_figure(front.plot(), figure_path)
    if not as_json:
        print(f"{front}\nWrote {output_path} and {figure_path}")
        return

    def summarize_point(point: Any) -> dict[str, Any]:
        return {
            name: getattr(point, name) for name in ("links", "score", "standard_error", "method")
        }

    result = summarize_point(front.selected) | {
        "champion": str(output_path),
        "pareto_front": list(map(summarize_point, front)),
    }
    print(msgspec.json.encode(result).decode())


def explain_champion(
    champion: options.Champion,
    output_path: Annotated[
        Path | None,
        Option(
            "--out", metavar="FILE.png", help="[default: a new explanation.png beside the champion]"
        ),
    ] = None,
    episodes: Annotated[
        int | None,
        Option(metavar="N", help="Episodes for each observed value. [default: 5 to 100]"),
    ] = None,
    latex: Annotated[bool, Option("--latex", help="Also print the formula in LaTeX.")] = False,
    player: options.Player = None,
    fitness: options.Fitness = None,
    workers: options.Workers = None,
    imports: options.Imports = None,
    factory: options.Factory = None,
    env_kwargs: options.EnvKwargs = None,
    as_json: options.AsJson = False,
) -> None:
    """Show the effect of each observed value on a champion, and a small champion's formula."""
    from neat_gym.plots.style import get_image_format

    output_path = output_path or _find_path_beside(champion, "explanation.png")
    get_image_format(output_path)  # Raises for another suffix, before any episode is played.
    with redirect_stdout(sys.stderr):
        env = load_env_options(imports, factory, env_kwargs)
        agent = load_agent(champion, None, env, workers=workers, fitness=fitness)
        explanation = agent.explain(episodes, player=player, progress_bar=True)
    _write_figure(explanation.plot().axes[0], output_path)
    if as_json:
        names = "importances", "standard_errors", "ranges", "formula", "latex", "measured_on"
        print(msgspec.json.encode({name: getattr(explanation, name) for name in names}).decode())
        return
    print(explanation)
    if latex and explanation.latex:
        print(f"\n{explanation.latex}")
    print(f"\nWrote {output_path}")


def _find_path_beside(champion: Path, name: str) -> Path:
    return find_unused_path((champion if champion.is_dir() else champion.parent) / name)


def _write_figure(ax: Any, path: Path) -> None:
    from neat_gym.plots.style import get_image_format, render_figure
    from neat_gym.storage.files import write_atomically

    write_atomically(path, render_figure(ax, get_image_format(path)))
