"""Encoding an episode's frames as a GIF or an MP4, in bounded memory."""

import io
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from neat_gym.errors import require_extra

_DEFAULT_FPS = 25


class VideoWriter:
    """A context manager that encodes every `stride`-th frame, to stay within `max_fps`.

    `fps` is the env's frame rate, or None if it declares none.
    """

    def __init__(self, fps: float | None, max_fps: int) -> None:
        self._fps = fps or _DEFAULT_FPS
        self._stride = math.ceil(self._fps / max_fps)
        self._step_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def record_step(self, render_frame: Callable[[], Image.Image]) -> None:
        """Count one env step, and call `render_frame` if its frame belongs in the video."""
        if self._step_count % self._stride == 0:
            self.append_frame(render_frame())
        self._step_count += 1

    def append_frame(self, frame: Image.Image) -> None:
        """Add `frame` to the video, regardless of the stride."""
        raise NotImplementedError

    def encode_video(self) -> bytes:
        """Finish the video, and return the content of its file."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the writer's resources."""
        raise NotImplementedError


class GifWriter(VideoWriter):
    """Buffers frames. Above `max_frames` it drops every other one and doubles the stride."""

    def __init__(self, fps: float | None, max_frames: int = 1000) -> None:
        super().__init__(fps, max_fps=25)
        self._max_frames = max_frames
        self._frames: list[Image.Image] = []

    def record_step(self, render_frame: Callable[[], Image.Image]) -> None:
        super().record_step(render_frame)
        if len(self._frames) > self._max_frames:
            self._frames = self._frames[::2]
            self._stride *= 2

    def append_frame(self, frame: Image.Image) -> None:
        self._frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))

    def encode_video(self) -> bytes:
        # GIF durations are whole centiseconds. Rounding the start times instead avoids drift.
        frame_indices = np.arange(len(self._frames) + 1)
        start_centiseconds = np.rint(frame_indices * 100 * self._stride / self._fps)
        duration_milliseconds = 10 * np.diff(start_centiseconds)
        buffer = io.BytesIO()
        self._frames[0].save(
            buffer,
            "GIF",
            save_all=True,
            append_images=self._frames[1:],
            loop=0,
            optimize=False,
            duration=duration_milliseconds.tolist(),
        )
        return buffer.getvalue()

    def close(self) -> None:
        self._frames.clear()


class Mp4Writer(VideoWriter):
    """Streams frames to FFmpeg, which writes a temporary file."""

    def __init__(self, fps: float | None) -> None:
        super().__init__(fps, max_fps=60)
        with require_extra("video"):
            from imageio_ffmpeg import write_frames
        self._create_encoder = write_frames
        self._encoder: Any = None
        self._temporary_directory = tempfile.TemporaryDirectory()
        self._path = Path(self._temporary_directory.name, "video.mp4")

    def append_frame(self, frame: Image.Image) -> None:
        size = frame.width // 2 * 2, frame.height // 2 * 2  # H.264 needs even dimensions.
        if self._encoder is None:
            self._encoder = self._create_encoder(
                str(self._path), size, fps=self._fps / self._stride, macro_block_size=2
            )
            self._encoder.send(None)  # It is a generator, and must be started.
        self._encoder.send(frame.crop((0, 0, *size)).tobytes())

    def encode_video(self) -> bytes:
        self._encoder.close()
        return self._path.read_bytes()

    def close(self) -> None:
        if self._encoder is not None:
            self._encoder.close()
        self._temporary_directory.cleanup()
