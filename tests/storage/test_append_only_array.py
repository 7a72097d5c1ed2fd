import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from neat_gym.storage.append_only_array import AppendOnlyArray, remove_unused_blocks


@given(st.lists(st.integers(1, 30), max_size=12))
def test_array_holds_its_latest_rows_and_earlier_arrays_are_unchanged(batch_sizes):
    arrays = [AppendOnlyArray.allocate(width=1, max_rows=20, max_megabytes=1)]
    for batch_size in batch_sizes:
        arrays.append(
            arrays[-1].append_rows(arrays[-1].total_count + np.arange(batch_size)[:, None])
        )
    assert arrays[-1].total_count == sum(batch_sizes)
    for array in arrays:
        assert array.rows[:, 0].tolist() == list(range(array.dropped_count, array.total_count))
        assert min(array.total_count, 10) <= len(array.rows) <= 20


def test_array_and_its_successor_stay_within_the_memory_limit():
    array = AppendOnlyArray.allocate(width=100, max_rows=10**6, max_megabytes=3)
    successor = array
    while not successor.dropped_count:
        array = successor
        successor = array.append_rows(np.ones((50, 100)))
    assert 2.9e6 < array.rows.nbytes + successor.rows.nbytes <= 3e6


def test_full_blocks_are_written_once_and_unused_ones_are_deleted(tmp_path):
    rows = np.random.default_rng(0).random((2500, 1024), np.float32)
    array = AppendOnlyArray.allocate(width=1024, max_rows=10**4, max_megabytes=100)
    array = array.append_rows(rows[:1500])
    array.save(tmp_path)
    first_block_inode = next(tmp_path.glob("0-*")).stat().st_ino
    manifest = array.append_rows(rows[1500:]).save(tmp_path)
    remove_unused_blocks(tmp_path, [manifest])
    assert next(tmp_path.glob("0-*")).stat().st_ino == first_block_inode
    assert len(list(tmp_path.iterdir())) == 3
    assert np.array_equal(AppendOnlyArray.load(manifest, tmp_path).rows, rows)
