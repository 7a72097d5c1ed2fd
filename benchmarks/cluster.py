"""Hopper-v5 on a Dask cluster on this machine, beside local workers."""

from statistics import median

from distributed import Client, LocalCluster

from benchmarks.reporting import publish_section
from neat_gym import NeatAgent
from neat_gym.experiments.tables import format_si, format_table

CASES = {
    "Default settings": {},
    "150 genomes, 1 episode": {"population_size": 150, "episodes": 1},
}
WARM_UP_STEPS = 25_000


def measure_throughput(champion: NeatAgent, **arguments) -> tuple[float, float]:
    """Return the steps a second after warm-up, and the median episodes in a generation."""
    agent = NeatAgent("Hopper-v5", seed=100, start_from=[champion], critic=False, **arguments)
    history = agent.learn(160_000, target=None).history
    first_row = next(row for row in history if row.timesteps > WARM_UP_STEPS)
    last_row = history[-1]
    rate = (last_row.timesteps - first_row.timesteps) / (last_row.seconds - first_row.seconds)
    return rate, median(row.population * row.episodes for row in history)


def main() -> None:
    champion = NeatAgent("Hopper-v5", seed=100, critic=False).learn(150_000, target=None)
    local_rates = {}
    for name, settings in CASES.items():
        local_rates[name], _ = measure_throughput(champion, workers=2, **settings)
    rows = []
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        for name, settings in CASES.items():
            rate, episode_count = measure_throughput(champion, cluster=client, **settings)
            local_rate = local_rates[name]
            rows.append(
                [
                    name,
                    format_si(local_rate),
                    format_si(rate),
                    f"{rate / local_rate:.0%}",
                    f"{episode_count:.0f}",
                ]
            )
    publish_section(
        "cluster",
        ["mujoco", "distributed"],
        "Env steps a second on Hopper-v5, with 2 local workers, and with a scheduler and 2 Dask "
        "workers on the same 2 cores. Both play the same 135,000 steps, from a champion of "
        "150,000 steps.",
        format_table(["Settings", "Local", "Dask", "Share", "Episodes a round"], rows),
        "A run can keep no more workers busy than a round has episodes. Unequal episodes and the "
        "rounds that choose the champion lower that further, so plan on half.",
    )


if __name__ == "__main__":
    main()
