import numpy as np
import pytest
from PIL import Image, ImageSequence
from toy_envs import ToyEnv

from neat_gym import NeatAgent, NeatGymError
from neat_gym.envs.source.source import EnvSource


class ProgressBarEnv(ToyEnv):
    """Renders a white bar that grows by one pixel in each step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    white = np.uint8(255)

    def render(self):
        return (self.white * (np.arange(256) <= self.step_count))[None, :, None].repeat(3, axis=2)


class CanvasEnv(ProgressBarEnv):
    """Allocates its canvas in the constructor, and only if it has a `render_mode`."""

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        if render_mode:
            self.canvas = np.zeros((1, 256, 3), np.uint8)

    def render(self):
        return self.canvas + super().render()


def record_gif(env, directory):
    NeatAgent(env, seed=0, workers=1).replay(directory / "replay.gif")
    return Image.open(directory / "replay.gif")


@pytest.mark.parametrize("white", [1.0, np.float32(255), 255, True])
def test_frames_of_any_dtype_are_scaled_to_8_bits(white, tmp_path):
    gif = record_gif(type("TypedEnv", (ProgressBarEnv,), {"white": white}), tmp_path)
    assert np.asarray(gif.convert("L"))[0, :2].tolist() == [255, 0]


@pytest.mark.parametrize("fps", [4, 24, 30, 60, 125])
def test_gif_duration_follows_render_fps(fps, tmp_path):
    attributes = {"length": 250, "metadata": ProgressBarEnv.metadata | {"render_fps": fps}}
    gif = record_gif(type("LongEnv", (ProgressBarEnv,), attributes), tmp_path)
    milliseconds = sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif))
    assert milliseconds == pytest.approx(250_000 / fps, rel=0.025)


@pytest.mark.parametrize(
    "factory",
    [CanvasEnv, lambda **kwargs: CanvasEnv(**kwargs), lambda **kwargs: ProgressBarEnv(**kwargs)],
)
def test_factory_receives_render_mode_if_it_accepts_it(factory, tmp_path):
    assert record_gif(factory, tmp_path).n_frames == 6


def test_instance_created_without_render_mode_is_reported_and_restored(tmp_path):
    env = CanvasEnv()
    with pytest.raises(NeatGymError, match="function that takes render_mode"):
        record_gif(env, tmp_path)
    assert env.render_mode is None


@pytest.mark.parametrize(
    ("game", "env_kwargs"), [("tictactoe", {}), ("prisoners-dilemma", {"turns": 4})]
)
def test_network_panel_changes_between_frames(game, env_kwargs, tmp_path):
    agent = NeatAgent.selfplay(game, seed=0, workers=1, env_kwargs=env_kwargs)
    agent.replay(tmp_path / "env.gif")
    agent.replay(tmp_path / "combined.gif", network=True)
    panels = []
    with Image.open(tmp_path / "env.gif") as env_gif, Image.open(tmp_path / "combined.gif") as gif:
        for frame_index in (0, 2):
            gif.seek(frame_index)
            panels.append(np.array(gif.convert("RGB"), int)[:, env_gif.width :])
    assert abs(panels[0] - panels[1]).max() > 60


@pytest.mark.extras
@pytest.mark.parametrize(("env_kwargs", "camera_id"), [({}, 0), ({"camera_id": -1}, -1)])
def test_mujoco_uses_the_tracking_camera_by_default(env_kwargs, camera_id):
    # `open_render_env` would need a renderer, which this test does without.
    from neat_gym.plots.replay import _open_env_in_mode

    source = EnvSource.from_env("Hopper-v5", env_kwargs)
    with _open_env_in_mode(source, "rgb_array") as env:
        assert env.unwrapped.mujoco_renderer.camera_id == camera_id
