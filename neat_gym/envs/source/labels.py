"""Labels for a network's input and output nodes, from the env's attributes, docstring or spaces."""

import re
from typing import Any, Literal

import gymnasium as gym

from neat_gym.envs.multiagent.single_agent import SingleAgentEnv

type SpaceRole = Literal["observation", "action"]

_MAX_LABEL_LENGTH = 44
_MAX_LABEL_COUNT = 4096
"""A larger space is processed by filters, so no node corresponds to one of its values."""
_NUMBERED_ENTRY_PATTERN = re.compile(
    r"^\s*(?:\|\s*(\d+)\s*\|([^|\n]+)\||[-*] (\d+): (.+))", re.MULTILINE
)
"""Matches a Markdown table row `| 0 | label |`, or a list item `- 0: label`."""


def get_node_labels(env: gym.Env, role: SpaceRole) -> tuple[str, ...]:
    """Return a label for each flattened value of the `role` space of `env`."""
    space = getattr(env, f"{role}_space")
    base_env = env.unwrapped
    if role == "observation" and (afterstate_labels := _get_afterstate_labels(base_env)):
        return afterstate_labels
    labels = _create_index_labels(space, prefix="")
    if len(labels) > _MAX_LABEL_COUNT:
        return ()
    if space == getattr(base_env, f"{role}_space"):
        attribute_labels = getattr(base_env, f"{role}_names", ())
        if not len(attribute_labels) and isinstance(base_env, SingleAgentEnv):
            attribute_labels = _expand_game_labels(get_game_labels(base_env.game, role), labels)
        for declared_labels in (attribute_labels, _parse_docstring_labels(base_env, role)):
            if len(declared_labels) == len(labels):
                labels = [str(label) for label in declared_labels]
                break
    return tuple(map(_truncate_label, labels))


def get_game_labels(game: Any, role: SpaceRole) -> list[str]:
    """Return the `observation_names` or `action_names` of a PettingZoo env or of its rules."""
    owner = getattr(game.unwrapped, "rules", game.unwrapped)
    return [str(label) for label in getattr(owner, f"{role}_names", ())]


def _expand_game_labels(game_labels: list[str], index_labels: list[str]) -> list[str]:
    """Add the other `index_labels`, if `game_labels` cover only the key "observation" of a Dict."""
    indices = [index for index, label in enumerate(index_labels) if label.startswith("observation")]
    if len(indices) != len(game_labels):
        return game_labels
    labels_by_index = dict(enumerate(index_labels)) | dict(zip(indices, game_labels, strict=True))
    return list(labels_by_index.values())


def _truncate_label(label: str) -> str:
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: _MAX_LABEL_LENGTH - 1]}…"


def _get_afterstate_labels(env: Any) -> tuple[str, ...]:
    """Return the labels of one view of a position, if `env` is a game scored by afterstates."""
    rules = getattr(getattr(env, "game", None), "rules", None)
    if not getattr(rules, "afterstates", False):
        return ()
    input_count = env.game.view_indices.shape[1]
    declared_labels = getattr(rules, "observation_names", ())
    labels = declared_labels if len(declared_labels) == input_count else range(input_count)
    return tuple(map(str, labels))


def _create_index_labels(space: Any, prefix: str) -> list[str]:
    """Return labels that consist of `prefix`, the keys of nested spaces, and an index."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        subspaces = space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space.spaces)
        return [
            label
            for key, subspace in subspaces
            for label in _create_index_labels(subspace, f"{prefix}{key} ")
        ]
    size = gym.spaces.flatdim(space)
    if prefix and size == 1:
        return [prefix.strip()]
    start = space.start if isinstance(space, gym.spaces.Discrete) else 0
    return [f"{prefix}{start + index}" for index in range(size)]


def _parse_docstring_labels(env: gym.Env, role: SpaceRole) -> list[str]:
    """Return the numbered entries under a heading such as "## Action Space", as in Gymnasium."""
    section = (type(env).__doc__ or "").partition(f"## {role.title()} Space")[2]
    for next_heading in ("\n    ## ", "\n## "):
        section = section.partition(next_heading)[0]
    indices = []
    labels = []
    for row_index, row_text, item_index, item_text in _NUMBERED_ENTRY_PATTERN.findall(section):
        indices.append(int(row_index or item_index))
        labels.append(" ".join(re.sub(r"[*`$]", "", row_text or item_text).split()))
    return labels if indices == list(range(len(indices))) else []
