"""Allocation of generations between the population and the learner, as a two-armed bandit.

The rule is FLAML's (Wang et al., 2021): the next generation goes to the optimizer with the lower
estimated cost for improvement, which is the number of steps that it should need for a new best
score. An optimizer's estimate grows while it runs without improving, so neither one starves.
"""

import math
from dataclasses import dataclass, replace

from neat_gym.storage.components import Component
from neat_gym.storage.history import Origin

MIN_IMPROVEMENT = 0.1
"""A smaller rise in a score, as a fraction of the range of all scores, does not end a stall."""
MAX_COST_RATIO = 5
"""An optimizer is expected to reach the best score within this multiple of its steps so far."""
LEARNER_HEAD_START = 40_000
"""Beyond these steps, the learner gets no more than a population whose weight is at most 1. Slow
progress toward a local optimum would otherwise take the steps in which evolution escapes it."""


@dataclass(frozen=True)
class Arm:
    """The progress of one optimizer: the population or the learner."""

    generation_steps: float
    """The expected steps of its next generation."""
    step_count: int = 0
    best_score: float = -math.inf
    """The highest mean return of one of its generations, or of a champion that it produced."""
    milestone_return: float = -math.inf
    """The last mean return that exceeded the previous milestone by `MIN_IMPROVEMENT`."""
    milestone_step: int = 0
    """The `step_count` at that time."""

    @property
    def stalled_steps(self) -> int:
        return self.step_count - self.milestone_step

    def record_score(self, score: float) -> Arm:
        """Return the arm with `score` as its best, if that is higher. NaN is not."""
        return replace(self, best_score=score) if score > self.best_score else self

    def record_mean_return(self, mean_return: float, min_improvement: float) -> Arm:
        """Return the arm after a generation with `mean_return`, which may be NaN."""
        arm = self.record_score(mean_return)
        if mean_return > self.milestone_return + min_improvement:
            return replace(arm, milestone_return=mean_return, milestone_step=self.step_count)
        return arm

    def discard_scores(self) -> Arm:
        return replace(self, best_score=-math.inf, milestone_return=-math.inf)

    def estimate_cost(self, best_score: float, min_improvement: float) -> float:
        """Return the estimated steps until it exceeds the run's `best_score`.

        Each `min_improvement` takes as long as its present stall, and at least one generation. It
        needs one for a new best score, and more to close any gap.
        """
        improvement_count = 1.0
        if min_improvement and -math.inf < self.best_score < best_score:
            improvement_count += (best_score - self.best_score) / min_improvement
        cost = improvement_count * max(self.generation_steps, self.stalled_steps)
        return min(cost, MAX_COST_RATIO * max(self.generation_steps, self.step_count))


@dataclass(frozen=True)
class AllocationState(Component, key="allocation"):
    """The progress of both optimizers, measured with episodes of at most `horizon` steps."""

    horizon: int
    population: Arm
    learner: Arm
    lowest_score: float = math.inf
    """The lowest mean return of any generation."""
    injection_generation: int = 0
    """The generation into which the learner's champion was last injected."""

    @property
    def best_score(self) -> float:
        return max(self.population.best_score, self.learner.best_score)

    @property
    def min_improvement(self) -> float:
        return MIN_IMPROVEMENT * max(0, self.best_score - self.lowest_score)

    def handle_env_change(self) -> None:
        return None

    def update_horizon(self, horizon: int) -> AllocationState:
        """Return the state for `horizon`. If that has changed, the scores are discarded."""
        if horizon == self.horizon:
            return self
        return replace(
            self,
            horizon=horizon,
            population=self.population.discard_scores(),
            learner=self.learner.discard_scores(),
            lowest_score=math.inf,
        )

    def record_generation(
        self, origin: Origin, *, step_count: int, next_generation_steps: float, mean_return: float
    ) -> AllocationState:
        """Return the state after a generation of the optimizer `origin`.

        Args:
            origin: The optimizer.
            step_count: The steps that the generation is charged.
            next_generation_steps: The expected steps of its next generation.
            mean_return: Its score, or NaN if that is unknown.
        """
        arm = self._get_arm(origin)
        arm = replace(
            arm, generation_steps=next_generation_steps, step_count=arm.step_count + step_count
        )
        state = self._replace_arm(origin, arm.record_mean_return(mean_return, self.min_improvement))
        if mean_return < self.lowest_score:
            return replace(state, lowest_score=mean_return)
        return state

    def record_champion_score(self, origin: Origin, score: float) -> AllocationState:
        return self._replace_arm(origin, self._get_arm(origin).record_score(score))

    def estimate_cost(self, origin: Origin) -> float:
        """Return the estimated steps until the optimizer `origin` sets a new best score."""
        return self._get_arm(origin).estimate_cost(self.best_score, self.min_improvement)

    def _get_arm(self, origin: Origin) -> Arm:
        return self.learner if origin == "gradient" else self.population

    def _replace_arm(self, origin: Origin, arm: Arm) -> AllocationState:
        return replace(self, learner=arm) if origin == "gradient" else replace(self, population=arm)


@dataclass(frozen=True)
class BudgetAllocator:
    """Decides which optimizer gets the next generation."""

    population_weight: float
    """The factor on the population's estimated cost."""
    min_stalled_generations: int = 0
    """The learner waits until the population's champion has not improved for this long."""
    forces_first_generation: bool = False
    """Whether the learner gets its first generation whatever the estimates are."""

    def should_train_learner(self, state: AllocationState, stalled_generations: float) -> bool:
        """Decide, given the `stalled_generations` of the champion if that is the population's."""
        if self.forces_first_generation and not state.learner.step_count:
            return True
        if stalled_generations < self.min_stalled_generations:
            return False
        equal_share = max(LEARNER_HEAD_START, state.population.step_count)
        if self.population_weight <= 1 and state.learner.step_count > equal_share:
            return False
        population_cost = self.population_weight * state.estimate_cost("evolution")
        return state.estimate_cost("gradient") <= population_cost
