"""Text in the frames of a game's replay."""

import re
from collections.abc import Sequence
from functools import cache

from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

_FONT_SIZE = 15
_MARGIN = 6
_MIN_WIDTH = 360
_MIN_TEXT_HEIGHT = 160


def draw_text(text: str) -> Image.Image:
    """Return an image of `text` in a monospaced font, without its colour codes.

    It has at least a fixed size, since all frames of a video take the size of the first.
    """
    text = re.sub(r"\x1b\[[0-9;]*m", "", text)
    font = _load_font("DejaVu Sans Mono")
    *_, width, height = ImageDraw.Draw(Image.new("RGB", (1, 1))).textbbox((0, 0), text, font)
    image = Image.new(
        "RGB",
        (
            max(_MIN_WIDTH, int(width) + 2 * _MARGIN),
            max(_MIN_TEXT_HEIGHT, int(height) + 2 * _MARGIN),
        ),
        "white",
    )
    ImageDraw.Draw(image).text((_MARGIN, _MARGIN), text, "black", font)
    return image


def add_caption(frame: Image.Image, lines: Sequence[str]) -> Image.Image:
    """Return `frame` under the text `lines`. Its size does not depend on their lengths."""
    line_height = _FONT_SIZE + _MARGIN
    top = len(lines) * line_height + _MARGIN
    width = max(frame.width, _MIN_WIDTH)
    image = Image.new("RGB", (width, top + frame.height), "white")
    image.paste(frame, ((width - frame.width) // 2, top))
    draw = ImageDraw.Draw(image)
    for index, line in enumerate(lines):
        draw.text(
            (_MARGIN, _MARGIN // 2 + index * line_height), line, "black", _load_font("DejaVu Sans")
        )
    return image


@cache
def _load_font(family: str) -> ImageFont.FreeTypeFont:
    """Load one of the fonts that Matplotlib includes."""
    return ImageFont.truetype(findfont(family), _FONT_SIZE)
