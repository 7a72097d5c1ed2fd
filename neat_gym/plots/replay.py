"""Replaying a policy's episode in a window, or recording it as a video."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image
from rich.console import Console

from neat_gym.envs.frames import suspend_frame_collection
from neat_gym.envs.multiagent.single_agent import SingleAgentEnv
from neat_gym.envs.multiagent.structure import format_players
from neat_gym.envs.seeding import create_with_seed, seed_temporarily
from neat_gym.envs.source.creation import EnvCreationTimeout, create_env_with_timeout
from neat_gym.envs.source.source import EnvSource
from neat_gym.errors import NeatGymError
from neat_gym.nn.inference import BaseNetwork
from neat_gym.plots.captions import add_caption, draw_text
from neat_gym.plots.video import GifWriter, Mp4Writer, VideoWriter
from neat_gym.policy.policy import Policy, get_node_labels
from neat_gym.rollout.episodes import run_episode
from neat_gym.rollout.evaluation import find_full_horizon
from neat_gym.rollout.requests import RolloutRequest
from neat_gym.rollout.runner import EnvRunner
from neat_gym.storage.files import PathLike, write_atomically

_MAX_MOVES_PER_SECOND = 2
_RENDER_TIMEOUT_FACTOR = 4
"""An env that opens a window or a renderer gets this many times the usual time to start."""
_VIDEO_WRITERS: dict[str, Callable[[float | None], VideoWriter]] = {
    ".gif": GifWriter,
    ".mp4": Mp4Writer,
}


def has_display() -> bool:
    """Return whether this process can open a window."""
    has_video_driver = os.environ.get("SDL_VIDEODRIVER", "offscreen") != "offscreen"
    if has_video_driver or sys.platform in ("win32", "darwin"):
        return True
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def replay_episode(
    policy: Policy, runner: EnvRunner, seed: int, video: PathLike | None, show_network: bool
) -> float:
    """Render one whole episode of `policy`, and return its return.

    Args:
        policy: The policy to run. Of a mixture, `seed` selects one member.
        runner: Supplies the env.
        seed: The episode's seed.
        video: A .gif or .mp4 file to write. With None, it is shown in a window or notebook.
        show_network: Whether to draw the network's activations beside each frame of the video.
    """
    has_window = video is None and not Console().is_jupyter
    if has_window and show_network:
        raise NeatGymError("The network is drawn only into a video. Name one, such as replay.gif.")
    if has_window and not has_display():
        raise NeatGymError('There is no display to open a window on. Pass video="replay.gif".')
    policy = policy.sample_member(seed)
    replay = Replay(policy, runner, seed, max_steps=find_full_horizon(policy, runner, seed))
    if has_window:
        with open_render_env(runner.source, "human") as env:
            return replay.play_episode(env, before_step=_stop_if_window_closed)

    create_writer = _VIDEO_WRITERS.get(Path(video or "inline.gif").suffix.lower())
    if create_writer is None:
        raise NeatGymError(f"Cannot write {video}: a video's name must end in .gif or .mp4.")
    with (
        open_render_env(runner.source, "rgb_array") as env,
        create_writer(get_frame_rate(env)) as writer,
    ):
        episode_return = replay.record_episode(env, writer, show_network)
        content = writer.encode_video()
    if video is None:
        from IPython import display

        display.display(display.Image(content, format="gif"))
    else:
        write_atomically(video, content)
    return episode_return


class Replay:
    """One episode of `policy`, which must not be a mixture."""

    def __init__(self, policy: Policy, runner: EnvRunner, seed: int, max_steps: int) -> None:
        self._policy = policy
        self._runner = runner
        self._seed = seed
        self._max_steps = max_steps
        self.actor = policy.create_actor()
        self._latest_frames = deque[Any](maxlen=1)

    def play_episode(
        self,
        env: gym.Env,
        before_step: Callable[[], None] | None = None,
        recorder: gym.Wrapper | None = None,
        **game_options: Any,
    ) -> float:
        """Run the episode on `env`, and return its return. `game_options` go to `env.reset`.

        `recorder` wraps `env`. It is separate, since seeding would search it for generators.
        """
        request = RolloutRequest.from_policy(self._policy, [0], 0)
        request = self._runner.apply_request_defaults(request, purpose="training")
        reset_options = request.get_reset_options(0, 0) | game_options
        with seed_temporarily(self._seed, env):
            returns, _ = run_episode(
                recorder or env,
                self.actor,
                self._seed,
                (self._max_steps,),
                before_step,
                reset_options,
            )
        return returns[0]

    def record_episode(self, env: gym.Env, writer: VideoWriter, show_network: bool) -> float:
        """Run the episode on `env` and pass its frames to `writer`. Return its return."""
        panel = None
        if show_network:
            from neat_gym.plots.activity import ActivityPanel

            labels = get_node_labels(self._runner.source.name, self._policy.spec)
            panel = ActivityPanel(BaseNetwork.from_genome(self._policy.genome), **labels)

        def render_frame(mover: str | None = None) -> Image.Image:
            image = self.render_frame(env, mover)
            return panel.attach_to_frame(image, self.actor.get_node_values()) if panel else image

        def record_move(name: str, *move: Any) -> None:
            writer.record_step(partial(render_frame, name))

        if _is_turn_based(env):
            episode_return = self.play_episode(env, on_move=record_move)
        else:
            episode_return = self.play_episode(env, lambda: writer.record_step(render_frame))
        writer.append_frame(render_frame())
        return episode_return

    def render_frame(self, env: gym.Env, mover: str | None = None) -> Image.Image:
        """Render `env`. In a game, a caption names the players, and says if `mover` is one."""
        rendered: Any = env.render()
        # A list mode returns the frames since the last call, and there may be none.
        self._latest_frames.extend(rendered if _is_frame_list(rendered) else [rendered])
        image = _convert_to_image(self._latest_frames[0])
        if isinstance(env.unwrapped, SingleAgentEnv):
            return add_caption(image, self._describe_players(env.unwrapped, mover))
        return image

    def _describe_players(self, env: SingleAgentEnv, mover: str | None) -> list[str]:
        """Return a line for each side: who controls it, its return, and whether it is to move."""
        runner = self._runner
        has_other_roles = runner.policy_mapping and runner.policy_mapping.opponents
        default_name = "champion" if has_other_roles else env.opponent_name
        opponent_name = runner.match_setup.opponent_name or default_name
        team = [list(env.agents)[seat] for seat in sorted(env.team_seats)]
        others = [name for name in env.agents if name not in team]
        sides = [(team, "champion", env.team_return), (others, opponent_name, env.opponent_return)]
        return [
            f"{format_players(names)}: {Path(label).name}, return {value:.4g}"
            + (" (to move)" if mover in names else "")
            for names, label, value in sides
            if names
        ]


def _is_turn_based(env: gym.Env) -> bool:
    is_game = isinstance(env.unwrapped, SingleAgentEnv)
    return is_game and not env.unwrapped.metadata.get("is_parallelizable", False)


def get_frame_rate(env: gym.Env) -> float | None:
    frame_rate = env.metadata.get("render_fps")
    return (
        min(frame_rate or _MAX_MOVES_PER_SECOND, _MAX_MOVES_PER_SECOND)
        if _is_turn_based(env)
        else frame_rate
    )


def _is_frame_list(rendered: Any) -> bool:
    """Return whether `rendered` is a list of images, as opposed to one image as nested lists."""
    if not isinstance(rendered, list):
        return False
    return not rendered or (not isinstance(rendered[0], list) and np.ndim(rendered[0]) >= 2)


def _convert_to_image(frame: Any) -> Image.Image:
    """Convert text or pixels to RGB. Floats range from 0 to 1, unless one reaches 2."""
    if isinstance(frame, str):
        return draw_text(frame)
    pixels = np.asarray(frame)
    if pixels.dtype != np.uint8:
        is_normalized = pixels.dtype.kind in "fb" and pixels.max() < 2
        scale = 255.0 if is_normalized else 1.0
        pixels = np.rint(pixels * scale).clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels).convert("RGB")


def _stop_if_window_closed() -> None:
    """Raise `KeyboardInterrupt` if the window was closed, an event that Gymnasium's envs ignore."""
    pygame = sys.modules.get("pygame")
    if pygame and pygame.display.get_init() and pygame.event.get(pygame.QUIT):
        raise KeyboardInterrupt


