"""A corrupted file either raises one clear error or is safe to use."""

import io
import json
import re
import zipfile
from functools import reduce
from operator import getitem

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stored_files import CHECKPOINT_FILE, copy_edited_checkpoint
from toy_envs import ComparisonEnv

from neat_gym import NeatAgent, NeatGymError, record_demonstrations
from neat_gym.storage.formats import FileFormat
from neat_gym.storage.recipe import read_recipe

VALUES = st.sampled_from(
    [None, True, -1, 0, 1, 3, 2**31 - 1, 2**40, 0.5, -1e38, "", "afterstates", [], {}]
)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    agent = NeatAgent(
        "CartPole-v1",
        seed=0,
        workers=1,
        run_dir=directory,
        recurrent=True,
        add_node_rate=1,
        add_link_rate=1,
        initial_nodes=1,
    )
    agent.learn(generations=3, target=None)
    record_demonstrations(ComparisonEnv, lambda _: 0, 2).save(directory / "demonstrations.npz")
    return directory


def assert_error_names_file(error, file_name):
    assert re.search(rf"{file_name} is (not|nested) \w+", str(error))


def list_paths(value, path=()):
    """Return the sequence of keys that leads to each nested item of `value`."""
    if not isinstance(value, dict | list):
        return []
    paths = []
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        paths += [(*path, key), *list_paths(child, (*path, key))]
    return paths


@settings(max_examples=150)
@given(data=st.data())
def test_champion_with_any_value_changed(run_directory, data):
    content = json.loads((run_directory / "champion.json").read_text())
    *path, key = data.draw(st.sampled_from(list_paths(content)))
    reduce(getitem, path, content)[key] = data.draw(VALUES)
    (run_directory / "changed.json").write_text(json.dumps(content))
    try:
        agent = NeatAgent.load(run_directory / "changed.json")
    except NeatGymError as error:
        assert_error_names_file(error, "changed.json")
    else:
        assert agent.predict([0, 0.1, 0, 0])[0].size == 1


@pytest.mark.parametrize(
    ("file_name", "open_file"),
    [
        ("champion.json", NeatAgent.load),
        (CHECKPOINT_FILE, lambda path: NeatAgent.resume(path.parent)),
        ("config.toml", read_recipe),
        ("demonstrations.npz", lambda path: NeatAgent(ComparisonEnv, demonstrations=path)),
    ],
)
@pytest.mark.filterwarnings("ignore:The demonstrations")
@given(data=st.data())
def test_file_that_is_truncated_or_has_a_byte_changed(run_directory, file_name, open_file, data):
    content = (run_directory / file_name).read_bytes()
    offset = data.draw(st.integers(0, len(content) - 1))
    suffix = data.draw(st.sampled_from([b"", content[offset + 1 :]]))
    path = run_directory / "changed" / file_name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content[:offset] + data.draw(st.binary(max_size=1)) + suffix)
    try:
        open_file(path)
    except NeatGymError as error:
        assert_error_names_file(error, file_name)


@settings(max_examples=30)
@given(data=st.data())
def test_checkpoint_with_a_gene_changed_and_a_matching_checksum(
    run_directory, tmp_path_factory, data
):
    def change_gene(raw):
        genomes = raw["state"]["generation"]["offspring"]["genomes"]
        genes = np.load(io.BytesIO(genomes["genes"]))
        field = data.draw(st.sampled_from(["innovation", "source", "target"]))
        position = data.draw(st.integers(0, len(genes) - 1))
        genes[field][position] = data.draw(st.integers(-2, 60) | st.just(2**31 - 1))
        buffer = io.BytesIO()
        np.save(buffer, genes)
        genomes["genes"] = buffer.getvalue()

    directory = tmp_path_factory.mktemp("edited")
    copy_edited_checkpoint(run_directory, directory, change_gene)
    try:
        agent = NeatAgent.resume(directory, workers=1)
    except NeatGymError as error:
        assert_error_names_file(error, CHECKPOINT_FILE)
    else:
        agent.learn(generations=2, target=None)
        assert NeatAgent.resume(directory).generation == 5


@pytest.mark.parametrize(
    ("path", "changes", "message"),
    [
        ("generation.innovations", {"next_id": 0}, "do not fit together"),
        ("generation", {"extra": 1}, r"`extra` is unknown, at `\$.state.generation`"),
        (
            "generation",
            {"index": "3"},
            r"Expected `int`, got `str` - at `\$.state.generation.index",
        ),
        ("generation.offspring", {"fitter_parents": 1}, r"Expected an array.*fitter_parents"),
        ("components.env_statistics.normalizer", {"average": 0}, "`average` is unknown"),
        ("components", {"env_statistics": 1}, "Expected `object`, got `int`"),
        ("steps", {"extra": 1}, "step counts must have the keys"),
    ],
)
def test_checkpoint_with_an_invalid_field_is_refused(
    run_directory, tmp_path, path, changes, message
):
    def change_fields(raw):
        reduce(getitem, path.split("."), raw["state"]).update(changes)

    copy_edited_checkpoint(run_directory, tmp_path, change_fields)
    with pytest.raises(NeatGymError, match=message) as error:
        NeatAgent.resume(tmp_path)
    assert_error_names_file(error.value, CHECKPOINT_FILE)


@pytest.mark.parametrize("key", ["seed", "genealogy"], ids=["required", "with default"])
def test_checkpoint_with_a_missing_field_is_refused(run_directory, tmp_path, key):
    copy_edited_checkpoint(run_directory, tmp_path, lambda raw: raw["state"]["generation"].pop(key))
    with pytest.raises(NeatGymError, match=rf"`{key}`.*at `\$.state.generation`"):
        NeatAgent.resume(tmp_path)


def test_checkpoint_of_a_newer_version_is_refused(run_directory, tmp_path):
    envelope = msgspec.msgpack.decode((run_directory / CHECKPOINT_FILE).read_bytes())
    envelope |= {"format_version": 99, "content": {"another": "shape"}}
    (tmp_path / CHECKPOINT_FILE).write_bytes(msgspec.msgpack.encode(envelope))
    with pytest.raises(NeatGymError, match="Upgrade"):
        NeatAgent.resume(tmp_path)


def test_demonstrations_that_unpack_beyond_the_size_limit_are_refused(tmp_path, monkeypatch):
    small_format = FileFormat("file", max_megabytes=1)
    monkeypatch.setattr("neat_gym.storage.demonstrations.DEMONSTRATIONS", small_format)
    with zipfile.ZipFile(tmp_path / "large.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("actions.npy", bytes(2 << 20))
    with pytest.raises(NeatGymError, match="unpacks to more"):
        NeatAgent(ComparisonEnv, demonstrations=tmp_path / "large.npz")
