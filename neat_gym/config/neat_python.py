"""Reading settings from a neat-python config file."""

import configparser
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any

from neat_gym.config.fields import AGGREGATIONS, MAX_WEIGHT
from neat_gym.config.neat_python_keys import (
    ARGUMENTS,
    BASE_SETTINGS,
    COUNTERPARTS,
    DEFAULTS,
    FIXED_VALUES,
    RANDOM_CHOICES,
    parse_bool,
)
from neat_gym.errors import NeatGymError, read_file

type Keys = dict[str, str]
"""The text of each key in a file."""
type SettingsValidator = Callable[..., object]
"""Takes settings as keyword arguments, and raises `NeatGymError` if they are invalid."""

_SECTIONS = "NEAT", "DefaultGenome", "DefaultSpeciesSet", "DefaultStagnation", "DefaultReproduction"
_SYNONYMS = {"normal": "gaussian", "gauss": "gaussian", "default": "false"}


def read_settings(
    path: str | PathLike[str], validate_settings: SettingsValidator
) -> dict[str, Any]:
    """Return the settings for the file at `path`, and warn of each key that they do not honour."""
    with read_file(path, "config file of neat-python", max_megabytes=16) as content:
        keys = _parse_keys(content.decode("utf-8-sig"))
        settings = _convert_keys(DEFAULTS | keys, validate_settings)
        messages = _describe_differences(keys, settings)
    if messages:
        warnings.warn(" ".join(messages), stacklevel=3)
    return settings


def _parse_keys(text: str) -> Keys:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes="#")
    try:
        parser.read_file(text.splitlines(), source="the file")
    except configparser.Error as error:
        raise NeatGymError(str(error)) from None
    if "IZGenome" in parser:
        raise NeatGymError("its node model is IZGenome, and spiking neurons are not supported.")
    if not ("NEAT" in parser and "DefaultGenome" in parser):
        raise NeatGymError(
            "it needs the sections [NEAT] and [DefaultGenome]. Give a genome class of your own "
            "that name in a copy of the file."
        )
    # A section of the user's own may reuse a key's name, and must not override it.
    sections = sorted(parser.sections(), key=lambda section: section in _SECTIONS)
    return {key: text for section in sections for key, text in parser[section].items()}


@contextmanager
def _name_key_in_errors(key: str, keys: Keys) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise NeatGymError(f"{key} cannot be {keys[key]!r}: {str(error).rstrip('.')}.") from None


def _read_float(keys: Keys, key: str, default: float) -> float:
    with _name_key_in_errors(key, keys):
        return float(keys.get(key, default))


def _convert_aggregations(keys: Keys) -> dict[str, Any]:
    """Return the settings for the aggregations that a node can have, unless that is only sum."""
    default = keys.get("aggregation_default", "random")
    is_random = default.lower() in RANDOM_CHOICES
    rate = min(_read_float(keys, "aggregation_mutate_rate", 0), 1.0)
    options = keys.get("aggregation_options", "sum").split() if is_random or rate else [default]
    names = set(options) if is_random else {*options, default}
    if unsupported := sorted(names - set(AGGREGATIONS)):
        raise NeatGymError(
            f"it has the aggregation {', '.join(unsupported)}. Set aggregation_default and "
            f"aggregation_options to any of {', '.join(AGGREGATIONS)}."
        )
    if names <= {"sum"}:
        return {}
    if is_random:
        default = options[0] if len(names) == 1 else "auto"
    return {"aggregations": options, "initial_aggregation": default, "aggregation_rate": rate}


def _convert_keys(keys: Keys, validate_settings: SettingsValidator) -> dict[str, Any]:
    settings = BASE_SETTINGS | _convert_aggregations(keys)
    has_random_activation = keys["activation_default"].lower() in RANDOM_CHOICES
    for key in COUNTERPARTS:
        if key in keys and not (key == "activation_default" and has_random_activation):
            settings |= _convert_key(key, keys, validate_settings)
    for attribute, prefix in (("weight", ""), ("bias", "bias_")):
        # In neat-python perturbing a weight takes precedence over resampling it; here, the reverse.
        if {f"{prefix}shift_rate", f"{prefix}redraw_rate"} <= settings.keys():
            max_redraw_rate = round(1 - settings[f"{prefix}shift_rate"], 12)
            redraw_rate = min(settings[f"{prefix}redraw_rate"], max_redraw_rate)
            settings[f"{prefix}redraw_rate"] = redraw_rate
        # Of asymmetric bounds, the larger one excludes no value that the file allows.
        min_key = f"{attribute}_min_value"
        if min_key in keys:
            name = f"max_{attribute}"
            settings[name] = max(
                settings[name], _convert_key(min_key, keys, validate_settings)[name]
            )
    if has_random_activation and "activations" in settings:
        settings["output_activation"] = settings["activations"][0]
    elif not has_random_activation and not settings.get("activation_rate"):
        settings["activations"] = [settings["initial_activation"]]  # No node ever gets another.
    return settings