@contextmanager
def open_render_env(source: EnvSource, mode: str) -> Iterator[gym.Env]:
    """Yield an env from `source` that renders in `mode`, which is "human" or "rgb_array"."""
    label = source.name.label
    base_env = source.env.unwrapped
    declared_modes = base_env.metadata.get("render_modes", ())
    usable_modes = [
        name for name in (mode, "rgb_array", "rgb_array_list") if name in declared_modes
    ]
    if mode == "rgb_array" and "ansi" in declared_modes and isinstance(base_env, SingleAgentEnv):
        usable_modes.append("ansi")
    if not usable_modes:
        raise NeatGymError(
            f"{label} cannot be replayed: its render modes are {list(declared_modes)}. "
            "Give it a render() that returns an image, and list 'rgb_array' in its metadata."
        )
    if hasattr(base_env, "mujoco_renderer") and not (has_display() or os.environ.get("MUJOCO_GL")):
        raise NeatGymError(
            "MuJoCo needs a software renderer where there is no display. Install one "
            "(apt install libosmesa6), and set MUJOCO_GL=osmesa."
        )
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # Silences pygame's warning about audio.
    if not has_display():
        os.environ["SDL_VIDEODRIVER"] = "offscreen"
    needs_window_wrapper = mode == "human" and usable_modes[0] != "human"
    with _open_env_in_mode(source, usable_modes[0]) as env, suspend_frame_collection(env):
        try:
            yield gym.wrappers.HumanRendering(env) if needs_window_wrapper else env
        except gym.error.DependencyNotInstalled as error:
            raise NeatGymError(f"{label} cannot render: {error}") from error
        except ModuleNotFoundError as error:
            raise NeatGymError(f"To render {label}, run: pip install {error.name}") from error


