"""`neat-gym train`, `selfplay` and `resume`."""

import re
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from typer import Argument, Context, Exit, Option

from neat_gym.cli import options
from neat_gym.cli.champions import format_detail_lines, summarize_details
from neat_gym.cli.parsing import (
    create_recipe,
    load_env_options,
    parse_baselines,
    parse_eval_env,
    parse_limits,
    parse_settings,
)
from neat_gym.config import FUNCTION_SETTINGS
from neat_gym.config.parsing import OPPONENT_SETTINGS
from neat_gym.errors import EnvFailure
from neat_gym.training.commands import format_command

if TYPE_CHECKING:
    from neat_gym.agent import NeatAgent
    from neat_gym.rollout.evaluation import Evaluation
    from neat_gym.training.limits import Limits

_REPORT_FILE = "report.html"


def train_agent(
    context: Context,
    task: Annotated[
        str | None, Argument(metavar="TASK", help="An env id or a game, or a RECIPE.toml.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="[default: a random one]")] = None,
    run_directory: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="The run directory. [default: a new one in runs/]"),
    ] = None,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    timesteps: options.Timesteps = None,
    generations: options.Generations = None,
    time_limit: options.TimeLimit = None,
    target: options.Target = None,
    eval_episodes: options.EvalEpisodes = 100,
    settings: options.Settings = None,
    fitness: options.Fitness = None,
    behaviour: options.Behaviour = None,
    neat_python_config: Annotated[
        Path | None,
        Option(metavar="FILE", help="Take the settings from neat-python's config file."),
    ] = None,
    demonstrations: options.Demonstrations = None,
    start_from: Annotated[
        list[Path] | None,
        Option(metavar="CHAMPION|NETWORK", help="Breed the first generation from it."),
    ] = None,
    imports: options.Imports = None,
    factory: options.Factory = None,
    env_kwargs: options.EnvKwargs = None,
    eval_env: options.EvalEnv = None,
    eval_env_kwargs: options.EvalEnvKwargs = None,
    baselines: options.Baselines = None,
    info_keys: options.InfoKeys = None,
    tensorboard: options.TensorBoard = None,
    live: options.Live = False,
    as_json: options.AsJson = False,
) -> None:
    """Evolve a controller until it solves the task, reaches a limit or stops improving."""
    from neat_gym.agent import NeatAgent
    from neat_gym.training.limits import Limits

    limit_overrides = parse_limits(
        timesteps=timesteps, generations=generations, time_limit=time_limit, target=target
    )
    settings = _append_function_settings(settings, fitness=fitness, behaviour=behaviour)
    if context.info_name == "selfplay":
        settings.append("selfplay=true")
    with redirect_stdout(sys.stderr):  # An env's own output must not corrupt the result.
        env = load_env_options(imports, factory, env_kwargs)
        recipe = create_recipe(task, env, settings, neat_python_config=neat_python_config)
        limits = Limits(**recipe.limits | limit_overrides)
        run_directory = run_directory or _generate_run_path(factory or str(recipe.env))
        agent = NeatAgent.from_recipe(
            recipe,
            env.factory,
            seed=seed,
            workers=workers,
            cluster=cluster,
            run_dir=run_directory,
            demonstrations=demonstrations,
            start_from=start_from or None,
            **parse_eval_env(eval_env, eval_env_kwargs, recipe),
        )
    if module := agent.saved_champion().env.module:
        imports = [*(imports or []), module]
    _train_and_report(
        agent,
        limits,
        run_directory,
        env_arguments=_get_env_arguments(imports, factory),
        function_arguments=[
            *_get_function_arguments(settings),
            *_get_eval_env_arguments(eval_env, eval_env_kwargs),
        ],
        tensorboard=tensorboard,
        live=live,
        as_json=as_json,
        eval_episodes=eval_episodes,
        evaluation_options={"baselines": parse_baselines(baselines), "info_keys": info_keys or ()},
    )


