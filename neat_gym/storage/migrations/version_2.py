"""From version 1 to version 2."""

from typing import Any


def migrate_champion(content: dict[str, Any]) -> None:
    _migrate_settings(content)
    content["members"] = []


def _migrate_settings(content: dict[str, Any]) -> None:
    names = "racing", "episode_cuts", "subtract_survival_bonus", "exploration_ties", "warm_up"
    content["settings"] |= dict.fromkeys(names, "auto")
    content["settings"] |= {"critic": False, "replay_megabytes": 1000}  # The run had no critic.
    content["settings"] |= {"roles": "auto", "teams": "auto", "invaders": []}
    content["settings"] |= {"invader_share": 0.1, "invasion_generation": 0}
    content["settings"]["architecture"] = "auto"
    content["settings"] |= {"fitness": None, "behaviour": None, "selection": "fitness"}
    content["settings"] |= {"novelty_weight": 1.0, "cells": "auto", "behaviour_ranges": "auto"}


def migrate_recipe(content: dict[str, Any]) -> None:
    """Version 2 has more settings, and a recipe may leave any out."""


def migrate_history(content: Any) -> None:
    """Version 2 has more columns. A resumed run rewrites the file."""


def migrate_checkpoint(content: dict[str, Any]) -> None:
    _migrate_settings(content)
    content["first_policy"]["members"] = []
    for row in content["history"]:
        row |= {"learner": None, "origin": "evolution", "coverage": None}
    state = content["state"]
    state["generation"] |= {"newcomer_genes": 0, "pedigree": None, "seen": None, "elites": None}
    experience = state.pop("experience")
    champion_state = state.pop("title")
    offspring = state["generation"]["offspring"]
    offspring["groups"] = offspring.pop("broods")
    offspring |= {"mates": None, "elites": 0, "stocks": None}
    steps = {"selection": 0, "exam": 0}
    if champion_state:
        steps = {purpose: champion_state.pop(f"{purpose}_steps") for purpose in steps}
        for name in ("champion", "milestone"):
            champion_state[name] |= {"held_out": None, "origin": "evolution"}
            champion_state[name]["policy"]["members"] = []
    effort = experience["effort"]
    bonus = experience["survival_bonus"]
    components = {
        "env_statistics": {
            name: experience[name] for name in ("normaliser", "episode_length", "full_episodes")
        },
        "episode_count": {"episodes": effort["episodes"]},
        "cut": {
            "horizon": max((row["horizon"] for row in content["history"]), default=0),
            "steps": effort["cut"],
            "credit": effort["credit"],
            "agreements": effort["agreements"],
        },
        "cap": {"steps": 10_000, "wasted": 0},  # The fixed horizon of version 1.
        "survival_bonus": None if bonus is None else {"per_step": bonus},
        "hall_of_fame": experience["hall_of_fame"] and {"genomes": experience["hall_of_fame"]},
        "tuning_data": experience["lesson"],
    }
    state |= {
        "components": {key: value for key, value in components.items() if value},
        "steps": steps | {"training": experience["steps"], "other": 0},
        "incumbent": champion_state,
        "refuted": {},
        "players": [],
        "roles": [],
    }


def migrate_runs(content: dict[str, Any]) -> None:
    """Version 1 kept no names of variants. Its trials have no columns, which may be left out."""
    content["header"]["names"] = {}
