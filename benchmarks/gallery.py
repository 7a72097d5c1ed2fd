"""Records the champions of `agents/`, for docs/gallery.md and the README.

Without a display, MuJoCo needs MUJOCO_GL=osmesa.
"""

import math
from itertools import batched, count

from PIL import Image, ImageOps

from benchmarks.reporting import ROOT_DIRECTORY
from envs.flappy import Flappy
from envs.grid_snake import GridSnake
from envs.snake import Snake
from neat_gym import NeatAgent
from neat_gym.envs.source.source import EnvSource
from neat_gym.plots.replay import open_render_env
from neat_gym.rollout.episodes import run_episode

DOCS_DIRECTORY = ROOT_DIRECTORY / "docs"
GROUPS = {
    "Classic control": ("cart-pole", "acrobot", "mountain-car", "pendulum"),
    "Box2D and MuJoCo": (
        "lunar-lander",
        "bipedal-walker",
        "hopper",
        "walker",
        "half-cheetah",
        "swimmer",
        "ant",
        "humanoid",
    ),
    "Tables, and envs of our own": ("taxi", "flappy", "snake", "grid-snake"),
}
EXAMPLE_ENVS = {"flappy": Flappy, "snake": Snake, "grid-snake": GridSnake}
README_CLIPS = "lunar-lander", "bipedal-walker", "half-cheetah", "humanoid", "grid-snake"
TILE_WIDTH = 168
TILE_HEIGHT = 126
COLUMN_COUNT = 4
FRAME_COUNT = 40
FRAMES_PER_SECOND = 10
SEED = 0


def load_champion(name: str) -> NeatAgent:
    return NeatAgent.load(ROOT_DIRECTORY / "agents" / f"{name}.json")


def record_clip(name: str) -> list[Image.Image]:
    """Return the first frames of an episode of the champion `name`."""
    champion = load_champion(name).saved_champion()
    source = EnvSource.from_env(EXAMPLE_ENVS.get(name, champion.env.id), champion.env.kwargs)
    frames = []
    with open_render_env(source, "rgb_array") as env:
        stride = math.ceil(env.metadata["render_fps"] / FRAMES_PER_SECOND)
        step_indices = count()

        def capture_frame() -> None:
            if next(step_indices) % stride == 0:
                image = Image.fromarray(env.render())
                frames.append(ImageOps.pad(image, (TILE_WIDTH, TILE_HEIGHT), color="white"))

        run_episode(
            env, champion.policy.create_actor(), SEED, (FRAME_COUNT * stride,), capture_frame
        )
        capture_frame()
    return frames[:FRAME_COUNT]


def save_gif(frames: list[Image.Image], name: str, colour_count: int) -> None:
    palette = frames[len(frames) // 2].quantize(colour_count, Image.Quantize.MAXCOVERAGE)
    first_frame, *later_frames = (
        frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames
    )
    first_frame.save(
        DOCS_DIRECTORY / "gallery" / f"{name}.gif",
        append_images=later_frames,
        duration=1000 // FRAMES_PER_SECOND,
        loop=0,
    )


def join_clips(clips: list[list[Image.Image]]) -> list[Image.Image]:
    """Return `clips` side by side. The shorter ones loop."""
    size = (TILE_WIDTH * len(clips), TILE_HEIGHT)
    strips = [Image.new("RGB", size) for _ in max(clips, key=len)]
    for frame_index, strip in enumerate(strips):
        for clip_index, frames in enumerate(clips):
            strip.paste(frames[frame_index % len(frames)], (clip_index * TILE_WIDTH, 0))
    return strips


def format_tiles(names: tuple[str, ...]) -> str:
    link_counts = [load_champion(name).champion.genome.complexity()[1] for name in names]
    rows = [
        [f"`{name}`" for name in names],
        [":-:"] * COLUMN_COUNT,
        [f"![{name}](gallery/{name}.gif)" for name in names],
        [f"{link_count:,} links" for link_count in link_counts],
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    (DOCS_DIRECTORY / "gallery").mkdir(exist_ok=True)
    clips = {name: record_clip(name) for names in GROUPS.values() for name in names}
    for name, frames in clips.items():
        save_gif(frames, name, colour_count=48)
    save_gif(join_clips([clips[name] for name in README_CLIPS]), "champions", colour_count=128)
    parts = [
        "# Gallery",
        "These are the first seconds of one episode by champions in `agents/`. "
        "[Its table](../agents/README.md) has their scores, the commands that trained them, and "
        "the players of games. To watch a whole episode:",
        "```sh\nneat-gym replay agents/lunar-lander.json\n```",
    ]
    for title, names in GROUPS.items():
        parts.append(f"## {title}")
        parts += map(format_tiles, batched(names, COLUMN_COUNT, strict=True))
    parts.append("`python -m benchmarks.gallery` records them again.")
    (DOCS_DIRECTORY / "gallery.md").write_text("\n\n".join(parts) + "\n")


if __name__ == "__main__":
    main()
