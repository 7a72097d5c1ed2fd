"""Choosing, creating and closing the backends of one env."""

import warnings
from multiprocessing import current_process

import gymnasium as gym

from neat_gym.config import Config
from neat_gym.envs.monitor import EnvMonitor
from neat_gym.envs.twins.matching import NotCompilableError
from neat_gym.errors import NeatGymError
from neat_gym.nn.threads import ThreadPool, resolve_worker_count
from neat_gym.rollout.backends.base import Backend
from neat_gym.rollout.backends.compiled_factories import (
    CompiledBackendFactory,
    find_compiled_backend_factory,
)
from neat_gym.rollout.backends.local import LocalBackend
from neat_gym.rollout.backends.process import ProcessBackend
from neat_gym.rollout.backends.vector import VectorBackend
from neat_gym.rollout.budget import Budget
from neat_gym.rollout.resources import Resources


class BackendSet:
    """The backends of one env, which all views of an `EnvRunner` share.

    The reference backend steps the real, uncompiled env. To add one, return it from
    `_create_reference_backend`, and name it in `rollout/description.py`. To add a compiled backend,
    return its factory from `find_compiled_backend_factory`.
    """

    def __init__(
        self,
        monitor: EnvMonitor,
        config: Config,
        resources: Resources,
        budget: Budget,
        *,
        uses_critic: bool,
        has_filters: bool,
    ) -> None:
        source = monitor.source
        self._monitor = monitor
        self._config = config
        self._budget = budget
        self._uses_critic = uses_critic
        self._has_filters = has_filters
        self._factory: CompiledBackendFactory | NotCompilableError | None = None
        self._compiled: Backend | None = None

        self.cluster = resources.cluster
        self.worker_count = resolve_worker_count(resources.workers)
        # A worker of a multiprocessing pool is a daemon, which may not start processes.
        can_start_processes = source.factory is not None and not current_process().daemon
        self.process_count = self.worker_count if can_start_processes else 1
        self.threads = ThreadPool(self.worker_count, budget.check_limits)
        self.local = LocalBackend(
            source.env,
            budget,
            step_timeout=config.step_timeout,
            env_factory=source.factory,
            creation_timeout=source.creation_timeout,
        )
        self.reference = self._create_reference_backend()

    @property
    def compiled_factory(self) -> CompiledBackendFactory | NotCompilableError:
        """The factory of the compiled backend, or the reason why none can be used."""
        if "twin" in self._monitor.violations:
            return NotCompilableError(self._monitor.violations["twin"])
        if self._factory is None:
            self._factory = self._find_compiled_factory()
        return self._factory

    @property
    def fastest(self) -> Backend:
        """The compiled backend if there is one, else the reference. The first access compiles."""
        factory = self.compiled_factory
        if isinstance(factory, NotCompilableError):
            return self.reference
        if self._compiled is None:
            try:
                self._compiled = factory.create_backend(self.local, self.threads)
            except NotCompilableError as reason:
                warnings.warn(f"The env runs in Python, as {reason}.", stacklevel=1)
                self._factory = reason
                return self.reference
        return self._compiled

    def create_local_backend(self, env: gym.Env) -> LocalBackend:
        """Create a backend that steps `env` itself, in this process. The caller closes it."""
        return LocalBackend(env, self._budget, step_timeout=self._config.step_timeout)

    def isolate_env(self) -> None:
        """Until `close`, step user code only in workers, so that the run survives a crash."""
        if isinstance(self.reference, ProcessBackend) and isinstance(
            self.compiled_factory, NotCompilableError
        ):
            self.reference.is_isolated = self._monitor.info.has_user_code

    def adopt_workers(self, previous: BackendSet) -> None:
        """Take over the worker processes of `previous`, and close it."""
        if isinstance(self.reference, ProcessBackend) and isinstance(
            previous.reference, ProcessBackend
        ):
            self.reference.adopt_workers(previous.reference)
        previous.close()

    def close(self) -> None:
        """Release all threads and processes. The next request starts them again."""
        self.reference.close()
        self.local.close()
        self.threads.close()

    def _create_reference_backend(self) -> Backend:
        source = self._monitor.source
        if self._monitor.info.is_vector:
            return VectorBackend(self.local)
        if self.cluster is not None:
            if source.factory is None:
                raise NeatGymError(
                    "This env has a recording wrapper or cannot be copied faithfully, so it cannot "
                    "be sent to a cluster. Pass its id, or a factory that adds no such wrapper."
                )
            from neat_gym.rollout.backends.cluster import DaskBackend

            return DaskBackend(self.local, self.cluster)
        if self.process_count > 1:
            return ProcessBackend(self.local, self.process_count, is_instance=source.is_instance)
        return self.local

    def _find_compiled_factory(self) -> CompiledBackendFactory | NotCompilableError:
        if not self._config.compiled:
            return NotCompilableError("compiled is off")
        if self._has_filters:
            return NotCompilableError("its image needs convolution filters")
        if self._uses_critic:
            return NotCompilableError("the critic needs each step")
        source = self._monitor.source
        try:
            return find_compiled_backend_factory(source.env, matches_registry=source.is_registered)
        except NotCompilableError as reason:
            return reason
