"""The colors of the built-in envs, and the rendering of a cart with poles."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

PALETTE = ("#0072b2", "#d55e00")
"""Blue and vermilion, from the Okabe-Ito palette: for two players or two poles."""

_IMAGE_WIDTH = 900
_IMAGE_HEIGHT = 300
_PIXELS_PER_METER = 160
_POLE_OFFSETS = (-0.12, 0.12)


def draw_cart(
    position: float, track_limit: float, poles: Sequence[tuple[float, float]]
) -> np.ndarray:
    """Draw a cart with two poles, as an RGB array of shape (height, width, 3).

    Args:
        position: The cart's position, in meters.
        track_limit: The distance from the center of the track to each end, in meters.
        poles: For each pole, its angle from upright in radians, and its length in meters.
    """
    image = Image.new("RGB", (_IMAGE_WIDTH, _IMAGE_HEIGHT), "white")
    draw = ImageDraw.Draw(image)
    track = [(-track_limit, -0.1), (-track_limit, -0.2), (track_limit, -0.2), (track_limit, -0.1)]
    draw.line(_convert_to_pixels(track), fill="grey", width=3)
    cart = [(position - 0.3, 0), (position + 0.3, -0.18)]
    draw.rectangle(_convert_to_pixels(cart), fill="#333333")
    for (angle, length), color, offset in zip(poles, PALETTE, _POLE_OFFSETS, strict=True):
        hinge_x = position + offset
        pole = [(hinge_x, 0), (hinge_x + length * math.sin(angle), length * math.cos(angle))]
        draw.line(_convert_to_pixels(pole), fill=color, width=6)
    return np.array(image)


def _convert_to_pixels(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Convert `points` from meters, with y upward from the hinges, to image coordinates."""
    return [
        (_IMAGE_WIDTH / 2 + x * _PIXELS_PER_METER, 0.75 * _IMAGE_HEIGHT - y * _PIXELS_PER_METER)
        for x, y in points
    ]
