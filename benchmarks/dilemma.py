"""Prisoner's-dilemma champions against Axelrod's field, in Axelrod's own matches."""

import math
import time
from functools import partial

import axelrod
import numpy as np

from benchmarks.comparisons import load_recipe
from benchmarks.reporting import CHAMPIONS_DIRECTORY, publish_section
from benchmarks.stored_runs import PEERS, run_or_load
from neat_gym import NeatAgent
from neat_gym.experiments.tables import format_table
from neat_gym.games import axelrod_player, describe

FIELD = axelrod.short_run_time_strategies
PEERS_BY_NOISE = {
    0: ["EvolvedLookerUp2_2_2", "EvolvedFSM16", "EvolvedANN5", "TitForTat"],
    0.05: ["EvolvedANNNoise05", "EvolvedFSM16Noise05", "TitForTat"],
}
SEED = 100
PASSES = 6
SELF_PLAY_SEEDS = range(100, 105)
SELF_PLAY_GENERATIONS = 300


def play_field(player: axelrod.Player, noise: float, pass_count: int = PASSES) -> list[list[float]]:
    """Return the score a turn of `player`, as (passes, opponents)."""

    def play_match(opponent_class: type, seed: int) -> float:
        attributes = {"length": math.inf, "game": axelrod.Game(), "noise": noise}
        players = (player.clone(), opponent_class())
        match = axelrod.Match(players, 200, noise=noise, match_attributes=attributes, seed=seed)
        match.play()
        return round(float(match.final_score_per_turn()[0]), 3)

    return [
        [play_match(opponent, 1000 * pass_index + index) for index, opponent in enumerate(FIELD)]
        for pass_index in range(1, pass_count + 1)
    ]


def score_peer(name: str, noise: float) -> dict:
    return {"scores": play_field(getattr(axelrod, name)(), noise)}


def train_against_field(subset: str, noise: float) -> dict:
    """Train against "all" of the field or "half" of it, and score against all of it."""
    recipe = load_recipe("dilemma_axelrod_noise" if noise else "dilemma_axelrod")
    settings = {}
    if subset == "half":
        settings["opponents"] = [f"axelrod:{strategy.__name__}" for strategy in FIELD[::2]]
    start_time = time.process_time()
    agent = NeatAgent.from_recipe(recipe, seed=SEED, workers=1, **settings).learn(**recipe.limits)
    seconds = time.process_time() - start_time
    agent.save(CHAMPIONS_DIRECTORY / f"dilemma-{subset}-{noise}.json", agent.evaluate())
    return {
        "scores": play_field(axelrod_player(agent), noise),
        "seconds": seconds,
        "character": str(describe(agent)),
    }


def train_by_self_play(seed: int) -> dict:
    agent = NeatAgent.selfplay("prisoners-dilemma", seed=seed, workers=1, opponents=[])
    agent.learn(generations=SELF_PLAY_GENERATIONS)
    scores = play_field(axelrod_player(agent), noise=0, pass_count=2)
    return {"scores": scores, "nearest": describe(agent).nearest}


def format_ranking(results: dict, subset: str, noise: float) -> str:
    """Rank our champion among the peers. One that trained on half is scored on the other half."""
    opponents = slice(1, None, 2) if subset == "half" else slice(None)
    runs = {"neat_gym": results[subset, noise]}
    runs |= {name: results[name, noise] for name in PEERS_BY_NOISE[noise]}
    pass_means = {
        name: np.array(run["scores"])[:, opponents].mean(axis=1) for name, run in runs.items()
    }
    rows = [
        [name, f"{means.mean():.3f}", f"{means.std(ddof=1) / math.sqrt(PASSES):.3f}"]
        for name, means in sorted(pass_means.items(), key=lambda item: -item[1].mean())
    ]
    run = runs["neat_gym"]
    return (
        f"{format_table(['Player', 'Score a turn', 'Standard error'], rows)}\n\n"
        f"Trained in {run['seconds']:.0f} s of one core. {run['character']}"
    )


def main() -> None:
    jobs = {
        job: partial(train_against_field, *job) for job in [("all", 0), ("all", 0.05), ("half", 0)]
    }
    jobs |= {("self-play", seed): partial(train_by_self_play, seed) for seed in SELF_PLAY_SEEDS}
    peer_jobs = {
        (name, noise): partial(score_peer, name, noise)
        for noise, names in PEERS_BY_NOISE.items()
        for name in names
    }
    results = run_or_load("dilemma", "game", jobs) | run_or_load("dilemma", PEERS, peer_jobs)
    self_play_rows = []
    for seed in SELF_PLAY_SEEDS:
        run = results["self-play", seed]
        self_play_rows.append([seed, f"{np.mean(run['scores']):.3f}", run["nearest"]])
    publish_section(
        "dilemma",
        ["axelrod"],
        f"Each player meets all {len(FIELD)} `short_run_time_strategies` in Axelrod's own `Match`: "
        f"200 turns, length hidden, {PASSES} passes on seeds that training never uses. Each "
        f"champion is one run, with seed {SEED}, of `envs/dilemma_axelrod*.toml`. It meets no "
        "peers, so this is not self-play: it trains "
        "against [machines that stand in for the field](../docs/dilemma.md#axelrod).",
        "### No noise",
        format_ranking(results, "all", noise=0),
        "### Self-play alone, with no noise",
        f"{SELF_PLAY_GENERATIONS} generations with `opponents=[]`, so that genomes meet only "
        "their peers and the hall of fame. The classics still choose the champion. Two passes.",
        format_table(["Seed", "Score a turn", "Nearest classic"], self_play_rows),
        "### 5% noise",
        format_ranking(results, "all", noise=0.05),
        "### Trained on every other strategy, and scored on the rest",
        "Axelrod's evolved players had no such limit.",
        format_ranking(results, "half", noise=0),
    )


if __name__ == "__main__":
    main()
