"""From version 2 to version 3."""

from typing import Any

_HEURISTICS = "racing", "episode_cuts", "subtract_survival_bonus", "exploration_ties", "warm_up"
_GAMES_WITHOUT_TEAMS = "neat_gym/TicTacToe-v0", "neat_gym/PrisonersDilemma-v0"


def migrate_champion(content: dict[str, Any]) -> None:
    has_roles = any(member["players"] for member in content.get("members", []))
    _migrate_settings(content["settings"])
    _migrate_agent_settings(content, is_scored_by_matches=not has_roles)
    content.setdefault("members", [])
    content.setdefault("activations", {})
    for policy in [content, *content["members"]]:
        if image_spec := policy["codec"].setdefault("sight", None):
            image_spec.setdefault("compresses", False)
            image_spec.setdefault("revision", 1)


def migrate_checkpoint(content: dict[str, Any]) -> None:
    state = content["state"]
    has_payoff_table = "payoff_table" in state["components"]
    _migrate_settings(content["settings"])
    _migrate_agent_settings(
        content, is_scored_by_matches=has_payoff_table or not content["history"]
    )
    if has_payoff_table:
        state["components"]["payoff_table"]["mean_squares"] = None
    content["call_start"] = {"timesteps": 0, "generations": 0, "seconds": 0.0}
    for role_state in [state, *(role["state"] for role in state["roles"])]:
        if incumbent := role_state["incumbent"]:
            incumbent["champion"]["truncated_at"] = None
            incumbent["milestone"]["truncated_at"] = None
    role_rows = [role["last"] for role in state["roles"] if role["last"]]
    for row in content["history"] + role_rows:
        row |= {"validated_episodes": None, "validated_error": None, "validated_on": ""}


def migrate_population(content: dict[str, Any]) -> None:
    """A population's checkpoint goes from version 1 to version 2."""
    _migrate_settings(content["settings"])
    content["partial_results"] = None


def migrate_recipe(content: dict[str, Any]) -> None:
    """A recipe that a run wrote has a `format_version`, and lists `activations` even if unset."""
    if "format_version" in content and "activations" in content:
        _migrate_settings(content)


def migrate_history(content: Any) -> None:
    """Version 3 has more columns. A resumed run rewrites the file."""


def _migrate_settings(settings: dict[str, Any]) -> None:
    """The critic's nodes were relu unless `activations` differed from the preset's."""
    preset_activations = ["steep_sigmoid"] if settings.get("preset") == "paper" else ["tanh"]
    activations = settings.get("activations", preset_activations)
    settings["critic_activations"] = ["relu"] if activations == preset_activations else activations


def _migrate_agent_settings(content: dict[str, Any], is_scored_by_matches: bool) -> None:
    """Keep the teams that were inferred, and reset the heuristics that version 2 ignored.

    A file of version 2 may leave out any setting that has its default value.
    """
    settings = content["settings"]
    may_have_teams = settings.get("selfplay") and content["env"]["id"] not in _GAMES_WITHOUT_TEAMS
    if may_have_teams and settings.get("teams", "auto") == "auto":
        settings["teams"] = "correlated"
    ignored_names = set()
    if settings.get("selection", "fitness") != "fitness":
        ignored_names |= set(_HEURISTICS) - {"warm_up"}
    if settings.get("fitness"):
        ignored_names |= {"episode_cuts", "subtract_survival_bonus"}
    if not settings.get("normalise", True):
        ignored_names.add("warm_up")
    if settings.get("selfplay") and is_scored_by_matches:
        ignored_names |= set(_HEURISTICS)
    for name in ignored_names:
        if settings.get(name) is True:
            settings[name] = "auto"
