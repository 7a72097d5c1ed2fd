"""The three ways to create a run: from an env, from a saved champion, or from a checkpoint."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from neat_gym.config import Config
from neat_gym.envs.source.source import EnvName, EnvSource
from neat_gym.errors import NeatGymError
from neat_gym.evolution.initialization import check_initial_genome, create_placeholder_state
from neat_gym.fitness.context import EnvStatistics
from neat_gym.hybrid.imitation import TuningData
from neat_gym.nn.genomes import Genomes
from neat_gym.policy.masks import declares_action_mask
from neat_gym.policy.policy import ACTOR_CLASSES, Policy, create_state_for_spec, get_network_sizes
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.handle import EnvHandle
from neat_gym.rollout.resources import Resources
from neat_gym.storage.champion import SavedChampion, resolve_champion
from neat_gym.storage.checkpoint import load_checkpoint
from neat_gym.storage.components import Component
from neat_gym.storage.demonstrations import Demonstrations
from neat_gym.storage.files import PathLike
from neat_gym.storage.neat_python.networks import find_network_genome
from neat_gym.storage.run_directory import RunDirectory
from neat_gym.storage.schemas.champion import Provenance
from neat_gym.training.assembly import assemble_trainer, get_spec_features
from neat_gym.training.capabilities import check_capabilities, check_direction, get_setting_features
from neat_gym.training.champion_log import find_record
from neat_gym.training.checkpoint import Checkpoint, CheckpointSummary
from neat_gym.training.policy_specs import create_initial_spec
from neat_gym.training.run import Run
from neat_gym.training.state import RunState

_PASS_THROUGH_SCALE = 2.0**-20
"""An input scale at which nothing is clipped. As a power of 2, it causes no rounding."""


def create_run(
    source: EnvSource,
    config: Config,
    resources: Resources,
    demonstrations: Demonstrations | None,
    start_from: Sequence[Any],
    eval_source: EnvSource | None = None,
) -> Run:
    """Create a new run, whose first generation is random or is bred from `start_from`."""
    spec = create_initial_spec(source.env, config)
    check_capabilities(get_setting_features(config) | get_spec_features(spec, source.env))
    check_direction(config)
    if eval_source:
        check_capabilities({"eval_env", *get_setting_features(config)})
        _check_eval_env(eval_source, source, spec)
    source = source.with_node_labels()
    if config.behaviour and config.selection == "fitness":
        warnings.warn("The behaviour function is ignored unless you set selection.", stacklevel=3)

    ancestors = [_resolve_ancestor(item, source, spec=spec, config=config) for item in start_from]
    if ancestors:
        _check_ancestors(ancestors, source, spec=spec, config=config)
        policy = ancestors[0].policy
        statistics = _restore_statistics(ancestors[0])
        generation = create_placeholder_state(policy.genome, source.seed, 0)
    else:
        generation = create_state_for_spec(
            spec, config, source.seed, declares_action_mask(source.env)
        )
        policy = Policy(generation.genomes.copy_genome(0), spec)
        statistics = EnvStatistics.from_policy_spec(0, spec)

    tuning_data = _create_tuning_data(demonstrations, policy.spec, config)
    state = RunState.create_initial(generation, [statistics, *tuning_data])
    env = EnvHandle(
        source.name,
        policy.spec,
        config=config,
        resources=resources,
        tunes_on_rewards=_is_tuned_on_rewards(state, config),
        source=source,
        seed=source.seed,
    )
    return Run(
        env=env,
        seed=source.seed,
        state=state,
        initial_policy=policy,
        assemble=assemble_trainer,
        ancestors=ancestors,
        eval_env=_create_eval_handle(env, eval_source.name, eval_source) if eval_source else None,
        demonstrations=demonstrations,
    )


def create_run_from_champion(
    champion: SavedChampion, resources: Resources, demonstrations: Demonstrations | None
) -> Run:
    """Create a run that acts as `champion`, and continues its step and generation counts."""
    policy = champion.policy
    config = champion.config
    provenance = champion.provenance
    check_capabilities(get_setting_features(config))
    tuning_data = _create_tuning_data(demonstrations, policy.spec, config)
    state = RunState.create_initial(
        create_placeholder_state(policy.genome, provenance.seed, provenance.generations),
        [_restore_statistics(champion), *tuning_data],
        provenance.timesteps,
    )
    env = EnvHandle(
        champion.env,
        policy.spec,
        config=config,
        resources=resources,
        tunes_on_rewards=_is_tuned_on_rewards(state, config),
        seed=provenance.seed,
    )
    return Run(
        env=env,
        seed=provenance.seed,
        state=state,
        initial_policy=policy,
        assemble=assemble_trainer,
        ancestors=[champion],
        demonstrations=demonstrations,
    )


def attach_eval_env(
    run: Run, eval_env: Any, eval_env_kwargs: dict[str, Any] | None, training_env: Any
) -> None:
    """Give a loaded `run` a held-out env: `eval_env`, or `training_env` with other arguments."""
    check_capabilities({"eval_env", *get_setting_features(run.config)})
    if eval_env is None:
        run.eval_env = _create_eval_handle(run.env, run.env.name, None)
        run.eval_env.attach_env(training_env, run.env.name.kwargs | (eval_env_kwargs or {}))
        return
    source = EnvSource.from_env(eval_env, eval_env_kwargs, run.seed)
    run.policy.spec.check_spaces(source.env, f"eval_env ({source.name.label})", run.env.name.label)
    run.eval_env = _create_eval_handle(run.env, source.name, source)


def create_run_with_envs_of(
    run: Run, champion: SavedChampion, shares_instances: bool = False
) -> Run:
    """Create a run that acts as `champion`, on the envs and with the resources of `run`."""

    def get_source(env: EnvHandle) -> EnvSource | None:
        return env.source if shares_instances else _copy_source(env)

    new_run = create_run_from_champion(champion, run.env.resources, run.demonstrations)
    env = replace(new_run.env, source=get_source(run.env))
    eval_env = None
    if run.eval_env:
        eval_env = _create_eval_handle(env, run.eval_env.name, get_source(run.eval_env))
    return replace(new_run, env=env, eval_env=eval_env)


def _copy_source(env: EnvHandle) -> EnvSource | None:
    """Return the source of a new instance of the env, or of the same if it cannot be copied."""
    source = env.source
    return replace(source, env=source.factory()) if source and source.factory else source


def resume_run(
    run_dir: PathLike,
    resources: Resources,
    settings: dict[str, Any],
    checkpoint_type: type[Checkpoint] = Checkpoint,
) -> Run:
    """Load the run in `run_dir`, with those `settings` overridden that may change on resuming."""
    directory = RunDirectory(run_dir, is_new=False)
    checkpoint = load_checkpoint(directory.checkpoint, checkpoint_type)
    config = checkpoint.get_config(settings)
    seed = checkpoint.state.generation.seed
    eval_name = checkpoint.eval_env
    env = EnvHandle(
        checkpoint.env,
        checkpoint.initial_policy.spec,
        config=config,
        resources=resources,
        tunes_on_rewards=_is_tuned_on_rewards(checkpoint.state, config),
        seed=seed,
    )
    return Run(
        env=env,
        seed=seed,
        state=checkpoint.state,
        initial_policy=checkpoint.initial_policy,
        assemble=assemble_trainer,
        directory=directory,
        history=checkpoint.history,
        limits=checkpoint.limits,
        stop_reason=checkpoint.stop_reason,
        is_resumed=True,
        call_start=checkpoint.call_start,
        eval_env=_create_eval_handle(env, eval_name, None) if eval_name else None,
        champion_log=checkpoint.champion_log,
    )


def load_past_champion(run_dir: Any, generation: int) -> SavedChampion:
    """Return the champion that the run in `run_dir` had in `generation`."""
    if not (isinstance(run_dir, str | os.PathLike) and Path(run_dir).is_dir()):
        raise NeatGymError(
            f"generation needs the directory of a run, and {run_dir} is none. A champion file has "
            "only one champion."
        )
    run = resume_run(run_dir, Resources(), {}, CheckpointSummary)
    record = find_record(run.list_champions(), generation, run.usage.generations)
    return run.create_past_champion(record)


def _create_eval_handle(env: EnvHandle, name: EnvName, source: EnvSource | None) -> EnvHandle:
    """Return the handle of the held-out env for a run that trains on `env`."""
    return replace(env, name=name, source=source, tunes_on_rewards=False, argument_name="eval_env")


def _check_eval_env(eval_source: EnvSource, source: EnvSource, spec: PolicySpec) -> None:
    spec.check_spaces(eval_source.env, f"eval_env ({eval_source.name.label})", source.name.label)
    if eval_source.env.unwrapped is source.env.unwrapped:
        raise NeatGymError("eval_env is the training env itself. Create a separate instance.")


def _resolve_ancestor(
    item: Any, source: EnvSource, spec: PolicySpec, config: Config
) -> SavedChampion:
    """Convert an item of `start_from`: a champion, a network, or the file of either."""
    genome = find_network_genome(item)
    if genome is None:
        return resolve_champion(item)
    return SavedChampion(
        policy=_create_raw_input_policy(genome, spec, config),
        env=source.name,
        config=config,
        provenance=Provenance(seed=source.seed, generations=0, timesteps=0, score=None),
    )


def _create_raw_input_policy(genome: Genomes, spec: PolicySpec, config: Config) -> Policy:
    """Return the policy in which `genome` receives the env's observations without normalization."""
    n_inputs, n_outputs = get_network_sizes(spec)
    check_initial_genome(genome, n_inputs, n_outputs, config=config)
    is_normalized = ACTOR_CLASSES[spec.architecture].find_normalized_inputs(spec)
    scaled_spec = replace(spec, scale=np.where(is_normalized, _PASS_THROUGH_SCALE, 1.0))
    return Policy(Policy(genome, spec).rescale_genome(scaled_spec), scaled_spec)