def resume_training(
    run_directory: Annotated[Path, Argument(metavar="DIR", help="The run directory.")],
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    timesteps: options.Timesteps = None,
    generations: options.Generations = None,
    time_limit: options.TimeLimit = None,
    target: options.Target = None,
    eval_episodes: options.EvalEpisodes = 100,
    settings: options.Settings = None,
    fitness: options.Fitness = None,
    behaviour: options.Behaviour = None,
    imports: options.Imports = None,
    factory: options.Factory = None,
    env_kwargs: options.EnvKwargs = None,
    eval_env: options.EvalEnv = None,
    eval_env_kwargs: options.EvalEnvKwargs = None,
    baselines: options.Baselines = None,
    info_keys: options.InfoKeys = None,
    tensorboard: options.TensorBoard = None,
    live: options.Live = False,
    as_json: options.AsJson = False,
) -> None:
    """Continue a run from its checkpoint.

    Limits are totals for the whole run. Any new limit replaces all stored ones except the target.
    """
    from neat_gym.agent import NeatAgent
    from neat_gym.training.limits import Limits

    limit_overrides = parse_limits(
        timesteps=timesteps, generations=generations, time_limit=time_limit, target=target
    )
    settings = _append_function_settings(settings, fitness=fitness, behaviour=behaviour)
    with redirect_stdout(sys.stderr):
        env = load_env_options(imports, factory, env_kwargs)
        agent = NeatAgent.resume(
            run_directory,
            env.factory,
            workers=workers,
            env_kwargs=env.kwargs,
            cluster=cluster,
            **parse_eval_env(eval_env, eval_env_kwargs),
            **parse_settings(settings),
        )
    has_new_limits = bool(limit_overrides.keys() - {"target"})
    base_limits = Limits(target=agent.limits.target) if has_new_limits else agent.limits
    limits = replace(base_limits, **limit_overrides)
    if agent.stop_reason == "solved":
        with redirect_stdout(sys.stderr):
            agent.recheck()  # This clears `stop_reason` if the env has changed.
    if agent.stop_reason == "solved" and limits.target == agent.limits.target:
        print("This run is solved. To go on, give a harder --target, or none.", file=sys.stderr)
        limits = agent.limits
    _train_and_report(
        agent,
        limits,
        run_directory,
        env_arguments=_get_env_arguments(imports, factory),
        function_arguments=[
            *_get_function_arguments(settings),
            *_get_eval_env_arguments(eval_env, eval_env_kwargs),
        ],
        tensorboard=tensorboard,
        live=live,
        as_json=as_json,
        eval_episodes=eval_episodes,
        evaluation_options={"baselines": parse_baselines(baselines), "info_keys": info_keys or ()},
    )


def _append_function_settings(settings: list[str] | None, **functions: str | None) -> list[str]:
    """Expand the shorthand `--fitness F` to `--set fitness=F`, and likewise for `--behaviour`."""
    assignments = [f"{name}={reference}" for name, reference in functions.items() if reference]
    return [*(settings or []), *assignments]


def _get_env_arguments(imports: list[str] | None, factory: str | None) -> list[str]:
    """Return the env's options that later commands must repeat, since no file imports code."""
    arguments = []
    for module in imports or []:
        arguments += ["--import", module]
    if factory:
        arguments += ["--env", factory]
    return arguments


def _get_eval_env_arguments(reference: str | None, assignments: list[str] | None) -> list[str]:
    arguments = ["--eval-env", reference] if reference else []
    for assignment in assignments or []:
        arguments += ["--eval-env-kwarg", assignment]
    return arguments


def _get_function_arguments(settings: list[str]) -> list[str]:
    """Return the options that repeat those `settings` that name a function."""
    assignments = (setting.partition("=") for setting in settings)
    values = {key.strip(): value.strip() for key, _, value in assignments}
    arguments = []
    for name in FUNCTION_SETTINGS:
        if ":" in values.get(name, ""):
            arguments += [f"--{name}", values[name]]
    for name in OPPONENT_SETTINGS:
        if re.search(r":\D", values.get(name, "")):
            arguments += ["--set", f"{name}={values[name]}"]
    return arguments


