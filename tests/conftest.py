import compileall
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ |= {"MPLBACKEND": "agg", "SDL_AUDIODRIVER": "dummy"}
# pytest-xdist already fills the cores. A test whose subject is parallelism passes `workers` itself.
os.environ |= {"LOKY_MAX_CPU_COUNT": "1", "OPENBLAS_NUM_THREADS": "1"}

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_sessionstart(session):
    """Compile the package to bytecode once, before the test workers start.

    Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile it again.
    """
    if not hasattr(session.config, "workerinput"):
        compileall.compile_dir(Path(__file__).parents[1] / "neat_gym", quiet=1)


@pytest.fixture(autouse=True)
def fork_workers(request, monkeypatch):
    """Start workers from a fork server, except in tests that are marked `loky`."""
    if sys.platform == "linux" and not request.node.get_closest_marker("loky"):
        from forked_workers import ForkServerContext

        monkeypatch.setattr(
            "neat_gym.rollout.backends.worker.get_context", lambda _: ForkServerContext
        )


@pytest.fixture
def eager_workers(monkeypatch):
    """Share every task with worker processes, however small it is."""
    from neat_gym.rollout.backends import process as workers

    monkeypatch.setattr(workers, "WORKER_START_DELAY", 0)
    monkeypatch.setattr(workers, "MIN_SHARED_SECONDS", 0)
    monkeypatch.setattr(workers, "WORKER_BOOT_TIMEOUT", 120)


@pytest.fixture(autouse=True)
def skip_run_figures(request, monkeypatch):
    """Skip a run's figures, which take longer than training, in tests not marked `figures`."""
    if not request.node.get_closest_marker("figures"):
        monkeypatch.setattr("neat_gym.training.figures.render_images", lambda *_: {})
        monkeypatch.setattr("neat_gym.page.document.read_chart_library", lambda: "")
