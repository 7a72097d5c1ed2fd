"""Checkpoints and archives: dataclasses as checksummed MessagePack.

The stored keys are the dataclasses' field names, and arrays are in NumPy's .npy format.
"""

import hashlib
import io
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from msgspec import convert, field, msgpack
from numpy.lib.recfunctions import repack_fields

from neat_gym.activations.registry import (
    ActivationDefinition,
    get_activation_definitions,
    register_definitions,
)
from neat_gym.config import Config
from neat_gym.errors import NeatGymError
from neat_gym.nn.genomes import GENE, Genomes
from neat_gym.storage.append_only_array import AppendOnlyArray, BlockManifest, remove_unused_blocks
from neat_gym.storage.files import PathLike, get_file_signature
from neat_gym.storage.formats import CHECKPOINT, FileFormat
from neat_gym.storage.schemas.shared import Header


class Envelope(Header):
    """The top level of the file.

    Attributes:
        sha256: The checksum of `content`.
        content: The stored dataclass, as MessagePack.
        activations: The user-defined activations, with the codes by which the genes refer to them.
    """

    sha256: str
    content: bytes
    activations: list[ActivationDefinition] = field(default_factory=list)


class CheckpointContent(Protocol):
    """A dataclass that a checkpoint can be read into."""

    def check(self, blocks_directory: Path, /) -> None:
        """Raise `NeatGymError` if the content is inconsistent."""


def save_checkpoint(path: PathLike, value: object, file_format: FileFormat = CHECKPOINT) -> None:
    """Write the dataclass `value`. Each `AppendOnlyArray` in it goes to files beside `path`."""
    blocks_directory = _get_blocks_directory(path)
    manifests: list[BlockManifest] = []
    activation_codes = set(Config(**getattr(value, "settings", {})).activation_codes)

    def encode_custom_type(item: Any) -> Any:
        if isinstance(item, AppendOnlyArray):
            manifests.append(item.save(blocks_directory))
            return manifests[-1]
        if isinstance(item, np.generic):
            return item.item()
        if item.dtype == GENE:
            activation_codes.update(np.bincount(item["activation"]).nonzero()[0].tolist())
        return _encode_array(item)

    content = msgpack.encode(value, enc_hook=encode_custom_type)
    envelope = Envelope(
        format=file_format.format_id,
        format_version=file_format.version,
        sha256=hashlib.sha256(content).hexdigest(),
        content=content,
        activations=get_activation_definitions(activation_codes),
    )
    file_format.write(path, msgpack.encode(envelope))
    remove_unused_blocks(blocks_directory, manifests)


def load_checkpoint[Content: CheckpointContent](
    path: PathLike, cls: type[Content], file_format: FileFormat = CHECKPOINT
) -> Content:
    """Read, migrate and validate the file at `path`, and return it as a `cls`.

    A live run may save meanwhile, and delete blocks of the earlier file. It is then read again.
    """
    while True:
        signature = get_file_signature(path)
        try:
            return _read_checkpoint(path, cls, file_format)
        except NeatGymError:
            if get_file_signature(path) == signature:
                raise


def decode_dataclass[Value](raw: Any, cls: type[Value], blocks_directory: Path = Path()) -> Value:
    """Convert `raw` data to a `cls`, reading any `AppendOnlyArray` from `blocks_directory`."""

    def decode_custom_type(custom_type: type, item: Any) -> Any:
        if custom_type is AppendOnlyArray:
            return AppendOnlyArray.load(convert(item, BlockManifest), blocks_directory)
        return _decode_array(item)

    value = convert(raw, cls, dec_hook=decode_custom_type)
    _check_keys(raw, value, location="$")
    return value


def _read_checkpoint[Content: CheckpointContent](
    path: PathLike, cls: type[Content], file_format: FileFormat
) -> Content:
    with file_format.read(path) as file_bytes:
        file_format.check_header(msgpack.decode(file_bytes, type=Header))
        envelope = msgpack.decode(file_bytes, type=Envelope)
        if envelope.sha256 != hashlib.sha256(envelope.content).hexdigest():
            raise NeatGymError("it was damaged after it was written. Copy it again.")
        raw = file_format.migrate(msgpack.decode(envelope.content), envelope.format_version)
        if envelope.activations:
            _remap_activation_codes(raw, register_definitions(envelope.activations))
        content = decode_dataclass(raw, cls)
        content.check(_get_blocks_directory(path))
        return content


def _check_keys(raw: Any, value: Any, location: str) -> None:
    """Raise `NeatGymError` unless each of our dataclasses in `value` has exactly the keys of `raw`.

    msgspec would drop an unknown key, and give a missing one its default. A user's dataclass keeps
    that tolerance, since it has no migrations.
    """
    if isinstance(value, list | tuple) and isinstance(raw, list | tuple):
        children = list(zip(range(len(raw)), raw, value, strict=False))
    elif isinstance(value, dict):
        children = list(zip(raw, raw.values(), value.values(), strict=False))
    elif is_dataclass(value) and type(value).__module__.startswith("neat_gym."):
        cls: type = type(value)
        names = _get_field_names(cls)
        if raw.keys() != names:
            name = min(map(str, raw.keys() ^ names))
            problem = "is missing" if name in names else "is unknown"
            raise NeatGymError(f"the field `{name}` {problem}, at `{location}`.")
        children = [(name, raw_child, getattr(value, name)) for name, raw_child in raw.items()]
    else:
        return
    for key, raw_child, child in children:
        if isinstance(raw_child, dict | list):
            _check_keys(raw_child, child, f"{location}.{key}")


@cache
def _get_field_names(cls: type) -> frozenset[str]:
    return frozenset(dataclass_field.name for dataclass_field in fields(cls))


def _remap_activation_codes(raw: Any, codes: np.ndarray) -> None:
    """Replace each gene's stored activation code c in `raw` by `codes[c]`, this process's code."""
    if isinstance(raw, list):
        for child in raw:
            _remap_activation_codes(child, codes)
    elif isinstance(raw, dict) and raw.keys() == _get_field_names(Genomes):
        genes = _decode_array(raw["genes"]).astype(GENE)
        genes["activation"] = codes[genes["activation"]]
        raw["genes"] = _encode_array(genes)
    elif isinstance(raw, dict):
        for child in raw.values():
            _remap_activation_codes(child, codes)


def _get_blocks_directory(path: PathLike) -> Path:
    return Path(path).with_suffix(".blocks")


def _encode_array(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    # The padding in a gene is uninitialized memory, so it stays out of the file.
    np.lib.format.write_array(buffer, repack_fields(array), allow_pickle=False)
    return buffer.getvalue()


def _decode_array(content: Any) -> np.ndarray:
    if not isinstance(content, bytes):
        raise ValueError(f"Expected an array as `bytes`, got `{type(content).__name__}`")
    array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    return array.astype(GENE) if array.dtype.names else array
