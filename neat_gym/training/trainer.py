"""One generation of training, as a transition from one run state to the next."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from neat_gym.config import Config
from neat_gym.envs.multiagent.players import Player
from neat_gym.evolution.generation import EvaluationResult, EvolutionState, reset_stagnation
from neat_gym.evolution.initialization import create_state_from_champions
from neat_gym.evolution.rescaling import rescale_population
from neat_gym.evolution.selection import evolve_population
from neat_gym.fitness.best_states import BestStates
from neat_gym.fitness.context import Context, HorizonState, RewardShaping
from neat_gym.fitness.evaluator import Evaluator
from neat_gym.fitness.scores import Scores
from neat_gym.fitness.warm_up import initialize_normalizer
from neat_gym.hybrid.pruning.distillation import shrink_policy
from neat_gym.nn.genomes import Genomes, concatenate_genomes
from neat_gym.policy.policy import Policy
from neat_gym.policy.spaces import get_flat_size
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.backends.compiled_factories import MAX_CHECK_EPISODES
from neat_gym.rollout.checks import check_compiled_backend, check_rewards
from neat_gym.rollout.evaluation import compute_standard_error
from neat_gym.rollout.requests import RolloutRequest
from neat_gym.rollout.runner import EnvRunner
from neat_gym.rollout.seeds import SeedStream, get_episode_seeds
from neat_gym.storage.champion import SavedChampion
from neat_gym.storage.history import (
    ACTION_COLUMN_PREFIX,
    HistoryRow,
)
from neat_gym.training.benchmark_opponents import get_benchmark_scores, play_benchmark_opponents
from neat_gym.training.champion import (
    Candidates,
    Champion,
    ChampionSelector,
    ChampionState,
    PostponedCandidate,
)
from neat_gym.training.final_test import has_unfinished_test, run_final_test
from neat_gym.training.held_out import TrainingScore
from neat_gym.training.limits import Limits
from neat_gym.training.scoring import ChampionScoring
from neat_gym.training.selection import Selection
from neat_gym.training.state import RunState
from neat_gym.training.stopping import StoppingRule, find_stop_reason

_REWARD_CHECK_EPISODES = 3
"""The episodes on which wrappers must preserve the rewards, for `reward_threshold` to apply."""
_MAX_ACTION_COLUMNS = 64
_SHAPING_DECREMENT = 0.5
"""The weight that reward shaping loses in each generation of stagnation."""


@dataclass(frozen=True, eq=False)
class Setup:
    """The inputs from which a `Trainer` is assembled.

    Attributes:
        config: The run's settings.
        runner: Runs the env's episodes.
        policy_spec: The spaces and the architecture of the run's networks.
        opponents: In self-play, the fixed opponents that are champion files, by their names in
            the settings.
        role_specs: Each player's name and policy spec, if its role already has a network.
        eval_runner: Runs the episodes of the held-out env, if there is one.
    """

    config: Config
    runner: EnvRunner
    policy_spec: PolicySpec
    opponents: dict[str, SavedChampion]
    role_specs: tuple[tuple[str, PolicySpec], ...] = ()
    eval_runner: EnvRunner | None = None

    @property
    def selection_runner(self) -> EnvRunner:
        """The runner of the env on which champions are selected and tested."""
        return self.eval_runner or self.runner


class _Proposal(NamedTuple):
    """What the population or the learner has produced in one generation."""

    get_candidates: Callable[[float], Candidates]
    """Takes the champion's score."""
    create_row: Callable[..., HistoryRow]
    """Takes the history fields that are known only after champion selection."""
    scored_genomes: Genomes | None = None
    """The population as it was evaluated, or None in a learner's generation."""