def _check_ancestors(
    ancestors: Sequence[SavedChampion], source: EnvSource, spec: PolicySpec, config: Config
) -> None:
    """Raise `NeatGymError` unless all `ancestors` can breed with each other in this run."""
    image_spec = ancestors[0].policy.spec.image_spec
    # With architecture="auto", the ancestors decide whether there are filters.
    if config.architecture == "auto" and bool(image_spec) != bool(spec.image_spec):
        architecture = "convolution" if image_spec else "flat"
        spec = create_initial_spec(source.env, config.updated(architecture=architecture))
        check_capabilities(get_setting_features(config) | get_spec_features(spec, source.env))
    for ancestor in ancestors:
        _check_ancestor(ancestor, source, spec=spec, config=config)
    if any(ancestor.policy.spec.image_spec != image_spec for ancestor in ancestors):
        raise NeatGymError(
            "The champions in start_from encode the image differently, so they cannot be crossed. "
            "Start from one of them."
        )


def _check_ancestor(
    ancestor: SavedChampion, source: EnvSource, spec: PolicySpec, config: Config
) -> None:
    ancestor_spec = ancestor.policy.spec
    ancestor_spec.check_spaces(source.env, source.name.label, ancestor.env.label)
    if (
        ancestor_spec.observation_space != spec.observation_space
        or ancestor_spec.action_space != spec.action_space
    ):
        raise NeatGymError(
            "A champion to start from has its Dict keys in another order. Use its env."
        )
    if bool(ancestor_spec.image_spec) != bool(spec.image_spec):
        architecture = "convolution" if ancestor_spec.image_spec else "flat"
        raise NeatGymError(
            f"A champion to start from has architecture={architecture!r}. Set that here too."
        )
    required_settings: dict[str, Any] = {"output_activation": ancestor.config.output_activation}
    if ancestor_spec.architecture != spec.architecture:
        required_settings["selfplay"] = ancestor.config.selfplay
    if ancestor.config.recurrent:
        required_settings["recurrent"] = True
    for name, value in required_settings.items():
        if getattr(config, name) != value:
            raise NeatGymError(f"A champion to start from has {name}={value!r}. Set that here too.")


def _restore_statistics(champion: SavedChampion) -> EnvStatistics:
    return EnvStatistics.from_policy_spec(champion.provenance.timesteps, champion.policy.spec)


def _create_tuning_data(
    demonstrations: Demonstrations | None, spec: PolicySpec, config: Config
) -> list[Component]:
    """Return the component that holds `demonstrations`, or an empty list if there are none."""
    if demonstrations is None:
        return []
    tuning_data = TuningData.from_demonstrations(demonstrations, spec)
    if config.hybrid.fine_tune == "never":
        warnings.warn('The demonstrations are ignored, since hybrid="never".', stacklevel=4)
    return [tuning_data]


def _is_tuned_on_rewards(state: RunState, config: Config) -> bool:
    return bool(config.tuning) and not state.has_demonstrations
