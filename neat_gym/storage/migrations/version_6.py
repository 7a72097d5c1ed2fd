"""To version 6 of the checkpoint, and to the versions of the other formats that go with it.

Genes gain an aggregation and a role, whose zeros mean a sum and an ordinary gene. In JSON those are
the defaults. Runs gain a held-out env and a log of champions, and archives a direction. A run
continues without time constants, which its replay buffer has no columns for.

The results of an interrupted generation gain two fields. SAC's critics have more bins, so its state
is removed, with the record of its progress. The replay buffer stays, and new networks train on it.
"""

import io
from typing import Any

import numpy as np

_GENOMES_KEYS = {"n_inputs", "n_outputs", "genes", "starts"}
_NEW_GENE_FIELDS = [("aggregation", "u1"), ("role", "u1")]


def migrate_checkpoint(content: dict[str, Any]) -> None:
    _extend_genes(content)
    _migrate_run_state(content["state"])
    _disable_time_constants(content["settings"])
    content["eval_env"] = None
    content["champion_log"] = []
    role_rows = [role["last_row"] for role in content["state"]["roles"] if role["last_row"]]
    for row in content["history"] + role_rows:
        row["training_score"] = None


def migrate_population(content: dict[str, Any]) -> None:
    """A population's checkpoint goes from version 3 to version 4."""
    _extend_genes(content)
    _disable_time_constants(content["settings"])


def migrate_archive(content: dict[str, Any]) -> None:
    """An archive goes from version 2 to version 3."""
    _extend_genes(content)
    content["fitness_sign"] = 1


def accept_optional_fields(content: Any) -> None:
    """The next version of a champion, network, recipe, history or file of runs only adds fields."""


def _disable_time_constants(settings: dict[str, Any]) -> None:
    if settings.get("recurrent"):
        settings["time_constants"] = False


def _migrate_run_state(state: dict[str, Any]) -> None:
    components = state["components"]
    if components.pop("soft_actor_critic", None):
        components.pop("allocation", None)
    for entry in components.get("unfinished_generation", {}).get("entries", {}).values():
        entry["result"] |= {"matches": {}, "action_counts": {}}
    for role in state.get("roles", ()):
        _migrate_run_state(role["state"])


def _extend_genes(raw: Any) -> None:
    """Add the new fields to each batch of genomes inside `raw`, including a user's components."""
    if isinstance(raw, dict) and raw.keys() == _GENOMES_KEYS:
        genes = np.lib.format.read_array(io.BytesIO(raw["genes"]), allow_pickle=False)
        names = list(genes.dtype.names or ())
        fields = [(name, genes.dtype[name]) for name in names]
        extended = np.zeros(len(genes), fields + _NEW_GENE_FIELDS)
        extended[names] = genes
        buffer = io.BytesIO()
        np.lib.format.write_array(buffer, extended, allow_pickle=False)
        raw["genes"] = buffer.getvalue()
    elif isinstance(raw, dict | list):
        for value in raw.values() if isinstance(raw, dict) else raw:
            _extend_genes(value)
