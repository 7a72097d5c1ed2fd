"""The network file. A champion file holds its networks in the same form."""

from collections.abc import Iterable

import msgspec

from neat_gym.activations.registry import (
    BUILT_IN,
    ActivationDefinition,
    get_activation_code,
    get_activation_definitions,
    register_definitions,
)
from neat_gym.config.fields import AGGREGATIONS
from neat_gym.nn.genomes import NODE, ROLES, GeneValues, Genomes, create_genome
from neat_gym.nn.inference import BaseNetwork
from neat_gym.nn.invariants import check_genomes
from neat_gym.storage.files import NETWORK_FILE, PathLike, resolve_run_file
from neat_gym.storage.formats import NETWORK, FileFormat
from neat_gym.storage.schemas import champion as schema
from neat_gym.storage.schemas.shared import Header


def save_network(path: PathLike, genome: Genomes) -> None:
    """Write the single `genome` as a network file."""
    file = schema.NetworkFile(
        format=NETWORK.format_id,
        format_version=NETWORK.version,
        network=encode_genome(genome),
        activations=get_formulas(genome.genes["activation"]),
    )
    NETWORK.write(path, encode_json(file))


def load_network(path: PathLike) -> Genomes:
    """Read and validate the genome of a network file, or of a population's run directory."""
    with NETWORK.read(resolve_run_file(path, NETWORK_FILE)) as content:
        file = decode_json(content, NETWORK, schema.NetworkFile)
        register_formulas(file.activations)
        genome = decode_genome(file.network)
        check_genomes(genome, recurrent=True)
        return genome


def encode_json(file: Header) -> bytes:
    """Return `file` as indented JSON."""
    return msgspec.json.format(msgspec.json.encode(file), indent=1) + b"\n"


def decode_json[File: Header](content: bytes, file_format: FileFormat, cls: type[File]) -> File:
    """Parse the JSON `content`, migrate it to the current `file_format`, and return a `cls`."""
    raw = msgspec.json.decode(content.decode("utf-8-sig"))
    header = msgspec.convert(raw, Header)
    file_format.check_header(header)
    return msgspec.convert(file_format.migrate(raw, header.format_version), cls)


def get_formulas(activation_codes: Iterable[int]) -> schema.Formulas:
    """Return the formulas of the user-defined activations among `activation_codes`."""
    definitions = get_activation_definitions(activation_codes)
    return {definition.name: definition.formula for definition in definitions}


def register_formulas(formulas: schema.Formulas) -> None:
    """Register a file's activations. Its nodes refer to them by name, so the codes are unused."""
    register_definitions(
        ActivationDefinition(len(BUILT_IN), name, formula) for name, formula in formulas.items()
    )


def encode_genome(genome: Genomes) -> schema.Network:
    """Convert the single `genome` to lists of nodes and links."""
    network = BaseNetwork.from_genome(genome)
    return schema.Network(
        inputs=genome.n_inputs,
        outputs=genome.n_outputs,
        nodes=msgspec.convert(network.nodes, list[schema.Node], from_attributes=True),
        links=msgspec.convert(network.links, list[schema.Link], from_attributes=True),
    )


def decode_genome(network: schema.Network) -> Genomes:
    """Convert `network` to a genome, which still needs `check_genomes`."""
    nodes = [
        GeneValues(
            innovation=node.id,
            source=NODE,
            target=node.id,
            weight=node.bias,
            depth=node.depth,
            activation=get_activation_code(node.activation),
            aggregation=AGGREGATIONS.index(node.aggregation),
            role=ROLES.index(node.role),
        )
        for node in network.nodes
    ]
    links = [
        GeneValues(
            innovation=link.innovation,
            source=link.source,
            target=link.target,
            weight=link.weight,
            enabled=link.enabled,
            role=ROLES.index(link.role),
        )
        for link in network.links
    ]
    return create_genome(network.inputs, network.outputs, nodes + links)
