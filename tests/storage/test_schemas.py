"""A format cannot change without a new version, and a version exists only through a migration.

`schemas/` has a snapshot of the fields of each version of each format. After adding a migration,
run this file to write the new version's snapshot. It never overwrites one.
"""

from pathlib import Path

import pytest
from msgspec import inspect

from neat_gym import Config
from neat_gym.activations.registry import BUILT_IN
from neat_gym.experiments import Recipe, Trial
from neat_gym.nn.genomes import GENE
from neat_gym.storage import formats
from neat_gym.storage.append_only_array import AppendOnlyArray, BlockManifest
from neat_gym.storage.archive import ArchiveContent
from neat_gym.storage.checkpoint import Envelope
from neat_gym.storage.components import Component
from neat_gym.storage.demonstrations import Demonstrations
from neat_gym.storage.history import format_csv
from neat_gym.storage.schemas import champion, runs
from neat_gym.training.checkpoint import Checkpoint
from neat_gym.training.population_state import PopulationState

FORMAT_NAMES = [
    name for name, value in vars(formats).items() if isinstance(value, formats.FileFormat)
]


def describe_type(type_info, path, enclosing_classes=()):
    """Yield a line for each leaf value of a type, with the path that leads to it."""
    match type_info:
        case inspect.StructType() | inspect.DataclassType():
            if tag := getattr(type_info, "tag", None):
                path += f"<{tag}>"
            if type_info.cls in enclosing_classes:
                yield f"{path}: nested"
                return
            for field in type_info.fields:
                yield from describe_type(
                    field.type, f"{path}.{field.encode_name}", (*enclosing_classes, type_info.cls)
                )
        case inspect.UnionType():
            for option in type_info.types:
                yield from describe_type(option, path, enclosing_classes)
        case inspect.CollectionType():
            yield from describe_type(type_info.item_type, f"{path}[]", enclosing_classes)
        case inspect.DictType():
            yield from describe_type(type_info.value_type, f"{path}{{}}", enclosing_classes)
        case inspect.LiteralType():
            yield f"{path}: {' '.join(sorted(map(str, type_info.values)))}"
        case inspect.CustomType(cls=cls) if cls is AppendOnlyArray:
            yield from describe_type(inspect.type_info(BlockManifest), path)
        case _:
            yield f"{path}: {type(type_info).__name__.removesuffix('Type').lower()}"


def describe_classes(**classes):
    return [
        line
        for name, cls in classes.items()
        for line in describe_type(inspect.type_info(cls), name)
    ]


def describe_format(name):
    """Return the sorted lines of the snapshot that the live classes give for a format."""
    components = {
        key: cls
        for key, cls in Component.registry.items()
        if cls.__module__.startswith("neat_gym.")
    }
    lines_by_format = {
        "CHAMPION": lambda: describe_classes(file=champion.ChampionFile, settings=Config),
        "CHECKPOINT": lambda: [
            *describe_classes(file=Envelope, content=Checkpoint, settings=Config, **components),
            *(f"gene.{field}: {GENE[field]}" for field in GENE.names),
            *(f"gene.activation {code}: {activation}" for code, activation in enumerate(BUILT_IN)),
        ],
        "NETWORK": lambda: describe_classes(file=champion.NetworkFile),
        "POPULATION": lambda: describe_classes(
            file=Envelope, content=PopulationState, settings=Config
        ),
        "ARCHIVE": lambda: describe_classes(file=Envelope, content=ArchiveContent),
        "RECIPE": lambda: describe_classes(recipe=Recipe),
        "HISTORY": lambda: format_csv([], header=True).strip().split(","),
        "DEMONSTRATIONS": lambda: describe_classes(arrays=Demonstrations),
        "RUNS": lambda: describe_classes(header=runs.Header, trial=Trial),
    }
    return sorted(lines_by_format[name]())


def get_snapshot_path(name):
    version = getattr(formats, name).version
    return Path(__file__).with_name("schemas") / f"{name.lower()}-{version}.txt"


@pytest.mark.parametrize("name", FORMAT_NAMES)
def test_stored_fields_change_only_with_a_migration(name):
    assert describe_format(name) == get_snapshot_path(name).read_text().splitlines(), (
        f"The format has changed. Add a migration to {name} in storage/formats.py."
    )


def test_migrations_run_in_order_from_the_version_of_the_file():
    migrations = [lambda raw: raw.append(2), lambda raw: raw.append(3)]
    file_format = formats.FileFormat("list", max_megabytes=1, migrations=migrations)
    assert [file_format.migrate([], version) for version in (1, 2, 3)] == [[2, 3], [3], []]


if __name__ == "__main__":
    for format_name in FORMAT_NAMES:
        snapshot_path = get_snapshot_path(format_name)
        if not snapshot_path.exists():
            snapshot_path.write_text("".join(f"{line}\n" for line in describe_format(format_name)))
