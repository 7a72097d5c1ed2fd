"""Champions' networks as the nodes and links that the page draws."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from neat_gym.nn.genomes import Genomes
from neat_gym.nn.inference import BaseNetwork
from neat_gym.plots.layout import MAX_LINKS, NetworkLayout, get_enabled_links
from neat_gym.plots.networks import create_display_layout

type Labels = Mapping[str, Sequence[str]]
"""The names of the "inputs" and of the "outputs"."""

_layouts: WeakKeyDictionary[Genomes, NetworkLayout] = WeakKeyDictionary()


class ShownChampion(NamedTuple):
    generation: int
    score: float | None
    genome: Genomes


def describe_champions(champions: Sequence[ShownChampion], labels: Labels) -> list[dict[str, Any]]:
    """Return the data of `champions.js`. Only the last has all links of a large network."""
    results = []
    previous_genome = None
    for champion in champions:
        genome = champion.genome
        hidden_node_count, link_count = genome.complexity()
        layout = get_display_layout(genome)
        result = {
            "generation": champion.generation,
            "score": champion.score,
            "hiddenNodeCount": hidden_node_count,
            "linkCount": link_count,
            "network": describe_network(layout, labels, previous_genome, has_paths=True),
        }
        if champion is champions[-1] and link_count > layout.genome.complexity()[1]:
            full_layout = NetworkLayout.from_genome(genome)
            result["fullNetwork"] = describe_network(
                full_layout, labels, previous_genome, has_paths=False
            )
        results.append(result)
        previous_genome = genome
    return results


def get_display_layout(genome: Genomes) -> NetworkLayout:
    """Return the cached layout of `genome`, since a live page draws it on every update."""
    if genome not in _layouts:
        # The layout refers to its genome, so a copy lets the key be collected.
        _layouts[genome] = create_display_layout(BaseNetwork.from_genome(genome.copy_genome(0)))
    return _layouts[genome]


def list_names(labels: Sequence[str], count: int, noun: str) -> Sequence[str]:
    return labels if len(labels) == count else [f"{noun} {index}" for index in range(count)]


def describe_network(
    layout: NetworkLayout, labels: Labels, previous_genome: Genomes | None, has_paths: bool
) -> dict[str, Any]:
    """Return nodes in the order of their ids. A gene is new if `previous_genome` lacks it."""
    genome = layout.genome
    names = [
        *list_names(labels.get("inputs", ()), genome.n_inputs, "input"),
        *list_names(labels.get("outputs", ()), genome.n_outputs, "output"),
    ]
    old_genome = previous_genome or genome
    old_ids = set(old_genome.genes["target"].tolist())
    old_endpoints = set(get_enabled_links(old_genome)[["source", "target"]].tolist())
    nodes = {
        node_id: {
            "id": node_id,
            "name": names[node_id] if node_id < len(names) else f"node {node_id}",
            "position": np.round(position, 3).tolist(),
            "diameter": round(layout.diameters[node_id], 1),
        }
        for node_id, position in sorted(layout.positions.items())
    }
    for node in BaseNetwork.from_genome(genome).nodes:
        nodes[node.id] |= {
            "bias": node.bias,
            "activation": node.activation,
            "aggregation": node.aggregation,
            "timeConstant": node.time_constant,
            "isNew": node.id not in old_ids,
        }
    genes = get_enabled_links(genome)
    genes = genes[abs(genes["weight"]).argsort()[-MAX_LINKS:]]
    links = []
    for source, target, weight in genes[["source", "target", "weight"]].tolist():
        link = {
            "source": source,
            "target": target,
            "weight": float(f"{weight:.4g}"),
            "isNew": (source, target) not in old_endpoints,
            "isRecurrent": layout.is_recurrent_link(source, target),
        }
        if has_paths:
            link["path"] = layout.compute_path(source, target).round(3).tolist()
        links.append(link)
    return {"nodes": list(nodes.values()), "links": links}
