"""Evaluating a policy on complete episodes of the reference env."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from neat_gym.config.functions import NamedFunction
from neat_gym.errors import validate_integer
from neat_gym.policy.policy import Policy
from neat_gym.rollout.description import describe_env
from neat_gym.rollout.objectives import Episode, Objective
from neat_gym.rollout.repeats import MAX_REPEATED_STEPS, collect_while_identical
from neat_gym.rollout.requests import RolloutRequest, RolloutResult
from neat_gym.rollout.runner import MAX_EPISODE_STEPS, EnvRunner


@dataclass(frozen=True)
class Evaluation:
    """The result of `NeatAgent.evaluate`. Episode i began with `env.reset(seed=seed + i)`."""

    returns: list[float]
    """The sum of the env's rewards in each episode."""
    seed: int
    """The seed of the first episode."""
    fitnesses: list[float] | None = None
    """With a `fitness` function, its value for each episode."""
    measured_on: str = ""
    """The env and, in a game, the opponent."""
    is_repeated: bool = False
    """Whether every seed gave the same episode, so that the score is that of one episode."""
    info_means: dict[str, float] = field(default_factory=dict)
    """For each requested key of `info`, the mean of its last value in each episode."""
    baselines: dict[str, Evaluation] = field(default_factory=dict)
    """The result of each baseline on the same seeds, by name."""
    is_held_out: bool = False
    """Whether it is of the run's `eval_env`."""

    @property
    def mean(self) -> float:
        """The mean of `returns`."""
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        """The standard deviation of `returns`."""
        return float(np.std(self.returns))

    @property
    def standard_error(self) -> float | None:
        """The standard error of `mean`, or None if there is only one distinct episode."""
        return None if self.is_repeated else compute_standard_error(self.returns)

    @property
    def fitness(self) -> float | None:
        """The mean of `fitnesses`, or None without a `fitness` function."""
        return None if self.fitnesses is None else self.as_judged().mean

    def as_judged(self) -> Evaluation:
        """Return the evaluation in the unit of the run's target.

        Returns:
            A copy whose `returns` are the values of the `fitness` function, if there is one.
        """
        return replace(self, returns=self.fitnesses or self.returns, fitnesses=None)

    def compute_difference(self, other: Evaluation) -> tuple[float, float | None]:
        """Compare with another policy, episode by episode.

        Args:
            other: Its result on the same seeds, such as one of `baselines`.

        Returns:
            The mean of this score minus the other, and its standard error if there is one.
        """
        differences = np.subtract(self.as_judged().returns, other.as_judged().returns)
        is_repeated = self.is_repeated and other.is_repeated
        return float(differences.mean()), None if is_repeated else compute_standard_error(
            differences
        )

    def format_details(self) -> dict[str, str]:
        """Return a label and a text for each of `info_means` and `baselines`."""
        details = {f"Mean {key}": f"{mean:.6g}" for key, mean in self.info_means.items()}
        for name, baseline in self.baselines.items():
            score = baseline.as_judged()
            parts = [
                "fitness " * bool(baseline.fitnesses)
                + format_mean(score.mean, score.standard_error),
                *(f"mean {key} {mean:.6g}" for key, mean in baseline.info_means.items()),
                f"champion minus baseline {format_mean(*self.compute_difference(baseline))}",
            ]
            details[f"Baseline {name}"] = "; ".join(parts)
        return details

    def __str__(self) -> str:
        text = format_score(
            mean=self.mean,
            standard_error=self.standard_error,
            episode_count=1 if self.is_repeated else len(self.returns),
            measured_on=self.measured_on,
        )
        if self.fitnesses:
            fitness = self.as_judged()
            text = f"fitness {format_mean(fitness.mean, fitness.standard_error)} and return {text}"
        if self.is_repeated:
            text += f", which all {len(self.returns)} seeds gave"
        return text

    def __repr__(self) -> str:
        return f"<Evaluation: {self}>"


