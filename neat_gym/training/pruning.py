"""The search for the smallest policy that keeps a champion's score.

Students of decreasing size are distilled, each from the last. The smallest that keeps the score
then shrinks in small steps, between which it evolves on true returns. If that student is too large
to evolve, a linear one does instead. All are finally scored on new episodes.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from neat_gym.config import Config
from neat_gym.config.functions import get_setting_function
from neat_gym.errors import NeatGymError, validate_fraction, validate_integer
from neat_gym.evolution.editing import limit_links, remove_unused_nodes
from neat_gym.hybrid.pruning.distillation import Distiller, can_distil
from neat_gym.hybrid.pruning.sparse_training import count_links, list_link_counts, reduce_link_count
from neat_gym.nn.genomes import Genomes
from neat_gym.policy.policy import Policy
from neat_gym.rollout.evaluation import Evaluation, evaluate_policy
from neat_gym.rollout.requests import RolloutRequest
from neat_gym.rollout.runner import EnvRunner
from neat_gym.rollout.seeds import SeedStream, get_episode_seeds
from neat_gym.storage.schemas.champion import Provenance
from neat_gym.training.baselines import RANDOM, evaluate_baseline
from neat_gym.training.callbacks.base import CallbackList
from neat_gym.training.initialization import create_run_with_envs_of
from neat_gym.training.limits import Limits
from neat_gym.training.run import Run
from neat_gym.training.scoring import describe_held_out_env
from neat_gym.training.state import STEP_PURPOSES

MIN_AUTO_STEPS = 200_000
AUTO_STEP_FACTOR = 2
LEARNER_STEP_FACTOR = 5
"""The automatic budget, per step of training. A learner's steps were far slower than plain ones."""
SCORING_FRACTION = 0.15
"""Of the budget, for the first scores of all sizes. DAgger and the test each get as much."""
MAX_SELECTION_EPISODES = 256
RANDOM_PLAY_FRACTION = 0.03
"""Of the budget. Random episodes may be far longer than the champion's."""
MIN_TEST_EPISODES = 10
MAX_TEST_EPISODES = 100
MAX_TEST_STEPS = 30_000
"""For each size. Reported scores are from the Python env, however fast training is."""
DAGGER_ROUNDS = 2
MAX_ATTEMPTS = 3
EVOLUTION_FRACTION = 0.6
"""A size is distilled again only while this fraction of the budget remains."""
LINEAR_ROUNDS = 6
SEARCH_STAGES = 10
"""The steps that distillation leaves are divided into this many stages of evolution."""
LINEAR_SIZE_FACTOR = 1.5
MIN_SIZE_LIMIT = 50
"""Evolved networks have at most that multiple of a linear policy's links, or else this many."""
FAILURE_FRACTION = 0.2
"""Distillation ends after two sizes in a row keep less than this of the gain over random play."""
_SEED_COUNT = 2**19
_SEED_DRAW = 2**30
"""Distinguishes these seeds from those of any generation."""


class PrunedPolicy(NamedTuple):
    policy: Policy
    evaluation: Evaluation
    method: Literal["original", "distillation", "evolution"]


class PruningResult(NamedTuple):
    policies: list[PrunedPolicy]
    selected: PrunedPolicy
    step_count: int


@dataclass(eq=False)
class _Candidate:
    policy: Policy
    method: Literal["original", "distillation", "evolution"]
    returns: np.ndarray = field(default_factory=lambda: np.zeros(0))
    step_count: int = 0
    """The steps of the episodes in `returns`."""

    @property
    def episode_length(self) -> float:
        return max(1.0, self.step_count / max(1, len(self.returns)))

    @property
    def link_count(self) -> int:
        return count_links(self.policy.genome)


def prune_champion(
    run: Run,
    tolerance: float,
    total_timesteps: int | Literal["auto"],
    report: Callable[[str], object],
) -> PruningResult:
    """Search for small versions of the champion of `run`. `report` receives lines of progress."""
    tolerance = validate_fraction("tolerance", tolerance)
    if run.config.selfplay or not can_distil(run.policy):
        raise NeatGymError(
            "prune needs a champion without filters, and not from self-play. To bound the size of "
            "such a champion, train it with max_links."
        )
    if run.config.fitness:
        get_setting_function(run.config.fitness, "fitness")  # Raises if a file supplied its name.
    if total_timesteps == "auto":
        total_timesteps = _choose_step_budget(run)
    total_timesteps = validate_integer("total_timesteps", total_timesteps, minimum=1)
    step_counts = dict.fromkeys(STEP_PURPOSES, 0)
    with run.open_envs(), run.use_runner() as runner:
        # With a held-out env, only imitation and evolution use the training env.
        scoring_runner = run.eval_env.runner if run.eval_env else runner
        search = _Search(
            run,
            runner.bind(step_counts=step_counts, purpose="training"),
            scoring_runner.bind(step_counts=step_counts, purpose="selection"),
            total_timesteps=total_timesteps,
            tolerance=tolerance,
            report=report,
        )
        search.distil_students()
        search.evolve_students()
        return search.create_result()


