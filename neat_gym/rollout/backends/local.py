"""The backend that steps an env in this process. Every worker uses one too."""

import asyncio
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from neat_gym.envs import compiled
from neat_gym.envs.frames import suspend_frame_collection
from neat_gym.envs.generators import borrow_generators, find_named_generators
from neat_gym.envs.interrupts import HangInterrupt
from neat_gym.envs.multiagent.single_agent import SingleAgentEnv
from neat_gym.envs.seeding import create_env_seeder
from neat_gym.envs.source.constants import GlobalsSnapshot
from neat_gym.envs.source.creation import MIN_CREATION_TIMEOUT, call_on_timeout
from neat_gym.errors import EnvFailure, NeatGymError
from neat_gym.policy.actor import Actor
from neat_gym.policy.policy import create_actor
from neat_gym.rollout import episodes
from neat_gym.rollout.backends.base import Backend
from neat_gym.rollout.budget import Budget, BudgetExceeded
from neat_gym.rollout.episodes import run_episode
from neat_gym.rollout.objective_seeding import ObjectiveCall, ObjectiveSeeder
from neat_gym.rollout.recording import EpisodeRecorder, MatchRecorder, attach_recorder
from neat_gym.rollout.requests import EpisodeResult, RolloutRequest, RolloutResult
from neat_gym.rollout.watchdog import HangHandler, Watchdog

_USER_ERRORS = (Exception, asyncio.CancelledError)
"""What user code raises when it fails. asyncio's `CancelledError` is not an `Exception`."""


