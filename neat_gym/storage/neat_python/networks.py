"""Reading networks from neat-python's JSON export."""

import json
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from msgspec import Struct, field

from neat_gym.activations.neat_python import NAME_TRANSLATIONS
from neat_gym.activations.registry import BUILT_IN, NAMES, get_activation_code
from neat_gym.config.fields import AGGREGATIONS
from neat_gym.errors import NeatGymError, read_file
from neat_gym.evolution.innovations import InnovationTracker
from neat_gym.nn.genomes import NODE, OUTPUT_DEPTH, GeneValues, Genomes, create_genome
from neat_gym.nn.inference import BaseNetwork
from neat_gym.nn.invariants import check_genomes
from neat_gym.storage.files import NETWORK_FILE, PathLike
from neat_gym.storage.formats import NETWORK
from neat_gym.storage.network import load_network

_PICKLE_PREFIXES = (b"\x80", b"\x1f\x8b", b"ccopy_reg")
_PICKLE_MESSAGE = (
    "it is a pickle, which could run any code as it is read. If you trust it, convert it where "
    "neat-python and your config are: neat.export.export_network_json(neat.nn.FeedForwardNetwork"
    ".create(pickle.load(open('winner.pkl', 'rb')), config), 'winner.json'), after importing "
    "pickle and neat.export. For a recurrent genome, use RecurrentNetwork."
)
_RECURRENT_DEPTH = 0.5
"""The depth of all hidden nodes of a recurrent network, so that links among them are delayed."""


class _Function(Struct):
    name: str
    custom: bool = False


class _Node(Struct):
    id: int
    type: Literal["input", "hidden", "output"]
    activation: _Function
    aggregation: _Function
    bias: float
    response: float


class _Connection(Struct):
    source: int = field(name="from")
    target: int = field(name="to")
    weight: float
    enabled: bool = True


class _Topology(Struct):
    input_keys: list[int]
    output_keys: list[int]


class _NetworkFile(Struct):
    format_version: str
    network_type: str
    topology: _Topology
    nodes: list[_Node]
    connections: list[_Connection]


class _FormatMarkers(Struct):
    """The keys that identify a JSON file as neat_gym's (`format`) or neat-python's."""

    format: object = None
    network_type: object = None


def find_network_genome(source: object) -> Genomes | None:
    """Return the genome of a bare network, or None if `source` is anything else, like a champion.

    `source` may be a network object, or the path of a network file, of a population's run
    directory or of neat-python's JSON export.
    """
    if isinstance(source, BaseNetwork):
        return source.genome
    if not isinstance(source, str | Path):
        return None
    if Path(source).is_dir():
        return load_network(source) if Path(source, NETWORK_FILE).exists() else None
    with read_file(source, "champion or network file", NETWORK.max_megabytes) as content:
        markers = msgspec.convert(_parse_json(content), _FormatMarkers)
    if markers.network_type:
        return load_neat_python_genome(source)
    return load_network(source) if markers.format == NETWORK.format_id else None


def load_neat_python_genome(path: PathLike) -> Genomes:
    """Convert the JSON export at `path` to a genome that computes the same outputs."""
    with read_file(path, "network of neat-python", NETWORK.max_megabytes) as content:
        file = msgspec.convert(_parse_json(content), _NetworkFile)
        if file.format_version.partition(".")[0] != "1":
            raise NeatGymError(
                f"its format version is {file.format_version}, but only 1.x is supported."
            )
        if file.network_type not in ("feedforward", "recurrent"):
            raise NeatGymError(
                f"its node model is {file.network_type!r}, but only feedforward and recurrent "
                "networks are supported. Run this network with neat-python."
            )
        with np.errstate(over="ignore"):  # `check_genomes` reports a weight that overflows.
            genome = _convert_network(file)
            check_genomes(genome, recurrent=True)
        return genome


def _parse_json(content: bytes) -> object:
    """Parse with the `json` module, which wrote the file and allows `Infinity` and `NaN`."""
    if content.startswith(_PICKLE_PREFIXES):
        raise NeatGymError(_PICKLE_MESSAGE)
    return json.loads(content)


