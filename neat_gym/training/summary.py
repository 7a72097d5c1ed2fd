"""Text that summarises a run's result, for the command line and the report."""

import math
from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from neat_gym.policy.policy import Policy
from neat_gym.rollout.evaluation import Evaluation, format_mean
from neat_gym.storage.history import (
    BENCHMARK_COLUMN_PREFIX,
    BENCHMARK_ERROR_PREFIX,
    TURNS_COLUMN,
    HistoryRow,
)
from neat_gym.training.benchmark_opponents import MATCH_COUNT, get_benchmark_scores
from neat_gym.training.final_test import compute_test_margin
from neat_gym.training.run import Run

_RECENT_STEP_FRACTION = 0.25
"""A run is still improving if its last milestone is within this final fraction of its steps."""
_MEMORY_TEST_FRACTION = 0.1
"""The test of whether memory would help takes at most this fraction of the run's steps."""
_MEMORY_HINT = (
    "Earlier observations improve the prediction of rewards or next observations, so the task "
    "seems to need memory: try `recurrent=True`."
)
_memory_results: WeakKeyDictionary[Policy, bool] = WeakKeyDictionary()
_verdicts: WeakKeyDictionary[Policy, str] = WeakKeyDictionary()


def format_score(score: Evaluation, history: Sequence[HistoryRow]) -> str:
    """Format `score` in the unit of the run's figures, which in some games is reward per turn."""
    turn_count = history[-1].judged.get(TURNS_COLUMN) if history else None
    if not turn_count:
        return str(score)
    returns_per_turn = [value / turn_count for value in score.returns]
    return f"per turn, {replace(score, returns=returns_per_turn)}"


def describe_champion(run: Run) -> str:
    """Return the evaluator's verdict, and the scores against any benchmark opponents."""
    if run.policy in _verdicts:
        return _verdicts[run.policy]
    with run.open_envs():
        trainer = run.trainer
        sentences = [trainer.evaluator.describe_policy(run.policy)]
        scores = get_benchmark_scores(run.history[-1] if run.history else None)
        if trainer.benchmark_opponents and not scores:
            scores = trainer.score_against_benchmarks(run.state, run.policy)
    for name in trainer.benchmark_opponents:
        mean_return = round(scores[BENCHMARK_COLUMN_PREFIX + name], 3)
        score = format_mean(mean_return, scores[BENCHMARK_ERROR_PREFIX + name])
        sentences.append(f"It scores {score} over {MATCH_COUNT} matches against {name}.")
    return _verdicts.setdefault(run.policy, " ".join(filter(None, sentences)))


def describe_known_score(run: Run) -> str:
    """Return the champion's validation score or the one in its file, or "" if there is neither."""
    if run.history:
        return run.history[-1].format_validated()
    score = run.create_saved_champion().provenance.score
    if score is None:
        return ""
    returns = [math.nan if value is None else value for value in score.returns]
    return str(Evaluation(returns, score.seed, measured_on=run.env.name.label))


def explain_shortfall(run: Run, score: Evaluation) -> str:
    """Explain from the champion's `score` why `run` ended without being solved.

    Return "" if the run was solved or was stopped by the user. With no target, only advise memory.
    """
    target = run.target
    score = score.as_judged()
    if run.stop_reason in ("solved", "interrupted", "callback", None):
        return ""
    if run.state.champion_state is None or not run.history or not math.isfinite(score.mean):
        return ""
    stalled_steps = _count_stalled_steps(run)
    is_stalled = stalled_steps >= _RECENT_STEP_FRACTION * run.usage.timesteps
    if target is None:
        return _MEMORY_HINT if is_stalled and _would_gain_from_memory(run) else ""
    if run.trainer.scoring.score_type == "exact":  # The target is for that test, not for `score`.
        return f"The target of {target:g} was not reached: {run.history[-1].format_validated()}."

    sign = run.config.fitness_sign
    lead = sign * (score.mean - target)
    margin = compute_test_margin(score.std)
    if lead >= margin:
        return (
            f"That is {'above' if sign > 0 else 'below'} the target of {target:g}, but the run "
            "ended before the final test confirmed it."
        )
    if lead >= 0:
        return (
            f"That reaches the target of {target:g}. It does not count as solved, because returns "
            f"vary so much that the final test would need a mean of {target + sign * margin:.4g}."
        )
    if lead >= -margin:
        return (
            f"That is within sampling error of the target of {target:g}, and may be the best "
            "possible: an env's threshold can lie above its optimum."
        )
    if not is_stalled:
        return f"That is short of the target of {target:g}, but still improving. Raise the limit."
    advice = "The target may be out of reach; if not, try more steps or another seed."
    return (
        f"That is short of the target of {target:g}, and the last {stalled_steps:,} env steps "
        f"brought no clear gain. {_MEMORY_HINT if _would_gain_from_memory(run) else advice}"
    )


def _count_stalled_steps(run: Run) -> int:
    """Return the env steps since the champion last improved significantly."""
    assert run.state.champion_state is not None
    milestone_generation = run.state.champion_state.milestone.generation
    milestone_steps = max(
        (row.timesteps for row in run.history if row.generation <= milestone_generation), default=0
    )
    return run.usage.timesteps - milestone_steps


def _would_gain_from_memory(run: Run) -> bool:
    if run.config.recurrent or run.config.selfplay:
        return False
    if run.policy not in _memory_results:
        from neat_gym.training.memory_need import needs_memory  # SciPy is slow to import.

        step_count = int(_MEMORY_TEST_FRACTION * run.usage.timesteps)
        with run.use_runner() as runner:
            _memory_results[run.policy] = needs_memory(
                run.policy, runner, run.evaluation_seed, step_count
            )
    return _memory_results[run.policy]
