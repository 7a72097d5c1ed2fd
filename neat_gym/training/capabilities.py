"""The capability table: which features cannot be combined, and why.

Any two features work together unless `CONFLICTS` lists them. The manual prints the table, and a
test trains on each pair.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from neat_gym.config import HOOK_SETTINGS, Config
from neat_gym.errors import NeatGymError

type EnvType = Literal[
    "vector", "image", "board_game", "competitive_game", "continuous_game", "role_game"
]


@dataclass(frozen=True)
class Feature:
    """A setting, or a property of the env, that conflicts with at least one other feature."""

    label: str
    """The name in error messages and in the manual."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The arguments of `NeatAgent` that enable it. `...` is a value that the user supplies."""
    env: EnvType | None = None
    """The type of env that it needs, or None for any env."""
    implies: tuple[str, ...] = ()
    """The features that are in use whenever this feature is."""


@dataclass(frozen=True)
class Conflict:
    """A row of the table: none of `features` can be combined with any of `other_features`."""

    features: tuple[str, ...]
    other_features: tuple[str, ...]
    reason: str
    hint: str
    """How to resolve the conflict. `{name}` is replaced by the member of `features`."""
    exception: str | None = None
    """A feature in whose presence there is no conflict."""


_HYBRID_SETTINGS = {"hybrid": "lamarck", "fine_tune_options": {"steps": 1, "learning_rate": 0.01}}

FEATURES: dict[str, Feature] = {
    "fitness": Feature("a fitness function", {"fitness": ...}),
    "behaviour": Feature("a behaviour function", {"behaviour": ...}),
    "novelty": Feature("selection='novelty'", {"selection": "novelty"}),
    "map_elites": Feature("selection='map-elites'", {"selection": "map-elites"}),
    "critic": Feature("critic=True", {"critic": True}),
    "hybrid": Feature("hybrid", _HYBRID_SETTINGS | {"demonstrations": ...}),
    "hybrid_on_rewards": Feature(
        "hybrid without demonstrations",
        _HYBRID_SETTINGS | {"demonstrations": None},
        implies=("hybrid",),
    ),
    "recurrent": Feature("recurrent=True", {"recurrent": True}),
    "convolution": Feature("convolutional filters", {"architecture": "convolution"}, env="image"),
    "afterstates": Feature("a network that scores positions", env="board_game"),
    "adaptive_weight_search": Feature("weight_search='adaptive'", {"weight_search": "adaptive"}),
    "raw_observations": Feature("normalise=False", {"normalise": False}),
    "vector_env": Feature("a vector env", env="vector"),
    "eval_env": Feature("a held-out env", {"eval_env": ...}),
    "cluster": Feature("a cluster", {"cluster": ...}),
    "single_agent": Feature("selfplay=False", {"selfplay": False}),
    "selfplay": Feature("self-play", {"selfplay": True}, env="role_game"),
    "competitive_role": Feature(
        "self-play between opponents of one role",
        {"selfplay": True},
        env="competitive_game",
        implies=("selfplay",),
    ),
    "unsupported_moves": Feature(
        "self-play between opponents with filters, the built-in tic-tac-toe's network, or an "
        "action other than one Discrete value",
        {"selfplay": True},
        env="continuous_game",
        implies=("selfplay", "competitive_role"),
    ),
    "roles_or_teams": Feature(
        "self-play with several roles or teams",
        {"selfplay": True},
        env="role_game",
        implies=("selfplay",),
    ),
    "invaders": Feature(
        "invaders",
        {"selfplay": True, "invaders": ...},
        env="competitive_game",
        implies=("selfplay", "competitive_role"),
    ),
    **{name: Feature(f"{name}=True", {name: True}) for name in HOOK_SETTINGS},
}