def _convert_network(file: _NetworkFile) -> Genomes:
    input_keys = file.topology.input_keys
    output_keys = file.topology.output_keys
    node_ids = {key: index for index, key in enumerate(input_keys + output_keys)}
    nodes = {node.id: node for node in file.nodes if node.type != "input"}
    has_duplicates = len(node_ids) < len(input_keys + output_keys) or nodes.keys() & set(input_keys)
    if has_duplicates or not (input_keys and output_keys):
        raise NeatGymError("its inputs and outputs must be distinct nodes.")
    links = [link for link in file.connections if link.enabled and link.target in nodes]
    # A node that the file omits is never computed, so it stays 0. That has no effect on a sum.
    source_keys = {*input_keys, *nodes}
    links = [
        link
        for link in links
        if link.source in source_keys or nodes[link.target].aggregation.name != "sum"
    ]
    for key in sorted({link.source for link in links} - source_keys):
        nodes[key] = _Node(key, "hidden", _Function("identity"), _Function("sum"), 0.0, 1.0)
    depths, hidden_keys = _assign_depths(file, nodes, links)

    # An output that became a hidden node is copied to its output by a link of weight 1.
    innovations = InnovationTracker.from_sizes(len(input_keys), len(output_keys))
    hidden_ids = dict(
        zip(hidden_keys, innovations.reserve_ids(len(hidden_keys)).tolist(), strict=True)
    )
    weights: defaultdict[tuple[int, int], float] = defaultdict(float)
    for key in output_keys:
        if key in hidden_ids:
            weights[hidden_ids[key], node_ids[key]] = 1.0
    output_ids = [node_ids[key] for key in output_keys]
    node_ids |= hidden_ids
    # A node's response multiplies its aggregate: one term of a product, or each term of any other.
    scaled_products = set()
    for link in links:
        response = 1.0 if link.target in scaled_products else nodes[link.target].response
        if nodes[link.target].aggregation.name == "product":
            scaled_products.add(link.target)
        weights[node_ids[link.source], node_ids[link.target]] += link.weight * response

    identity = get_activation_code("identity")
    genes = {
        node_id: GeneValues(node_id, NODE, node_id, 0.0, OUTPUT_DEPTH, identity)
        for node_id in output_ids
    }
    for key, node in nodes.items():
        is_empty_product = node.aggregation.name == "product" and key not in scaled_products
        genes[node_ids[key]] = GeneValues(
            innovation=node_ids[key],
            source=NODE,
            target=node_ids[key],
            weight=node.bias + node.response - 1 if is_empty_product else node.bias,
            depth=depths[key],
            activation=_convert_activation(node),
            aggregation=_convert_aggregation(node),
        )
    for (source, target), weight in weights.items():
        (link_id,) = innovations.get_link_ids(np.array([source]), np.array([target]))
        genes[link_id] = GeneValues(link_id, source, target, weight)
    return create_genome(len(input_keys), len(output_keys), genes.values())


def _assign_depths(
    file: _NetworkFile, nodes: dict[int, _Node], links: list[_Connection]
) -> tuple[dict[int, float], list[int]]:
    """Return the depth of each of `nodes`, and the keys of those that become hidden nodes.

    A genome's outputs are evaluated last, so an output that must be evaluated earlier becomes a
    hidden node.
    """
    output_keys = file.topology.output_keys
    node_links = [link for link in links if link.source in nodes]
    if file.network_type == "recurrent":
        # neat-python delays every link between nodes. A genome delays only the links that lead to
        # no greater depth, so if a hidden node has outgoing links, all nodes need the same depth.
        depths = dict.fromkeys(nodes, _RECURRENT_DEPTH)
        has_hidden_source = any(link.source not in output_keys for link in node_links)
        early_keys = set(output_keys) if has_hidden_source else set()
    else:
        depths = _compute_feedforward_depths(nodes, node_links)
        early_keys = {link.source for link in node_links}
    hidden_keys = [key for key in nodes if key in early_keys or key not in output_keys]
    depths |= dict.fromkeys(nodes.keys() - set(hidden_keys), OUTPUT_DEPTH)
    return depths, hidden_keys


def _compute_feedforward_depths(
    nodes: dict[int, _Node], links: list[_Connection]
) -> dict[int, float]:
    """Return each node's layer in a topological order, scaled to lie between 0 and 1."""
    sources: dict[int, list[int]] = {key: [] for key in nodes}
    for link in links:
        sources[link.target].append(link.source)
    layers: dict[int, int] = {}
    try:
        for key in TopologicalSorter(sources).static_order():
            layers[key] = 1 + max((layers[source] for source in sources[key]), default=0)
    except CycleError:
        raise NeatGymError("it is feedforward, but has a cycle. Export it as recurrent.") from None
    layer_count = 1 + max(layers.values(), default=0)
    return {key: layer / layer_count for key, layer in layers.items()}


def _convert_aggregation(node: _Node) -> int:
    """Return the aggregation code of `node`, whose weights are multiplied by its response."""
    name = node.aggregation.name
    if node.aggregation.custom or name not in AGGREGATIONS:
        raise NeatGymError(
            f"its node {node.id} has the aggregation {name!r}, but only neat-python's own "
            f"{', '.join(AGGREGATIONS)} are supported. Evolve it with those aggregation_options."
        )
    if node.response < 0:
        name = {"max": "min", "min": "max"}.get(name, name)
    return AGGREGATIONS.index(name)


def _convert_activation(node: _Node) -> int:
    """Return the activation code of `node`, or raise `NeatGymError` if it is unsupported."""
    name = node.activation.name
    if not node.activation.custom:
        return get_activation_code(NAME_TRANSLATIONS.get(name, name))
    if name not in NAMES[len(BUILT_IN) :]:
        hint = "Rename that function, export again, and" if name in BUILT_IN else "First"
        raise NeatGymError(
            f"its node {node.id} has the custom activation {name!r}. {hint} call "
            "neat_gym.register_activation with that name and the function."
        )
    return get_activation_code(name)
