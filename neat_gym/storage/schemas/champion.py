"""The schemas of a champion file and of a network file. docs/formats.md describes the keys."""

from typing import Annotated, Any

from msgspec import Meta

from neat_gym.activations.formula import Operation
from neat_gym.config.fields import Aggregation
from neat_gym.nn.genomes import Role
from neat_gym.policy.image_spec import ImageSpec
from neat_gym.policy.spaces import SpaceSpec
from neat_gym.storage.schemas.shared import Header, Schema

type GeneId = Annotated[int, Meta(ge=0, lt=2**31)]
type LayerSize = Annotated[int, Meta(ge=1, le=50_000_000)]
type Float32 = Annotated[float, Meta(ge=-3e38, le=3e38)]
type Formulas = dict[str, tuple[Operation, ...]]
"""The formula of each user-defined activation, by name."""


class Env(Schema):
    label: str
    id: str | None
    kwargs: dict[str, Any]
    inputs: list[str]
    outputs: list[str]


class Score(Schema):
    """Returns on the real env, which `evaluate(len(returns), seed)` reproduces. None is NaN."""

    seed: int
    mean: float | None
    returns: list[float | None]


class Provenance(Schema):
    """The run that produced a champion."""

    seed: Annotated[int, Meta(ge=0)]
    generations: int
    timesteps: int
    score: Score | None


class Codec(Schema):
    """A `PolicySpec`. `name` is its architecture, and `sight` its image spec."""

    mean: list[float]
    scale: list[float]
    name: str
    observation_space: SpaceSpec
    action_space: SpaceSpec
    unit_range: bool
    sight: ImageSpec | None


class Node(Schema, omit_defaults=True):
    id: GeneId
    depth: Float32
    bias: Float32
    activation: str
    aggregation: Aggregation = "sum"
    role: Role = "free"


class Link(Schema, omit_defaults=True):
    innovation: GeneId
    source: GeneId
    target: GeneId
    weight: Float32
    enabled: bool
    role: Role = "free"


class Network(Schema):
    inputs: LayerSize
    outputs: LayerSize
    nodes: list[Node]
    links: list[Link]


class Member(Schema):
    """One network of a champion that has several roles or a mixed strategy."""

    players: list[str]
    weight: float
    codec: Codec
    network: Network


class ChampionFile(Header, forbid_unknown_fields=True):
    env: Env
    training: Provenance
    settings: dict[str, Any]
    codec: Codec
    network: Network
    members: list[Member]
    activations: Formulas


class NetworkFile(Header, forbid_unknown_fields=True):
    network: Network
    activations: Formulas
