"""Locating the image in an observation space, and selecting its preprocessing.

Every encoding keeps different values distinct, including values outside the declared bounds.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np

from neat_gym.policy.image_spec import COMPRESSION_GAIN, LATEST_REVISION, ImageSpec
from neat_gym.policy.masks import MASK_KEY
from neat_gym.policy.spaces import Choices, Leaf, SpaceSpec, get_leaves

MIN_IMAGE_SIDE = 6
MAX_GRID_SIDE = 32
GRID_FILTER_COUNT = 32
PIXEL_FILTER_COUNT = 16
MAX_PIXEL_COUNT = 2200
"""Pixels are downsampled until a channel has at most this many of them."""
PIXEL_SPAN = 4.0
"""The range of a channel from black to white. It offsets the contrast that downsampling removes."""

BYTE_RANGE = (0, 255)
MAX_FLOAT_SPAN = 16
"""Float bounds that are further apart, other than `BYTE_RANGE`, may be placeholders."""
MAX_SPAN_RATIO = 16
"""Values share one scale only if their whole range is at most this multiple of the narrowest."""

MAX_GRID_CODE_COUNT = 32
MAX_PIXEL_CODE_COUNT = 16
"""An integer array with at most this many declared values is encoded one-hot."""
DEFAULT_CODE_COUNT = 12
"""The number of one-hot channels of a grid with more values. MiniGrid declares 256, and uses 11."""
MAX_CHEAP_OUTPUT_SIZE = 4096
"""One-hot channels with at most this many values in all are too cheap to be worth omitting."""


def select_image_spec(
    space: SpaceSpec, get_observation: Callable[[], Any], *, is_required: bool
) -> ImageSpec | None:
    """Return the encoding of the largest image in `space`, or None if it has no image.

    If `is_required`, any array with rows and columns counts as an image. `get_observation` is
    called only to choose the cheaper of two lossless encodings.
    """
    images = [
        (path, leaf)
        for path, leaf in get_leaves(space)
        if 2 <= len(leaf.shape) <= 4 and all(leaf.shape) and path[:1] != (MASK_KEY,)
        if is_required or _is_image(leaf)
    ]
    if not images:
        return None
    path, leaf = max(images, key=lambda image: math.prod(image[1].shape))
    compressed = ImageSpec(
        path=path,
        shape=leaf.shape,
        axis=_find_row_axis(leaf.shape),
        colours=None,
        shrink=1,
        low=0.0,
        gain=COMPRESSION_GAIN,
        codes=0,
        centres=False,
        remembers=False,
        filters=GRID_FILTER_COUNT,
        compresses=True,
        revision=LATEST_REVISION,
    )
    is_grid = max(compressed.sides) <= MAX_GRID_SIDE
    value_range = _get_value_range(leaf)
    if value_range is None:
        return compressed if is_grid else _select_large_image_spec(compressed, max_area=math.inf)

    low, high = value_range
    span = high - low or 1.0
    linear = replace(compressed, low=low, gain=1 / span, compresses=False)
    if _is_integer(leaf):
        if span == 1:
            return linear
        one_hot = replace(linear, codes=int(span) + 1)
        max_code_count = MAX_GRID_CODE_COUNT if is_grid else MAX_PIXEL_CODE_COUNT
        if one_hot.codes <= max_code_count and one_hot.is_within_limits:
            return one_hot
    if is_grid:
        return linear if span <= MAX_FLOAT_SPAN else _select_wide_grid_spec(linear, get_observation)
    # The mean of neighbouring codes is not a code, so only intensities are downsampled for speed.
    has_intensities = value_range == BYTE_RANGE or not _is_integer(leaf)
    return _select_large_image_spec(
        replace(linear, gain=PIXEL_SPAN / span),
        max_area=MAX_PIXEL_COUNT if has_intensities else math.inf,
    )


def _select_wide_grid_spec(linear: ImageSpec, get_observation: Callable[[], Any]) -> ImageSpec:
    """Return the encoding of a grid whose range admits both small codes and intensities.

    One-hot channels suit both. A large grid that shows intensities keeps the cheaper `linear`.
    """
    one_hot = replace(linear, low=max(linear.low, -1.0), codes=DEFAULT_CODE_COUNT)
    if not one_hot.is_within_limits:
        return linear
    if math.prod(one_hot.output_shape) <= MAX_CHEAP_OUTPUT_SIZE:
        return one_hot
    image = np.asarray(reduce(getitem, linear.path, get_observation()), float)
    magnitudes = abs(image[image != 0])
    has_intensities = magnitudes.size > 0 and np.median(magnitudes) > DEFAULT_CODE_COUNT
    return linear if has_intensities else one_hot


def _select_large_image_spec(image_spec: ImageSpec, max_area: float) -> ImageSpec:
    """Add centring, frame differences and the minimum downsampling that reaches `max_area`."""
    is_single_frame = len(image_spec.offsets) in (1, 3)
    image_spec = replace(
        image_spec, centres=True, remembers=is_single_frame, filters=PIXEL_FILTER_COUNT
    )
    if (
        min(image_spec.sides) <= MAX_GRID_SIDE
    ):  # It may be a table, whose columns must not be averaged.
        return image_spec
    for block_side in range(1, min(image_spec.sides) + 1):
        downsampled = replace(image_spec, shrink=block_side)
        if downsampled.is_within_limits and math.prod(downsampled.output_shape[1:]) <= max_area:
            return downsampled
    return image_spec


def _is_image(leaf: Leaf) -> bool:
    """Return whether `leaf` is large enough for filters, and has a scale that they can use."""
    axis = _find_row_axis(leaf.shape)
    if min(leaf.shape[axis : axis + 2]) < MIN_IMAGE_SIDE or _get_value_range(leaf) is None:
        return False
    if isinstance(leaf, Choices) or len(leaf.shape) > 2:
        return True
    # A stack of vectors has different bounds in each column.
    return len(set(leaf.low)) == len(set(leaf.high)) == 1


def _find_row_axis(shape: tuple[int, ...]) -> int:
    """Return the row axis that makes the image square, or else gives it the fewest channels."""
    if len(shape) == 2:
        return 0
    first, middle, last = shape[-3:]
    has_channels_last = first == middle or (middle != last and last <= first)
    return len(shape) - (3 if has_channels_last else 2)


def _get_value_range(leaf: Leaf) -> tuple[float, float] | None:
    """Return the range of all values, or None if the bounds do not give them a common scale."""
    if isinstance(leaf, Choices):
        lows = np.array(leaf.starts, float)
        highs = lows + leaf.sizes - 1
    else:
        lows, highs = leaf.get_bounds()
    low = float(lows.min())
    high = float(highs.max())
    if max(abs(low), abs(high)) > BYTE_RANGE[1]:
        return None
    if not _is_integer(leaf) and high - low > MAX_FLOAT_SPAN and (low, high) != BYTE_RANGE:
        return None
    min_span = (highs - lows).min(where=highs > lows, initial=np.inf)
    return (low, high) if high - low <= MAX_SPAN_RATIO * min_span else None


def _is_integer(leaf: Leaf) -> bool:
    return np.dtype(leaf.dtype).kind in "biu"
