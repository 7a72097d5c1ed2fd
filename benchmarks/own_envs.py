"""A user's own env: as a `CompiledEnv`, and as a vector env."""

import os
import runpy
import subprocess
import sys
import time
from statistics import median
from tempfile import TemporaryDirectory

import gymnasium as gym

from benchmarks.reporting import ROOT_DIRECTORY, publish_section
from neat_gym import NeatAgent
from neat_gym.experiments.tables import format_si, format_table

SEEDS = (100, 101, 102)
SECONDS = 5
ENV_COUNTS = {"sync": 16, "async": 4, "vector_entry_point": 256}
"""By vectorization mode."""
FIRST_RUN_SCRIPT = """
import runpy, time, neat_gym
neat_gym.NeatAgent("CartPole-v1").learn(generations=2)
env = runpy.run_path({path!r})[{name!r}]
start_time = time.perf_counter()
neat_gym.NeatAgent(env).learn(generations=1)
print(time.perf_counter() - start_time)
"""


def train_timed(env, seed: int, **settings) -> tuple[NeatAgent, float]:
    """Return a trained agent, and the env steps a second of its whole run."""
    start_time = time.perf_counter()
    agent = NeatAgent(env, seed=seed, **settings).learn(time_limit=SECONDS, target=None)
    return agent, agent.num_timesteps / (time.perf_counter() - start_time)


def time_first_compilation(path: str, name: str, cache_directory: str) -> float:
    command = [sys.executable, "-c", FIRST_RUN_SCRIPT.format(path=path, name=name)]
    environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
    return float(subprocess.check_output(command, env=environment))


def measure_compiled_row(name: str, cache_directory: str) -> list:
    path = str(ROOT_DIRECTORY / "envs" / f"{name.lower()}.py")
    env = runpy.run_path(path)[name]
    compile_seconds = time_first_compilation(path, name, cache_directory)
    for is_compiled in (True, False):  # Fills the kernel cache.
        NeatAgent(env, compiled=is_compiled).learn(generations=1)
    runs = [train_timed(env, seed) for seed in SEEDS]
    compiled_rate = median(rate for _, rate in runs)
    score = median(agent.evaluate().mean for agent, _ in runs)
    python_rate = median(train_timed(env, seed, compiled=False, critic=False)[1] for seed in SEEDS)
    return [
        name,
        format_si(compiled_rate),
        format_si(python_rate),
        f"{compiled_rate / python_rate:,.0f}",
        format_si(score),
        f"{compile_seconds:.1f}",
    ]


def measure_vector_row(mode: str, env_count: int) -> list:
    env = gym.make_vec("CartPole-v1", env_count, mode)
    NeatAgent(env).learn(generations=1)
    action_batches = [env.action_space.sample() for _ in range(100)]

    def measure_bare_rate() -> float:
        env.reset(seed=0)
        start_time = time.perf_counter()
        step_count = 0
        while (seconds := time.perf_counter() - start_time) < 1:
            for actions in action_batches:
                env.step(actions)
            step_count += env_count * len(action_batches)
        return step_count / seconds

    bare_rates = [measure_bare_rate()]
    ratios = []
    for seed in SEEDS:
        _, rate = train_timed(env, seed)
        bare_rates.append(measure_bare_rate())
        ratios.append(rate / median(bare_rates[-2:]))
    env.close()
    return [mode, env_count, format_si(median(bare_rates)), f"{median(ratios):.0%}"]


def main() -> None:
    with TemporaryDirectory() as cache_directory:
        compiled = [measure_compiled_row(name, cache_directory) for name in ("Flappy", "Snake")]
    vector_rows = [measure_vector_row(mode, count) for mode, count in ENV_COUNTS.items()]
    publish_section(
        "own_envs",
        [],
        f"Env steps a second of whole runs of {SECONDS} s, as medians of {len(SEEDS)} seeds.",
        "### `CompiledEnv`",
        "Default settings, on all cores. Python is `compiled=False, critic=False`. The score is "
        "the compiled run's, on 100 new episodes. Compiling is timed after a run on CartPole. "
        "Flappy's time includes the rollout's own kernel, which is cached after that.",
        format_table(
            ["Env", "Compiled", "Python", "Ratio", "Score", "Seconds to compile"], compiled
        ),
        "### Vector envs",
        "Gymnasium's CartPole. The bare rate is that of random actions, before and after each run. "
        "Both count every slot's "
        "steps, also while it has no episode to play.",
        format_table(["Mode", "Slots", "Bare", "Training, as a share"], vector_rows),
    )


if __name__ == "__main__":
    main()
