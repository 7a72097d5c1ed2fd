"""An error in the user's code is reported as such, and never as a failure of the workers."""

import asyncio
import concurrent.futures
import threading
import time
from functools import partial

import loky
import pytest
from dask_clusters import create_local_client
from toy_envs import ComparisonEnv

from neat_gym import EnvFailure, NeatAgent, NeatGymError, Population
from neat_gym.rollout.pool import open_pool
from neat_gym.rollout.resources import Resources

pytestmark = pytest.mark.slow

ERROR_TYPES = [
    FileNotFoundError,
    TimeoutError,
    ConnectionResetError,
    EOFError,
    ModuleNotFoundError,
    concurrent.futures.CancelledError,
    asyncio.CancelledError,
    loky.BrokenProcessPool,
]


class SimulatorError(Exception):
    """Its `args` do not fit its constructor, and it holds an object that cannot be pickled."""

    def __init__(self, code, reason):
        super().__init__(f"{reason} {code}")
        self.lock = threading.Lock()


def raise_error(error_type, *_):
    if error_type is SimulatorError:
        raise SimulatorError(7, "from user")
    raise error_type("from user")


class FailingEnv(ComparisonEnv):
    def __init__(self, error_type):
        self.error_type = error_type

    def compute_reward(self, action):
        raise_error(self.error_type)


@pytest.fixture(scope="module")
def client():
    with create_local_client() as client:
        yield client


def test_job_on_a_process_raises_the_original_error():
    with open_pool(Resources(workers=1), 1, "") as pool:
        for error_type in [*ERROR_TYPES, SimulatorError]:
            with pytest.raises(error_type, match="from user") as error_info:
                list(pool.run_jobs({0: partial(raise_error, error_type)}))
            assert "in raise_error" in str(error_info.value.__cause__)


@pytest.mark.parametrize("backend", ["process", pytest.param("dask", marks=pytest.mark.extras)])
def test_timeout_of_the_pool_ends_the_results_without_an_error(request, backend):
    cluster = request.getfixturevalue("client") if backend == "dask" else None
    with open_pool(Resources(1, cluster), 1, "") as pool:
        jobs = dict.fromkeys(range(100), partial(time.sleep, 0.3))
        assert len(list(pool.run_jobs(jobs, 0.1))) < 100
        assert list(pool.run_jobs({}, 0)) == []


@pytest.mark.extras
@pytest.mark.parametrize("error_type", [*ERROR_TYPES, SimulatorError])
def test_errors_on_dask_are_attributed_to_user_code(client, error_type):
    failing_fitness = partial(raise_error, error_type)
    message = f"{error_type.__name__}: from user"
    with pytest.raises(error_type, match="from user"):
        Population(2, 1, population_size=4, cluster=client).learn(failing_fitness, generations=1)
    with pytest.raises(EnvFailure, match=message):
        NeatAgent(partial(FailingEnv, error_type), cluster=client).learn(generations=1)
    with pytest.raises((NeatGymError, EnvFailure), match=message):
        NeatAgent(ComparisonEnv, fitness=failing_fitness, cluster=client).learn(generations=1)


@pytest.mark.parametrize("error_type", [ConnectionResetError, asyncio.CancelledError])
def test_env_error_on_a_process_is_attributed_to_the_env(error_type):
    with pytest.raises(EnvFailure, match=f"{error_type.__name__}: from user"):
        NeatAgent(partial(FailingEnv, error_type), workers=2).learn(generations=1)
