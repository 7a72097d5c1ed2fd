"""The champion file: one JSON document that is enough to run the policy."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from neat_gym.config import Config
from neat_gym.envs.source.source import EnvName
from neat_gym.errors import NeatGymError
from neat_gym.policy.policy import Policy, PolicyMember
from neat_gym.policy.spec import PolicySpec
from neat_gym.storage.files import CHAMPION_FILE, PathLike, resolve_run_file
from neat_gym.storage.formats import CHAMPION
from neat_gym.storage.network import (
    decode_genome,
    decode_json,
    encode_genome,
    encode_json,
    get_formulas,
    register_formulas,
)
from neat_gym.storage.schemas import champion as schema


@dataclass(frozen=True, eq=False)
class SavedChampion:
    """The content of a champion file: a policy, and the env, settings and run that produced it."""

    policy: Policy
    env: EnvName
    config: Config
    provenance: schema.Provenance


def save_champion(path: PathLike, champion: SavedChampion) -> None:
    """Write `champion` to the file `path`."""
    CHAMPION.write(path, encode_champion(champion))


def load_champion(path: PathLike) -> SavedChampion:
    """Read and validate a champion file, or a run directory's. Nothing it names is imported."""
    with CHAMPION.read(resolve_run_file(path, CHAMPION_FILE)) as content:
        return decode_champion(content)


def encode_champion(champion: SavedChampion) -> bytes:
    """Return the bytes of the file for `champion`."""
    policy = champion.policy
    genomes = [policy.genome, *(member.policy.genome for member in policy.members)]
    gene_codes = np.concatenate([genome.genes["activation"] for genome in genomes])
    file = schema.ChampionFile(
        format=CHAMPION.format_id,
        format_version=CHAMPION.version,
        env=msgspec.convert(msgspec.to_builtins(champion.env), schema.Env),
        training=champion.provenance,
        settings=msgspec.to_builtins(champion.config.as_dict()),
        codec=_encode_spec(policy.spec),
        network=encode_genome(policy.genome),
        members=[
            schema.Member(
                players=list(member.players),
                weight=member.weight,
                codec=_encode_spec(member.policy.spec),
                network=encode_genome(member.policy.genome),
            )
            for member in policy.members
        ],
        activations=get_formulas([*champion.config.activation_codes, *gene_codes.tolist()]),
    )
    return encode_json(file)


def decode_champion(content: bytes) -> SavedChampion:
    """Parse and validate the bytes of a champion file."""
    file = decode_json(content, CHAMPION, schema.ChampionFile)
    register_formulas(file.activations)
    config = Config(**file.settings)
    members = tuple(
        PolicyMember(_decode_policy(member), member.weight, tuple(member.players))
        for member in file.members
    )
    policy = replace(_decode_policy(file), members=members)
    policy.check_invariants(recurrent=config.recurrent)
    env = msgspec.convert(file.env, EnvName, from_attributes=True)
    return SavedChampion(policy=policy, env=env, config=config, provenance=file.training)


def is_champion_source(source: Any) -> bool:
    """Return whether `source` is meant for `resolve_champion`, as opposed to a player's name."""
    if isinstance(source, str):
        return source.lower().endswith(".json") or Path(source, CHAMPION_FILE).is_file()
    return isinstance(source, os.PathLike | SavedChampion) or hasattr(source, "saved_champion")


def resolve_champion(source: Any) -> SavedChampion:
    """Return the champion of `source`: an agent, an elite, a champion file or a run directory."""
    if isinstance(source, SavedChampion):
        return source
    if hasattr(source, "saved_champion"):
        return source.saved_champion()
    if not isinstance(source, str | os.PathLike):
        raise NeatGymError(f"A champion is an agent or the path of its file, not {source!r}.")
    return load_champion(source)


def _encode_spec(spec: PolicySpec) -> schema.Codec:
    return schema.Codec(
        mean=spec.mean.tolist(),
        scale=spec.scale.tolist(),
        name=spec.architecture,
        observation_space=spec.observation_space,
        action_space=spec.action_space,
        unit_range=spec.unit_range,
        sight=spec.image_spec,
    )


def _decode_policy(stored: schema.ChampionFile | schema.Member) -> Policy:
    spec = PolicySpec(
        observation_space=stored.codec.observation_space,
        action_space=stored.codec.action_space,
        unit_range=stored.codec.unit_range,
        mean=np.array(stored.codec.mean),
        scale=np.array(stored.codec.scale),
        architecture=stored.codec.name,
        image_spec=stored.codec.sight,
    )
    return Policy(decode_genome(stored.network), spec)
