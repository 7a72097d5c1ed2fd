"""A history as the curves of the page's timeline: fitness, size and species."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from neat_gym.evolution.records import GenerationRecord, SpeciesRecord
from neat_gym.plots.fitness_curves import FitnessCurves
from neat_gym.plots.style import downsample_rows

MAX_POINTS = 2500
"""In a curve of fitness or size. It is more than a figure has, since the page zooms."""
MAX_SPECIES = 24
"""The largest species get a band each, and the others share one."""


def describe_timeline(
    history: Sequence[GenerationRecord], target: float | None, is_return: bool
) -> dict[str, Any] | None:
    """Return the data of `timeline.js`, or None for an empty `history`."""
    if not history:
        return None
    curves = FitnessCurves.from_history(history, is_return, MAX_POINTS)
    rows = downsample_rows(history, MAX_POINTS)
    return {
        "unit": curves.unit,
        "target": target,
        "limits": curves.compute_limits(target),
        "hasOtherOpponents": curves.has_other_opponents,
        "fitness": {name: points.T.tolist() for name, points in curves.points.items()},
        "generations": [row.generation for row in rows],
        "links": [row.links for row in rows],
        "hiddenNodes": [row.hidden_nodes for row in rows],
        **_describe_species(history),
    }


def _describe_species(history: Sequence[GenerationRecord]) -> dict[str, Any]:
    total_sizes = Counter[int]()
    last_records: dict[int, tuple[int, SpeciesRecord]] = {}
    for row in history:
        for species in row.species:
            total_sizes[species.id] += species.size
            last_records[species.id] = row.generation, species
    rows = downsample_rows(history)
    sizes_by_row = [{species.id: species.size for species in row.species} for row in rows]
    shown_ids = sorted(species_id for species_id, _ in total_sizes.most_common(MAX_SPECIES))

    def list_ancestors(species: SpeciesRecord) -> list[int]:
        ancestor_ids = []
        while species.parent is not None:
            ancestor_ids.append(species.parent)
            if species.parent not in last_records:
                break
            _, species = last_records[species.parent]
        return ancestor_ids

    def describe_single_species(species_id: int) -> dict[str, Any]:
        last_generation, species = last_records[species_id]
        return {
            "id": species_id,
            "born": species.born,
            "lastGeneration": last_generation,
            "lastBest": species.best,
            "ancestors": list_ancestors(species),
            "children": [
                key for key, (_, item) in last_records.items() if item.parent == species_id
            ],
            "sizes": [sizes.get(species_id, 0) for sizes in sizes_by_row],
        }

    return {
        "speciesGenerations": [row.generation for row in rows],
        "species": list(map(describe_single_species, shown_ids)),
        "otherSizes": [
            sum(size for key, size in sizes.items() if key not in shown_ids)
            for sizes in sizes_by_row
        ],
    }
