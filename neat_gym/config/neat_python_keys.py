"""The mapping from neat-python's config keys to settings. The manual has the same tables."""

import configparser
from collections.abc import Callable
from typing import Any, NamedTuple

from neat_gym.activations.neat_python import NAME_TRANSLATIONS
from neat_gym.config.fields import MAX_WEIGHT

RANDOM_CHOICES = "random", "none"
"""Values of a `_default` key with which each gene draws one of the options."""

_TOPOLOGIES = {
    "unconnected": "dense",
    "full": "layered",
    "full_nodirect": "layered",
    "full_direct": "dense",
    "partial": "layered",
    "partial_nodirect": "layered",
    "partial_direct": "dense",
    "fs_neat": "one-input",
    "fs_neat_nohidden": "one-input",
    "fs_neat_hidden": "one-input-dense",
}


class Counterpart(NamedTuple):
    """The settings that one key of neat-python sets."""

    settings: tuple[str, ...]
    parse: Callable[[str], Any]
    """Converts the key's text to a value for all `settings`, or to a dict of their values."""


def parse_bool(text: str) -> bool:
    """Parse any of `configparser`'s spellings of a boolean."""
    if text.lower() not in configparser.ConfigParser.BOOLEAN_STATES:
        raise ValueError("it is neither True nor False")
    return configparser.ConfigParser.BOOLEAN_STATES[text.lower()]


def _parse_probability(text: str) -> float:
    """Parse a rate. In neat-python, a rate above 1 means always."""
    return min(float(text), 1.0)


def _parse_bound(text: str) -> float:
    return min(abs(float(text)), MAX_WEIGHT)


def _parse_initial_connection(text: str) -> dict[str, Any]:
    name, *arguments = text.split() or [""]
    is_partial = name.startswith("partial")
    if name not in _TOPOLOGIES or len(arguments) != (1 if is_partial else 0):
        raise ValueError(f"use one of {', '.join(_TOPOLOGIES)}, with a fraction after partial")
    fraction = 0.0 if name == "unconnected" else 1.0
    if is_partial:
        fraction = float(arguments[0])
    return {"initial_topology": _TOPOLOGIES[name], "initial_links": fraction}


def _parse_activation(text: str) -> str:
    return NAME_TRANSLATIONS.get(text, text)


def _parse_fitness_criterion(text: str) -> str:
    if text.lower() not in ("max", "min", "mean"):
        raise ValueError("set it to max or min")
    return "minimize" if text.lower() == "min" else "maximize"


COUNTERPARTS = {
    "fitness_criterion": Counterpart(("direction",), _parse_fitness_criterion),
    "pop_size": Counterpart(("population_size",), int),
    "feed_forward": Counterpart(("recurrent",), lambda text: not parse_bool(text)),
    "num_hidden": Counterpart(("initial_nodes",), int),
    "initial_connection": Counterpart(
        ("initial_topology", "initial_links"), _parse_initial_connection
    ),
    "activation_options": Counterpart(
        ("activations",), lambda text: [_parse_activation(name) for name in text.split()]
    ),
    "activation_default": Counterpart(
        ("initial_activation", "output_activation"), _parse_activation
    ),
    "activation_mutate_rate": Counterpart(("activation_rate",), _parse_probability),
    "conn_add_prob": Counterpart(("add_link_rate",), _parse_probability),
    "conn_delete_prob": Counterpart(("delete_link_rate",), _parse_probability),
    "node_add_prob": Counterpart(("add_node_rate",), _parse_probability),
    "node_delete_prob": Counterpart(("delete_node_rate",), _parse_probability),
    # That mutation draws a new flag, which differs from the old one half of the time.
    "enabled_mutate_rate": Counterpart(("toggle_rate",), lambda text: _parse_probability(text) / 2),
    # `weight_scale` must be positive.
    "weight_init_stdev": Counterpart(("weight_scale",), lambda text: float(text) or 1e-30),
    "weight_mutate_power": Counterpart(("shift_size",), float),
    "weight_mutate_rate": Counterpart(("shift_rate",), _parse_probability),
    "weight_replace_rate": Counterpart(("redraw_rate",), _parse_probability),
    "weight_min_value": Counterpart(("max_weight",), _parse_bound),
    "weight_max_value": Counterpart(("max_weight",), _parse_bound),
    "bias_init_stdev": Counterpart(("bias_scale",), float),
    "bias_mutate_power": Counterpart(("bias_shift_size",), float),
    "bias_mutate_rate": Counterpart(("bias_shift_rate",), _parse_probability),
    "bias_replace_rate": Counterpart(("bias_redraw_rate",), _parse_probability),
    "bias_min_value": Counterpart(("max_bias",), _parse_bound),
    "bias_max_value": Counterpart(("max_bias",), _parse_bound),
    "compatibility_threshold": Counterpart(("threshold",), float),
    "compatibility_disjoint_coefficient": Counterpart(
        ("disjoint_coefficient", "excess_coefficient"), float
    ),
    "compatibility_weight_coefficient": Counterpart(("weight_coefficient",), float),
    "max_stagnation": Counterpart(("stagnation",), int),
    "species_elitism": Counterpart(("protected_species",), int),
    "elitism": Counterpart(("elites_per_species",), lambda text: int(text) or "auto"),
    "survival_threshold": Counterpart(("survival_share",), _parse_probability),
}

FIXED_VALUES: dict[str, str] = {
    "no_fitness_termination": "False",
    "single_structural_mutation": "False",
    "structural_mutation_surer": "False",
    "enabled_default": "True",
    "enabled_rate_to_true_add": "0",
    "enabled_rate_to_false_add": "0",
    "weight_init_mean": "0",
    "weight_init_type": "gaussian",
    "bias_init_mean": "0",
    "bias_init_type": "gaussian",
}
"""Keys that have no setting, and the value with which neat-python behaves like neat_gym."""

ARGUMENTS = {
    "num_inputs": "Population's n_inputs",
    "num_outputs": "Population's n_outputs",
    "fitness_threshold": "learn's target",
    "seed": "seed",
}
"""Keys that correspond to an argument of a constructor or method, not to a setting."""

DEFAULTS = {
    "initial_connection": "unconnected",
    "activation_default": "random",
    "max_stagnation": "15",
    "survival_threshold": "0.2",
}
"""The values that neat-python uses for optional keys that a file omits."""

BASE_SETTINGS: dict[str, Any] = {
    "preset": "paper",
    "shift": "gaussian",
    "weight_mutation_rate": 1.0,
    "mutation_unit": "gene",
    "distance": "normalized",
    "crossover_rate": 1.0,
    "interspecies_rate": 0.0,
    "species_elites": False,
}
"""The parts of neat-python's algorithm that no key controls."""
