"""A run that is killed, signalled or unable to write keeps a checkpoint that resumes exactly."""

import contextlib
import errno
import json
import os
import random
import signal
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from toy_envs import ComparisonEnv, StepCounter

from neat_gym import NeatAgent, NeatGymError
from neat_gym.training.callbacks.base import PeriodicTask

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs process groups")

CLI_SCRIPT = """
from neat_gym.cli import main
from neat_gym.training.callbacks.base import PeriodicTask

original_init = PeriodicTask.__init__

def initialize_task(task, work, interval, max_time_fraction):
    original_init(task, work, 1e3 if interval > 5 else 0, 1e9)

PeriodicTask.__init__ = initialize_task
main()
"""
"""The CLI, saving after every generation so that a kill is likely to interrupt a write."""
TRAIN_COMMAND = (
    "train --seed 5 --set population_size=20 --set episodes=2 --out run --generations 1000000"
)


@contextlib.contextmanager
def start_training(command, directory):
    """Run `command` in a new process group, and yield it after its first reported generation."""
    python_path = [str(Path(__file__).parents[1]), *os.environ.get("PYTHONPATH", "").split(":")]
    with subprocess.Popen(
        [
            sys.executable,
            "-c",
            CLI_SCRIPT,
            *command.split(),
            "--env",
            "toy_envs:ComparisonEnv",
            "--json",
        ],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": ":".join(filter(None, python_path))},
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            next(line for line in process.stderr if line.startswith("generation"))
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def create_agent(env=ComparisonEnv, **settings):
    return NeatAgent(env, seed=0, workers=1, population_size=6, **settings)


def assert_matches_uninterrupted_run(directory):
    resumed = NeatAgent.resume(directory, ComparisonEnv, workers=1).learn(generations=2)
    expected = NeatAgent(ComparisonEnv, seed=5, workers=1, population_size=20, episodes=2)
    expected.learn(generations=resumed.generation)
    assert resumed.history == expected.history
    assert NeatAgent.load(directory).champion.links == expected.champion.links
    assert len((directory / "history.csv").read_text().splitlines()) == 1 + expected.generation
    assert not list(directory.glob("*.part"))


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_result_and_leaves_no_worker(tmp_path):
    for command in (TRAIN_COMMAND, "resume run"):
        with start_training(f"{command} --workers 2", tmp_path) as process:
            with pytest.raises(NeatGymError, match="in use by another run"):
                NeatAgent.resume(tmp_path / "run", ComparisonEnv).learn()
            time.sleep(random.Random(command).uniform(0, 0.2))
            process.kill()
            process.communicate(timeout=60)  # Workers share its pipes, so they have exited too.
    assert_matches_uninterrupted_run(tmp_path / "run")


@pytest.mark.parametrize(
    ("signal_number", "exit_code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
@pytest.mark.slow
def test_a_signal_saves_the_run_and_prints_the_resume_command(signal_number, exit_code, tmp_path):
    with start_training(f"{TRAIN_COMMAND} --workers 2", tmp_path) as process:
        os.killpg(process.pid, signal_number)
        stderr = process.stderr.read()
        stdout = process.stdout.read()
        assert process.wait() == exit_code
    assert "neat-gym resume run --env toy_envs:ComparisonEnv" in stderr
    assert "Traceback" not in stderr
    if signal_number == signal.SIGINT:
        assert json.loads(stdout)["stop_reason"] == "interrupted"
    assert NeatAgent.resume(tmp_path / "run").stop_reason == "interrupted"
    assert_matches_uninterrupted_run(tmp_path / "run")


def test_ctrl_c_is_deferred_until_the_run_is_saved(tmp_path, monkeypatch):
    original_fsync = os.fsync

    def interrupt_fsync(descriptor):
        signal.raise_signal(signal.SIGINT)
        original_fsync(descriptor)

    def interrupt_final_save(agent):
        if agent.generation == 3:
            monkeypatch.setattr(os, "fsync", interrupt_fsync)

    original_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            create_agent(run_dir=tmp_path).learn(generations=3, callback=interrupt_final_save)
    finally:
        monkeypatch.setattr(os, "fsync", original_fsync)
        signal.signal(signal.SIGINT, original_handler)
    assert NeatAgent.resume(tmp_path).generation == 3


@pytest.mark.parametrize("target", [3, None])
def test_a_finished_run_does_not_continue_when_resumed(target, tmp_path):
    agent = create_agent(patience=3, run_dir=tmp_path).learn(target=target)
    resumed = NeatAgent.resume(tmp_path, ComparisonEnv, workers=1).learn(target=target)
    assert resumed.generation == agent.generation
    assert resumed.stop_reason == agent.stop_reason


def test_a_full_disk_leaves_the_last_complete_files(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_disk(agent):
        monkeypatch.setattr(os, "fsync", raise_disk_full)

    agent = create_agent(run_dir=tmp_path).learn(generations=2)
    saved_links = agent.champion.links
    with pytest.raises(NeatGymError, match="No space left"):
        agent.learn(generations=9, callback=fill_disk)
    assert NeatAgent.load(tmp_path).champion.links == saved_links
    assert NeatAgent.resume(tmp_path).generation == 2
    assert agent.generation == 11
    assert not list(tmp_path.glob("*.part"))


@pytest.mark.figures
def test_a_failing_plot_causes_only_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr("neat_gym.plots.plot_species", lambda *_: 1 / 0)
    monkeypatch.setattr(PeriodicTask, "run_if_due", lambda task: task.callback())
    with pytest.warns(UserWarning, match="Could not make the"):
        create_agent(run_dir=tmp_path).learn(generations=2)
    assert NeatAgent.resume(tmp_path).stop_reason == "generations"


def test_a_run_directory_in_use_is_refused_before_the_first_episode(tmp_path):
    env = StepCounter(ComparisonEnv())

    def resume_concurrently(agent):
        with pytest.raises(NeatGymError, match="in use"):
            NeatAgent.resume(tmp_path, env).learn()

    create_agent(run_dir=tmp_path).learn(generations=1, callback=resume_concurrently)
    assert env.steps == 0


@pytest.mark.slow
def test_memory_is_constant_apart_from_the_history():
    traced_bytes = []

    def record_memory(agent):
        agent.history[:-1] = []
        traced_bytes.append(tracemalloc.get_traced_memory()[0])

    agent = create_agent(episodes=1, critic=False).learn(generations=150)
    tracemalloc.start()
    try:
        agent.learn(generations=450, callback=record_memory)
    finally:
        tracemalloc.stop()
    assert np.median(traced_bytes[-100:]) - np.median(traced_bytes[100:200]) < 75_000


def test_an_agent_never_overwrites_a_later_state_of_its_run(tmp_path):
    outdated = create_agent(run_dir=tmp_path).learn(generations=1)
    NeatAgent.resume(tmp_path, ComparisonEnv, workers=1).learn(generations=4)
    with pytest.raises(NeatGymError, match="Resume it again"):
        outdated.learn(generations=1)
    assert NeatAgent.resume(tmp_path).generation == 5


def test_a_failed_resume_deletes_nothing(tmp_path):
    create_agent(run_dir=tmp_path).learn(generations=0)
    broken_env = type("ComparisonEnv", (ComparisonEnv,), {"reset": lambda env: None})
    with pytest.raises(NeatGymError, match="API"):
        NeatAgent.resume(tmp_path, broken_env, workers=1).learn(generations=1)
    assert NeatAgent.resume(tmp_path).generation == 0


def test_a_resumed_run_keeps_its_limits(tmp_path):
    agent = create_agent("CartPole-v1", run_dir=tmp_path)
    agent.learn(generations=25, target=None, callback=lambda _: False)
    assert NeatAgent.resume(tmp_path).learn().generation == 25


def test_a_signal_that_the_env_suppresses_still_ends_the_run():
    class SuppressingEnv(ComparisonEnv):
        def compute_reward(self, action):
            with contextlib.suppress(BaseException):
                signal.raise_signal(signal.SIGTERM)
            return 0.0

    agent = create_agent(SuppressingEnv)
    with pytest.raises(SystemExit, match="143"):
        agent.learn(generations=3)
    assert agent.generation == 1
    assert agent.stop_reason == "interrupted"
