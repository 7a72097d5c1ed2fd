"""The env runner, through which all episodes of a run pass."""

import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal, TypedDict, Unpack

from neat_gym.config import Config
from neat_gym.config.functions import NamedFunction
from neat_gym.envs.monitor import EnvMonitor
from neat_gym.envs.multiagent.single_agent import SingleAgentEnv
from neat_gym.envs.multiagent.structure import GameStructure
from neat_gym.envs.source.source import EnvSource
from neat_gym.envs.twins.matching import NotCompilableError
from neat_gym.rollout.backends.base import Backend
from neat_gym.rollout.backends.compiled_factories import CompiledBackendFactory
from neat_gym.rollout.backends.local import LocalBackend
from neat_gym.rollout.backends.selection import BackendSet
from neat_gym.rollout.budget import Budget
from neat_gym.rollout.journal import Journal
from neat_gym.rollout.players import MatchSetup, PolicyMapping
from neat_gym.rollout.requests import RolloutRequest, RolloutResult
from neat_gym.rollout.resources import Resources

DEFAULT_HORIZON = 10_000
"""The step limit of an episode if neither the env nor the settings give one."""
MAX_EPISODE_STEPS = 250_000
"""An episode that reaches this many steps is treated as endless."""

type StepPurpose = Literal["training", "selection", "exam", "other"]
"""The category under which env steps are counted."""

type BackendName = Literal["fastest", "exact", "reference"]
"""Where episodes run.

- "fastest": in compiled code if the env has a twin or is a `CompiledEnv`, else as "reference".
- "exact": on the env's code, compiled if it is a `CompiledEnv`, and never on a twin.
- "reference": on the user's Gymnasium env, in Python.
"""


@dataclass(frozen=True)
class _Binding:
    """The values in which the views of a runner differ. See `EnvRunner.bind`."""

    step_counts: dict[str, int] | None = None
    purpose: StepPurpose | None = None
    policy_mapping: PolicyMapping | None = None
    match_setup: MatchSetup = MatchSetup()  # noqa: RUF009
    journal: Journal | None = None
    use_workers: bool = True
    substitute_backend: Backend | None = None


class _BindingChanges(TypedDict, total=False):
    step_counts: dict[str, int] | None
    purpose: StepPurpose | None
    policy_mapping: PolicyMapping | None
    match_setup: MatchSetup
    journal: Journal | None
    use_workers: bool
    substitute_backend: Backend | None


