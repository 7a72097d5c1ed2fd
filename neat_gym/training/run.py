"""An agent's run: its state, env and history, and the loop that advances them."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from neat_gym.config import FUNCTION_SETTINGS, Config
from neat_gym.config.functions import get_setting_function
from neat_gym.envs.assumptions import AssumptionViolated
from neat_gym.envs.multiagent.single_agent import SingleAgentEnv
from neat_gym.errors import NeatGymError
from neat_gym.fitness.behaviours import get_archive_seeds
from neat_gym.fitness.context import EnvStatistics
from neat_gym.policy.policy import Policy
from neat_gym.rollout.budget import BudgetExceeded, BudgetLimits
from neat_gym.rollout.evaluation import Evaluation
from neat_gym.rollout.handle import EnvHandle
from neat_gym.rollout.journal import Journal
from neat_gym.rollout.runner import EnvRunner
from neat_gym.rollout.seeds import SeedStream, get_episode_seeds
from neat_gym.storage.archive import ArchiveData
from neat_gym.storage.champion import SavedChampion, is_champion_source, resolve_champion
from neat_gym.storage.demonstrations import Demonstrations
from neat_gym.storage.files import PathLike
from neat_gym.storage.history import HistoryRow
from neat_gym.storage.run_directory import RunDirectory
from neat_gym.storage.schemas.champion import Provenance, Score
from neat_gym.training.attempts import Attempt
from neat_gym.training.benchmark_opponents import discard_benchmark_scores
from neat_gym.training.callbacks.base import Callback
from neat_gym.training.capabilities import check_capabilities
from neat_gym.training.champion_log import ChampionRecord, append_record
from neat_gym.training.checkpoint import Checkpoint
from neat_gym.training.limits import Limits, Usage
from neat_gym.training.signals import handle_signals
from neat_gym.training.state import RunState
from neat_gym.training.trainer import Setup, Trainer


@dataclass(eq=False)
class Run:
    """The mutable owner of a run's immutable `state`.

    Attributes:
        initial_policy: The policy until there is a champion: a loaded champion, or a genome of
            the first generation.
        assemble: Creates the trainer, whenever the env or an assumption about it changes.
        ancestors: The saved champions that the first generation is bred from.
        is_resumed: Whether the run was resumed and has not trained since, so that its stored
            limits still apply.
        call_start: The usage when `limits` were set. The permitted overrun depends on it.
        eval_env: The held-out env, on which champions are selected and tested.
        champion_log: Some of the champions so far. Read it through `list_champions`.
    """

    env: EnvHandle
    seed: int
    state: RunState
    initial_policy: Policy
    assemble: Callable[[Setup], Trainer]
    ancestors: Sequence[SavedChampion] = ()
    demonstrations: Demonstrations | None = None
    directory: RunDirectory | None = None
    history: list[HistoryRow] = field(default_factory=list)
    limits: Limits = field(default_factory=Limits)
    stop_reason: str | None = None
    is_resumed: bool = False
    call_start: Usage = Usage(0, 0, 0.0)  # noqa: RUF009
    eval_env: EnvHandle | None = None
    champion_log: list[ChampionRecord] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.eval_env:
            self.eval_env.budget = self.env.budget
        self._trainer: Trainer | None = None
        self._trainer_key: object = None
        self._verified_revision: list[int] | None = None
        self._results: WeakKeyDictionary[Policy, dict[int, dict[str, Any]]] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy the fields, but no cache that was derived from them."""
        return Run, tuple(getattr(self, run_field.name) for run_field in fields(self))

    def fork(self) -> Run:
        """Return a copy whose training changes neither this run nor its directory."""
        forked = deepcopy(replace(self, directory=None))
        forked.opponents = self.opponents
        return forked

    @property
    def config(self) -> Config:
        return self.env.config

    @property
    def envs(self) -> list[EnvHandle]:
        """The training env, and any held-out env."""
        return [self.env, self.eval_env] if self.eval_env else [self.env]

    @property
    def usage(self) -> Usage:
        return self.state.usage

    @property
    def policy(self) -> Policy:
        return self.state.policy or self.initial_policy

    @property
    def trainer(self) -> Trainer:
        return self._get_trainer(self.state)

    @property
    def target(self) -> float | None:
        """The score that counts as solved. With "auto", it is None until the env is created."""
        if self.limits.target != "auto":
            return self.limits.target
        if not self.env.source or not all(env.source or env.name.id for env in self.envs):
            return None
        with self.open_envs():
            return self.trainer.target

    @property
    def evaluation_seed(self) -> int:
        """The first of the episode seeds that training never uses."""
        return get_episode_seeds(SeedStream.EVALUATION, self.seed, 1)[0]

    @cached_property
    def opponents(self) -> dict[str, SavedChampion]:
        """The opponents and invaders that are champion files, by their names in the settings."""
        game = self.env.source.env.unwrapped if self.env.source else None
        named_players = game.get_named_players() if isinstance(game, SingleAgentEnv) else {}
        paths: dict[str, PathLike] = {}
        for position, name in enumerate(self.config.players, start=1):
            saved_copy = self.directory and self.directory.get_opponent_path(position)
            paths[name] = saved_copy if saved_copy and saved_copy.exists() else name
        # One of the game's players takes precedence over a directory with the same name.
        return {
            name: resolve_champion(path)
            for name, path in paths.items()
            if is_champion_source(path) and path not in named_players
        }

    @contextmanager
    def open_envs(self) -> Iterator[None]:
        """Keep the runners of all `envs` open, as `trainer` needs."""
        with ExitStack() as stack:
            for env in self.envs:
                stack.enter_context(env.open_runner())
            yield

    @contextmanager
    def use_runner(self, held_out: bool = False) -> Iterator[EnvRunner]:
        """Yield a runner outside training, without the assumptions that training disproved."""
        env = self.eval_env if held_out else self.env
        if env is None:
            raise NeatGymError("This agent has no held-out env. Create it with eval_env=...")
        with env.open_runner() as runner:
            if runner.cluster is not None and runner.env_info.is_vector:
                check_capabilities(["cluster", "vector_env"])
            runner.monitor.violations = self.state.violated_assumptions
            yield runner

    def train(self, limits: Limits, create_callback: Callable[[], Callback]) -> None:
        """Run generations until there is a `stop_reason`.

        Args:
            limits: Totals for the whole run.
            create_callback: Called once the directory is locked, and the env and limits are set.
        """
        with (
            handle_signals() as raise_pending_signal,
            self.directory.lock(lambda: not self.history) if self.directory else nullcontext(),
            self.open_envs(),
        ):
            self._prepare_champion(limits)
            self._set_limits(limits)
            callback = create_callback()
            callback.on_training_start()
            try:
                self._run_loop(callback, raise_pending_signal)
            except KeyboardInterrupt:
                self.stop_reason = self.stop_reason or "interrupted"
            except SystemExit:
                self.stop_reason = self.stop_reason or "interrupted"
                raise
            finally:
                callback.on_training_end()
                if self.history and self.stop_reason != "interrupted":
                    callback.on_final_results()

    def recheck_champion(self) -> None:
        """If the env may have changed, verify the champion's returns, and rescore it if needed.

        If the env has not changed, neither does the run or its step count.
        """
        for name in FUNCTION_SETTINGS:
            if function := getattr(self.config, name):
                get_setting_function(function, name)  # Raises if a file supplied only its name.
        trainer = self.trainer
        self._isolate_envs()
        if self._verified_revision != self._get_revisions() and not trainer.verify_scores(
            self.state
        ):
            self.state = self._rescore_champion(self.state.reset_for_env_change({}))
            if self.stop_reason != "callback":
                self.stop_reason = self.limits.find_reached_limit(self.usage)
        self._verified_revision = self._get_revisions()

    def create_saved_champion(self, evaluation: Evaluation | None = None) -> SavedChampion:
        """Return the contents of a champion file, with `evaluation` as its recorded score."""
        self.env.reload_if_changed()
        is_untrained_copy = self.ancestors and not self.state.champion_state
        score = None
        # The file names only the training env, so it holds no score of another.
        if evaluation is not None and not evaluation.is_held_out:
            score = Score(evaluation.seed, evaluation.mean, list(evaluation.returns))
        elif is_untrained_copy and self.ancestors[0].env == self.env.name:
            score = self.ancestors[0].provenance.score
        config = self.config
        # A loaded champion would otherwise infer the disproved teams again.
        if "teams" in self.state.violated_assumptions:
            config = config.updated(teams=())
        provenance = Provenance(
            seed=self.seed,
            generations=self.usage.generations,
            timesteps=self.usage.timesteps,
            score=score,
        )
        return SavedChampion(self.policy, self.env.name, config=config, provenance=provenance)

    def get_cached_results(self, policy: Policy) -> dict[str, Any]:
        """Return a dict for results of `policy` that are valid until the env changes."""
        return self._results.setdefault(policy, {}).setdefault(self.env.revision, {})

    def list_champions(self) -> list[ChampionRecord]:
        """Return the champions that were kept, in order. A run of an old format has only one."""
        if self.champion_log or not self.history:
            return self.champion_log
        return [ChampionRecord.from_row(self.policy, self.history[-1])]

    def create_past_champion(self, record: ChampionRecord) -> SavedChampion:
        provenance = Provenance(self.seed, record.generation, record.timesteps, score=None)
        return replace(self.create_saved_champion(), policy=record.policy, provenance=provenance)

    def create_archive(self) -> ArchiveData | None:
        """Return the elites of MAP-Elites, or None if the run has none."""
        elite_grid = self.state.generation.elite_grid
        if elite_grid is None:
            return None
        normalizer = self.state.components[EnvStatistics.key].normalizer
        spec = replace(self.policy.spec, mean=normalizer.mean, scale=normalizer.scale)
        policy = Policy(elite_grid.genomes.copy_genome(0), spec)
        template = replace(self.create_saved_champion(), policy=policy)
        return ArchiveData(
            elite_grid, template, get_archive_seeds(self.seed, 1)[0], self.config.fitness_sign
        )

    def create_checkpoint(self) -> Checkpoint:
        return Checkpoint(
            env=self.env.name,
            settings=self.config.as_dict(),
            initial_policy=self.initial_policy,
            state=self.state,
            history=self.history,
            limits=self.limits,
            call_start=self.call_start,
            stop_reason=self.stop_reason,
            eval_env=self.eval_env.name if self.eval_env else None,
            champion_log=self.champion_log,
        )

    def _get_revisions(self) -> list[int]:
        return [env.revision for env in self.envs]

    def _isolate_envs(self) -> None:
        setup = self.trainer.setup
        setup.runner.isolate_env()
        setup.selection_runner.isolate_env()

    def _get_trainer(self, state: RunState) -> Trainer:
        """Return the cached trainer, unless the runner or the violated assumptions have changed."""
        runner = self.env.runner
        eval_runner = self.eval_env.runner if self.eval_env else None
        key = (runner, eval_runner, state.violated_assumptions)
        if self._trainer is None or self._trainer_key != key:
            for env in self.envs:
                env.runner.monitor.violations = state.violated_assumptions
            role_specs = tuple(
                (player, member.policy.spec)
                for member in (state.policy or self.initial_policy).members
                for player in member.players
            )
            setup = Setup(
                config=self.config,
                runner=runner,
                policy_spec=self.env.policy_spec,
                opponents=self.opponents,
                role_specs=role_specs,
                eval_runner=eval_runner,
            )
            self._trainer = self.assemble(setup)
            self._trainer_key = key
        return self._trainer

    def _prepare_champion(self, limits: Limits) -> None:
        """Verify the champion's scores, or select the first champion among the ancestors."""
        if self.stop_reason == "solved":  # The env may have changed undetectably.
            self._verified_revision = None
        with self._use_budget(limits.get_opening_budget(self.usage)):
            self.env.budget.suspend_limits()  # This work can be shortened, but not interrupted.
            self.recheck_champion()
            if self.ancestors and not self.state.champion_state:
                policies = [ancestor.policy for ancestor in self.ancestors]
                self.state = self._retry_on_violation(
                    lambda trainer, state: trainer.initialize_from(state, policies), self.state
                )

    def _set_limits(self, limits: Limits) -> None:
        if limits != self.limits:
            self.stop_reason = limits.find_reached_limit(self.usage)
            self.call_start = self.usage
        elif self.stop_reason != "solved":  # A run that was killed as it ended must stay ended.
            self.stop_reason = self.trainer.find_stop_reason(self.state, limits)
        self.limits = limits
        self.is_resumed = False

    def _run_loop(self, callback: Callback, raise_pending_signal: Callable[[], None]) -> None:
        may_have_unfinished_test = True
        while self.stop_reason is None:
            raise_pending_signal()
            self._isolate_envs()
            if may_have_unfinished_test:
                may_have_unfinished_test = False
                self._continue_final_test()
            elif self._attempt_generation():
                callback.on_generation_end()

    def _attempt_generation(self) -> bool:
        """Train for one generation, and set `stop_reason`. Return whether it was finished."""
        trainer = self.trainer
        start_time = time.perf_counter()
        budget_limits = self.limits.get_budget(self.call_start, self.usage)
        attempt = Attempt(self.state, self.history, budget=self.env.budget, limits=budget_limits)
        if attempt.journal:
            trainer = trainer.with_runner(trainer.setup.runner.bind(journal=attempt.journal))
        last_row = self.history[-1] if self.history else None
        try:
            state, row, stop_reason = trainer.run_generation(
                attempt.initial_state, self.limits, last_row
            )
        except (BudgetExceeded, AssumptionViolated) as cause:
            self._handle_interruption(attempt, cause, time.perf_counter() - start_time)
            return False
        finally:
            self.env.budget.reset()
        if attempt.unused_step_count:
            state = state.add_steps(attempt.unused_step_count)
            row = replace(row, timesteps=state.usage.timesteps)
            stop_reason = stop_reason or self.limits.find_reached_limit(state.usage)
        log = self._extend_champion_log(state, row)
        # One statement, so that Ctrl-C cannot separate the assignments.
        self.state, self.stop_reason, self.history[len(self.history) :], self.champion_log = (
            state,
            stop_reason,
            [row],
            log,
        )
        return True

    def _extend_champion_log(self, state: RunState, row: HistoryRow) -> list[ChampionRecord]:
        """Return the log with the champion of `state`, which is about to replace `self.state`."""
        records = self.list_champions()
        if state.policy is None or (records and _is_same_policy(state.policy, self.policy)):
            return records
        return append_record(records, ChampionRecord.from_row(state.policy, row))

    def _handle_interruption(self, attempt: Attempt, cause: Exception, seconds: float) -> None:
        """Count what an unfinished generation has used, and keep its finished episodes."""
        state = attempt.get_interrupted_state(seconds)
        self.env.budget.reset()
        if isinstance(cause, AssumptionViolated):
            state = self._rescore_champion(_record_violation(cause, state))
        self.state = state
        self.stop_reason = self.limits.find_reached_limit(state.usage)
        if not self.stop_reason:
            return
        best_policy = attempt.find_best_policy()
        if state.champion_state:
            self._run_closing_selection(best_policy)
            return
        self.initial_policy = best_policy or self.initial_policy
        consequence = (
            "the champion is the best genome so far" if best_policy else "nothing was learnt"
        )
        warnings.warn(
            f"The limit was reached inside the first generation, so {consequence}. "
            "Raise the limit, or call learn again.",
            stacklevel=1,
        )

    def _run_closing_selection(self, candidate: Policy | None) -> None:
        # Compiled matches do not check the budget, so a journal splits them into batches.
        journal = Journal(self.env.budget, {}, is_time_limited=False)

        def select_champion(trainer: Trainer, state: RunState) -> RunState:
            trainer = trainer.with_runner(trainer.setup.runner.bind(journal=journal))
            return trainer.run_closing_selection(state, candidate)

        with self._use_budget(self.limits.get_closing_budget(self.call_start)):
            state = self._retry_on_violation(select_champion, self.state)
        self._amend_last_generation(state)

    def _continue_final_test(self) -> None:
        """Finish a test that an uninterrupted run would have finished before this generation."""
        try:
            with self._use_budget(self.limits.get_budget(self.call_start, self.usage)):
                state, is_solved = self.trainer.continue_final_test(self.state, self.limits)
        except AssumptionViolated as violation:
            state = self._rescore_champion(_record_violation(violation, self.state))
            is_solved = False
        if state.usage.timesteps == self.usage.timesteps:
            return
        self._amend_last_generation(state)
        self.stop_reason = "solved" if is_solved else self.limits.find_reached_limit(state.usage)

    def _amend_last_generation(self, state: RunState) -> None:
        """Adopt `state`, and report its totals and champion in the last history row."""
        progress = self._get_trainer(state).describe_progress(state)
        amended_rows = [replace(row, **progress) for row in self.history[-1:]]
        if state.policy is not self.state.policy:
            amended_rows = list(map(discard_benchmark_scores, amended_rows))
        log = self._extend_champion_log(state, amended_rows[0]) if amended_rows else []
        # One statement, so that Ctrl-C cannot separate the assignments.
        self.state, self.history[-1:], self.champion_log = state, amended_rows, log

    @contextmanager
    def _use_budget(self, limits: BudgetLimits) -> Iterator[None]:
        """Apply `limits` to episodes that run between generations."""
        self.env.budget.reset(limits)
        try:
            yield
        finally:
            self.env.budget.reset()

    def _rescore_champion(self, state: RunState) -> RunState:
        return self._retry_on_violation(
            lambda trainer, state: trainer.rescore_champion(state), state
        )

    def _retry_on_violation(
        self, operation: Callable[[Trainer, RunState], RunState], state: RunState
    ) -> RunState:
        """Apply `operation`. If it disproves an assumption about the env, retry without that."""
        try:
            return operation(self._get_trainer(state), state)
        except AssumptionViolated as violation:
            return self._retry_on_violation(operation, _record_violation(violation, state))


def _is_same_policy(policy: Policy, other: Policy) -> bool:
    """Return whether both are one object, or combine the same ones, as each state's roles do."""
    members, other_members = (
        [(member.policy, member.weight) for member in item.members] for item in (policy, other)
    )
    return policy is other or bool(members and members == other_members)


def _record_violation(violation: AssumptionViolated, state: RunState) -> RunState:
    """Warn of `violation`, and return `state` without what depended on the assumption."""
    warnings.warn(str(violation), stacklevel=1)
    violations = state.violated_assumptions | {violation.assumption: violation.reason}
    return state.reset_for_env_change(violations)