def compute_standard_error(values: Sequence[float] | np.ndarray) -> float | None:
    """Return the standard error of the mean of `values`, or None if it cannot be estimated."""
    if len(values) < 2 or not np.isfinite(values).all():
        return None
    deviations = np.subtract(values, values[0])  # Equal values then give exactly 0.
    return float(deviations.std(ddof=1) / math.sqrt(len(values)))


def format_mean(mean: float, standard_error: float | None) -> str:
    """Return, for example, "-152.3 (standard error 8.1)"."""
    if standard_error is None:
        return f"{mean:.6g}"
    rounded_error = float(f"{standard_error:.2g}")
    return f"{mean:.6g} (standard error {rounded_error:g})"


def format_score(
    mean: float, standard_error: float | None, episode_count: int | None, measured_on: str
) -> str:
    """Return, for example, "-152.3 (standard error 8.1) over 100 episodes of Pendulum-v1"."""
    text = format_mean(mean, standard_error)
    if episode_count is None:
        return f"{text} on {measured_on}" if measured_on else text
    text += " in 1 episode" if episode_count == 1 else f" over {episode_count:,} episodes"
    return f"{text} of {measured_on}" if measured_on else text


class _PolicyResult(NamedTuple):
    scores: np.ndarray
    """Shape (2 + info keys, episodes): the scores, the env's returns, and each key's last value."""
    lengths: np.ndarray
    """Shape (episodes,), up to the runner's horizon."""
    observation_moments: np.ndarray
    """Those of the first episode."""


def evaluate_policy(
    policy: Policy, runner: EnvRunner, episodes: int, seed: int, info_keys: Sequence[str] = ()
) -> Evaluation:
    """Evaluate `policy` on a number of `episodes`, with consecutive seeds from `seed`.

    Episodes run singly until two differ, so that a deterministic env needs only a few.
    """
    episode_count = validate_integer("episodes", episodes, minimum=1)
    seeds = range(seed, seed + episode_count)
    max_repeated_steps = _get_max_repeated_steps(runner)

    def is_sufficient(results: Sequence[_PolicyResult]) -> bool:
        return (len(results) - 1) * results[0].lengths[0] >= max_repeated_steps

    results, are_all_identical = collect_while_identical(
        (_run_full_episodes(policy, runner, [episode_seed], info_keys) for episode_seed in seeds),
        get_arrays=tuple,
        is_sufficient=is_sufficient,
    )
    if are_all_identical:
        all_scores = results[0].scores.repeat(episode_count, axis=1)
    else:
        results.append(_run_full_episodes(policy, runner, seeds[len(results) :], info_keys))
        all_scores = np.concatenate([result.scores for result in results], axis=1)
    scores, returns = all_scores[:2].tolist()
    return Evaluation(
        returns=returns,
        seed=seed,
        fitnesses=[runner.fitness_sign * score for score in scores] if runner.fitness else None,
        info_means={
            key: _average_info_values(values)
            for key, values in zip(info_keys, all_scores[2:], strict=True)
        },
        measured_on=describe_env(runner),
        is_repeated=are_all_identical and episode_count > 1,
    )


def compute_full_returns(policy: Policy, runner: EnvRunner, seeds: Sequence[int]) -> np.ndarray:
    """Return the score for each of `seeds`, truncating only the episodes that are endless."""
    return _run_full_episodes(policy, runner, seeds).scores[0]


def find_full_horizon(policy: Policy, runner: EnvRunner, seed: int) -> int:
    """Return the step limit that `compute_full_returns` would apply to the episode of `seed`."""
    if runner.has_step_limit or runner.source.env.render_mode == "human":
        return runner.horizon
    result = _run_on_reference_env(policy, runner, [seed], horizon=MAX_EPISODE_STEPS)
    return MAX_EPISODE_STEPS if result.step_count < MAX_EPISODE_STEPS else runner.horizon


def _get_max_repeated_steps(runner: EnvRunner) -> float:
    """Return the number of identical steps after which the remaining episodes are skipped."""
    if not runner.is_deterministic or runner.substitute_backend:
        return math.inf
    return MAX_REPEATED_STEPS if runner.env_info.has_user_code else 0


