"""From version 3 to version 4.

The fields of stored classes get standard names, and the fields that earlier migrations left absent
or None get values, so that no live class needs a fallback for old files.
"""

import io
from collections.abc import Callable
from typing import Any

import numpy as np

RENAMED_KEYS: dict[str, dict[str, str]] = {
    "PolicySpec": {"name": "architecture", "sight": "image_spec"},
    "Policy": {"codec": "spec"},
    "SpeciesOffspring": {"species": "species_id", "first": "start", "learnt": "tuning_deltas"},
    "Offspring": {
        "parents": "fitter_parents",
        "mates": "other_parents",
        "elites": "elite_count",
        "stocks": "invader_ids",
    },
    "SearchDistribution": {
        "scales": "sigma",
        "mixing": "covariance_factor",
        "path": "evolution_path",
    },
    "Species": {
        "parent": "parent_id",
        "born": "birth_generation",
        "best_score": "best_fitness",
        "stale": "generations_since_improvement",
        "trend": "smoothed_median",
        "peak": "best_smoothed_median",
    },
    "InnovationTracker": {
        "next_number": "next_id",
        "numbers": "ids",
        "sweep_at": "prune_threshold",
    },
    "Genealogy": {"champion": "champion_id", "sweep_at": "prune_threshold"},
    "EliteGrid": {"tries": "offspring_counts", "side": "cells_per_axis"},
    "EvolutionState": {
        "number": "index",
        "baseline": "baseline_fitness",
        "stale": "generations_since_improvement",
        "newcomer_genes": "injected_gene_count",
        "pedigree": "genealogy",
        "seen": "novelty_archive",
        "elites": "elite_grid",
    },
    "Champion": {"exam": "final_test_returns", "held_out": "validation_returns"},
    "ChampionState": {"first_score": "initial_score"},
    "Role": {"last": "last_row"},
    "RunState": {"incumbent": "champion_state", "refuted": "violated_assumptions"},
    "Checkpoint": {"first_policy": "initial_policy"},
    "EnvStatistics": {
        "normaliser": "normalizer",
        "episode_length": "mean_episode_length",
        "full_episodes": "full_episode_count",
    },
    "HorizonState": {"steps": "horizon", "wasted": "wasted_probe_steps"},
    "TuningData": {"is_shown": "is_from_demonstrations"},
    "PayoffTable": {"matches": "match_count", "calm": "rounds_without_best_response"},
    "TruncationState": {
        "steps": "cutoff",
        "credit": "remaining_steps",
        "agreements": "rank_correlations",
    },
    "ReplayBuffer": {"log": "storage"},
    "ActorCriticState": {
        "normaliser": "normalizer",
        "reward_size": "mean_abs_reward",
        "paid": "nonzero_reward_fraction",
        "measured": "statistics_row_count",
        "learnt": "trained_row_count",
        "updates": "update_count",
    },
    "LearningCurve": {
        "steps": "step_count",
        "curve": "records",
        "champion": "champion_score",
        "peak": "best_greedy_return",
        "turns": "generation_count",
    },
    "AllocationState": {"introduced": "injection_generation"},
    "TransitionCounts": {"allowed": "action_masks"},
    "RolloutResult": {
        "marked_returns": "cutoff_returns",
        "moments": "observation_moments",
        "idle": "idle_steps",
        "replaced": "replaced_returns",
    },
    "PartialResult": {"outcome": "result"},
}
"""For each stored class, its old keys and their new names."""

NESTED_CLASSES: dict[str, dict[str, str]] = {
    "PolicyMember": {"policy": "Policy"},
    "Policy": {"spec": "PolicySpec", "members": "PolicyMember"},
    "Offspring": {"groups": "SpeciesOffspring"},
    "Species": {"distribution": "SearchDistribution"},
    "EvolutionState": {
        "offspring": "Offspring",
        "species": "Species",
        "innovations": "InnovationTracker",
        "genealogy": "Genealogy",
        "elite_grid": "EliteGrid",
    },
    "Champion": {"policy": "Policy"},
    "ChampionState": {"champion": "Champion", "milestone": "Champion"},
    "Role": {"state": "RunState"},
    "RunState": {
        "generation": "EvolutionState",
        "champion_state": "ChampionState",
        "roles": "Role",
        "components": "components",
    },
    "Checkpoint": {"initial_policy": "Policy", "state": "RunState"},
    "PopulationState": {"generation": "EvolutionState"},
    "ArchiveContent": {"elites": "EliteGrid"},
    "PayoffTable": {"policies": "Policy"},
    "AllocationState": {"population": "LearningCurve", "learner": "LearningCurve"},
    "PartialResult": {"result": "RolloutResult"},
    "dict[PartialResult]": {"*": "PartialResult"},
    "UnfinishedGeneration": {"entries": "dict[PartialResult]"},
    "components": {
        "env_statistics": "EnvStatistics",
        "cap": "HorizonState",
        "tuning_data": "TuningData",
        "payoff_table": "PayoffTable",
        "cut": "TruncationState",
        "replay_buffer": "ReplayBuffer",
        "actor_critic": "ActorCriticState",
        "portfolio": "AllocationState",
        "transitions": "TransitionCounts",
        "unfinished_generation": "UnfinishedGeneration",
    },
}
"""For each stored class, the new keys that hold another class or a list of it. "*" is any key."""


