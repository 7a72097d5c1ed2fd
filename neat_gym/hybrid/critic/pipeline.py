"""Execution of a critic's update stages on threads. Results do not depend on the worker count."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import takewhile
from threading import Event

from neat_gym.hybrid.critic.base import Stage
from neat_gym.rollout.budget import POLL_SECONDS
from neat_gym.rollout.runner import EnvRunner


def run_stages(stages: Iterable[Stage], runner: EnvRunner, *, check_limits: bool = True) -> None:
    """Run `stages` in order. If `check_limits`, check the run's budget after each one."""
    with ThreadPoolExecutor(runner.workers) as executor:
        for jobs in stages:
            # Unlike a generator, a list iterator is safe to share between threads.
            queue = iter(list(jobs))
            extra_thread_count = min(runner.workers, len(jobs)) - 1
            futures = [executor.submit(_run_jobs, queue) for _ in range(extra_thread_count)]
            _run_jobs(queue)
            for future in futures:
                future.result()
            if check_limits:
                runner.budget.check_limits()


def _run_jobs(jobs: Iterator[Callable[[], None]]) -> None:
    for job in jobs:
        job()


@contextmanager
def run_stages_in_background(stages: Iterable[Stage], runner: EnvRunner) -> Iterator[None]:
    """Run `stages` concurrently with the block, or after it if there is only one worker."""
    if runner.workers == 1:
        yield
        run_stages(stages, runner)
        return
    cancelled = Event()
    with ThreadPoolExecutor(1) as executor:
        try:
            remaining_stages = takewhile(lambda _: not cancelled.is_set(), stages)
            future = executor.submit(run_stages, remaining_stages, runner, check_limits=False)
            yield
            while not wait([future], POLL_SECONDS).done:
                runner.budget.check_limits()
            future.result()
        finally:
            cancelled.set()
