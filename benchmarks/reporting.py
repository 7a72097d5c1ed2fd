"""Writing a benchmark's section of a page in `results/`, with its command, commit and hardware."""

import os
import platform
import re
import subprocess
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import NamedTuple

ROOT_DIRECTORY = Path(__file__).parents[1]
RESULTS_DIRECTORY = ROOT_DIRECTORY / "results"
RUNS_DIRECTORY = RESULTS_DIRECTORY / "runs"
CHAMPIONS_DIRECTORY = RUNS_DIRECTORY / "champions"


class Page(NamedTuple):
    title: str
    section_titles: dict[str, str]
    """By the name of the benchmark's module."""


PAGES = {
    "everyday": Page("Everyday benchmark", {"everyday": "Each code path in ten minutes"}),
    "scores": Page(
        "How well it learns",
        {
            "classics": "The classic tasks from the command line",
            "quality": "The classic tasks beside deep RL",
            "catalogue": "Gymnasium's catalogue",
            "deep_rl": "Time to the same score",
            "rules": "Beside hand-written rules",
            "pruning": "Pruning",
            "images": "Grids and pixels",
            "long_runs": "Half an hour on harder tasks",
            "hard_tasks": "Evolution alone beside its peers",
            "paper_tasks": "The tasks of the 2002 paper",
        },
    ),
    "speed": Page(
        "How fast it runs",
        {
            "throughput": "Compiled twins",
            "own_envs": "Your own env",
            "real_envs": "Real envs",
            "evolution": "Breeding",
            "updates": "The learner's update",
            "tuning": "Tuning beside PyTorch",
            "cluster": "Dask",
            "microcontroller": "An export on a microcontroller",
            "timings": "Every call and command",
        },
    ),
    "games": Page(
        "Games",
        {
            "games": "Self-play with default settings",
            "user_games": "Games as a user would write them",
            "connect_four": "Connect Four",
            "poker": "Poker",
            "teams": "Teams and roles",
            "dilemma": "The dilemma against Axelrod's field",
        },
    ),
    "ingredients": Page(
        "What each ingredient adds",
        {
            "ablation": "Each ingredient off in turn",
            "hybrid": "Gradient descent inside evolution",
            "variety": "Novelty search and MAP-Elites",
        },
    ),
    "conglomerate": Page("Does conglomerate crossover work?", {"conglomerate": "The experiment"}),
}


def publish_section(
    benchmark: str, packages: Sequence[str], *paragraphs: str, summary: str = ""
) -> None:
    """Write and print the section of the module `benchmark`.

    It consists of `summary`, a line with the command and the versions of `packages`, and
    `paragraphs`.
    """
    versions = ", ".join(f"{name} {version(name)}" for name in ("gymnasium", "numba", *packages))
    provenance = (
        f"`python -m benchmarks.{benchmark}` at commit {describe_commit()}, "
        f"on {describe_processor()}; Python {platform.python_version()}, {versions}."
    )
    text = "\n\n".join(filter(None, [summary, provenance, *paragraphs]))
    _replace_section(benchmark, text)
    print(text)


def describe_commit() -> str:
    """Return the hash of the checked-out commit, with a note if the package has been edited."""

    def run_git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=ROOT_DIRECTORY, text=True).strip()

    commit = run_git("rev-parse", "--short=7", "HEAD")
    has_edits = bool(run_git("status", "--porcelain", "neat_gym"))
    return f"{commit} with uncommitted changes" if has_edits else commit


def describe_processor() -> str:
    """Return the core count, the model and the widest vector instructions of this machine."""
    cpu_info = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    fields = dict(re.findall(r"^(.+?)\t+: (.*)$", cpu_info, re.MULTILINE))
    description = f"{os.cpu_count()} cores of {fields.get('model name', platform.processor())}"
    # A virtual machine gives processors of different generations the same model name.
    if "cpu family" in fields:
        description += f" (family {fields['cpu family']})"
    if "avx512f" in cpu_info:
        description += " with AVX-512"
    elif "avx2" in cpu_info:
        description += " with AVX2"
    return description


def format_score(score: float) -> str:
    return f"{score:,.0f}" if abs(score) >= 100 else f"{score:.3g}"


def format_score_range(runs: Sequence[dict]) -> str:
    """Return the median "score" of `runs` and, if there are several, their range."""
    scores = [run["score"] for run in runs]
    text = format_score(median(scores))
    if len(scores) > 1:
        text += f" ({format_score(min(scores))} to {format_score(max(scores))})"
    return text


def compute_median(runs: Sequence[dict], key: str) -> float:
    return median(run[key] for run in runs)


def _replace_section(benchmark: str, text: str) -> None:
    page_name = next(name for name, page in PAGES.items() if benchmark in page.section_titles)
    page = PAGES[page_name]
    path = RESULTS_DIRECTORY / f"{page_name}.md"
    old_page = path.read_text() if path.exists() else ""
    _, *titles_and_texts = re.split(r"^## (.*)$", old_page, flags=re.MULTILINE)
    sections = dict(zip(titles_and_texts[::2], titles_and_texts[1::2], strict=True))
    sections[page.section_titles[benchmark]] = text

    titles = [title for title in page.section_titles.values() if title in sections]
    parts = [f"# {page.title}"]
    if len(titles) > 1:
        parts.append("\n".join(f"- [{title}](#{_create_anchor(title)})" for title in titles))
    parts += [f"## {title}\n\n{sections[title].strip()}" for title in titles]
    path.write_text("\n\n".join(parts) + "\n")


def _create_anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