CONFLICTS = (
    Conflict(
        features=("invaders",),
        other_features=("single_agent", "adaptive_weight_search"),
        reason="Invaders need self-play, and offspring that inherit their parents' weights.",
        hint="Use `selfplay`, and leave weight_search out.",
    ),
    Conflict(
        features=("invaders",),
        other_features=("roles_or_teams",),
        reason="Invaders need a game of one role and no teams.",
        hint="Leave invaders out.",
    ),
    Conflict(
        features=("fitness", "behaviour", "novelty", "map_elites"),
        other_features=("selfplay",),
        reason="Self-play ranks genomes by their match results.",
        hint="Leave fitness, behaviour and selection out, or train against a fixed opponent with "
        "`train`.",
    ),
    Conflict(
        features=("eval_env",),
        other_features=("selfplay",),
        reason="Self-play selects its champion by matches.",
        hint="Leave eval_env out, and give benchmark_opponents.",
    ),
    Conflict(
        features=("hybrid", "critic"),
        other_features=("novelty", "map_elites"),
        reason="Gradient descent maximises fitness, whereas this selection rewards diversity.",
        hint="Leave hybrid and critic out.",
    ),
    Conflict(
        features=("hybrid",),
        other_features=("selfplay",),
        reason="Self-play does not tune its population by gradient descent.",
        hint="Leave hybrid out, or train against a fixed opponent with `train`.",
    ),
    Conflict(
        features=("critic",),
        other_features=("unsupported_moves",),
        reason="Self-play's learner scores each value of one Discrete action, from flat inputs.",
        hint="Leave critic out.",
    ),
    Conflict(
        features=("hybrid", "critic"),
        other_features=("afterstates",),
        reason="Only self-play's learner trains a network whose outputs are not actions.",
        hint="Leave {name} out.",
        exception="competitive_role",
    ),
    Conflict(
        features=("recurrent",),
        other_features=("afterstates",),
        reason="Each position is scored independently, so there is no hidden state to keep.",
        hint="Leave recurrent out.",
    ),
    Conflict(
        features=("convolution",),
        other_features=("hybrid", "vector_env"),
        reason="Filters run only on a single env, and hybrid does not tune them.",
        hint="Leave hybrid out, and give a single env, which workers will copy.",
    ),
    Conflict(
        features=("selfplay", "cluster"),
        other_features=("vector_env",),
        reason="Self-play and clusters each step a single env.",
        hint="Give a single env, which workers will copy.",
    ),
    Conflict(
        features=HOOK_SETTINGS,
        other_features=("competitive_role",),
        reason="Such a game is scored by whole matches, which use no evaluation hooks.",
        hint="Leave {name} out.",
    ),
    Conflict(
        features=("episode_cuts", "subtract_survival_bonus", "exploration_ties"),
        other_features=("novelty", "map_elites"),
        reason="This selection uses the behaviours of whole episodes.",
        hint="Leave {name} out.",
    ),
    Conflict(
        features=("racing",),
        other_features=("map_elites",),
        reason="In MAP-Elites, all genomes play the same episodes.",
        hint="Leave {name} out.",
    ),
    Conflict(
        features=("episode_cuts", "subtract_survival_bonus"),
        other_features=("fitness",),
        reason="These hooks use per-step rewards, which a fitness function replaces.",
        hint="Leave {name} out.",
    ),
    Conflict(
        features=("warm_up",),
        other_features=("raw_observations",),
        reason="The warm-up only initializes the observation normalizer.",
        hint="Leave {name} out.",
    ),
)


def find_conflict(names: Iterable[str]) -> tuple[str, str, Conflict] | None:
    """Return the first two conflicting features and their row, or None if all can be combined.

    `names` are keys of `FEATURES`. The features that they imply are included.
    """
    active_names = {implied for name in names for implied in (name, *FEATURES[name].implies)}
    for conflict in CONFLICTS:
        if conflict.exception in active_names:
            continue
        for name in conflict.features:
            for other_name in conflict.other_features:
                if {name, other_name} <= active_names:
                    return name, other_name, conflict
    return None


def check_capabilities(names: Iterable[str]) -> None:
    """Raise `NeatGymError`, naming the pair, if two of the features in `names` conflict."""
    match = find_conflict(names)
    if match is None:
        return
    name, other_name, conflict = match
    raise NeatGymError(
        f"{FEATURES[name].label} cannot be combined with {FEATURES[other_name].label}. "
        f"{conflict.reason} {conflict.hint.format(name=name)}"
    )


def check_direction(config: Config) -> None:
    """Raise `NeatGymError` if an agent with `config` would minimize the env's rewards."""
    if config.direction == "minimize" and not config.fitness:
        raise NeatGymError(
            'direction="minimize" applies to a fitness function, and rewards are always maximised. '
            'Give fitness=..., or set direction="maximize".'
        )


def get_setting_features(config: Config) -> set[str]:
    """Return the features that `config` enables on any env, apart from `HOOK_SETTINGS`."""
    is_enabled = {
        "fitness": config.fitness,
        "behaviour": config.behaviour,
        "novelty": config.selection == "novelty",
        "map_elites": config.selection == "map-elites",
        "critic": config.critic is True,
        "hybrid": config.tuning,
        "recurrent": config.recurrent,
        "adaptive_weight_search": config.weight_search == "adaptive",
        "raw_observations": not config.normalise,
        "single_agent": not config.selfplay,
        "selfplay": config.selfplay,
        "invaders": config.invaders,
    }
    return {name for name, value in is_enabled.items() if value}


def find_unsupported_hooks(config: Config) -> set[str]:
    """Return those of `HOOK_SETTINGS` that conflict with another setting in `config`."""
    features = get_setting_features(config)
    return {hook for hook in HOOK_SETTINGS if any(find_conflict([hook, name]) for name in features)}
