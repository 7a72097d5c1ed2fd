"""Worker processes: the loop that they run, and the main process's handle to one of them."""

import faulthandler
import os
import pickle
import signal
import socket
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from loky.backend import get_context

from neat_gym.envs.fingerprints import compute_fingerprint
from neat_gym.envs.source.source import get_shared_objects
from neat_gym.errors import EnvFailure, NeatGymError
from neat_gym.nn.threads import SINGLE_THREAD_BLAS_ENV
from neat_gym.pickling import serialize
from neat_gym.rollout.backends.local import BackendSpec
from neat_gym.rollout.budget import POLL_SECONDS, Budget
from neat_gym.rollout.requests import EpisodeResult, RolloutRequest

_MAX_CHUNKS = 255  # A chunk's index is one byte.
_MAX_CRASH_LOG_SIZE = 1 << 16
_PARENT_POLL_SECONDS = 0.25


class WorkQueue:
    """Gives each chunk of a range of episodes to exactly one process.

    It is a socket with one byte per chunk. Unlike a lock, a dead worker cannot keep that.
    """

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()

    def put_episodes(self, episode_indices: range) -> None:
        """Enqueue all chunks of `episode_indices`."""
        self._writer.sendall(bytes(range(min(len(episode_indices), _MAX_CHUNKS))))

    def dequeue_episodes(self, episode_indices: range) -> Iterator[int]:
        """Yield those of the enqueued `episode_indices` that this process dequeues."""
        episode_count = len(episode_indices)
        chunk_count = min(episode_count, _MAX_CHUNKS)
        self._reader.setblocking(False)
        with suppress(BlockingIOError):
            while message := self._reader.recv(1):
                chunk_index = message[0]
                start = chunk_index * episode_count // chunk_count
                stop = (chunk_index + 1) * episode_count // chunk_count
                yield from episode_indices[start:stop]

    def close(self) -> None:
        self._reader.close()
        self._writer.close()


class RunEpisodes(NamedTuple):
    """A command to run episodes. The reply is a list of results, or `ObjectiveChanged`."""

    request: RolloutRequest
    episode_indices: range
    uses_queue: bool
    """Whether to run only the episodes that the worker takes from the `WorkQueue`."""


class FingerprintEnv(NamedTuple):
    """A command to run the first episode, and to reply with a hash of what the user can read."""

    request: RolloutRequest


class RecreateEnv(NamedTuple):
    """A command to replace the env. It has no reply."""

    pickled_spec: bytes


class ObjectiveChanged(NamedTuple):
    """The reply for episodes in which `fitness` or `behaviour` modified the worker's copy of it."""

    episodes: list[EpisodeResult]


type Command = RunEpisodes | FingerprintEnv | RecreateEnv
type Reply = list[EpisodeResult] | ObjectiveChanged | str | EnvFailure | NeatGymError


class Worker:
    """The handle to a process that owns an env and runs episodes on it.

    Its first reply is an empty list, which signals that it is ready. While it runs episodes, it
    also sends the number of steps since its previous message, which are added to `budget`.
    """

    def __init__(self, spec: BackendSpec, work_queue: WorkQueue, budget: Budget) -> None:
        self.is_ready = False
        self._budget = budget
        self._replies = deque[Reply | None]()
        context = get_context("loky")  # Unlike "spawn", it does not run the user's script again.
        self._pipe, child_pipe = context.Pipe()
        # The log is a file, since a long traceback would block on a pipe that is not being read.
        descriptor, self._crash_log_path = tempfile.mkstemp(prefix="neat_gym-worker-")
        self._crash_log = os.fdopen(descriptor, errors="replace")
        self._process = context.Process(
            target=_run_worker,
            kwargs={
                "pickled_spec": serialize(spec),
                "work_queue": work_queue,
                "pipe": child_pipe,
                "crash_log_path": self._crash_log_path,
                "parent_pid": os.getpid(),
            },
            env=SINGLE_THREAD_BLAS_ENV,
        )
        with _block_sigint(), child_pipe:
            self._process.start()

    def send_command(self, command: Command) -> None:
        """Send `command`. If the worker has died, `receive_reply` reports that."""
        with suppress(OSError):
            self._pipe.send_bytes(serialize(command))

    def poll_reply(self, timeout: float = 0) -> bool:
        """Count the reported steps, and return whether `receive_reply` would return at once."""
        while not self._replies:
            try:
                if not self._pipe.poll(timeout):  # On Windows, it raises if the worker has died.
                    break
                message = self._pipe.recv()
            except EOFError, OSError:
                message = None
            if isinstance(message, int):
                self._budget.steps += message
                timeout = 0
            else:
                self._replies.append(message)
        return bool(self._replies)

    def receive_reply(self) -> Any:
        """Wait for the next reply, and raise it if it is an error. None means the worker died."""
        while not self.poll_reply(POLL_SECONDS):
            # A subprocess of the env may keep the pipe open after the worker has exited.
            if not self._process.is_alive() and not self.poll_reply():
                return None
            self._budget.check_limits()
        reply = self._replies.popleft()
        if isinstance(reply, Exception):
            raise reply
        self.is_ready = reply is not None
        return reply

    def kill_process(self) -> str:
        """End the worker, and return its traceback if it had crashed, or else its exit status."""
        if self._process.exitcode is None:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # It is already exiting.
                psutil.Process(self._process.pid).kill()
        self._process.join()
        self._pipe.close()
        with self._crash_log:
            traceback_text = self._crash_log.read(_MAX_CRASH_LOG_SIZE)
        Path(self._crash_log_path).unlink(missing_ok=True)
        return traceback_text or f"It exited with status {self._process.exitcode}."


