"""The behaviour of Windows, as far as another operating system can simulate it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from toy_envs import ComparisonEnv

from neat_gym import EnvFailure, NeatAgent
from neat_gym.envs import interrupts
from neat_gym.training.callbacks.base import PeriodicTask
from neat_gym.training.commands import format_command

HISTORY_INTERVAL = 1
"""The seconds between writes of `history.csv`, which identifies that periodic task."""


def test_a_hang_is_detected_with_only_the_signals_of_windows(monkeypatch):
    class HangingEnv(ComparisonEnv):
        def compute_reward(self, action):
            while True:
                pass

    monkeypatch.setattr(interrupts, "_INTERRUPT_SIGNAL", signal.SIGINT)
    monkeypatch.delattr(signal, "pthread_kill", raising=False)
    original_handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(EnvFailure, match="hung"):
        NeatAgent(HangingEnv, workers=1, step_timeout=0.3).learn(generations=1)
    assert signal.getsignal(signal.SIGINT) is original_handler


@pytest.mark.figures
def test_files_locked_by_another_program_do_not_stop_the_run(tmp_path, monkeypatch):
    locked_names = {"history.csv", "fitness.png"}
    original_open = Path.open
    original_replace = Path.replace
    original_init = PeriodicTask.__init__

    def check_unlocked(path):
        if path.name in locked_names:
            raise PermissionError(13, "Permission denied")

    def open_file(path, *args, **kwargs):
        check_unlocked(path)
        return original_open(path, *args, **kwargs)

    def replace_file(source, target):
        check_unlocked(target)
        return original_replace(source, target)

    def initialize_task(task, work, interval, max_time_fraction):
        """Write the history after every generation, and run no other periodic task."""
        original_init(task, work, 0 if interval == HISTORY_INTERVAL else 1e3, 1e9)

    def unlock_history(agent):
        if agent.generation == 2:
            locked_names.remove("history.csv")

    monkeypatch.setattr(Path, "open", open_file)
    monkeypatch.setattr(Path, "replace", replace_file)
    monkeypatch.setattr(PeriodicTask, "__init__", initialize_task)
    agent = NeatAgent(ComparisonEnv, seed=0, workers=1, population_size=6, run_dir=tmp_path)
    with pytest.warns(UserWarning, match="Close any program that has it open"):
        agent.learn(generations=4, callback=unlock_history)
    assert len((tmp_path / "history.csv").read_text().splitlines()) == 5
    assert (tmp_path / "species.png").exists()


def test_output_survives_a_console_encoding_that_lacks_a_character(tmp_path):
    NeatAgent("CartPole-v1").save(tmp_path / "a.json")
    command = [sys.executable, "-m", "neat_gym", "export", "a.json", "\u7b56.py"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert b"Wrote" in subprocess.check_output(command, cwd=tmp_path, env=environment)


def test_commands_are_quoted_for_the_platforms_shell(monkeypatch):
    arguments = ["resume", r"runs\a", r"my runs\b&c"]
    monkeypatch.setattr(sys, "platform", "win32")
    assert format_command(arguments) == r'resume runs\a "my runs\b&c"'
    monkeypatch.setattr(sys, "platform", "linux")
    assert format_command(arguments) == r"resume 'runs\a' 'my runs\b&c'"