def migrate_checkpoint(content: dict[str, Any]) -> None:
    _migrate_object(content, "Checkpoint")


def migrate_population(content: dict[str, Any]) -> None:
    """A population's checkpoint goes from version 2 to version 3."""
    _migrate_object(content, "PopulationState")


def migrate_archive(content: dict[str, Any]) -> None:
    """An archive goes from version 1 to version 2."""
    _migrate_object(content, "ArchiveContent")


def _migrate_object(raw: Any, class_name: str) -> None:
    """Migrate `raw`, which is one stored object of `class_name`, a list of them, or None."""
    if raw is None:
        return
    if isinstance(raw, list):
        for element in raw:
            _migrate_object(element, class_name)
        return
    new_names = RENAMED_KEYS.get(class_name, {})
    renamed = {new_names.get(key, key): value for key, value in raw.items()}
    raw.clear()
    raw.update(renamed)
    nested_classes = NESTED_CLASSES.get(class_name, {})
    for key, value in raw.items():
        nested_class = nested_classes.get(key, nested_classes.get("*"))
        if nested_class:
            _migrate_object(value, nested_class)
        elif class_name == "components":
            _migrate_nested_policies(value)
    if class_name in _FILL_FUNCTIONS:
        _FILL_FUNCTIONS[class_name](raw)


def _migrate_nested_policies(raw: Any) -> None:
    """Migrate each `Policy` inside `raw`, such as a user's component, whose class is unknown."""
    if isinstance(raw, dict) and {"genome", "codec"} <= raw.keys():
        _migrate_object(raw, "Policy")
    elif isinstance(raw, dict | list):
        for value in raw.values() if isinstance(raw, dict) else raw:
            _migrate_nested_policies(value)


def _fill_image_spec(policy_spec: dict[str, Any]) -> None:
    """Version 1 had no images, and version 2 only the first revision of their encoding."""
    if image_spec := policy_spec.setdefault("image_spec", None):
        image_spec.setdefault("compresses", False)
        image_spec.setdefault("revision", 1)


def _fill_other_parents(offspring: dict[str, Any]) -> None:
    """None meant that no genome has a known second parent."""
    if offspring["other_parents"] is None:
        offspring["other_parents"] = _encode_filled_like(offspring["fitter_parents"], -1)


def _fill_genealogy(evolution_state: dict[str, Any]) -> None:
    """None meant that no generation has been recorded."""
    if evolution_state["genealogy"] is None:
        empty_table = _encode_array(np.zeros((0, 9)))
        evolution_state["genealogy"] = {
            "living": empty_table,
            "ancestors": empty_table,
            "next_id": 0,
            "champion_id": -1,
            "prune_threshold": 500,
        }


def _fill_mean_squares(payoff_table: dict[str, Any]) -> None:
    """None meant that the variance of every payoff is unknown."""
    if payoff_table["mean_squares"] is None:
        payoff_table["mean_squares"] = _encode_filled_like(payoff_table["returns"], np.nan)


def _encode_filled_like(encoded_array: bytes, fill_value: float) -> bytes:
    template = np.lib.format.read_array(io.BytesIO(encoded_array), allow_pickle=False)
    return _encode_array(np.full_like(template, fill_value))


def _encode_array(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, allow_pickle=False)
    return buffer.getvalue()


_FILL_FUNCTIONS: dict[str, Callable[[dict[str, Any]], None]] = {
    "PolicySpec": _fill_image_spec,
    "Offspring": _fill_other_parents,
    "EvolutionState": _fill_genealogy,
    "PayoffTable": _fill_mean_squares,
}