def _convert_key(key: str, keys: Keys, validate_settings: SettingsValidator) -> dict[str, Any]:
    counterpart = COUNTERPARTS[key]
    with _name_key_in_errors(key, keys):
        value = counterpart.parse(keys[key])
        settings = value if isinstance(value, dict) else dict.fromkeys(counterpart.settings, value)
        validate_settings(**settings)  # Here, so that an error can name the key.
    return settings


def _describe_differences(keys: Keys, settings: dict[str, Any]) -> list[str]:
    messages = []
    ignored_keys = [key for key in keys if _is_ignored(key, keys)]
    if ignored_keys:
        messages.append(
            f"These keys have no counterpart, and are left out: {', '.join(ignored_keys)}."
        )
    messages += _describe_approximations(keys, settings)
    arguments = [f"{key} = {keys[key]} as {ARGUMENTS[key]}" for key in ARGUMENTS if key in keys]
    if arguments:
        messages.append(f"Where you need them, give {', '.join(arguments)}.")
    return messages


def _is_ignored(key: str, keys: Keys) -> bool:
    """Return whether neat-python would act on `key`, and the settings do not."""
    if key in FIXED_VALUES:
        return _normalize_value(keys[key]) != _normalize_value(FIXED_VALUES[key])
    if key.startswith("response_"):
        return not _has_unit_response(keys)
    is_aggregation = key in (
        "aggregation_default",
        "aggregation_options",
        "aggregation_mutate_rate",
    )
    return not (is_aggregation or key in COUNTERPARTS or key in ARGUMENTS)


def _normalize_value(text: str) -> float | str:
    """Return a value that is equal for all spellings of one boolean, number or name."""
    text = _SYNONYMS.get(text.lower(), text.lower())
    for parse in (parse_bool, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return text


def _has_unit_response(keys: Keys) -> bool:
    """Return whether every node's response is 1 for the whole run."""
    shift_rate = _read_float(keys, "response_mutate_rate", 0)
    return (
        _read_float(keys, "response_init_mean", 1) == 1
        and _read_float(keys, "response_init_stdev", 0) == 0
        and (shift_rate == 0 or _read_float(keys, "response_mutate_power", 0) == 0)
        and _read_float(keys, "response_min_value", 1) <= 1
        and _read_float(keys, "response_max_value", 1) >= 1
    )


def _describe_approximations(keys: Keys, settings: dict[str, Any]) -> Iterator[str]:
    """Yield a sentence for each key that the settings honour only in part."""
    if keys.get("fitness_criterion", "").lower() == "mean":
        yield "Despite fitness_criterion = mean, a target applies to the best fitness."
    if settings.get("direction") == "minimize":
        yield "fitness_criterion = min sets direction='minimize', so a lower fitness is better."
    if settings.get("initial_aggregation") == "auto":
        yield "A random aggregation_default applies to hidden nodes; outputs start as sum."
    if "initial_activation" not in settings and len(set(settings.get("activations", ()))) > 1:
        yield (
            "A random activation_default applies to hidden nodes; outputs start as "
            f"{settings['output_activation']}."
        )
    for attribute in ("weight", "bias"):
        bound = settings.get(f"max_{attribute}", MAX_WEIGHT)
        for key, value in ((f"{attribute}_min_value", -bound), (f"{attribute}_max_value", bound)):
            if _read_float(keys, key, value) != value:
                yield f"{key} is replaced by {value:g}."
    for key, subject in (("elitism", "genome"), ("species_elitism", "species")):
        if _read_float(keys, key, 1) == 0:
            yield f"Despite {key} = 0, the best {subject} always survives."
