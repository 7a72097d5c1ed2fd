"""A run's reference to its env, which is created on demand and reloaded when it changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym

from neat_gym.config import Config
from neat_gym.envs.monitor import EnvChange, EnvMonitor
from neat_gym.envs.multiagent.single_agent import SingleAgentEnv
from neat_gym.envs.source.signatures import accepts_arguments
from neat_gym.envs.source.source import EnvLike, EnvName, EnvSource
from neat_gym.errors import NeatGymError
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.budget import Budget
from neat_gym.rollout.resources import Resources
from neat_gym.rollout.runner import EnvRunner


@dataclass(eq=False)
class EnvHandle:
    """Owns a run's env and its runner. A loaded run has no env until one is needed."""

    name: EnvName
    policy_spec: PolicySpec
    """Its spaces are those that any attached env must have."""
    config: Config
    resources: Resources
    tunes_on_rewards: bool = False
    """Whether `hybrid` is set, and there are no demonstrations."""
    source: EnvSource | None = None
    seed: int = 0
    argument_name: str = "env"
    """The argument with which a user supplies this env."""

    def __post_init__(self) -> None:
        self.budget = Budget()
        self.revision = 0
        """Incremented whenever the env is replaced or changed."""
        self._open_count = 0
        self._runner: EnvRunner | None = None
        self._monitor = EnvMonitor(self.source) if self.source else None
        self._start_tracking()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the workers and the cluster, and with the env only if it has a factory."""
        self.reload_if_changed()
        source = self.source if self.source and self.source.factory else None
        return EnvHandle, (
            self.name,
            self.policy_spec,
            self.config,
            Resources(self.resources.workers),
            self.tunes_on_rewards,
            source,
            self.seed,
            self.argument_name,
        )

    @property
    def runner(self) -> EnvRunner:
        """The runner of the current env. The first access creates it, and the env if necessary."""
        if self._runner is None:
            source = self.source or self.attach_env(None, None)
            self._runner = EnvRunner(
                source,
                self.config,
                self.resources,
                tunes_on_rewards=self.tunes_on_rewards,
                has_filters=bool(self.policy_spec.image_spec),
                budget=self.budget,
                monitor=self._monitor,
            )
        return self._runner

    def attach_env(self, env: EnvLike | None, kwargs: dict[str, Any] | None) -> EnvSource:
        """Use `env`, or if it is None the env whose id was saved, and return its source.

        `kwargs` override the saved arguments. Raises `NeatGymError` if the env cannot be created,
        or if its spaces do not match the policy's.
        """
        merged_kwargs = self.name.kwargs | (kwargs or {})
        if env is None:
            env = self._get_saved_id()
            kwargs = merged_kwargs
        elif self.name.id is None and accepts_arguments(env, **merged_kwargs):
            kwargs = merged_kwargs
        return self._set_source(EnvSource.from_env(env, kwargs, self.seed))

    def restore_env(self, env: EnvLike | None, kwargs: dict[str, Any] | None) -> None:
        """Attach the `env` of a resumed run, if one is given. Refuse one that has another name."""
        stored_name = self.name
        if env is not None or kwargs:
            self.attach_env(env, kwargs)
        if (stored_name.id or self.name.kwargs) and self.name != stored_name:
            raise NeatGymError(
                f"The {self.argument_name} cannot change during a run: it is {stored_name.label} "
                f"with the arguments {stored_name.kwargs}. Leave it out, or load the champion and "
                "train from that."
            )

    @contextmanager
    def open_runner(self) -> Iterator[EnvRunner]:
        """Yield the runner of the env in its current state. The outermost block closes it."""
        self.reload_if_changed()
        runner = self.runner
        # Episodes modify the env too, and that must not count as a change.
        was_tracking = runner.monitor.is_tracking
        runner.monitor.stop_tracking()
        self._open_count += 1
        try:
            yield runner
        finally:
            self._open_count -= 1
            if not self._open_count:
                (self._runner or runner).close()
            if was_tracking:
                self._start_tracking()

    @contextmanager
    def track_changes(self) -> Iterator[None]:
        """Reload the env if the block, such as a user's callback, changes it."""
        self._start_tracking()
        try:
            yield
        finally:
            self.reload_if_changed()
            if self._monitor:
                self._monitor.stop_tracking()

    def reload_if_changed(self) -> None:
        """Inspect the env again if it, its class or a global that it reads has been changed."""
        if self._monitor is None:
            return
        change = self._monitor.detect_change()
        if change is None:
            return
        source = self._monitor.source
        if change is EnvChange.INSTANCE:
            self.attach_env(source.env, None)
        elif source.factory:
            # Workers will call the factory again, and the change may affect its result.
            source.env.close()
            self._set_source(replace(source, env=source.factory()))
        else:
            self._set_source(source)

    def _get_saved_id(self) -> str:
        env_id = self.name.id
        if env_id is None:
            raise NeatGymError(
                f"The env {self.name.label} cannot be rebuilt from an id. Pass it as "
                f"{self.argument_name}=... (on the command line: "
                f"--{self.argument_name.replace('_', '-')} MODULE:FACTORY)."
            )
        module = self.name.module
        if module and env_id not in gym.registry:
            raise NeatGymError(
                f"The env {env_id} is registered by {module}, and files never import "
                f"code. Run `import {module}` first (on the command line: --import {module})."
            )
        return env_id

    def _set_source(self, source: EnvSource) -> EnvSource:
        unwrapped_env = source.env.unwrapped
        if isinstance(unwrapped_env, SingleAgentEnv):
            unwrapped_env.restore_default_seat()
        self.policy_spec.check_spaces(source.env, source.name.label, self.name.label)
        source = source.with_node_labels()
        if self.name.module and source.name.id == self.name.id:
            source = source.with_label(self.name.label)
        self.source = source
        self.name = source.name
        self.revision += 1
        self._monitor = EnvMonitor(source)
        previous_runner = self._runner
        self._runner = None
        if previous_runner and self._open_count:
            self.runner.backends.adopt_workers(previous_runner.backends)
        self._start_tracking()
        return source

    def _start_tracking(self) -> None:
        if self._monitor:
            self._monitor.start_tracking()
