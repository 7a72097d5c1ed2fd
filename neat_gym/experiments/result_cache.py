"""A JSON Lines file of finished jobs, from which an interrupted experiment continues."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from neat_gym.rollout.pool import open_pool
from neat_gym.rollout.resources import Resources
from neat_gym.storage.files import lock_path, translate_write_errors
from neat_gym.storage.formats import RUNS
from neat_gym.storage.schemas.runs import Header, Job

_WORKER_CRASH_HINT = "Finished runs are kept. Train that variant alone to see the env's own error."


def read_results(path: Path) -> dict[Job, Any]:
    """Return the result of each job in `path`. A truncated last line is ignored."""
    _, results = _read_cache(path)
    return results


def read_variant_names(path: Path) -> dict[str, str]:
    """Return the name of each variant in `path`, by its fingerprint."""
    names, _ = _read_cache(path)
    return names


def run_missing_jobs(
    path: Path,
    jobs: dict[Job, Callable[[], Any]],
    resources: Resources,
    on_result: Callable[[Job, Any], Any] = lambda job, result: result,
    names: dict[str, str] | None = None,
) -> dict[Job, Any]:
    """Run the `jobs` that have no result in `path`, and return all results that it then holds.

    Args:
        path: The cache file. It is locked during the call.
        jobs: The function that computes each job's result.
        resources: The workers or the cluster that run the jobs.
        on_result: Called with each job and its result. Returns the value to store.
        names: Variant names to add to the file's header, by fingerprint.
    """
    with lock_path(path.with_name(f".{path.name}.lock"), path):
        stored_names, stored_results = _read_cache(path)
        # Rewriting the file migrates it, and drops a truncated last line.
        header = Header(RUNS.version, stored_names | (names or {}))
        RUNS.write(path, _encode_lines([header, *stored_results.items()]))
        missing_jobs = {job: run for job, run in jobs.items() if job not in stored_results}
        for job, result in _run_jobs(missing_jobs, resources):
            line = _encode_lines([(job, on_result(job, result))])
            with translate_write_errors(path), path.open("ab") as file:
                file.write(line)
        return read_results(path)


def _run_jobs(
    jobs: dict[Job, Callable[[], Any]], resources: Resources
) -> Iterator[tuple[Job, Any]]:
    """Yield each job with its result, in the order of completion."""
    if jobs:
        with open_pool(resources, len(jobs), _WORKER_CRASH_HINT) as pool:
            yield from pool.run_jobs(jobs)


def _read_cache(path: Path) -> tuple[dict[str, str], dict[Job, Any]]:
    """Return the variant names and the results in `path`, which need not exist."""
    if not path.exists():
        return {}, {}
    with RUNS.read(path) as content:
        complete_lines = content[: content.rfind(b"\n")].splitlines()
        header_line, *result_lines = complete_lines or [b""]
        header = msgspec.json.decode(header_line, type=dict[str, Any])
        version = header.get("format_version")
        RUNS.check_version(version)
        results = dict(msgspec.json.decode(line, type=tuple[Job, Any]) for line in result_lines)
        migrated = RUNS.migrate({"header": header, "results": results}, version)
        return msgspec.convert(migrated["header"], Header).names, migrated["results"]


def _encode_lines(values: Sequence[Any]) -> bytes:
    return msgspec.json.Encoder().encode_lines(values)
