"""Episode seeds, in disjoint ranges, so that no champion is tested on a training episode."""

from enum import IntEnum

import numpy as np

_STREAM_SIZE = 2**29  # Four streams fit the 31 bits that some simulators allow.
_MAX_SEED_COUNT = 2**20


class SeedStream(IntEnum):
    """A range of seeds that is reserved for one use."""

    EVALUATION = 0
    TRAINING = 1
    SELECTION = 2
    FINAL_TEST = 3


def get_episode_seeds(stream: SeedStream, run_seed: int, count: int, draw: int = 0) -> range:
    """Return `count` consecutive seeds of `stream`, starting at a pseudorandom offset.

    `run_seed` and `draw` determine the offset, so a larger `count` extends a smaller one.
    """
    offset = int(np.random.SeedSequence([run_seed, stream, draw]).generate_state(1)[0])
    first_seed = stream * _STREAM_SIZE + offset % (_STREAM_SIZE - _MAX_SEED_COUNT)
    return range(first_seed, first_seed + count)
