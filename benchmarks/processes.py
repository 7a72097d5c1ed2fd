"""Timing the command line in a new process."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple


class CommandResult(NamedTuple):
    stdout: str
    first_generation_seconds: float
    """Until the command reported its first generation."""
    total_seconds: float


def run_command(*arguments: object, **environment: str) -> CommandResult:
    """Run `neat-gym` with `arguments` in an empty directory, with more `environment` variables."""
    command = [sys.executable, "-m", "neat_gym", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        with subprocess.Popen(
            command,
            cwd=directory,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            next((line for line in process.stderr if line.startswith("generation")), None)
            first_generation_seconds = time.perf_counter() - start_time
            stdout, stderr = process.communicate()
        assert not process.returncode, (arguments, stderr)
        return CommandResult(stdout, first_generation_seconds, time.perf_counter() - start_time)