@dataclass(frozen=True, eq=False)
class Trainer:
    """The stateless parts of a run. It is assembled again whenever the env changes.

    Attributes:
        setup: The inputs that it was assembled from.
        evaluator: Scores each generation's genomes.
        selection: Turns the scores into fitness, and nominates candidates for champion.
        selector: Decides whether a candidate replaces the champion.
        scoring: How the selector's scores are measured and verified.
        stopping_rules: Checked in order after each generation that has not solved the task.
        get_min_population_size: Returns the size to which an automatic population grows after a
            generation, even without stagnation.
        uses_weight_decay: Whether weights decay toward 0.
        normalization_mask: For each network input, whether the normalizer scales it.
        target: The value of `target="auto"`.
        description: Names the env and the backend that training uses.
        benchmark_opponents: In a game, the players against which each champion is scored.
    """

    setup: Setup
    evaluator: Evaluator
    selection: Selection
    selector: ChampionSelector
    scoring: ChampionScoring
    stopping_rules: Sequence[StoppingRule]
    get_min_population_size: Callable[[EvolutionState], int]
    uses_weight_decay: bool
    normalization_mask: np.ndarray
    target: float | None
    description: str
    benchmark_opponents: Mapping[str, Player] = field(default_factory=dict)

    def run_generation(
        self, state: RunState, limits: Limits, last_row: HistoryRow | None
    ) -> tuple[RunState, HistoryRow, str | None]:
        """Train for one generation, select the champion, and test it against the target.

        Args:
            state: The state before the generation. It is not modified.
            limits: The run's limits and target.
            last_row: The previous generation's history row, if there is one.

        Returns:
            The new state, its history row, and the reason to stop the run or None.
        """
        start_time = time.perf_counter()
        with self._open_context(state) as context:
            champion_state = state.champion_state
            initial_horizon = context.horizon
            proposal = self._train_learner(champion_state, last_row, context)
            if proposal is None:
                proposal = self._evolve_population(champion_state, context)
            if context.horizon != initial_horizon:  # Scores at the old horizon are not comparable.
                champion_state = self._reset_scores(champion_state, context)

            candidates = proposal.get_candidates(
                champion_state.champion.score if champion_state else -np.inf
            )
            selection_steps = context.step_counts["selection"]
            champion_state = self._select_champion(
                champion_state, candidates, context, scored_genomes=proposal.scored_genomes
            )
            if candidates.origin == "gradient":
                context.put(PostponedCandidate(context.step_counts["selection"] == selection_steps))
            policy = champion_state.champion.policy
            scores = get_benchmark_scores(last_row)
            if not (
                scores and state.champion_state and state.champion_state.champion.policy is policy
            ):
                scores = play_benchmark_opponents(policy, self.benchmark_opponents, context)
            champion_state, is_solved = self._test_champion(champion_state, limits, context)

        state = _update_state(state, context, champion_state, start_time=start_time)
        if context.shaping_weight and self._is_stagnant(state):
            context.put(RewardShaping(context.shaping_weight - _SHAPING_DECREMENT))
            state = _update_state(state, context, champion_state)
        row = proposal.create_row(**self.describe_progress(state))
        row = replace(row, judged=row.judged | scores)
        return state, row, "solved" if is_solved else self.find_stop_reason(state, limits)

    def score_against_benchmarks(self, state: RunState, policy: Policy) -> dict[str, float]:
        """Play `benchmark_opponents` outside training, without counting the steps."""
        with self._open_context(state) as context, context.runner.budget.suspend_counting():
            return play_benchmark_opponents(
                policy.get_role_policy(None), self.benchmark_opponents, context
            )

    def continue_final_test(self, state: RunState, limits: Limits) -> tuple[RunState, bool]:
        """Continue a test that a limit interrupted. Return the state, and whether it is solved."""
        if state.champion_state is None or not has_unfinished_test(state.champion_state.champion):
            return state, False
        start_time = time.perf_counter()
        with self._open_context(state) as context:
            champion_state, is_solved = self._test_champion(state.champion_state, limits, context)
        return _update_state(state, context, champion_state, start_time=start_time), is_solved

    def run_closing_selection(self, state: RunState, candidate: Policy | None) -> RunState:
        """After an interrupted generation, compare the latest policies with the champion.

        These are a learner's postponed actor, and then `candidate` or else the elite. Only
        selectors of sampled scores postpone comparisons, so only they can be out of date.
        """
        if self.scoring.score_type != "sampled":
            return state
        start_time = time.perf_counter()
        champion_state = state.champion_state
        with self._open_context(state) as context, context.suppress_budget_exceeded():
            postponed = context.get(PostponedCandidate)
            actor = None
            if postponed and postponed.is_pending:
                actor = self.evaluator.learner.create_candidate(context)
            if actor:
                context.put(PostponedCandidate(is_pending=False))
                candidates = Candidates([actor], origin="gradient")
                champion_state = self._select_champion(champion_state, candidates, context)
            if candidate is None:
                candidate = Policy(state.generation.genomes.copy_genome(0), context.policy_spec)
            champion_state = self._select_champion(champion_state, Candidates([candidate]), context)
        return _update_state(state, context, champion_state, start_time=start_time)

    def initialize_from(self, state: RunState, ancestors: Sequence[Policy]) -> RunState:
        """Return `state` with a population bred from `ancestors`, whose best is the champion."""
        with self._open_context(state) as context:
            if not context.env_statistics.normalizer.count:  # No agent has trained these networks.
                initialize_normalizer(ancestors[0], _bind_runner(context, purpose="other"))
                spec = context.policy_spec
                ancestors = [Policy(ancestor.rescale_genome(spec), spec) for ancestor in ancestors]
            genomes = concatenate_genomes(
                [ancestor.rescale_genome(ancestors[0].spec) for ancestor in ancestors]
            )
            population = create_state_from_champions(
                genomes, self.setup.config, state.generation.seed
            )
            context.generation = replace(population, index=state.generation.index)
            candidates = self._limit_candidates(Candidates(ancestors), context)
            champion_state = self.selector.select(
                None,
                candidates,
                self._bind_selection_runner(context, purpose="selection"),
            )
            self._record_training_score(champion_state.champion, context)
        return _update_state(state, context, champion_state)

    def verify_scores(self, state: RunState) -> bool:
        """Return whether the env still gives the champion its returns. No steps are counted."""
        if state.champion_state is None:
            return True
        with self._open_context(state) as context:
            champion = state.champion_state.champion
            return self.scoring.verify(
                champion, self._bind_selection_runner(context, purpose="other")
            )

    def rescore_champion(self, state: RunState) -> RunState:
        """Return `state` without any score from before the env changed."""
        with self._open_context(state) as context:
            champion_state = self._reset_scores(state.champion_state, context)
        return _update_state(state, context, champion_state)

    def find_stop_reason(self, state: RunState, limits: Limits) -> str | None:
        return find_stop_reason(self.stopping_rules, state, limits)

    def describe_progress(self, state: RunState) -> dict[str, Any]:
        """Return the history fields that give the run's totals and the champion's score."""
        assert state.champion_state is not None
        champion = state.champion_state.champion
        returns = champion.validation_returns
        sign = self.setup.config.fitness_sign
        training_score = state.components.get(TrainingScore.key)
        source = self.scoring.describe_source(self.setup.selection_runner)
        if champion.truncated_at is not None:
            source += f", cut at {champion.truncated_at:,} steps"
        return {
            "timesteps": state.usage.timesteps,
            "seconds": state.seconds,
            "validated": sign * champion.validated,
            "training_score": training_score and sign * training_score.score,
            "validated_episodes": None if returns is None else len(returns),
            "validated_error": None if returns is None else compute_standard_error(returns),
            "validated_on": source,
            "origin": champion.origin,
        }

    def with_runner(self, runner: EnvRunner) -> Self:
        """Return a copy that runs its episodes on `runner`, a view of `setup.runner`."""
        return replace(self, setup=replace(self.setup, runner=runner))

    def use_training_runner(self, state: RunState) -> AbstractContextManager[EnvRunner]:
        """Yield the runner for `state`. In a game with roles, it assigns the other players."""
        return nullcontext(self.setup.runner)

    def create_context(self, state: RunState, runner: EnvRunner | None = None) -> Context:
        """Return a mutable copy of `state`, whose episodes count as training steps by default."""
        step_counts = dict(state.steps)
        runner = runner or self.setup.runner
        return Context(
            generation=state.generation,
            runner=runner.bind(step_counts=step_counts, purpose="training"),
            initial_policy_spec=self.setup.policy_spec,
            normalization_mask=self.normalization_mask,
            components=dict(state.components),
            step_counts=step_counts,
        )

    @contextmanager
    def _open_context(self, state: RunState) -> Iterator[Context]:
        with self.use_training_runner(state) as runner:
            yield self.create_context(state, runner)

    def _evolve_population(
        self, champion_state: ChampionState | None, context: Context
    ) -> _Proposal:
        """Evaluate the population, and breed the next generation into `context`."""
        config = self.setup.config
        champion_genomes = []
        if champion_state:
            self.evaluator.learner.inject_champion(champion_state.champion, context)
            champion_genomes.append(champion_state.champion.policy.genome)
        scores = self.evaluator.evaluate(context)
        parents = context.generation
        result = EvaluationResult(
            fitness=self.selection.fitness(scores, context),
            scores=scores.returns,
            elapsed_generations=scores.elapsed_generations,
            min_population_size=self.get_min_population_size(parents),
            use_weight_decay=self.uses_weight_decay,
            tuned_genomes=scores.tuned_genomes,
            untuned_score=scores.untuned_return,
            behaviours=scores.behaviours,
            standardize_behaviours=config.behaviour is None,
        )
        offspring, record = evolve_population(parents, result, config, champion_genomes)
        context.generation = offspring
        _compensate_rescaling(scores.policy_spec, context, config)

        def get_candidates(champion_score: float) -> Candidates:
            genomes = self.selection.select_candidates(
                parents, offspring, scores, champion_score=champion_score, config=config
            )
            # A truncated first generation nominates one candidate, to limit selection steps.
            if parents.index == 0 and not scores.elapsed_generations:
                genomes = genomes[:1]
            return Candidates([Policy(genome, scores.policy_spec) for genome in genomes])

        fields = self.evaluator.get_history_fields(parents, offspring, scores.policy_spec)
        if config.selfplay:
            fields["judged"] = fields.get("judged", {}) | _get_action_frequencies(scores)
        create_row = partial(
            HistoryRow.from_record,
            record,
            episodes=scores.episodes,
            horizon=scores.horizon,
            **fields,
        )
        return _Proposal(get_candidates, create_row, scores.tuned_genomes or parents.genomes)

    def _train_learner(
        self, champion_state: ChampionState | None, last_row: HistoryRow | None, context: Context
    ) -> _Proposal | None:
        """Give this generation to the gradient learner. Return None if it does not take it."""
        if champion_state is None or last_row is None:
            return None
        generation_index = context.generation.index + 1
        stalled_generations = context.generation.index - champion_state.milestone.generation
        result = self.evaluator.learner.train_actor(
            champion_state.champion, stalled_generations, context
        )
        if result is None:
            return None
        context.generation = replace(context.generation, index=generation_index)
        candidates = Candidates(
            [result.candidate],
            origin="gradient",
            outscores_champion=(
                not result.is_truncated and result.mean_return > champion_state.champion.score
            ),
        )
        mean_return = self.setup.config.fitness_sign * result.mean_return
        create_row = partial(replace, last_row, generation=generation_index, learner=mean_return)
        return _Proposal(lambda champion_score: candidates, create_row)

    def _reset_scores(
        self, champion_state: ChampionState | None, context: Context
    ) -> ChampionState | None:
        """Discard the species' recorded progress, and score the champion again."""
        context.generation = reset_stagnation(context.generation)
        if champion_state is None:
            return None
        champion = champion_state.champion
        rescored = self.selector.select(
            None,
            Candidates([champion.policy]),
            self._bind_selection_runner(context, purpose="other"),
        )
        self._record_training_score(rescored.champion, context)
        return rescored.update_champion(generation=champion.generation, origin=champion.origin)

    def _select_champion(
        self,
        current: ChampionState | None,
        candidates: Candidates,
        context: Context,
        scored_genomes: Genomes | None = None,
    ) -> ChampionState:
        """Run the selector, check any compiled backend on the winner, and record its origin."""
        # A first champion's episodes may be very long, and must not use up the selection budget.
        selection_context = self._bind_selection_runner(
            context, purpose="selection" if current else "other"
        )
        if self.evaluator.is_compiled or selection_context.runner.is_compiled:
            # Starting workers would take longer than the few episodes that run in Python.
            selection_context = _bind_runner(selection_context, use_workers=False)
        candidates = self._limit_candidates(candidates, context)
        selected = self.selector.select(current, candidates, selection_context)

        policy = selected.champion.policy
        is_new = current is None or policy is not current.champion.policy
        seeds = context.get_training_seeds(MAX_CHECK_EPISODES)
        check_compiled_backend(
            context.runner.bind(purpose="other"),
            RolloutRequest.from_policy(policy, seeds, context.horizon),
            context.generation.index,
            is_new=is_new,
        )
        if is_new:
            self._record_training_score(selected.champion, context)

        # An injected genome that wins again as the population's elite keeps its origin.
        if current and _has_same_weights(policy, current.champion.policy):
            return selected.update_champion(origin=current.champion.origin)
        if is_new:
            _record_ancestry(policy.genome, scored_genomes, context)
        return selected.update_champion(origin=candidates.origin)

    def _test_champion(
        self, champion_state: ChampionState, limits: Limits, context: Context
    ) -> tuple[ChampionState, bool]:
        """Run the final test if there is a target. Return the state, and whether it is solved."""
        target = self.target if limits.target == "auto" else limits.target
        if target is None:
            return champion_state, False
        # The generation is finished, so it is kept even if a limit interrupts the test.
        context = self._bind_selection_runner(context, purpose="exam", journal=None)
        target *= self.setup.config.fitness_sign
        context.runner.budget.enforce_limits()
        champion = champion_state.champion
        with context.suppress_budget_exceeded():
            result = run_final_test(champion, target, self.scoring.score_type, context=context)
            champion_state = champion_state.update_champion(final_test_returns=result.returns)
            if result.is_solved and limits.target == "auto":
                seeds = context.get_training_seeds(_REWARD_CHECK_EPISODES)
                request = RolloutRequest.from_policy(champion.policy, seeds, context.horizon)
                check_rewards(context.runner.bind(purpose="other"), request)
            return champion_state, result.is_solved
        return champion_state, False

    def _limit_candidates(self, candidates: Candidates, context: Context) -> Candidates:
        """Shrink those of `candidates` that exceed `max_links`, as a learner's networks do."""
        config = self.setup.config
        policies = [shrink_policy(policy, config, context) for policy in candidates.policies]
        return replace(candidates, policies=policies)

    def _bind_selection_runner(self, context: Context, **options: Any) -> Context:
        """Do as `_bind_runner`, but with the held-out env if there is one."""
        if eval_runner := self.setup.eval_runner:
            # The adaptive horizon was measured on the training env, and may be too short here.
            components = dict(context.components)
            components.pop(HorizonState.key, None)
            runner = eval_runner.bind(
                step_counts=context.step_counts, journal=context.runner.journal
            )
            context = replace(context, runner=runner, components=components)
        return _bind_runner(context, **options)

    def _record_training_score(self, champion: Champion, context: Context) -> None:
        """With a held-out env, also score `champion` on as many episodes of the training env."""
        if self.setup.eval_runner is None or champion.validation_returns is None:
            return
        episode_count = len(champion.validation_returns)
        seeds = get_episode_seeds(SeedStream.SELECTION, context.generation.seed, episode_count)
        request = RolloutRequest.from_policy(champion.policy, seeds, context.horizon)
        result = context.runner.run_episodes(request, purpose="other")
        context.put(TrainingScore(float(result.returns.mean())))

    def _is_stagnant(self, state: RunState) -> bool:
        """Return whether neither the champion nor the population has improved recently."""
        generation_count = min(
            state.generations_since_improvement, state.generation.generations_since_improvement
        )
        return generation_count >= self.setup.config.stagnation


