"""The settings of a run: their declarations, validation, and import from neat-python."""

from neat_gym.config.catalog import SettingInfo, list_settings
from neat_gym.config.fields import MAX_WEIGHT, SettingGroup
from neat_gym.config.hybrid import FineTuneOptions, HybridPolicy, require_fine_tune_options
from neat_gym.config.parsing import FUNCTION_SETTINGS
from neat_gym.config.settings import HOOK_SETTINGS, Config, parse_hybrid_policy, resolve_config

__all__ = [
    "FUNCTION_SETTINGS",
    "HOOK_SETTINGS",
    "MAX_WEIGHT",
    "Config",
    "FineTuneOptions",
    "HybridPolicy",
    "SettingGroup",
    "SettingInfo",
    "list_settings",
    "parse_hybrid_policy",
    "require_fine_tune_options",
    "resolve_config",
]
