"""A large table that grows only at its end, and is saved as blocks that are each written once."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from neat_gym.errors import NeatGymError, read_file
from neat_gym.storage.files import translate_write_errors, write_atomically
from neat_gym.storage.schemas.shared import Schema

_BLOCK_MEGABYTES = 4
_DTYPE = np.dtype("<f4")
_MIN_CAPACITY = 4


class BlockManifest(Schema):
    """What a checkpoint stores for an `AppendOnlyArray`. `blocks` has each block file's SHA-256."""

    width: Annotated[int, Meta(ge=1, le=100_000)]
    capacity: Annotated[int, Meta(ge=_MIN_CAPACITY, le=10_000_000)]
    dropped: Annotated[int, Meta(ge=0)]
    blocks: list[Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]]


@dataclass
class _Buffer:
    """Memory that an array shares with its successors, each of which has its own row count.

    Attributes:
        digests: The SHA-256 of each block that has been saved, by its (start, end) rows.
    """

    array: np.ndarray
    digests: dict[tuple[int, int], str] = field(default_factory=dict)

    @classmethod
    def allocate(cls, capacity: int, width: int) -> _Buffer:
        return cls(np.zeros((capacity, width), _DTYPE))


class AppendOnlyArray:
    """Rows of float32 values. Appending returns a new array, and leaves this one unchanged.

    The successors of one array share memory, so only one of them may be kept.

    Attributes:
        rows: The rows that are kept, of shape (rows, width).
        dropped_count: The number of older rows that were dropped to make room.
        total_count: The number of rows that were ever appended.
    """

    def __init__(self, buffer: _Buffer, dropped_count: int, row_count: int) -> None:
        self._buffer = buffer
        self.rows = buffer.array[:row_count]
        self.dropped_count = dropped_count
        self.total_count = dropped_count + row_count

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the rows, and not the unused capacity."""
        return _restore_array, (self.rows, len(self._buffer.array), self.dropped_count)

    @classmethod
    def allocate(cls, width: int, max_rows: int, max_megabytes: int) -> AppendOnlyArray:
        """Return an empty array for rows of `width` values, within both limits."""
        # While old rows are dropped, a full array and its newer half are both in memory.
        fitting_rows = int(max_megabytes * 1e6 / 1.5) // (width * _DTYPE.itemsize)
        capacity = max(_MIN_CAPACITY, min(max_rows, fitting_rows))
        return cls(_Buffer.allocate(capacity, width), dropped_count=0, row_count=0)

    def append_rows(self, new_rows: np.ndarray) -> AppendOnlyArray:
        """Return an array with `new_rows` added. If they do not fit, it keeps the newest half."""
        buffer = self._buffer
        capacity, width = buffer.array.shape
        kept_count = len(self.rows)
        total_count = self.total_count + len(new_rows)
        if kept_count + len(new_rows) > capacity:
            new_rows = new_rows[-(capacity // 2) :]
            kept_count = capacity // 2 - len(new_rows)
            buffer = _Buffer.allocate(capacity, width)
            buffer.array[:kept_count] = self.rows[len(self.rows) - kept_count :]
        row_count = kept_count + len(new_rows)
        buffer.array[kept_count:row_count] = new_rows
        return AppendOnlyArray(buffer, total_count - row_count, row_count)

    def save(self, directory: Path) -> BlockManifest:
        """Write the blocks that `directory` lacks, and return the manifest of all blocks."""
        capacity, width = self._buffer.array.shape
        rows_per_block = (_BLOCK_MEGABYTES << 20) // (width * _DTYPE.itemsize)
        cached_digests = self._buffer.digests
        digests = []
        for index, start in enumerate(range(0, len(self.rows), rows_per_block)):
            block = self.rows[start : start + rows_per_block]
            span = (start, start + len(block))
            if span not in cached_digests:
                cached_digests[span] = hashlib.sha256(block).hexdigest()
            digests.append(cached_digests[span])
            path = directory / _format_block_name(index, cached_digests[span])
            if not path.exists():
                write_atomically(path, block.tobytes())
        return BlockManifest(
            width=width, capacity=capacity, dropped=self.dropped_count, blocks=digests
        )

    @classmethod
    def load(cls, manifest: BlockManifest, directory: Path) -> AppendOnlyArray:
        """Read the blocks of `manifest` from `directory`, and verify their checksums."""
        buffer = _Buffer.allocate(manifest.capacity, manifest.width)
        row_count = 0
        for index, digest in enumerate(manifest.blocks):
            path = directory / _format_block_name(index, digest)
            if not path.exists():
                raise NeatGymError(f"{path} is missing. Copy the whole run directory.")
            with read_file(path, "block of steps", _BLOCK_MEGABYTES) as content:
                if hashlib.sha256(content).hexdigest() != digest:
                    raise NeatGymError("it was damaged after it was written. Copy it again.")
                block = np.frombuffer(content, _DTYPE).reshape(-1, manifest.width)
                buffer.array[row_count : row_count + len(block)] = block
            buffer.digests[row_count, row_count + len(block)] = digest
            row_count += len(block)
        return cls(buffer, manifest.dropped, row_count)


def remove_unused_blocks(directory: Path, manifests: list[BlockManifest]) -> None:
    """Delete the block files, and their temporary files, that none of `manifests` lists."""
    used_names = {
        _format_block_name(index, digest)
        for manifest in manifests
        for index, digest in enumerate(manifest.blocks)
    }
    with translate_write_errors(directory):
        for path in [*directory.glob("*.f32"), *directory.glob(".*.f32.*.part")]:
            if path.name not in used_names:
                path.unlink()


def _restore_array(rows: np.ndarray, capacity: int, dropped_count: int) -> AppendOnlyArray:
    buffer = _Buffer.allocate(capacity, rows.shape[1])
    return AppendOnlyArray(buffer, dropped_count, row_count=0).append_rows(rows)


def _format_block_name(index: int, digest: str) -> str:
    return f"{index}-{digest[:16]}.f32"
