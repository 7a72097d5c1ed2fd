"""A start method for the workers of tests, which forks them from a server that has loaded Numba.

A worker that loky starts takes seconds to import the package and to load its first kernel. The
server shares no other state with the test process, so a forked worker is as isolated as loky's.
"""

import multiprocessing
import os

FORK_SERVER = multiprocessing.get_context("forkserver")
FORK_SERVER.set_forkserver_preload(["fork_server_preload"])


class ForkServerContext:
    """The part of loky's context that a `Worker` uses."""

    Pipe = FORK_SERVER.Pipe

    @staticmethod
    def Process(*, target, kwargs, env):
        arguments = (target, kwargs, dict(os.environ) | env)
        return FORK_SERVER.Process(target=run_in_environment, args=arguments)


def run_in_environment(target, kwargs, environment):
    """Call `target` with the parent's current environment, in place of the server's."""
    os.environ.clear()
    os.environ.update(environment)
    target(**kwargs)
