"""A run's earlier champions, downsampled so that their memory and disk use stay bounded."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

from neat_gym.errors import NeatGymError, validate_integer
from neat_gym.policy.policy import Policy
from neat_gym.storage.history import HistoryRow

MAX_RECORDS = 32
MAX_GENES = 150_000
MIN_RECORDS = 3
"""This many are kept, however many genes they have."""


@dataclass(frozen=True, eq=False)
class ChampionRecord:
    """A policy that became the champion in `generation`, with that row's totals and score."""

    policy: Policy
    generation: int
    timesteps: int
    score: float
    replacement_generation: int | None = None
    """The generation of the next champion, even if that one has been discarded."""

    @classmethod
    def from_row(cls, policy: Policy, row: HistoryRow) -> ChampionRecord:
        return cls(policy, row.generation, row.timesteps, row.validated)


def append_record(
    records: Sequence[ChampionRecord], record: ChampionRecord
) -> list[ChampionRecord]:
    """Return `records` with `record`, which replaces any of the same generation."""
    kept = [item for item in records if item.generation < record.generation]
    if kept and kept[-1].replacement_generation is None:
        kept[-1] = replace(kept[-1], replacement_generation=record.generation)
    kept.append(record)
    while len(kept) > MIN_RECORDS and (len(kept) > MAX_RECORDS or _count_genes(kept) > MAX_GENES):
        del kept[_find_redundant_index(kept)]
    return kept


def find_record(
    records: Sequence[ChampionRecord], generation: int, generation_count: int
) -> ChampionRecord:
    """Return the last record up to `generation`, in a run of `generation_count`."""
    generation = validate_integer("generation", generation, minimum=1)
    if not records:
        raise NeatGymError("This run has finished no generation. Omit generation.")
    if not records[0].generation <= generation <= generation_count:
        raise NeatGymError(
            f"generation must be from {records[0].generation} to {generation_count} in this run, "
            f"not {generation}."
        )
    record = next(item for item in reversed(records) if item.generation <= generation)
    if record.replacement_generation is not None and generation >= record.replacement_generation:
        warnings.warn(
            f"The champion of generation {generation} was not kept. This is that of generation "
            f"{record.generation}.",
            stacklevel=4,
        )
    return record


def _count_genes(records: Sequence[ChampionRecord]) -> int:
    policies = [record.policy for record in records]
    policies += [member.policy for policy in policies for member in policy.members]
    return sum(len(policy.genome.genes) for policy in policies)


def _find_redundant_index(records: Sequence[ChampionRecord]) -> int:
    """Return the interior record whose removal leaves the smallest gap.

    Gaps are in the square root of the generation, since champions change most at first.
    """
    positions = [math.sqrt(record.generation) for record in records]
    return min(
        range(1, len(records) - 1), key=lambda index: positions[index + 1] - positions[index - 1]
    )
