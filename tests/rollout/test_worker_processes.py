"""Workers get an env that equals the user's, and do not affect the results."""

import os
import sys

import gymnasium as gym
import numpy as np
import pytest
from rollout_fixtures import create_request, open_runner
from toy_envs import ComparisonEnv, PidRecordingEnv, StepCounter, ToyEnv

from neat_gym import EnvFailure, NeatAgent

pytestmark = [pytest.mark.loky, pytest.mark.usefixtures("get_pids")]


@pytest.fixture
def get_pids(tmp_path, monkeypatch):
    """A function that returns the ids of the processes that have stepped a `PidRecordingEnv`."""
    monkeypatch.setenv("PIDS", str(tmp_path))
    return lambda: {int(path.name) for path in tmp_path.iterdir()}


def run_request(env_id, *, workers, compiled, **request_options):
    with open_runner(env_id, workers, compiled=compiled) as runner:
        return vars(runner.run_episodes(create_request(runner, **request_options)))


@pytest.mark.usefixtures("eager_workers")
@pytest.mark.parametrize(("compiled", "network_count"), [(True, 41), (False, 7)])
def test_result_does_not_depend_on_the_worker_count(compiled, network_count):
    options = {"compiled": compiled, "network_count": network_count, "return_cutoffs": (9, 500)}
    expected = run_request("CartPole-v1", workers=1, **options)
    np.testing.assert_equal(run_request("CartPole-v1", workers=3, **options), expected)


def register_env_at_run_time():
    if "RunTimePid-v0" not in gym.registry:
        gym.register("RunTimePid-v0", lambda: PidRecordingEnv())
    return "RunTimePid-v0"


def create_lambda_factory():
    return lambda: PidRecordingEnv()


def create_notebook_instance():
    cell = "import toy_envs\nclass NotebookEnv(toy_envs.PidRecordingEnv): pass"
    exec(cell, vars(sys.modules["__main__"]))
    return sys.modules["__main__"].NotebookEnv()


@pytest.mark.usefixtures("eager_workers")
@pytest.mark.parametrize(
    "get_env", [register_env_at_run_time, create_lambda_factory, create_notebook_instance]
)
def test_worker_gets_an_env_that_it_could_not_import_and_exits_afterwards(get_env, get_pids):
    NeatAgent(get_env(), workers=2).evaluate(3)
    (worker_pid,) = get_pids() - {os.getpid()}
    with pytest.raises(ProcessLookupError):
        os.kill(worker_pid, 0)


@pytest.mark.usefixtures("eager_workers")
@pytest.mark.parametrize(
    ("env_id", "constant", "value"),
    [("Pendulum-v1", "pendulum.DEFAULT_Y", 0.0), ("Acrobot-v1", "AcrobotEnv.dt", 0.4)],
)
def test_constant_that_was_changed_at_run_time_reaches_workers(
    env_id, constant, value, monkeypatch
):
    monkeypatch.setattr(f"gymnasium.envs.classic_control.{constant}", value)
    expected = run_request(env_id, workers=1, compiled=False, seeds=range(4))
    actual = run_request(env_id, workers=2, compiled=False, seeds=range(4))
    np.testing.assert_equal(actual, expected)


@pytest.mark.usefixtures("eager_workers")
def test_patched_method_reaches_workers(monkeypatch, recwarn):
    monkeypatch.setattr(ToyEnv, "compute_reward", lambda env, action: 7.0)
    assert set(NeatAgent(ToyEnv, workers=2).evaluate(50).returns) == {35}
    assert not recwarn


@pytest.mark.usefixtures("eager_workers")
def test_worker_whose_env_gives_other_results_is_not_used():
    class PidRewardEnv(ToyEnv):
        def compute_reward(self, action):
            return float(os.getpid())

    with pytest.warns(UserWarning, match="only this process"):
        assert set(NeatAgent(PidRewardEnv, workers=2).evaluate(50).returns) == {5 * os.getpid()}


def test_short_request_stays_in_this_process(get_pids):
    NeatAgent(PidRecordingEnv, workers=2).evaluate(3)
    assert get_pids() == {os.getpid()}


@pytest.mark.usefixtures("eager_workers")
def test_view_without_workers_stays_in_this_process(get_pids):
    with open_runner(PidRecordingEnv, workers=2) as runner:
        request = create_request(runner, network_count=1, seeds=range(3))
        runner.bind(use_workers=False).run_episodes(request, backend="reference")
    assert get_pids() == {os.getpid()}


@pytest.mark.usefixtures("eager_workers")
def test_env_error_with_workers_names_its_seed_and_leaves_the_agent_usable():
    class FailingResetEnv(PidRecordingEnv):
        def reset(self, *, seed=None, options=None):
            if seed % 9 == 5:
                raise KeyError(seed)
            return super().reset(seed=seed)

    agent = NeatAgent(FailingResetEnv, workers=2)
    with pytest.raises(EnvFailure, match=r"(?s)seed 5.*KeyError"):
        agent.evaluate(8, seed=0)
    assert len(agent.evaluate(2, seed=0).returns) == 2


@pytest.mark.usefixtures("eager_workers")
def test_unpicklable_instance_runs_in_this_process_and_the_description_says_so():
    env = StepCounter(ComparisonEnv())
    env.unpicklable_generator = (index for index in range(3))
    agent = NeatAgent(env, workers=2, population_size=8).learn(generations=2)
    assert "a factory would use all cores" in agent.rollout
    assert env.steps == agent.num_timesteps


@pytest.mark.usefixtures("eager_workers")
def test_compiled_self_play_starts_no_workers_to_validate_champions(monkeypatch):
    def fail_on_start(*args):
        raise AssertionError("A worker was started.")

    monkeypatch.setattr("neat_gym.rollout.backends.process.Worker", fail_on_start)
    agent = NeatAgent.selfplay("connect-four", seed=0, workers=2, population_size=4)
    assert agent.learn(generations=1).history[-1].validated_episodes == 8