def _choose_step_budget(run: Run) -> int:
    champion_state = run.state.champion_state
    is_large = count_links(run.policy.genome) > 1000
    is_from_learner = champion_state.champion.origin == "gradient" if champion_state else is_large
    factor = LEARNER_STEP_FACTOR if is_from_learner else AUTO_STEP_FACTOR
    return max(MIN_AUTO_STEPS, factor * run.usage.timesteps)


class _Search:
    """The state of one call to `prune_champion`."""

    def __init__(
        self,
        run: Run,
        runner: EnvRunner,
        scoring_runner: EnvRunner,
        *,
        total_timesteps: int,
        tolerance: float,
        report: Callable[[str], object],
    ) -> None:
        self._run = run
        self._runner = runner
        self._scoring_runner = scoring_runner
        self._total_timesteps = total_timesteps
        self._report = report
        self._evolution_steps = 0
        self._training_seeds = get_episode_seeds(
            SeedStream.TRAINING, run.seed, _SEED_COUNT, _SEED_DRAW
        )
        self._selection_seeds = get_episode_seeds(
            SeedStream.SELECTION, run.seed, _SEED_COUNT, _SEED_DRAW
        )
        self._champion = _Candidate(run.policy, "original")
        self._candidates = [self._champion]
        self._link_counts = list_link_counts(self._champion.link_count)

        self._extend_returns(self._champion, 2)
        steps_per_size = SCORING_FRACTION * total_timesteps / (1 + len(self._link_counts))
        self._episode_count = int(
            np.clip(steps_per_size / self._champion.episode_length, 2, MAX_SELECTION_EPISODES)
        )
        self._extend_returns(self._champion, 3 * self._episode_count)
        if not np.isfinite(self._champion.returns).all():
            raise NeatGymError(
                "The champion's score is NaN or infinite in some episodes, so prune cannot compare "
                "networks with it. Make the env's rewards finite."
            )
        self._gain = max(0.0, float(self._champion.returns.mean()) - self._score_random_play())
        self._allowed_loss = tolerance * self._gain
        self._selected = self._champion
        self._report_candidate(self._champion)

    @property
    def _step_count(self) -> int:
        return sum((self._runner.step_counts or {}).values()) + self._evolution_steps

    @property
    def _remaining_steps(self) -> float:
        """The steps that are left, after those that the reported scores need."""
        test_steps = sum(
            self._count_test_episodes(candidate) * candidate.episode_length
            for candidate in self._candidates
        )
        return self._total_timesteps - self._step_count - test_steps

    def _count_test_episodes(self, candidate: _Candidate) -> int:
        affordable_count = max(MIN_TEST_EPISODES, int(MAX_TEST_STEPS / candidate.episode_length))
        return min(self._episode_count, MAX_TEST_EPISODES, affordable_count)

    def distil_students(self) -> None:
        distiller = self._create_distiller(self._champion.policy)
        genome = distiller.teacher
        failure_count = 0
        for link_count in self._link_counts:
            if failure_count == 2 or self._remaining_steps <= 0:
                break
            students = [self._add_student(distiller, genome, link_count)]
            # A student fails in states that the data lack, so more of its own episodes may help.
            while (
                len(students) < MAX_ATTEMPTS
                and not self._compute_loss(students[-1]) <= self._allowed_loss
                and self._remaining_steps > self._total_timesteps * EVOLUTION_FRACTION
            ):
                genome = students[-1].policy.genome
                students.append(self._add_student(distiller, genome, link_count))
            student = min(students, key=self._compute_loss)
            genome = student.policy.genome
            has_failed = not self._compute_loss(student) <= (1 - FAILURE_FRACTION) * self._gain
            failure_count = failure_count + 1 if has_failed else 0

    def evolve_students(self) -> None:
        """Repeatedly create a smaller student, and evolve it until it keeps the score."""
        stage_steps = self._remaining_steps / SEARCH_STAGES
        while self._remaining_steps > max(0, stage_steps) / 2 and self._selected.link_count > 1:
            parent = self._selected
            student, max_links = self._add_next_student(parent)
            run = self._create_evolution_run(student.policy, max_links)
            with run.open_envs():
                while self._selected is parent and self._remaining_steps > stage_steps / 2:
                    self._run_evolution_stage(run, stage_steps)
            if self._selected is parent:
                return

    def _add_next_student(self, parent: _Candidate) -> tuple[_Candidate, int]:
        """Return a student of `parent` that is small enough to evolve, and its `max_links`."""
        distiller = self._create_distiller(parent.policy)
        genome = distiller.teacher
        linear_link_count = genome.n_inputs * genome.n_outputs
        max_links = reduce_link_count(parent.link_count)
        size_limit = max(MIN_SIZE_LIMIT, math.ceil(LINEAR_SIZE_FACTOR * linear_link_count))
        if max_links <= size_limit:
            return self._add_student(distiller, genome, max_links), max_links
        # Evolution repairs a poor linear student far sooner than a larger, better one.
        empty_genome = remove_unused_nodes(limit_links(genome, 0))
        student = self._add_student(distiller, empty_genome, linear_link_count, LINEAR_ROUNDS)
        return student, size_limit

    def _create_evolution_run(self, policy: Policy, max_links: int) -> Run:
        """Return a run of evolution alone, whose first generation is bred from `policy`."""
        champion = self._run.create_saved_champion()
        defaults = Config()
        config = champion.config.updated(
            critic=False,
            max_links=max_links,
            behaviour=None,
            **{name: getattr(defaults, name) for name in ("selection", "structure", "hybrid")},
        )
        seed = self._training_seeds[-len(self._candidates)]
        provenance = Provenance(seed=seed, generations=0, timesteps=0, score=None)
        champion = replace(champion, policy=policy, config=config, provenance=provenance)
        return create_run_with_envs_of(self._run, champion, shares_instances=True)

    def _run_evolution_stage(self, run: Run, step_count: float) -> None:
        previous_policy = run.policy
        previous_steps = run.usage.timesteps
        step_count = min(step_count, self._remaining_steps)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The limit was reached inside")
            run.train(Limits(previous_steps + math.ceil(step_count), target=None), CallbackList)
        if run.stop_reason == "interrupted":
            raise KeyboardInterrupt
        self._evolution_steps += max(run.usage.timesteps - previous_steps, 1)
        if run.policy is not previous_policy:
            self._add_candidate(_Candidate(run.policy, "evolution"))

    def create_result(self) -> PruningResult:
        if len(self._candidates) == 1 and self._link_counts:
            warnings.warn(
                f"total_timesteps={self._total_timesteps:,} was used up by scoring the champion, "
                "so no smaller network was tried. Give more steps.",
                stacklevel=4,
            )
        self._report("Scoring each network on new episodes.")
        policies = [
            PrunedPolicy(candidate.policy, self._test_candidate(candidate), candidate.method)
            for candidate in self._candidates
        ]
        return PruningResult(
            policies, policies[self._candidates.index(self._selected)], self._step_count
        )

    def _test_candidate(self, candidate: _Candidate) -> Evaluation:
        evaluation = evaluate_policy(
            candidate.policy,
            self._scoring_runner,
            self._count_test_episodes(candidate),
            self._run.evaluation_seed,
        )
        if self._run.eval_env is None:
            return evaluation
        measured_on = describe_held_out_env(self._scoring_runner)
        return replace(evaluation, measured_on=measured_on, is_held_out=True)

    def _create_distiller(self, teacher: Policy) -> Distiller:
        return Distiller(
            teacher,
            self._runner,
            self._training_seeds,
            horizon=self._runner.horizon,
            trains_biases=self._run.config.biases,
        )

    def _add_student(
        self,
        distiller: Distiller,
        genome: Genomes,
        link_count: int,
        round_count: int = DAGGER_ROUNDS,
    ) -> _Candidate:
        max_episodes = math.ceil(self._episode_count / DAGGER_ROUNDS)
        genome = distiller.create_student(genome, link_count, round_count, max_episodes)
        return self._add_candidate(
            _Candidate(Policy(genome, self._champion.policy.spec), "distillation")
        )

    def _add_candidate(self, candidate: _Candidate) -> _Candidate:
        """Score `candidate`, and select it if it is the smallest that passes a longer test too."""
        self._candidates.append(candidate)
        self._extend_returns(candidate, self._episode_count)
        if self._compute_loss(candidate) <= self._allowed_loss:
            self._extend_returns(candidate, 3 * self._episode_count)
            is_smaller = candidate.link_count < self._selected.link_count
            if is_smaller and self._compute_loss(candidate) <= self._allowed_loss:
                self._selected = candidate
        self._report_candidate(candidate)
        return candidate

    def _compute_loss(self, candidate: _Candidate) -> float:
        """Return how far `candidate` scores below the champion, on the same seeds."""
        return float((self._champion.returns[: len(candidate.returns)] - candidate.returns).mean())

    def _extend_returns(self, candidate: _Candidate, episode_count: int) -> None:
        seeds = self._selection_seeds[len(candidate.returns) : episode_count]
        request = RolloutRequest.from_policy(candidate.policy, seeds, self._scoring_runner.horizon)
        result = self._scoring_runner.run_episodes(request)
        candidate.returns = np.append(candidate.returns, result.returns)
        candidate.step_count += result.step_count

    def _score_random_play(self) -> float:
        max_step_count = self._step_count + RANDOM_PLAY_FRACTION * self._total_timesteps

        def score_episodes(policy: Policy, runner: EnvRunner) -> float:
            returns = []
            for seed in self._selection_seeds[: self._count_test_episodes(self._champion)]:
                request = RolloutRequest.from_policy(policy, [seed], runner.horizon)
                returns.append(runner.run_episodes(request).returns.item())
                if self._step_count > max_step_count:
                    break
            return float(np.mean(returns))

        policy = self._champion.policy
        return evaluate_baseline(RANDOM, policy, self._scoring_runner, None, score_episodes)

    def _report_candidate(self, candidate: _Candidate) -> None:
        score = self._run.config.fitness_sign * candidate.returns.mean()
        self._report(
            f"{candidate.link_count:,} links  score {score:.6g}  {candidate.method}  "
            f"steps {self._step_count:,} of {self._total_timesteps:,}"
        )
