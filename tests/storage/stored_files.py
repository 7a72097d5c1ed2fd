"""Reading and editing checkpoints as raw data."""

import hashlib
import io
from itertools import product

import msgspec
import numpy as np

from neat_gym.storage.migrations.version_4 import RENAMED_KEYS
from neat_gym.storage.migrations.version_5 import REMOVED_COMPONENTS

CHECKPOINT_FILE = "checkpoint.msgpack"


def read_raw_checkpoint(path):
    return msgspec.msgpack.decode(msgspec.msgpack.decode(path.read_bytes())["content"])


def copy_edited_checkpoint(source_directory, destination_directory, edit):
    """Copy a checkpoint with `edit` applied to its raw content, and with a matching checksum."""
    envelope = msgspec.msgpack.decode((source_directory / CHECKPOINT_FILE).read_bytes())
    raw = msgspec.msgpack.decode(envelope["content"])
    edit(raw)
    envelope["content"] = msgspec.msgpack.encode(raw)
    envelope["sha256"] = hashlib.sha256(envelope["content"]).hexdigest()
    destination_directory.mkdir(exist_ok=True)
    (destination_directory / CHECKPOINT_FILE).write_bytes(msgspec.msgpack.encode(envelope))


def flatten_values(raw, path=""):
    """Return each leaf of `raw` by its dotted path, in a form in which NaN equals NaN."""
    if isinstance(raw, bytes):
        array = np.load(io.BytesIO(raw))
        columns = {f"{path}.{name}": array[name] for name in array.dtype.names or ()}
        return {
            column_path: (column.dtype, column.shape, column.tobytes())
            for column_path, column in (columns or {path: array}).items()
        }
    if not isinstance(raw, dict | list):
        return {path: repr(raw)}
    leaves = {}
    for key, child in raw.items() if isinstance(raw, dict) else enumerate(raw):
        leaves |= flatten_values(child, f"{path}.{key}")
    return leaves


def is_td3_state(path):
    """Return whether the dotted `path` is in a component that version 5 removes."""
    return any(f".components.{key}." in path for key in REMOVED_COMPONENTS)


def find_current_values(values, old_path):
    """Return the `values` at each path that the renamed keys of version 4 could give `old_path`."""
    options = [_KEY_OPTIONS.get(key, [key]) for key in old_path.split(".")]
    return [values[path] for path in map(".".join, product(*options)) if path in values]


_KEY_OPTIONS = {}
for new_names in RENAMED_KEYS.values():
    for old_name, new_name in new_names.items():
        _KEY_OPTIONS.setdefault(old_name, [old_name]).append(new_name)
