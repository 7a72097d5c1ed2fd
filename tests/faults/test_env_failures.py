"""Envs that raise an error, hang, or crash their process."""

import os
import re
import signal
from functools import partial

import pytest
from toy_envs import ComparisonEnv, FaultyEnv, WorkerKillingEnv

from neat_gym import EnvFailure, NeatAgent

FAILURE_INTERVAL = 23
"""`FaultyEnv` fails in the episodes whose seed is 3 modulo this."""


@pytest.fixture(scope="module", autouse=True)
def _load_kernels():
    """Load the kernels first, since that could exceed a short `step_timeout`."""
    NeatAgent(ComparisonEnv, workers=1, population_size=4).learn(generations=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failure_mode", "workers", "expected_message"),
    [
        ("raise", 1, "KeyError: 'gearbox'"),
        ("raise", 2, "KeyError: 'gearbox'"),
        ("crash", 2, "crashed its process"),
        ("sleep", 1, "step_timeout"),
        ("sleep", 2, "step_timeout"),
        ("spin", 2, "step_timeout"),
    ],
)
def test_error_has_the_traceback_and_the_seed_and_the_run_is_saved(
    failure_mode, workers, expected_message, tmp_path
):
    agent = NeatAgent(
        partial(FaultyEnv, failure_mode, FAILURE_INTERVAL),
        seed=0,
        workers=workers,
        run_dir=tmp_path,
        step_timeout=1 if failure_mode in ("sleep", "spin") else 60,
    )
    with pytest.raises(EnvFailure, match=expected_message) as failure:
        agent.learn(generations=200)
    message = str(failure.value)
    assert int(re.search(r"seed (\d+)", message)[1]) % FAILURE_INTERVAL == 3
    assert re.search(r'toy_envs\.py", line \d+,? in trigger_failure', message)
    assert NeatAgent.resume(tmp_path).history == agent.history


@pytest.mark.loky
def test_crash_in_the_first_episode_does_not_end_this_process():
    with pytest.raises(EnvFailure, match="crashed its process"):
        NeatAgent(partial(FaultyEnv, "crash", 1), workers=2).learn()


@pytest.mark.loky
def test_episodes_of_a_dead_worker_are_rerun_with_the_same_result(tmp_path):
    for name in ("first_crash", "second_crash"):
        (tmp_path / name).touch()
    create_env = partial(WorkerKillingEnv, str(tmp_path), os.getpid())
    agent = NeatAgent(create_env, seed=0, workers=2).learn(generations=12)
    assert not list(tmp_path.iterdir())
    expected = NeatAgent(ComparisonEnv, seed=0, workers=1).learn(generations=12)
    assert agent.history == expected.history


def test_hang_is_detected_in_a_process_that_ignores_sigint():
    agent = NeatAgent(partial(FaultyEnv, "sleep", 1), workers=1, step_timeout=0.3)
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with pytest.raises(EnvFailure, match="hung"):
            agent.evaluate()
    finally:
        signal.signal(signal.SIGINT, previous_handler)
