"""The specification of how an observed image becomes the input channels of the filters."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Final, Literal

import numpy as np
from msgspec import Meta

from neat_gym.errors import NeatGymError
from neat_gym.nn.lanes import LANES
from neat_gym.policy.dict_keys import Key
from neat_gym.policy.spaces import Box, Group, KeyPath, SpaceSpec, get_flat_size, get_leaves

PATCH_SIDE = 3
"""The side of a filter's square receptive field, in pixels."""
FEATURES_PER_FILTER = 3
"""The soft maximum of a filter's response, and its row and column coordinates."""
MAX_CHANNEL_COUNT = 400
MAX_OUTPUT_SIZE = 90_000
"""The maximum number of values in all output channels together."""
MAX_FILTER_COUNT = 1000
COMPRESSION_GAIN = 0.5
"""The factor on `asinh(value)`, which maps the values 0 to 255 to about 0 to 3."""
CENTRING_FRACTION = 7 / 8
"""The fraction of its mean that centring subtracts. The remainder keeps uniform frames distinct."""
LATEST_REVISION: Final = 2

type SmallInt = Annotated[int, Meta(ge=0, le=1000)]


@dataclass(frozen=True)
class ImageSpec:
    """Where the image is in an observation, and how its source channels become output channels.

    The field names are keys of the champion file.
    """

    path: tuple[Key, ...]
    """The keys that lead to the image."""
    shape: tuple[int, ...]
    axis: SmallInt
    """The row axis. The next axis has the columns, and all other axes have source channels."""
    colours: SmallInt | None
    """An axis that is averaged, or None."""
    shrink: SmallInt
    """The downsampling factor: the side of the square blocks that are averaged."""
    low: float
    gain: float
    """An output channel has `(value - low) * gain`."""
    codes: SmallInt
    """If not 0, each source channel is one-hot encoded into this many, for integers from `low`."""
    centres: bool
    """Whether `centring_fraction` of each channel's mean is subtracted."""
    remembers: bool
    """Whether the channels are followed by their differences from the previous frame."""
    filters: SmallInt
    """The number of filters."""
    compresses: bool = False
    """Whether a channel has `asinh(value - low) * gain`, for values of unknown scale."""
    revision: Literal[1, 2] = 1
    """The version of the encoding rules. A network requires the rules that it was trained with."""

    @property
    def interpolates(self) -> bool:
        """Whether a value between or beyond the codes is encoded. If not, its channels are 0."""
        return self.revision > 1

    @property
    def centring_fraction(self) -> float:
        """The fraction of each channel's mean that is subtracted."""
        if not self.centres:
            return 0.0
        return CENTRING_FRACTION if self.revision > 1 else 1.0

    @cached_property
    def sides(self) -> tuple[int, int]:
        """The row count and the column count of the image."""
        return self.shape[self.axis], self.shape[self.axis + 1]

    @cached_property
    def strides(self) -> tuple[int, int]:
        """The strides of a row and of a column in the flat image, in elements."""
        return math.prod(self.shape[self.axis + 1 :]), math.prod(self.shape[self.axis + 2 :])

    @cached_property
    def offsets(self) -> np.ndarray:
        """The flat index of each first pixel, of shape (source channels, averaged colours)."""
        indices = np.arange(math.prod(self.shape)).reshape(self.shape)
        first_pixels = indices[(slice(None),) * self.axis + (slice(1), slice(1))]
        if self.colours is None:
            return first_pixels.reshape(-1, 1).copy()
        colour_count = self.shape[self.colours]
        return np.moveaxis(first_pixels, self.colours, -1).reshape(-1, colour_count).copy()

    @cached_property
    def output_shape(self) -> tuple[int, int, int]:
        """The shape of the preprocessed image: (channels, rows, columns)."""
        channel_count = len(self.offsets) * max(1, self.codes)
        if self.remembers:
            channel_count *= 2
        # A block that extends beyond the image repeats its last row or column.
        round_size = math.ceil if self.revision > 1 else math.floor
        row_count, column_count = (round_size(side / self.shrink) for side in self.sides)
        return channel_count, row_count, column_count

    @property
    def is_within_limits(self) -> bool:
        """Whether the output respects `MAX_CHANNEL_COUNT` and `MAX_OUTPUT_SIZE`."""
        return (
            self.output_shape[0] <= MAX_CHANNEL_COUNT
            and math.prod(self.output_shape) <= MAX_OUTPUT_SIZE
        )

    @property
    def patch_size(self) -> int:
        """The number of inputs of a filter."""
        return self.output_shape[0] * PATCH_SIDE**2

    @property
    def feature_count(self) -> int:
        """The number of pooled features that replace the image."""
        return FEATURES_PER_FILTER * self.filters

    @property
    def state_size(self) -> int:
        """The size of the previous frame's channels plus a flag that they are set, or 0."""
        return math.prod(self.output_shape) // 2 + 1 if self.remembers else 0

    def get_flat_offset(self, space: SpaceSpec) -> int:
        """Return the flat size of the leaves of the observation `space` that precede the image."""
        leaves = get_leaves(space)
        image_index = [path for path, _ in leaves].index(self.path)
        return sum(get_flat_size(leaf) for _, leaf in leaves[:image_index])

    def replace_image_space(self, space: SpaceSpec, size: int) -> SpaceSpec:
        """Return the observation `space` with a vector of `size` values in place of the image."""
        return _replace_subspace(space, self.path, Box.from_size(size))

    def check_space(self, space: SpaceSpec) -> None:
        """Raise `NeatGymError` unless kernels stay in bounds on observations of `space`."""
        image_space = dict(get_leaves(space)).get(self.path)
        channel_axes = set(range(len(self.shape))) - {self.axis, self.axis + 1}
        if not (
            getattr(image_space, "shape", None) == self.shape
            and len(channel_axes) == len(self.shape) - 2
            and self.colours in (None, *channel_axes)
            and 1 <= self.shrink <= min(self.sides)
            and all(self.shape)
            and self.filters in range(LANES, MAX_FILTER_COUNT + 1, LANES)
        ):
            raise NeatGymError("The filters do not fit the observation space.")
        if not self.is_within_limits:
            raise NeatGymError(
                f"The preprocessed image has {self.output_shape[0]:,} channels with "
                f"{math.prod(self.output_shape):,} values, but the limits are {MAX_CHANNEL_COUNT} "
                f"and {MAX_OUTPUT_SIZE:,}. Wrap the env in "
                "gymnasium.wrappers.TransformObservation to reduce its size."
            )


def _replace_subspace(space: SpaceSpec, path: KeyPath, replacement: SpaceSpec) -> SpaceSpec:
    """Return `space` with `replacement` at `path`."""
    if not isinstance(space, Group):
        return space if path else replacement
    subspaces = tuple(
        _replace_subspace(subspace, path[1:], replacement) if path[:1] == (key,) else subspace
        for key, subspace in space.items()
    )
    return Group(subspaces, space.keys)
