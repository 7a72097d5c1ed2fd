"""Runs on a Dask scheduler and two worker processes, all bound to 127.0.0.1."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
from toy_envs import FaultyEnv, TrackingEnv

from neat_gym import EnvFailure, NeatAgent, NeatGymError
from neat_gym.experiments import Recipe, Variant, compare

pytestmark = pytest.mark.extras

SETTINGS = {"seed": 0, "compiled": False, "population_size": 12}
LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
START_TIMEOUT = 120


class SubprocessCluster:
    """A scheduler and its workers. `exit_stack` kills them."""

    def __init__(self, directory, exit_stack):
        self._scheduler_file = directory / "scheduler.json"
        self._exit_stack = exit_stack
        self._start_process("scheduler", "--port", "0")
        self.workers = [self.start_worker(thread_count=1) for _ in range(2)]
        self.address = self._wait_for_address()

    def start_worker(self, thread_count):
        return self._start_process("worker", "--nthreads", str(thread_count), "--no-nanny")

    def _start_process(self, *arguments):
        tests_directory = str(Path(__file__).parents[1])
        python_path = os.pathsep.join(filter(None, [tests_directory, os.getenv("PYTHONPATH")]))
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK_OPTIONS]
        process = subprocess.Popen(
            [*command, "--scheduler-file", self._scheduler_file],
            env=os.environ | {"PYTHONPATH": python_path},
            cwd=self._scheduler_file.parent,
        )
        self._exit_stack.enter_context(process)
        self._exit_stack.callback(process.kill)
        return process

    def _wait_for_address(self):
        path = self._scheduler_file
        deadline = time.monotonic() + START_TIMEOUT
        while not (path.exists() and path.read_text().rstrip().endswith("}")):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        return json.loads(path.read_text())["address"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as exit_stack:
        yield SubprocessCluster(tmp_path_factory.mktemp("dask"), exit_stack)


def assert_same_run(actual, expected):
    assert actual.history == expected.history
    assert actual.champion.links == expected.champion.links


def test_run_with_a_critic_equals_the_local_run(cluster, monkeypatch):
    # With this limit, only some of the episodes are recorded.
    monkeypatch.setattr("neat_gym.hybrid.critic.learner.MAX_RECORDED_STEPS", 30)
    remote_agent = NeatAgent(TrackingEnv, seed=0, critic=True, cluster=cluster.address)
    local_agent = NeatAgent(TrackingEnv, seed=0, critic=True, workers=1)
    assert_same_run(remote_agent.learn(generations=4), local_agent.learn(generations=4))
    assert any(row.learner for row in local_agent.history)


def test_run_equals_the_local_run_while_workers_die_and_join(cluster):
    from distributed import Client

    def replace_worker(agent):
        if agent.generation == 3:
            cluster.workers[0].kill()
            cluster.start_worker(thread_count=2)
        if agent.generation == 6:
            client.wait_for_workers(2, timeout=START_TIMEOUT)

    with Client(cluster.address) as client:
        client.wait_for_workers(2, timeout=START_TIMEOUT)
        remote_agent = NeatAgent("Pendulum-v1", cluster=client, **SETTINGS)
        remote_agent.learn(generations=9, callback=replace_worker)
        assert client.status == "running"
    local_agent = NeatAgent("Pendulum-v1", workers=1, **SETTINGS).learn(generations=9)
    assert_same_run(remote_agent, local_agent)


def test_address_works_on_the_command_line_and_in_compare(cluster, tmp_path):
    arguments = ["train", "FrozenLake-v1", "--seed", "0", "--generations", "2", "--out", "run"]
    process = subprocess.run(
        [sys.executable, "-m", "neat_gym", *arguments, "--cluster", cluster.address],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert "on a Dask cluster" in process.stderr
    local_agent = NeatAgent("FrozenLake-v1", seed=0, workers=1).learn(generations=2)
    assert NeatAgent.resume(tmp_path / "run").history == local_agent.history

    variants = {"lake": Variant(Recipe("FrozenLake-v1", limits={"generations": 2}))}
    comparison = compare(variants, 1, tmp_path / "runs.jsonl", cluster=cluster.address)
    (trial,) = comparison.trials["lake"]
    assert trial.timesteps == local_agent.num_timesteps


@pytest.mark.parametrize("failure_mode", ["raise", "sleep"])
def test_env_failure_on_a_worker_is_reported_in_this_process(cluster, failure_mode):
    agent = NeatAgent(partial(FaultyEnv, failure_mode), cluster=cluster.address, step_timeout=1)
    with pytest.raises(EnvFailure, match=r"(?s)seed 3\b.*trigger_failure"):
        agent.evaluate(6, seed=0)


def test_invalid_address_is_reported():
    with pytest.raises(NeatGymError, match="Cannot reach a Dask scheduler"):
        NeatAgent("FrozenLake-v1", cluster="nonsense://").learn()


def test_env_is_stepped_in_the_thread_that_created_it(cluster):
    class ThreadBoundEnv(TrackingEnv):
        def __init__(self):
            self.thread_name = threading.current_thread().name

        def compute_reward(self, action):
            assert self.thread_name == threading.current_thread().name
            return 0.0

    agent = NeatAgent(ThreadBoundEnv, cluster=cluster.address, **SETTINGS)
    assert agent.learn(generations=3).generation == 3
