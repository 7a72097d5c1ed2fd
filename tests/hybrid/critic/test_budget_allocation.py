"""The bandit that divides generations between the population and the learner."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from neat_gym.hybrid.critic.budget_allocation import AllocationState, Arm, BudgetAllocator

GENERATION_STEPS = 5000


def create_state():
    return AllocationState(100, population=Arm(GENERATION_STEPS), learner=Arm(GENERATION_STEPS))


def record_generation(state, origin, mean_return):
    return state.record_generation(
        origin,
        step_count=GENERATION_STEPS,
        next_generation_steps=GENERATION_STEPS,
        mean_return=mean_return,
    )


def compute_learner_fraction(population_curve, learner_curve, population_weight=1.0):
    """Run 100 generations. A curve maps an optimizer's own generation count to its mean return."""
    allocator = BudgetAllocator(population_weight)
    state = record_generation(create_state(), "evolution", population_curve(0))
    for _ in range(99):
        if allocator.should_train_learner(state, stalled_generations=0):
            mean_return = learner_curve(state.learner.step_count // GENERATION_STEPS)
            state = record_generation(state, "gradient", mean_return)
        else:
            mean_return = population_curve(state.population.step_count // GENERATION_STEPS)
            state = record_generation(state, "evolution", mean_return)
    return state.learner.step_count / (100 * GENERATION_STEPS)


def test_a_population_that_improves_takes_the_run_from_a_learner_that_creeps_upward():
    assert compute_learner_fraction(lambda count: 10 * count, lambda count: 35 + 0.1 * count) < 0.15


def test_a_learner_that_improves_takes_the_run_from_a_stalled_population():
    fraction = compute_learner_fraction(
        lambda _: 100, lambda count: 50 * count, population_weight=2
    )
    assert fraction > 0.85


def test_the_population_of_a_small_policy_keeps_half_of_the_steps():
    fraction = compute_learner_fraction(
        lambda _: 100, lambda count: 50 * count, population_weight=1
    )
    assert fraction == pytest.approx(0.5, abs=0.02)


def test_a_learner_that_starts_slowly_is_given_time_on_a_large_task():
    def learner_curve(count):
        return max(0, 100 * (count - 15))

    assert compute_learner_fraction(lambda count: 1000, learner_curve, population_weight=40) > 0.9


@given(st.floats(-1e6, 1e6), st.floats(-1e6, 1e6))
def test_neither_optimizer_starves_when_both_have_stalled(population_return, learner_return):
    fraction = compute_learner_fraction(lambda _: population_return, lambda _: learner_return)
    assert 0.15 < fraction < 0.85


@pytest.mark.parametrize(("scale", "offset"), [(1, -1024), (1 / 1024, 0)])
def test_the_allocation_does_not_depend_on_the_unit_of_the_reward(scale, offset):
    def compute_fraction(scale, offset):
        return compute_learner_fraction(
            lambda count: scale * min(7 * count + 40, 200) + offset,
            lambda count: scale * (9 * count) + offset,
        )

    assert 0.05 < compute_fraction(scale, offset) == compute_fraction(1, 0) < 0.95


def test_an_optimizer_without_finite_returns_gets_at_most_half_of_the_run():
    assert compute_learner_fraction(lambda count: count, lambda _: math.nan) <= 0.5


def test_the_learner_waits_for_a_stalled_champion_where_steps_are_cheap():
    allocator = BudgetAllocator(1.0, min_stalled_generations=100)
    decisions = [allocator.should_train_learner(create_state(), count) for count in (99, 100)]
    assert decisions == [False, True]


def test_a_requested_learner_gets_its_first_generation_whatever_the_estimates():
    allocator = BudgetAllocator(1e-6, forces_first_generation=True)
    assert allocator.should_train_learner(create_state(), 0)
    assert not allocator.should_train_learner(record_generation(create_state(), "gradient", 1), 0)


def test_scores_at_another_horizon_are_discarded():
    state = record_generation(create_state(), "gradient", 1).record_champion_score("evolution", 9)
    assert state.update_horizon(100).best_score == 9
    assert state.update_horizon(200).best_score == -math.inf
    assert state.update_horizon(200).learner.step_count == GENERATION_STEPS
