"""From version 4 to version 5 of the checkpoint.

The learner's algorithm is SAC in place of TD3. Its networks have other shapes and outputs, so the
old weights cannot be converted, and the record of its progress does not describe the new learner.
Both are removed. The replay buffer stays, and the new networks train on it.
"""

from typing import Any

REMOVED_COMPONENTS = ("actor_critic", "portfolio")


def migrate_checkpoint(content: dict[str, Any]) -> None:
    _migrate_run_state(content["state"])


def _migrate_run_state(state: dict[str, Any]) -> None:
    for key in REMOVED_COMPONENTS:
        state["components"].pop(key, None)
    for role in state.get("roles", ()):
        _migrate_run_state(role["state"])