class LocalBackend(Backend):
    """Runs episodes sequentially on one env."""

    def __init__(
        self,
        env: gym.Env,
        budget: Budget,
        *,
        step_timeout: float,
        env_factory: Callable[[], gym.Env] | None = None,
        creation_timeout: float = MIN_CREATION_TIMEOUT,
        on_hang: HangHandler | None = None,
    ) -> None:
        """Create a backend for `env`, which stays the caller's to close.

        Args:
            env: The env to step.
            budget: Counts the steps.
            step_timeout: The seconds without a step after which `env` counts as hung.
            env_factory: Creates an equal env, in any process.
            creation_timeout: The seconds that a worker waits for `env_factory`.
            on_hang: Receives the error if `env` hangs. By default it is raised in the episode.
        """
        self.env = env
        self.budget = budget
        self.step_timeout = step_timeout
        self.objective_seeder = ObjectiveSeeder()
        self._env_factory = env_factory
        self._creation_timeout = creation_timeout
        self._watchdog = Watchdog(budget, step_timeout, on_hang)
        self._borrow_env_generators = create_env_seeder(env)

    def run(self, request: RolloutRequest) -> RolloutResult:
        result = RolloutResult.allocate(request)
        for episode in self.iter_episodes(request, range(request.episode_count)):
            result.record_episode(episode)
        return result

    def close(self) -> None:
        self._watchdog.close()
        self.objective_seeder = ObjectiveSeeder()  # The user may now replace a generator.

    def get_spec(self, is_instance: bool = False) -> BackendSpec:
        """Return what another process needs to create an equal backend."""
        assert self._env_factory is not None
        return BackendSpec(
            env_factory=self._env_factory,
            globals_snapshot=GlobalsSnapshot([self.env, self._env_factory]),
            step_timeout=self.step_timeout,
            creation_timeout=self._creation_timeout,
            is_instance=is_instance,
        )

    def iter_episodes(
        self, request: RolloutRequest, episode_indices: Iterable[int]
    ) -> Iterator[EpisodeResult]:
        """Run the episodes of `request` at `episode_indices`, which are consumed lazily."""
        actor = create_actor(request.networks, request.codec, request.exploration)
        # The keys are part of the generators' seeds.
        player_generators = find_named_generators(
            {"opponents": request.opponents, "seating": request.policy_mapping}
        )
        with (
            self._borrow_env_generators() as seed_env,
            borrow_generators(player_generators) as seed_players,
            self.objective_seeder.borrow_generators(request) as call_objective,
            suspend_frame_collection(self.env),
        ):
            for episode_index in episode_indices:
                seed = request.get_seed(episode_index)
                seed_players(seed)
                with self.guard_episode(seed), self._prepare_env(seed, seed_env) as env:
                    episode = self._run_episode(
                        request, episode_index, env=env, actor=actor, call_objective=call_objective
                    )
                yield episode

    @contextmanager
    def guard_episode(self, seed: int) -> Iterator[None]:
        """Convert an error or a hang of the env in the block to an `EnvFailure` naming `seed`."""
        self._watchdog.start_episode(seed)
        try:
            yield
        except HangInterrupt as interrupt:
            raise interrupt.error from None
        except NeatGymError, BudgetExceeded:
            raise
        except _USER_ERRORS as error:
            raise _create_env_failure(error, f"in the episode with seed {seed}") from error
        finally:
            self._watchdog.end_episode()

    @contextmanager
    def _prepare_env(self, seed: int, seed_env: Callable[[int], None]) -> Iterator[gym.Env]:
        """Yield the env for one episode, with seeded generators. `seed_env` seeds `self.env`."""
        if not (self._env_factory and self._has_persistent_world):
            seed_env(seed)
            yield self.env
            return
        with (
            self._env_factory() as new_env,
            create_env_seeder(new_env)() as seed_new_env,
            suspend_frame_collection(new_env),
        ):
            seed_new_env(seed)
            yield new_env

    def _run_episode(
        self,
        request: RolloutRequest,
        episode_index: int,
        *,
        env: gym.Env,
        actor: Actor,
        call_objective: ObjectiveCall,
    ) -> EpisodeResult:
        network_index, seed_index = divmod(episode_index, len(request.seeds))
        seed = request.seeds[seed_index]
        recorder = EpisodeRecorder.from_request(request, episode_index)
        options = request.get_reset_options(network_index, seed_index)
        match_recorder = MatchRecorder.from_request(request, env)
        if match_recorder:
            options["on_move"] = match_recorder.record_move
        actor.start_episode(network_index)
        actor.seed_episode(seed)
        cutoff_returns, length = run_episode(
            attach_recorder(env, recorder) if recorder else env,
            actor,
            seed,
            return_cutoffs=request.return_cutoffs,
            before_step=self.budget.consume_steps,
            options=options,
        )
        trajectory = None
        if recorder and recorder.keeps_trajectory:
            trajectory = recorder.get_trajectory()
        metrics = None
        if recorder and recorder.keeps_episode and np.isfinite(cutoff_returns[-1]):
            metrics = call_objective(recorder.pop_episode(), network_index, seed)
        return EpisodeResult(
            episode_index=episode_index,
            cutoff_returns=cutoff_returns,
            length=length,
            observation_moments=actor.moments.copy() if seed_index == 0 else None,
            trajectory=trajectory,
            metrics=metrics,
            match=match_recorder.get_record() if match_recorder else None,
            action_counts=env.unwrapped.action_counts
            if isinstance(env.unwrapped, SingleAgentEnv)
            else None,
        )

    @cached_property
    def _has_persistent_world(self) -> bool:
        """Whether a Box2D world survives `reset`, so that earlier episodes affect its solver."""
        world = getattr(self.env.unwrapped, "world", None)
        if type(world).__name__ != "b2World":
            return False
        self.env.reset(seed=0)
        return self.env.get_wrapper_attr("world") is world


class BackendSpec(NamedTuple):
    """The picklable description of a `LocalBackend`."""

    env_factory: Callable[[], gym.Env]
    globals_snapshot: GlobalsSnapshot
    step_timeout: float
    creation_timeout: float
    is_instance: bool
    """Whether the user has a reference to the original env, and so can read its attributes."""

    def create_backend(self, budget: Budget, on_hang: HangHandler) -> LocalBackend:
        """Create the env and its backend. `on_hang` also receives a timeout of the creation."""
        self.globals_snapshot.restore()
        try:
            with call_on_timeout(self.creation_timeout, on_hang):
                env = self.env_factory()
            return LocalBackend(
                env,
                budget,
                step_timeout=self.step_timeout,
                env_factory=self.env_factory,
                on_hang=on_hang,
            )
        except _USER_ERRORS as error:
            raise _create_env_failure(error, "as a worker made it") from error


def _create_env_failure(error: BaseException, context: str) -> EnvFailure:
    """Return an `EnvFailure` with the traceback of `error`, without the rollout's frames."""
    report = traceback.TracebackException.from_exception(error)
    internal_paths = __file__, episodes.__file__, str(Path(compiled.__file__).parent)
    internal_indices = [
        index
        for index, frame in enumerate(report.stack)
        if frame.filename.startswith(internal_paths)
    ]
    del report.stack[: max(internal_indices, default=0) + 1]
    return EnvFailure(f"The env raised an error {context}.\n{''.join(report.format()).rstrip()}")
