"""Self-play with default settings, and the speed of compiled matches."""

import json
import math
import tempfile
import time
from collections.abc import Callable
from statistics import median

from benchmarks.processes import run_command
from benchmarks.reporting import CHAMPIONS_DIRECTORY, publish_section
from neat_gym import NeatAgent
from neat_gym.experiments.tables import format_si, format_table
from neat_gym.games import tournament
from neat_gym.games.dilemma.matches import play_compiled_matches
from neat_gym.games.dilemma.rules import DilemmaRules
from neat_gym.games.tictactoe.matches import compute_exact_record, compute_move_tables
from neat_gym.games.tictactoe.players import get_fixed_players
from neat_gym.nn.threads import ThreadPool
from neat_gym.rollout.players import NetworkPlayer
from neat_gym.rollout.requests import RolloutRequest

SEEDS = range(100, 110)
OPPONENT_COUNT = 4


def run_selfplay(game: str, seed: int) -> tuple[NeatAgent, float]:
    """Return the champion of `neat-gym selfplay`, and the command's seconds."""
    with tempfile.TemporaryDirectory() as directory:
        result = run_command("selfplay", game, "--seed", seed, "--out", directory, "--json")
        agent = NeatAgent.load(json.loads(result.stdout)["champion"])
    agent.save(CHAMPIONS_DIRECTORY / f"{game}-{seed}.json")
    return agent, result.total_seconds


def measure_tictactoe_row(seed: int) -> list:
    agent, seconds = run_selfplay("tictactoe", seed)
    (move_table,) = compute_move_tables(agent.saved_champion().policy.networks)
    record = compute_exact_record(move_table, get_fixed_players()["random"])
    hidden_node_count, _ = agent.champion.genome.complexity()
    return [
        seed,
        f"{seconds:.1f}",
        f"{record.losing_lines:.0f}",
        f"{record.win_rate:.1%}",
        hidden_node_count,
    ]


def measure_dilemma_row(seed: int) -> list:
    agent, seconds = run_selfplay("prisoners-dilemma", seed)
    players = {"champion": agent, "tit_for_tat": "tit_for_tat", "always_defect": "always_defect"}
    standings = tournament(players, matches=1)
    order = [standings.names.index(name) for name in players]
    payoffs = standings.payoffs[order][:, order]
    deficit = payoffs[2, 0] - payoffs[0, 2]
    return [seed, f"{seconds:.1f}", *(f"{payoff:.3f}" for payoff in (*payoffs[0], deficit))]


def measure_turn_rate(play_turns: Callable[[], int]) -> float:
    """Return the median turns a second of `play_turns`, which returns its number of turns."""
    rates = []
    for _ in range(6):
        start_time = time.perf_counter()
        turn_count = play_turns()
        rates.append(turn_count / (time.perf_counter() - start_time))
    return median(rates)


def measure_speed_row(noise: float, match_count: int) -> list[str]:
    import axelrod

    agent = NeatAgent.selfplay("prisoners-dilemma", seed=100, initial_nodes=5, population_size=256)
    policy = agent.saved_champion().policy
    opponents = [NetworkPlayer(policy, get_fixed_players()["random"])] * OPPONENT_COUNT
    seeds = range(OPPONENT_COUNT * match_count)
    request = RolloutRequest(
        agent.population.batch, policy.spec, seeds, (200,), opponents=opponents
    )
    rules = DilemmaRules(noise=noise)
    threads = ThreadPool(2)

    def play_neat_gym() -> int:
        return play_compiled_matches(request, rules, rules.payoffs, threads).step_count

    def play_axelrod() -> int:
        players = (axelrod.EvolvedANN5(), axelrod.EvolvedANN5())
        attributes = {"length": math.inf}
        match = axelrod.Match(players, 2000, noise=noise, match_attributes=attributes, seed=0)
        return len(match.play())

    rate = measure_turn_rate(play_neat_gym)
    peer_rate = measure_turn_rate(play_axelrod)
    label = f"{noise:.0%} noise, {match_count} a pair"
    return [label, format_si(rate), format_si(peer_rate), f"{rate / peer_rate:,.0f}"]


def main() -> None:
    for game in ("tictactoe", "prisoners-dilemma"):
        run_command("selfplay", game, "--generations", 3)  # Fills the kernel cache.
    tictactoe_header = ["Seed", "Seconds", "Losing lines", "Wins", "Hidden nodes"]
    dilemma_header = [
        "Seed",
        "Seconds",
        "With itself",
        "With tit-for-tat",
        "With always-defect",
        "Behind always-defect by",
    ]
    speed_rows = [measure_speed_row(0.05, match_count=16), measure_speed_row(0, match_count=1)]
    publish_section(
        "games",
        ["pettingzoo", "axelrod"],
        "Seconds are of the whole command, from start to exit.",
        "### `neat-gym selfplay tictactoe`",
        "Losing lines are counted over every possible opponent, from both seats. Wins are the "
        "exact chance against a random player, averaged over the seats.",
        format_table(tictactoe_header, map(measure_tictactoe_row, SEEDS)),
        "### `neat-gym selfplay prisoners-dilemma`",
        "The champion's score a turn, where 3 is steady cooperation. The classics are among its "
        "training opponents.",
        format_table(dilemma_header, map(measure_dilemma_row, SEEDS)),
        "### Compiled matches",
        "Turns a second, network against network, each with 5 hidden nodes, on 2 threads. The peer "
        "is Axelrod's `Match` of EvolvedANN5 against itself, on one. Matches between the same pair "
        "run side by side, which only helps where noise makes them differ.",
        format_table(["Matches", "neat_gym", "Axelrod", "Ratio"], speed_rows),
    )


if __name__ == "__main__":
    main()