def initialize_worker_process(parent_pid: int, on_poll: Callable[[], None] | None = None) -> None:
    """Leave Ctrl-C and standard output to the parent, and exit as soon as the parent does.

    A background thread calls `on_poll` whenever it finds the parent alive.
    """

    def exit_with_parent() -> None:
        # `os.getppid` would not do: on Windows it keeps its value after the parent has exited.
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                if on_poll:
                    on_poll()
                time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run_worker(
    *, pickled_spec: bytes, work_queue: WorkQueue, pipe: Any, crash_log_path: str, parent_pid: int
) -> None:
    """Run the main function of a worker process."""
    server = _CommandServer(pickle.loads(pickled_spec), work_queue, pipe)
    crash_log = os.open(crash_log_path, os.O_WRONLY)
    with suppress(OSError):  # Both processes have it open, and a killed run leaves no file.
        Path(crash_log_path).unlink()

    def restart_exit_timer() -> None:
        """Postpone a timer that ends this process. It fires if native code holds the GIL."""
        timeout = 2 * server.spec.step_timeout + 1
        faulthandler.dump_traceback_later(timeout, exit=True, file=crash_log)

    faulthandler.enable(crash_log, all_threads=False, c_stack=False)
    initialize_worker_process(parent_pid, restart_exit_timer)
    with suppress(EOFError, ConnectionError):
        server.serve_commands()


class _CommandServer:
    """Executes the commands of the main process, inside a worker."""

    def __init__(self, spec: BackendSpec, work_queue: WorkQueue, pipe: Any) -> None:
        self.spec = spec
        self._work_queue = work_queue
        self._pipe = pipe
        self._reported_steps = 0
        self._budget = Budget()
        self._budget.listeners.append(self._report_steps)

    def serve_commands(self) -> None:
        """Create the env, and execute commands until the pipe closes or the env fails."""
        try:
            self._backend = self.spec.create_backend(self._budget, self._report_failure)
            self._pipe.send([])
            while True:
                self._execute_command(self._pipe.recv())
        except (EnvFailure, NeatGymError) as failure:
            self._report_failure(failure)

    def _execute_command(self, command: Command) -> None:
        match command:
            case RunEpisodes(request, episode_indices, uses_queue=False):
                self._pipe.send(self._run_episodes(request, episode_indices))
            case RunEpisodes(request, episode_indices, uses_queue=True):
                initial_fingerprint = _fingerprint_objective(request)
                dequeued_indices = self._work_queue.dequeue_episodes(episode_indices)
                episodes = self._run_episodes(request, dequeued_indices)
                is_changed = _fingerprint_objective(request) != initial_fingerprint
                self._pipe.send(ObjectiveChanged(episodes) if is_changed else episodes)
            case FingerprintEnv(request):
                self._run_episodes(request, [0])
                self._pipe.send(self._fingerprint_env())
            case RecreateEnv(pickled_spec):
                self._backend.close()
                self._backend.env.close()
                self.spec = pickle.loads(pickled_spec)
                self._backend = self.spec.create_backend(self._budget, self._report_failure)

    def _run_episodes(
        self, request: RolloutRequest, episode_indices: Iterable[int]
    ) -> list[EpisodeResult]:
        episodes = list(self._backend.iter_episodes(request, episode_indices))
        self._report_steps()
        return episodes

    def _fingerprint_env(self) -> str:
        env = self._backend.env
        if self.spec.is_instance:
            return compute_fingerprint(env)
        return compute_fingerprint(get_shared_objects(env, self.spec.env_factory))

    def _report_steps(self) -> None:
        self._pipe.send(self._budget.steps - self._reported_steps)
        self._reported_steps = self._budget.steps

    def _report_failure(self, failure: Exception) -> None:
        self._pipe.send(failure)
        os._exit(1)


def _fingerprint_objective(request: RolloutRequest) -> str:
    functions = request.objective.fitness, request.objective.behaviour
    return compute_fingerprint([function.call for function in functions if function])


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Block Ctrl-C while a worker starts. It inherits the mask, and so prints no traceback."""
    if sys.platform == "win32":
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