class EnvRunner:
    """Runs rollout requests on one env, and counts their steps.

    A runner has no mutable mode. `bind` returns a view with other defaults, which shares the env,
    the backends, the budget and the monitor.
    """

    def __init__(
        self,
        source: EnvSource,
        config: Config,
        resources: Resources,
        *,
        tunes_on_rewards: bool = False,
        has_filters: bool = False,
        budget: Budget | None = None,
        monitor: EnvMonitor | None = None,
    ) -> None:
        """Create the backends for `source`. Threads, processes and compilation start on demand.

        Args:
            source: The env.
            config: The run's settings.
            resources: The cores or the cluster to use.
            tunes_on_rewards: Whether `hybrid` learns from trajectories, through a critic.
            has_filters: Whether the policy applies convolution filters to an image.
            budget: The step and time limits. By default there are none.
            monitor: The monitor of `source`, if one exists already.
        """
        self.source = source
        self.budget = budget or Budget()
        self.monitor = monitor or EnvMonitor(source)
        self.env_info = self.monitor.info
        self.tunes_on_rewards = tunes_on_rewards
        self.fitness = config.fitness if isinstance(config.fitness, NamedFunction) else None
        """None also for a loaded champion, whose file has only the function's name."""
        self.fitness_sign = config.fitness_sign

        step_limits = [self.env_info.step_limit]
        if config.max_episode_steps != "auto":
            step_limits.append(config.max_episode_steps)
        self.has_step_limit = any(step_limits)
        self.horizon = min(filter(None, step_limits), default=DEFAULT_HORIZON)

        self.backends = BackendSet(
            self.monitor,
            config,
            resources,
            self.budget,
            uses_critic=tunes_on_rewards or config.critic is True,
            has_filters=has_filters,
        )
        self.workers = self.backends.worker_count
        self.threads = self.backends.threads
        self.cluster = resources.cluster
        self.guard_episode = self.backends.local.guard_episode
        self._get_structure = cache(partial(_detect_structure, self.backends.local, config))
        self._binding = _Binding()

    def bind(self, **changes: Unpack[_BindingChanges]) -> EnvRunner:
        """Return a view of this runner. It inherits every value that is omitted.

        Args:
            step_counts: The dict in which the steps of each request are added up, by purpose.
            purpose: The default `purpose` of `run_episodes`.
            policy_mapping: In a game with teams or roles, the policy of each agent.
            match_setup: In a game, another opponent or a search.
            journal: The journal that stores finished episodes, for use near a limit.
            use_workers: If False, the "reference" backend runs in this process.
            substitute_backend: The backend that every `BackendName` stands for.
        """
        view = copy.copy(self)
        view._binding = replace(self._binding, **changes)
        return view

    def run_episodes(
        self,
        request: RolloutRequest,
        purpose: StepPurpose | None = None,
        backend: BackendName | Backend = "fastest",
    ) -> RolloutResult:
        """Run every network of `request` on every seed.

        Args:
            request: The networks, seeds and horizon.
            purpose: The category under which the steps are counted; by default, the view's. The
                opponents of the policy mapping take part only if it is "training".
            backend: A `BackendName`, or a backend such as a game's kernel.

        Returns:
            The returns and lengths of the episodes, and whatever else `request` asks for.

        Raises:
            BudgetExceeded: If a step or time limit is reached.
            EnvFailure: If the env raises an error, hangs or crashes.
        """
        purpose = purpose or self.purpose
        if isinstance(backend, str):
            backend = self._resolve_backend(backend)
        request = self.apply_request_defaults(request, purpose)
        if self.journal is not None:
            min_batch_size = backend.get_min_batch_size(request)
            result = self.journal.run_request(request, backend.run, min_batch_size)
        else:
            result = backend.run(request)
        if self.step_counts is not None and purpose is not None:
            self.step_counts[purpose] += result.step_count + result.idle_steps
        return result

    def play(self, task: RolloutRequest) -> RolloutResult:
        """Run the episodes of `task` on the fastest backend. See `run_episodes`."""
        return self.run_episodes(task)

    def isolate_env(self) -> None:
        """Until `close`, step user code only in workers, so that the run survives a crash."""
        self.backends.isolate_env()

    def close(self) -> None:
        """Release all threads and processes. The env stays open."""
        self.backends.close()

    @property
    def step_counts(self) -> dict[str, int] | None:
        """The steps by purpose, or None if this view does not count them."""
        return self._binding.step_counts

    @property
    def purpose(self) -> StepPurpose | None:
        """The default `purpose` of `run_episodes`."""
        return self._binding.purpose

    @property
    def policy_mapping(self) -> PolicyMapping | None:
        """In a game with teams or roles, the policy of each agent."""
        return self._binding.policy_mapping

    @property
    def match_setup(self) -> MatchSetup:
        """In a game, the opponent and the search that replace the defaults."""
        return self._binding.match_setup

    @property
    def journal(self) -> Journal | None:
        """The journal through which this view's requests pass."""
        return self._binding.journal

    @property
    def use_workers(self) -> bool:
        """Whether the "reference" backend may use other processes."""
        return self._binding.use_workers

    @property
    def substitute_backend(self) -> Backend | None:
        """The backend that runs all episodes of this view, such as that of a baseline."""
        return self._binding.substitute_backend

    @property
    def training_backend(self) -> Backend:
        """The backend that "fastest" names."""
        return self.backends.fastest

    @property
    def reference_backend(self) -> Backend:
        """The backend that steps the user's Gymnasium env, even if training uses compiled code."""
        return self.backends.reference

    @property
    def backend_factory(self) -> CompiledBackendFactory | NotCompilableError:
        """The factory of the compiled backend, or the reason why none can be used."""
        return self.backends.compiled_factory

    @property
    def is_compiled(self) -> bool:
        """Whether "fastest" is a compiled backend. The first access compiles it."""
        return self.backends.fastest is not self.backends.reference

    @property
    def is_registered(self) -> bool:
        """Whether the env's id and arguments reproduce it, with nothing added or changed."""
        return self.source.is_registered

    @property
    def is_deterministic(self) -> bool:
        """Whether one episode of a policy stands for all its episodes."""
        return self.monitor.is_deterministic

    @property
    def reward_threshold(self) -> float | None:
        """The env's `reward_threshold`, or None if its rewards or episode length were changed."""
        return self.monitor.get_reward_threshold(self.horizon)

    @property
    def game_structure(self) -> GameStructure | None:
        """In self-play, the game's roles and teams, without teams that proved to be none."""
        structure = self._get_structure()
        if structure and "teams" in self.monitor.violations:
            return replace(structure, teams=())
        return structure

    def _resolve_backend(self, name: BackendName) -> Backend:
        if self.substitute_backend:
            return self.substitute_backend
        if name == "fastest":
            return self.backends.fastest
        if name == "exact":
            factory = self.backends.compiled_factory
            if isinstance(factory, CompiledBackendFactory) and factory.runs_env_code:
                return self.backends.fastest
        return self.backends.reference if self.use_workers else self.backends.local

    def apply_request_defaults(
        self, request: RolloutRequest, purpose: StepPurpose | None
    ) -> RolloutRequest:
        """Return `request` with this view's players and the run's `fitness` function."""
        policy_mapping = self.policy_mapping
        if policy_mapping is not None:
            if purpose != "training":
                policy_mapping = replace(policy_mapping, opponents=None)
            request = replace(request, policy_mapping=policy_mapping)
        if self.match_setup.opponent:
            request = replace(request, opponents=[self.match_setup.opponent])
        if self.match_setup.controller:
            request = replace(request, controller=self.match_setup.controller)
        if self.fitness and request.is_scored:
            objective = replace(
                request.objective, fitness=self.fitness, fitness_sign=self.fitness_sign
            )
            request = replace(request, objective=objective)
        return request


def _detect_structure(backend: LocalBackend, config: Config) -> GameStructure | None:
    env = backend.env.unwrapped
    if not (config.selfplay and isinstance(env, SingleAgentEnv)):
        return None
    with backend.guard_episode(0):
        return GameStructure.from_env(env, config)