def warn_of_missing_info(evaluation: Evaluation) -> None:
    """Warn of each info key that neither `evaluation` nor one of its baselines has a value for."""
    results = [evaluation, *evaluation.baselines.values()]
    for key in evaluation.info_means:
        if all(math.isnan(result.info_means[key]) for result in results):
            warnings.warn(
                f"No step's info has a number or a bool under the key {key!r}. Check its spelling.",
                stacklevel=3,
            )


def _average_info_values(values: np.ndarray) -> float:
    return math.nan if np.isnan(values).all() else float(np.nanmean(values))


def _read_last_infos(keys: Sequence[str], episode: Episode) -> list[float]:
    """Return the last value of each of `keys` in the infos of `episode`, or NaN if no number."""
    values = []
    for key in keys:
        value = np.asarray(
            next((info[key] for info in reversed(episode.infos) if key in info), None)
        )
        is_number = value.size == 1 and value.dtype.kind in "biuf"
        values.append(float(value.item()) if is_number else math.nan)
    return values


def _run_full_episodes(
    policy: Policy, runner: EnvRunner, seeds: Sequence[int], info_keys: Sequence[str] = ()
) -> _PolicyResult:
    """Run an episode per seed, and rerun with a longer horizon those that the default truncated."""
    if policy.members or not seeds:
        return _run_mixed_strategy(policy, runner, seeds, info_keys)
    result = _run_on_reference_env(policy, runner, seeds, runner.horizon, info_keys)
    scores = _stack_scores(result, info_keys)
    if not runner.has_step_limit:
        truncated_indices = np.flatnonzero(result.lengths[0] == runner.horizon)
        # If the first is endless, the others probably are too, and would be costly.
        for indices in filter(len, (truncated_indices[:1], truncated_indices[1:])):
            rerun_seeds = [seeds[index] for index in indices]
            rerun = _run_on_reference_env(policy, runner, rerun_seeds, MAX_EPISODE_STEPS, info_keys)
            has_ended = rerun.lengths[0] < MAX_EPISODE_STEPS
            scores[:, indices[has_ended]] = _stack_scores(rerun, info_keys)[:, has_ended]
            if not has_ended.any():
                break
    return _PolicyResult(scores, result.lengths[0], result.observation_moments[0])


def _run_mixed_strategy(
    policy: Policy, runner: EnvRunner, seeds: Sequence[int], info_keys: Sequence[str]
) -> _PolicyResult:
    """Run each episode with the member of `policy` that its seed samples."""
    sampled_policies = np.array([policy.sample_member(seed) for seed in seeds])
    scores = np.zeros((2 + len(info_keys), len(seeds)))
    lengths = np.zeros(len(seeds), int)
    observation_moments = np.zeros(0)
    for member in policy.members:
        indices = np.flatnonzero(sampled_policies == member.policy).tolist()
        member_seeds = [seeds[index] for index in indices]
        result = _run_full_episodes(member.policy, runner, member_seeds, info_keys)
        scores[:, indices] = result.scores
        lengths[indices] = result.lengths
        if 0 in indices:
            observation_moments = result.observation_moments
    return _PolicyResult(scores, lengths, observation_moments)


def _run_on_reference_env(
    policy: Policy,
    runner: EnvRunner,
    seeds: Sequence[int],
    horizon: int,
    info_keys: Sequence[str] = (),
) -> RolloutResult:
    request = RolloutRequest.from_policy(policy, seeds, horizon)
    if info_keys:
        read_infos = NamedFunction.from_callable(partial(_read_last_infos, tuple(info_keys)))
        request = replace(request, objective=Objective(behaviour=read_infos))
    return runner.run_episodes(request, backend="reference")


def _stack_scores(result: RolloutResult, info_keys: Sequence[str]) -> np.ndarray:
    info_values = np.full((len(info_keys), result.lengths.shape[1]), np.nan)
    for (_, seed_index), values in result.behaviours.items():
        info_values[:, seed_index] = values
    return np.concatenate([result.returns, result.env_returns, info_values])
