"""Teams and roles, on two of MPE2's games."""

from functools import partial

import gymnasium as gym
import numpy as np

from benchmarks.reporting import CHAMPIONS_DIRECTORY, publish_section
from benchmarks.stored_runs import run_or_load
from neat_gym import NeatAgent
from neat_gym.envs.multiagent.single_agent import play_match
from neat_gym.envs.multiagent.structure import GameStructure
from neat_gym.experiments.tables import format_si, format_table
from neat_gym.games.env import resolve_game

SEED = 100
SECONDS = 300
EPISODES = 1000
SCORED_PLAYERS = {
    "simple_spread": "A player of the team",
    "simple_tag": "A hunter, against random prey",
}
TEAMS = {"simple_spread": [["agent_0", "agent_1", "agent_2"]], "simple_tag": "auto"}
"""In simple_spread, each agent pays for its own collisions, so its team must be declared."""


def score_random_play(game: str, agent: NeatAgent) -> float:
    env_id, env_kwargs = resolve_game(game, None)
    env = gym.make(env_id, **env_kwargs).unwrapped
    teams = GameStructure.from_env(env, agent.config).teams
    seeds = range(0, EPISODES * len(env.agents), len(env.agents))  # These give the first seat.
    returns = [play_match(env, env.opponent, env.opponent, seed, teams=teams)[0] for seed in seeds]
    return float(np.mean(returns))


def run_job(game: str) -> dict:
    agent = NeatAgent.selfplay(game, seed=SEED, teams=TEAMS[game]).learn(time_limit=SECONDS)
    evaluation = agent.evaluate(EPISODES)
    agent.save(CHAMPIONS_DIRECTORY / f"{game}.json", agent.evaluate())
    return {
        "score": evaluation.mean,
        "error": evaluation.standard_error,
        "random": score_random_play(game, agent),
        "steps": agent.num_timesteps,
    }


def main() -> None:
    jobs = {(game, SEED): partial(run_job, game) for game in SCORED_PLAYERS}
    results = run_or_load("teams", "game", jobs, workers=1)
    rows = []
    for game, player in SCORED_PLAYERS.items():
        run = results[game, SEED]
        score = f"{run['score']:.1f} ± {run['error']:.1f}"
        rows.append([game, player, score, f"{run['random']:.1f}", format_si(run["steps"])])
    publish_section(
        "teams",
        ["mpe2"],
        f"One run of {SECONDS} s for each game, with seed {SEED} and default settings, "
        "except that the team of simple_spread is declared. Scores are "
        f"means of {EPISODES:,} new episodes, with their standard errors. A step is one move of "
        "each player. In simple_tag, half of the steps train the prey.",
        format_table(["Game", "Return of", "Champion", "Random play", "Steps"], rows),
    )


if __name__ == "__main__":
    main()