@contextmanager
def _open_env_in_mode(source: EnvSource, mode: str) -> Iterator[gym.Env]:
    """Yield a new env with the render `mode`, or else the existing env, switched to that mode."""
    with ExitStack() as stack:
        env = source.env
        if source.render_env_factory is not None:
            factory = partial(
                create_with_seed, partial(source.render_env_factory, mode), source.seed
            )
            timeout = _RENDER_TIMEOUT_FACTOR * source.creation_timeout
            with suppress(EnvCreationTimeout):
                env = stack.enter_context(create_env_with_timeout(factory, timeout))
        previous_mode = env.unwrapped.render_mode
        if previous_mode != mode:
            env.unwrapped.render_mode = mode
            stack.callback(setattr, env.unwrapped, "render_mode", previous_mode)
            _check_rendering(env.unwrapped, source)
        _use_tracking_camera(env.unwrapped, stack)
        yield env


def _use_tracking_camera(env: Any, stack: ExitStack) -> None:
    """Switch a MuJoCo `env` to its tracking camera until `stack` closes, unless one was chosen.

    Gymnasium's default camera is static, and a fast robot leaves its view within a second.
    """
    renderer = getattr(env, "mujoco_renderer", None)
    if renderer and env.camera_id is None and env.camera_name is None:
        with suppress(KeyError):  # The model has no such camera.
            stack.callback(setattr, renderer, "camera_id", renderer.camera_id)
            renderer.camera_id = env.model.camera("track").id


def _check_rendering(env: gym.Env, source: EnvSource) -> None:
    """Check that `env` can render, although its `render_mode` was set after construction."""
    with seed_temporarily(source.seed, env):
        env.reset(seed=source.seed)
    try:
        env.render()
    except gym.error.DependencyNotInstalled, ModuleNotFoundError:
        return  # Rendering the episode fails too, and that error names the package.
    except Exception as error:
        raise NeatGymError(
            f"{source.name.label} was not created with this render_mode, and fails to render: "
            f"{error!r}. Give a function that takes render_mode, and passes it on to the env."
        ) from error