def _bind_runner(context: Context, **options: Any) -> Context:
    """Return a context that shares components and step counts, with another view of the runner."""
    return replace(context, runner=context.runner.bind(**options))


def _update_state(
    state: RunState,
    context: Context,
    champion_state: ChampionState | None,
    start_time: float | None = None,
) -> RunState:
    """Return `state` with the contents of `context`, and the seconds since `start_time` added."""
    elapsed_seconds = 0.0 if start_time is None else time.perf_counter() - start_time
    return replace(
        state,
        generation=context.generation,
        components=dict(context.components),
        steps=dict(context.step_counts),
        champion_state=champion_state,
        seconds=state.seconds + elapsed_seconds,
    )


def _compensate_rescaling(old_spec: PolicySpec, context: Context, config: Config) -> None:
    """Preserve the genomes' outputs where `BestStates` has changed the scale of `old_spec`.

    Other inputs' running statistics change ever less. Their early growth lowers the gain on newly
    reached states, without which more runs get stuck on exploration tasks.
    """
    best_states = context.get(BestStates)
    if best_states is not None and best_states.was_bounded.any():
        change = old_spec.compute_input_change(context.policy_spec)
        change = change.select_inputs(best_states.was_bounded)
        context.generation = rescale_population(context.generation, change, config)


def _record_ancestry(genome: Genomes, scored_genomes: Genomes | None, context: Context) -> None:
    """Record the new champion `genome` in the genealogy of `context.generation`."""
    generation = context.generation
    parent_index = None if scored_genomes is None else int(generation.species[0].members[0])
    genealogy = generation.genealogy.record_champion(
        genome, scored_genomes or genome, parent_index, birth_generation=generation.index
    )
    context.generation = replace(generation, genealogy=genealogy)


def _get_action_frequencies(scores: Scores) -> dict[str, float]:
    """Return the history columns with each action's fraction of the population's moves."""
    counts = scores.action_counts
    action_count = get_flat_size(scores.policy_spec.action_space)
    if not counts or action_count > _MAX_ACTION_COLUMNS:
        return {}
    total = max(1, sum(counts.values()))
    return {
        f"{ACTION_COLUMN_PREFIX}{action}": counts.get(action, 0) / total
        for action in range(action_count)
    }


def _has_same_weights(policy: Policy, other: Policy) -> bool:
    return np.array_equal(
        np.sort(policy.genome.genes["weight"]), np.sort(other.genome.genes["weight"])
    )
