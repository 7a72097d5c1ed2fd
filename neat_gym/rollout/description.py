"""Text that says where an env's episodes run, and why."""

from neat_gym.envs.wrappers import has_recording_wrapper
from neat_gym.rollout.backends.compiled_factories import CompiledBackendFactory
from neat_gym.rollout.roles import get_opponent_name
from neat_gym.rollout.runner import EnvRunner


def describe_runner(runner: EnvRunner, max_episode_steps: int | str) -> str:
    """Return the env's label, its backend, and any remarks on the step limit and the threshold.

    `max_episode_steps` is the value of that setting.
    """
    remarks = [_describe_backend(runner)]
    horizon_text = f"{runner.horizon:,} steps"
    if not runner.has_step_limit:
        remarks.append(f"endless episodes are cut at {horizon_text} or fewer (max_episode_steps)")
    elif runner.horizon != runner.env_info.step_limit:
        remarks.append(f"episodes are cut at {horizon_text} (max_episode_steps)")
    elif max_episode_steps not in ("auto", runner.horizon):
        remarks.append(f"the env's own limit of {horizon_text} holds, unless env_kwargs raise it")
    if runner.reward_threshold != runner.env_info.reward_threshold:
        remarks.append("its reward_threshold is for other episodes or rewards, and is no target")
    return f"{runner.source.name.label} ({'; '.join(remarks)})"


def describe_env(runner: EnvRunner) -> str:
    """Return what a score is measured on: the env and, in a game, the opponent."""
    label = runner.source.name.label
    opponent_name = get_opponent_name(runner)
    text = label if opponent_name is None else f"{label} against {opponent_name}"
    search_depth = runner.match_setup.search_depth
    return f"{text}, with search depth {search_depth}" if search_depth else text


def _describe_backend(runner: EnvRunner) -> str:
    factory = runner.backend_factory
    if isinstance(factory, CompiledBackendFactory):
        return f"{factory.name}, {_format_count(runner.workers, 'thread')}"
    if runner.env_info.is_vector:
        return "a genome in each slot"
    return f"real env, as {factory}; {_describe_processes(runner)}"


def _describe_processes(runner: EnvRunner) -> str:
    source = runner.source
    if runner.cluster is not None:
        return "on a Dask cluster"
    if source.factory or runner.workers == 1:
        return _format_count(runner.backends.process_count, "worker")
    if has_recording_wrapper(source.env, is_instance=source.is_instance):
        return "one process, as the env has a recording wrapper"
    return "one process, as the env cannot be copied faithfully (a factory would use all cores)"


def _format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
