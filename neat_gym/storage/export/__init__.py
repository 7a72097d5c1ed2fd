"""Exporting a policy in formats that run without this package."""

from collections.abc import Callable
from pathlib import Path

from neat_gym.errors import NeatGymError
from neat_gym.storage.export.c_header import generate_c_header
from neat_gym.storage.export.description import PolicyDescription
from neat_gym.storage.export.python_module import generate_python_module
from neat_gym.storage.files import PathLike, write_atomically


def _generate_onnx_model(policy: PolicyDescription, name: str) -> bytes:
    # Imported on use, since it requires the `onnx` extra.
    from neat_gym.storage.export.onnx_model import generate_onnx_model

    return generate_onnx_model(policy)


EXPORTERS: dict[str, Callable[[PolicyDescription, str], bytes]] = {
    ".py": generate_python_module,
    ".onnx": _generate_onnx_model,
    ".h": generate_c_header,
}
"""By file suffix. An exporter takes the policy and the file's stem, and supports every actor."""


def export_policy(policy: PolicyDescription, path: PathLike) -> None:
    """Write `policy` to `path`, in the format that the suffix of `path` selects."""
    exporter = EXPORTERS.get(Path(path).suffix.lower())
    if exporter is None:
        raise NeatGymError(
            f"Cannot export to {path}: the name must end in {' or '.join(EXPORTERS)}."
        )
    write_atomically(path, exporter(policy, Path(path).stem))
