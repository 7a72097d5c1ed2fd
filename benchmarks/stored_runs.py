"""Finished runs in `results/runs/`, keyed by the behaviour of the code that made them.

A file is named BENCHMARK.CODE_PATH.KEY.jsonl, or BENCHMARK.peers.jsonl for other libraries' runs.
The key is the hash of the code path's short runs in `benchmarks.run_hashes`. So a refactoring keeps
all stored runs, and a change to the critic discards only those that use the critic.
`benchmarks.everyday --accept` keeps a key across a change that moves no result beyond its noise.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.reporting import RUNS_DIRECTORY
from benchmarks.run_hashes import compute_path_hash
from neat_gym.experiments.result_cache import run_missing_jobs
from neat_gym.rollout.resources import Resources
from neat_gym.storage.schemas.runs import Job

PEERS = "peers"
"""In place of a code path, for runs that do not depend on neat_gym."""
_KEYS_PATH = RUNS_DIRECTORY / "keys.json"


def read_accepted_keys() -> dict[str, dict[str, str]]:
    """Return for each code path the `key` of its runs, and the latest `hash` that shares it."""
    return json.loads(_KEYS_PATH.read_text())


def write_accepted_keys(keys: dict[str, dict[str, str]]) -> None:
    _KEYS_PATH.write_text(json.dumps(keys, indent=2) + "\n")


def get_current_key(code_path: str) -> str:
    """Return the key of the stored runs that are valid for the present code."""
    path_hash = compute_path_hash(code_path)
    accepted = read_accepted_keys().get(code_path)
    return accepted["key"] if accepted and accepted["hash"] == path_hash else path_hash


def get_runs_path(benchmark: str, code_path: str, key: str) -> Path:
    return RUNS_DIRECTORY / f"{benchmark}.{code_path}.{key}.jsonl"


def get_current_runs_path(benchmark: str, code_path: str) -> Path:
    if code_path == PEERS:
        return RUNS_DIRECTORY / f"{benchmark}.{PEERS}.jsonl"
    return get_runs_path(benchmark, code_path, get_current_key(code_path))


def delete_outdated_runs(benchmark: str, code_path: str) -> None:
    """Delete the files of `benchmark` that an earlier version of `code_path` made."""
    current_path = get_current_runs_path(benchmark, code_path)
    for path in RUNS_DIRECTORY.glob(f"{benchmark}.{code_path}.*.jsonl"):
        if path != current_path:
            path.unlink()


def run_or_load(
    benchmark: str,
    code_path: str,
    jobs: dict[Job, Callable[[], Any]],
    workers: int | None = None,
) -> dict[Job, Any]:
    """Run the `jobs` that have no valid stored result, and return all valid results.

    `workers` jobs run at once; by default, one for each core.
    """
    path = get_current_runs_path(benchmark, code_path)
    results = run_missing_jobs(path, jobs, Resources(workers))
    delete_outdated_runs(benchmark, code_path)
    return results
