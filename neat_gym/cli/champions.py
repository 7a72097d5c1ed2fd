"""`neat-gym evaluate`, `replay`, `export` and `record`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from typer import Argument, Option

from neat_gym.cli import options
from neat_gym.cli.parsing import (
    EnvOptions,
    find_unused_path,
    import_function,
    load_env_options,
    parse_baselines,
    parse_player,
    parse_value_lists,
)
from neat_gym.errors import NeatGymError

if TYPE_CHECKING:
    from neat_gym.agent import NeatAgent
    from neat_gym.rollout.evaluation import Evaluation

Seed = Annotated[
    int | None,
    Option(metavar="N", help="The first episode's seed. [default: one that training never uses]"),
]


def evaluate_champion(
    champion: options.Champion,
    episodes: Annotated[int, Option(metavar="N", help="The number of episodes.")] = 100,
    seed: Seed = None,
    player: options.Player = None,
    opponent: options.Opponent = None,
    search_depth: options.SearchDepth = None,
    cell: options.Cell = None,
    generation: options.Generation = None,
    fitness: options.Fitness = None,
    baselines: options.Baselines = None,
    info_keys: options.InfoKeys = None,
    workers: options.Workers = None,
    imports: options.Imports = None,
    factory: options.Factory = None,
    env_kwargs: options.EnvKwargs = None,
    as_json: options.AsJson = False,
) -> None:
    """Score a champion on the real env."""
    with redirect_stdout(sys.stderr):
        env = load_env_options(imports, factory, env_kwargs)
        agent = load_agent(
            champion, cell, env, workers=workers, fitness=fitness, generation=generation
        )
        evaluation = agent.evaluate(
            episodes,
            seed,
            player=player,
            opponent=parse_player(opponent),
            search_depth=search_depth,
            baselines=parse_baselines(baselines),
            info_keys=info_keys or (),
        )
    if not as_json:
        print(f"Score: {evaluation}.", *format_detail_lines(evaluation), sep="\n")
        return
    result = {
        "mean": evaluation.mean,
        "std": evaluation.std,
        "standard_error": evaluation.standard_error,
        "measured_on": evaluation.measured_on,
        "seed": evaluation.seed,
        "returns": evaluation.returns,
    }
    if fitness:
        result |= {"fitness": evaluation.fitness, "fitnesses": evaluation.fitnesses}
    print(msgspec.json.encode(result | summarize_details(evaluation)).decode())


def format_detail_lines(evaluation: Evaluation) -> list[str]:
    """Return a line for each info key and each baseline of `evaluation`."""
    return [f"{label}: {text}." for label, text in evaluation.format_details().items()]


def summarize_details(evaluation: Evaluation) -> dict[str, Any]:
    """Return the JSON entries of the info keys and the baselines, if `evaluation` has any."""
    baselines = {}
    for name, baseline in evaluation.baselines.items():
        difference, standard_error = evaluation.compute_difference(baseline)
        baselines[name] = {
            "mean": baseline.mean,
            "standard_error": baseline.standard_error,
            **({"fitness": baseline.fitness} if baseline.fitnesses else {}),
            "difference": difference,
            "difference_standard_error": standard_error,
            **summarize_details(baseline),
        }
    details = {"info_means": evaluation.info_means, "baselines": baselines}
    return {key: value for key, value in details.items() if value}


def replay_champion(
    champion: options.Champion,
    video: Annotated[
        Path | None, Option(metavar="FILE", help="Write a GIF or MP4 instead of opening a window.")
    ] = None,
    show_network: Annotated[
        bool, Option("--network", help="Show the network's activations in the video.")
    ] = False,
    seed: Seed = None,
    player: options.Player = None,
    opponent: options.Opponent = None,
    search_depth: options.SearchDepth = None,
    cell: options.Cell = None,
    generation: options.Generation = None,
    imports: options.Imports = None,
    factory: options.Factory = None,
    env_kwargs: options.EnvKwargs = None,
) -> None:
    """Render one episode of a champion. With no display, write a GIF beside the champion."""
    from neat_gym.archive import Archive
    from neat_gym.plots.replay import has_display

    env = load_env_options(imports, factory, env_kwargs)
    agent = load_agent(champion, cell, env, generation=generation)
    if cell and seed is None:
        seed = Archive.load(champion).seed
    if video is None and (show_network or not has_display()):
        directory = champion if champion.is_dir() else champion.parent
        video = find_unused_path(directory / "replay.gif")
    episode_return = agent.replay(
        video,
        seed,
        network=show_network,
        player=player,
        opponent=parse_player(opponent),
        search_depth=search_depth,
    )
    label = agent.saved_champion().env.label + (f" against {opponent}" if opponent else "")
    message = f"Return: {episode_return:.6g} in 1 episode of {label}."
    print(f"{message} Wrote {video}" if video else message)


def export_champion(
    champion: options.Champion,
    output_path: Annotated[Path, Argument(metavar="OUT.py|OUT.onnx|OUT.h")],
    player: options.Player = None,
    cell: options.Cell = None,
    generation: options.Generation = None,
    imports: options.Imports = None,
) -> None:
    """Write a champion or a network as one Python file with no dependencies, ONNX or a C header."""
    from neat_gym.network import Network
    from neat_gym.storage.neat_python.networks import find_network_genome

    env = load_env_options(imports)
    genome = None if cell or generation is not None else find_network_genome(champion)
    if genome is None:
        load_agent(champion, cell, env, generation=generation).export(output_path, player=player)
    else:
        Network.from_genome(genome).export(output_path)
    print(f"Wrote {output_path}")


def record_teacher(
    teacher: Annotated[
        str,
        Argument(
            metavar="CHAMPION|MODULE:FUNCTION", help="A function maps an observation to an action."
        ),
    ],
    output_path: Annotated[Path, Argument(metavar="OUT.npz")],
    env_id: Annotated[
        str | None, Option("--id", metavar="ENV_ID", help="[default: the champion's env]")
    ] = None,
    episodes: Annotated[int, Option(metavar="N")] = 20,
    seed: Annotated[int, Option(metavar="N", min=0)] = 0,
    imports: options.Imports = None,
    factory: options.Factory = None,
    env_kwargs: options.EnvKwargs = None,
) -> None:
    """Record demonstrations, for `train --demonstrations`."""
    from neat_gym.agent import NeatAgent
    from neat_gym.training.demonstrations import record_demonstrations

    env_factory, kwargs = load_env_options(imports, factory, env_kwargs)
    env: Any = env_factory or env_id
    if ":" in teacher and not Path(teacher).exists():
        policy: Any = import_function(teacher)
    else:
        policy = NeatAgent.load(teacher)
        if env is None:
            saved_env = policy.saved_champion().env
            env = saved_env.id
            kwargs = saved_env.kwargs | kwargs
    if env is None:
        raise NeatGymError("Name the env to record on: --id ENV_ID, or --env MODULE:FACTORY.")
    demonstrations = record_demonstrations(env, policy, episodes, seed=seed, env_kwargs=kwargs)
    demonstrations.save(output_path)
    print(f"Wrote {len(demonstrations.actions):,} steps to {output_path}")


def load_agent(
    path: Path,
    cell: str | None,
    env: EnvOptions,
    *,
    workers: int | None = 1,
    fitness: str | None = None,
    **arguments: Any,
) -> NeatAgent:
    """Load the champion at `path` or, with `cell`, that elite of the archive at `path`."""
    from neat_gym.agent import NeatAgent
    from neat_gym.archive import Archive

    source: Any = path
    if cell:
        source = Archive.load(path)[parse_value_lists("--cell", [f"cell={cell}"])["cell"]]
    return NeatAgent.load(
        source,
        env.factory,
        workers=workers,
        env_kwargs=env.kwargs,
        fitness=import_function(fitness) if fitness else None,
        **arguments,
    )
