"""Defaults that depend on the preset, or on other settings."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    # Stanley and Miikkulainen, 2002.
    "paper": {
        "population_size": 150,
        "activations": ("steep_sigmoid",),
        "output_activation": "steep_sigmoid",
        "add_link_rate": 0.05,
        "add_node_rate": 0.03,
        "delete_link_rate": 0.0,
        "delete_node_rate": 0.0,
        "toggle_rate": 0.0,
        "neutral_growth": False,
        "offer_old_genes": True,
        "weight_search": "mutation",
        "weight_scale": 2.5,
        "shift": "uniform",
        "shift_size": 1.5,
        "species_elites": True,
        "pioneers": False,
        "species_target": "off",
        "threshold": 3.0,
        "youth": 0,
    },
}


def get_implied_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the defaults that follow from the explicit `settings`, including their preset."""
    defaults = dict(PRESETS[settings.get("preset", "default")])
    if settings.get("selection", "fitness") != "fitness":
        # CMA-ES converges on one optimum, whereas quality diversity must cover many.
        defaults["weight_search"] = "mutation"
    elif settings.get("invaders"):
        # An invader's lineage is meaningful only if children resemble their parents.
        defaults["weight_search"] = "mutation"
        defaults["redraw_rate"] = 0.0
    if "activations" in settings:
        defaults["critic_activations"] = settings["activations"]
    return defaults
