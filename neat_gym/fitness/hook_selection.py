"""The evaluation hooks: their order, and the settings that enable them."""

from collections.abc import Collection

from neat_gym.config import HOOK_SETTINGS, Config
from neat_gym.fitness.early_truncation import EarlyTruncation
from neat_gym.fitness.hooks import EvaluationHook
from neat_gym.fitness.racing import Racing
from neat_gym.fitness.survival_bonus import SurvivalBonusSubtraction
from neat_gym.fitness.tie_breaking import ExplorationTieBreak
from neat_gym.fitness.warm_up import NormalizerWarmUp


def has_adaptive_episode_count(config: Config) -> bool:
    """Return whether the number of episodes per genome may change between generations."""
    return config.episodes == "auto" and config.selection == "fitness"


def create_hooks(
    config: Config, unsupported_settings: Collection[str], is_deterministic: bool
) -> list[EvaluationHook]:
    """Return the hooks that `config` enables, in the order of `HOOK_SETTINGS`.

    The hooks named in `unsupported_settings` are left out, whatever their setting.
    """
    is_adaptive = has_adaptive_episode_count(config)
    hooks_and_defaults: dict[str, tuple[EvaluationHook, bool]] = {
        "warm_up": (NormalizerWarmUp(), is_adaptive or config.selection != "fitness"),
        "episode_cuts": (EarlyTruncation(), is_adaptive),
        "racing": (Racing(adapts_episode_count=is_adaptive), is_adaptive and not is_deterministic),
        "exploration_ties": (ExplorationTieBreak(), is_adaptive),
        "subtract_survival_bonus": (SurvivalBonusSubtraction(), is_adaptive),
    }
    hooks = []
    for name in HOOK_SETTINGS:
        hook, is_enabled_by_default = hooks_and_defaults[name]
        value = getattr(config, name)
        is_enabled = is_enabled_by_default if value == "auto" else value
        if is_enabled and name not in unsupported_settings:
            hooks.append(hook)
    return hooks
