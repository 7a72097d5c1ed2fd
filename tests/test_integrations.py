"""Integration with the real Stable-Baselines3, TensorBoard, FFmpeg, Jupyter and Tk."""

import os
import re
import shutil
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import RecallEnv

from neat_gym import NeatAgent, TensorBoardCallback

pytestmark = pytest.mark.extras


@pytest.fixture(scope="module")
def cartpole_agent():
    return NeatAgent("CartPole-v1", seed=0).learn()


@pytest.fixture(scope="module")
def recall_agent():
    return NeatAgent(RecallEnv, seed=0, workers=1, recurrent=True).learn(30_000, target=0.99)


@pytest.mark.parametrize("n_envs", [1, 3])
def test_stable_baselines_evaluates_feedforward_and_recurrent_agents(
    n_envs, cartpole_agent, recall_agent
):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    assert evaluate_policy(cartpole_agent, make_vec_env("CartPole-v1", n_envs, seed=0), 3)[0] > 450
    assert evaluate_policy(recall_agent, make_vec_env(RecallEnv, n_envs, seed=0), 30) == (1, 0)


def test_tensorboard_reads_the_history(tmp_path):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    agent = NeatAgent("Pendulum-v1").learn(generations=3, callback=TensorBoardCallback(tmp_path))
    events = EventAccumulator(str(tmp_path)).Reload().Tensors("validated")
    logged = [(event.step, make_ndarray(event.tensor_proto)) for event in events]
    assert logged == [(row.timesteps, np.float32(row.validated)) for row in agent.history]


def test_an_mp4_has_a_frame_for_each_step(tmp_path):
    from imageio_ffmpeg import count_frames_and_secs

    agent = NeatAgent(gym.make("Pendulum-v1", max_episode_steps=11))
    agent.replay(tmp_path / "a video é.mp4", network=True)
    assert count_frames_and_secs(tmp_path / "a video é.mp4")[0] == 12


def test_live_figures_update_in_a_notebook(monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.delenv("MPLBACKEND")
    code = (
        "import time; from neat_gym import NeatAgent\n"
        "wait = lambda _: time.sleep(0.6)\n"
        "NeatAgent('Pendulum-v1').learn(generations=2, live=True, callback=wait);"
    )
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    client = nbclient.NotebookClient(notebook)
    message_types = []
    process_message = client.process_message

    def record_message(message, *arguments):
        message_types.append(message["msg_type"])
        return process_message(message, *arguments)

    client.process_message = record_message
    client.execute()
    outputs = notebook.cells[0].outputs
    (display,) = (output for output in outputs if output.output_type == "display_data")
    assert "image/png" in display.data
    assert "update_display_data" in message_types


def test_a_notebook_shows_each_plot_once_and_progress_in_one_line(monkeypatch):
    import nbclient
    from nbformat.v4 import new_code_cell, new_notebook

    monkeypatch.delenv("MPLBACKEND")
    cells = [
        "from neat_gym import NeatAgent\n"
        "agent = NeatAgent('Pendulum-v1').learn(generations=3, progress_bar=True)",
        "figure = agent.plot()\nprint(1)",
        "agent.plot()",
        "figure",
    ]
    first, *others = nbclient.execute(new_notebook(cells=list(map(new_code_cell, cells)))).cells
    assert re.findall(r"generation \d", str(first.outputs)) == ["generation 3"]
    assert [str(cell.outputs).count("image/png") for cell in others] == [1, 1, 1]


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_live_figures_update_in_a_window():
    code = """
import time
from PIL import ImageGrab
from neat_gym import NeatAgent

screenshots = set()

def take_screenshot(agent):
    time.sleep(0.6)
    screenshots.add(ImageGrab.grab().tobytes())
    return len(screenshots) < 3

agent = NeatAgent("Pendulum-v1").learn(generations=60, live=True, callback=take_screenshot)
print(agent.stop_reason)
"""
    environment = os.environ | {"MPLBACKEND": "tkagg"}
    command = ["xvfb-run", "-a", sys.executable, "-c", code]
    assert subprocess.check_output(command, env=environment) == b"callback\n"
