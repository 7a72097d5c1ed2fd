"""Fine-tuning and scoring a single network under a hybrid policy."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from neat_gym.config import (
    FineTuneOptions,
    HybridPolicy,
    parse_hybrid_policy,
    require_fine_tune_options,
)
from neat_gym.errors import NeatGymError, validate_integer
from neat_gym.evolution.tuning import apply_inheritance
from neat_gym.hybrid.tuning import FineTuneMetrics, fine_tune_vector
from neat_gym.hybrid.vectors import from_parameter_vector, to_parameter_vector
from neat_gym.nn.inference import BaseNetwork

type Scorer[NetworkT] = Callable[[NetworkT], float | Awaitable[float]]


@dataclass(frozen=True, eq=False)
class CandidateResult[NetworkT: BaseNetwork]:
    """The result of `evaluate_candidate`.

    Attributes:
        fitness: The value that `score_network` returned.
        trained_network: The tuned `Network` that was scored, or None if no tuning ran.
        metrics: The loss before and after tuning, or None if no tuning ran.
    """

    fitness: float
    trained_network: NetworkT | None = None
    metrics: FineTuneMetrics | None = None


def evaluate_candidate[NetworkT: BaseNetwork](
    network: NetworkT,
    dataset: Any,
    *,
    policy: HybridPolicy | str,
    score_network: Scorer[NetworkT],
    fine_tune_options: FineTuneOptions | None = None,
    rank: int | None = None,
    population_size: int | None = None,
) -> CandidateResult[NetworkT]:
    """Score a network, or a fine-tuned copy of it if the policy says so.

    Args:
        network: The `Network` to evaluate. Under a Lamarckian policy it receives the tuned
            weights, provided that their fitness is finite.
        dataset: A pair (inputs, targets) to tune on.
        policy: A `HybridPolicy`, or "never", "baldwin", "lamarck" or "conditional".
        score_network: A function from a network to its fitness. It may be async, unless an event
            loop is already running; in that case use `evaluate_candidate_async`.
        fine_tune_options: The hyperparameters, which are required if the network is tuned.
        rank: The network's rank in its population, 0 for the best. A conditional policy needs it.
        population_size: Required by a conditional policy that has no `top_k`.

    Returns:
        The fitness and, if tuning ran, the tuned network and its metrics.

    Raises:
        NeatGymError: If a required argument is missing, `dataset` is invalid, or `score_network`
            does not return a number.
    """
    candidate = _Candidate(network, parse_hybrid_policy(policy))
    if _should_tune(candidate.policy, rank, population_size):
        candidate.tune_copy(dataset, fine_tune_options)
    fitness = score_network(candidate.scored_network)
    if inspect.isawaitable(fitness):
        fitness = _run_awaitable(fitness)
    return candidate.apply_fitness(fitness)


async def evaluate_candidate_async[NetworkT: BaseNetwork](
    network: NetworkT,
    dataset: Any,
    *,
    policy: HybridPolicy | str,
    score_network: Scorer[NetworkT],
    fine_tune_options: FineTuneOptions | None = None,
    rank: int | None = None,
    population_size: int | None = None,
) -> CandidateResult[NetworkT]:
    """Run `evaluate_candidate` as a coroutine, with the same arguments, result and errors.

    Tuning runs in another thread, so that it does not block the event loop.
    """
    candidate = _Candidate(network, parse_hybrid_policy(policy))
    if _should_tune(candidate.policy, rank, population_size):
        await asyncio.to_thread(candidate.tune_copy, dataset, fine_tune_options)
    fitness = score_network(candidate.scored_network)
    if inspect.isawaitable(fitness):
        fitness = await fitness
    return candidate.apply_fitness(fitness)


class _Candidate[NetworkT: BaseNetwork]:
    """A network under evaluation. `scored_network` is its tuned copy, or else the network."""

    def __init__(self, network: NetworkT, policy: HybridPolicy) -> None:
        self.policy = policy
        self.scored_network = network
        self._network = network
        self._metrics: FineTuneMetrics | None = None

    def tune_copy(self, dataset: Any, options: FineTuneOptions | None) -> None:
        """Replace `scored_network` with a copy that is tuned on `dataset`."""
        result = fine_tune_vector(
            network=self._network,
            vector=to_parameter_vector(self._network),
            dataset=dataset,
            options=require_fine_tune_options(options),
        )
        self.scored_network = self._network.copy()
        from_parameter_vector(self.scored_network, result.trained_vector)
        self._metrics = result.metrics

    def apply_fitness(self, fitness: Any) -> CandidateResult[NetworkT]:
        """Validate `fitness`, and write back the weights that the policy lets be inherited."""
        try:
            fitness = float(fitness)
        except TypeError, ValueError:
            raise NeatGymError(f"score_network must return one number, not {fitness!r}.") from None
        if self._metrics is None:
            return CandidateResult(fitness)
        inherited_genome = apply_inheritance(
            self.policy, self._network.genome, self.scored_network.genome, np.array([fitness])
        )
        inherited_vector = to_parameter_vector(BaseNetwork.from_genome(inherited_genome))
        from_parameter_vector(self._network, inherited_vector)
        return CandidateResult(fitness, self.scored_network, self._metrics)


def _should_tune(policy: HybridPolicy, rank: int | None, population_size: int | None) -> bool:
    if policy.fine_tune != "conditional":
        return policy.fine_tune == "always"
    if rank is None or (policy.top_k is None and population_size is None):
        raise NeatGymError(
            "A conditional policy tunes only the best candidates, and a single one has no rank. "
            "Pass rank= (0 for the best) and population_size=, or let a Population rank them."
        )
    return validate_integer("rank", rank, minimum=0) < policy.n_tuned(population_size or rank + 1)


def _run_awaitable(awaitable: Awaitable[float]) -> float:
    """Run `awaitable` in a new event loop. Raise `NeatGymError` if a loop is already running."""

    async def await_result() -> float:
        return await awaitable

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        if inspect.iscoroutine(awaitable):
            awaitable.close()  # Prevents the warning that it was never awaited.
        raise NeatGymError(
            "score_network is async, and an event loop is already running. "
            "Use `await evaluate_candidate_async(...)`."
        )
    return asyncio.run(await_result())