def _generate_run_path(env_name: str) -> Path:
    """Return a path under runs/ that is unique, even among runs that start in the same second."""
    prefix = re.sub(r"[^\w.-]+", "-", env_name)
    return Path("runs", f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


def _train_and_report(
    agent: NeatAgent,
    limits: Limits,
    run_directory: Path,
    *,
    env_arguments: list[str],
    function_arguments: list[str],
    tensorboard: Path | None,
    live: bool,
    as_json: bool,
    eval_episodes: int,
    evaluation_options: dict[str, Any],
) -> None:
    """Train, evaluate and save the champion unless interrupted, and print a summary."""
    from neat_gym.storage.files import CHAMPION_FILE
    from neat_gym.training.callbacks.tensorboard import TensorBoardCallback
    from neat_gym.training.guards import warn_on_failure

    champion_path = run_directory / CHAMPION_FILE
    resume_arguments = env_arguments + function_arguments
    callback = TensorBoardCallback(tensorboard) if tensorboard else None
    evaluation = None
    with _print_resume_hint_on_failure(run_directory, resume_arguments):
        with redirect_stdout(sys.stderr):
            agent.learn_until(limits, callback, progress_bar=True, live=live)
            if agent.stop_reason != "interrupted":
                if eval_episodes:
                    print(f"Evaluating the champion (--eval-episodes {eval_episodes}).")
                    evaluation = agent.evaluate(
                        eval_episodes, held_out=agent.has_eval_env, **evaluation_options
                    )
                agent.save(champion_path, evaluation)
                with warn_on_failure("the report"):
                    agent.report(run_directory / _REPORT_FILE, evaluation, resume_arguments)
        if as_json:
            print(_format_json_summary(agent, champion_path, evaluation))
        else:
            print(_format_text_summary(agent, champion_path, evaluation, env_arguments))
        if agent.stop_reason == "interrupted":
            raise KeyboardInterrupt


@contextmanager
def _print_resume_hint_on_failure(run_directory: Path, arguments: list[str]) -> Iterator[None]:
    """Give the command that resumes the run, if the block is interrupted or the env fails."""
    hint = f"To continue: neat-gym resume {format_command([str(run_directory), *arguments])}"
    try:
        yield
    except KeyboardInterrupt:
        print(hint, file=sys.stderr)
        raise Exit(options.EXIT_INTERRUPTED) from None
    except SystemExit:
        print(hint, file=sys.stderr)
        raise
    except EnvFailure as failure:
        raise EnvFailure(f"{failure}\nThe run is saved. {hint}") from None


def _get_training_seconds(agent: NeatAgent) -> float:
    return agent.history[-1].seconds if agent.history else 0.0


def _format_json_summary(
    agent: NeatAgent, champion_path: Path, evaluation: Evaluation | None
) -> str:
    summary: dict[str, Any] = {
        "stop_reason": agent.stop_reason,
        "generations": agent.generation,
        "timesteps": agent.num_timesteps,
        "seconds": _get_training_seconds(agent),
        "score": evaluation and evaluation.mean,
        "standard_error": evaluation and evaluation.standard_error,
        "episodes": evaluation and len(evaluation.returns),
        "measured_on": evaluation and evaluation.measured_on,
    }
    if evaluation and evaluation.fitnesses:
        summary["fitness"] = evaluation.fitness
    if evaluation:
        summary |= summarize_details(evaluation)
    if agent.has_eval_env and agent.history:
        summary["training_score"] = agent.history[-1].training_score
    if archive := agent.archive:
        summary["coverage"] = archive.coverage
        summary["qd_score"] = archive.qd_score
    summary["champion"] = str(champion_path) if champion_path.exists() else None
    return msgspec.json.encode(summary).decode()


def _format_text_summary(
    agent: NeatAgent, champion_path: Path, evaluation: Evaluation | None, env_arguments: list[str]
) -> str:
    from neat_gym.training.guards import warn_on_failure
    from neat_gym.training.stopping import STOP_REASON_LABELS
    from neat_gym.training.summary import format_score

    label = STOP_REASON_LABELS.get(str(agent.stop_reason), agent.stop_reason)
    lines = [
        f"{label} at generation {agent.generation:,}, after {agent.num_timesteps:,} env steps "
        f"and {_get_training_seconds(agent):.1f} s (seed {agent.seed})."
    ]
    if agent.stop_reason != "interrupted":
        with redirect_stdout(sys.stderr), warn_on_failure("the verdict"):
            lines.append(agent.verdict)
    if evaluation is not None:
        lines.append(f"Score: {format_score(evaluation, agent.history)}.")
        if agent.has_eval_env and agent.history:
            lines.append(f"Score on the training env: {agent.history[-1].training_score:.6g}.")
        lines += format_detail_lines(evaluation)
        with redirect_stdout(sys.stderr), warn_on_failure("the advice"):
            lines.append(agent.shortfall(evaluation))
    if agent.stop_reason != "interrupted":
        lines += _suggest_commands(agent, champion_path, env_arguments)
        lines.append(f"Report: {champion_path.with_name(_REPORT_FILE)}")
    return "\n".join(line for line in lines if line)


def _suggest_commands(agent: NeatAgent, champion_path: Path, env_arguments: list[str]) -> list[str]:
    """Return the lines that show how to view the champion, and an elite of any archive."""
    prefix = "Play it: neat-gym play" if agent.config.selfplay else "Watch it: neat-gym replay"
    lines = [f"{prefix} {format_command([str(champion_path), *env_arguments])}"]
    if archive := agent.archive:
        central_elite = archive.nearest(archive.ranges.mean(axis=1))
        cell = ",".join(map(str, central_elite.cell))
        arguments = format_command([str(champion_path.parent), "--cell", cell, *env_arguments])
        lines.append(
            f"{len(archive):,} elites fill {archive.coverage:.1%} of the cells. "
            f"The QD-score is {archive.qd_score:.6g}."
        )
        lines.append(f"Watch one: neat-gym replay {arguments}")
    return lines
