"""Mixed strategies in poker, scored by OpenSpiel's exact best response."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyspiel
from gymnasium.spaces import Box
from open_spiel.python import policy as spiel_policy
from open_spiel.python.algorithms.exploitability import exploitability

from benchmarks.reporting import compute_median, publish_section
from benchmarks.stored_runs import run_or_load
from envs.kuhn_poker import KuhnPoker
from neat_gym import NeatAgent
from neat_gym.envs.multiagent.turn_based import TurnBasedGame
from neat_gym.experiments.tables import format_si, format_table

SEEDS = (100, 101, 102)


class SpielGame(TurnBasedGame):
    """One of OpenSpiel's games for PettingZoo. Shimmy's wrapper ends Kuhn poker after one move."""

    metadata = {"render_modes": [], "name": "open_spiel"}  # noqa: RUF012

    def __init__(self, name: str) -> None:
        self.game = pyspiel.load_game(name)
        observation_space = Box(0, 1, (self.game.information_state_tensor_size(),))
        super().__init__(observation_space, self.game.num_distinct_actions(), None)

    def _reset_state(self):
        self.state = self.game.new_initial_state()
        self._deal_cards()

    def _deal_cards(self):
        while self.state.is_chance_node():  # In these games, all cards are equally likely.
            cards = self.state.legal_actions()
            self.state.apply_action(cards[self._rng.integers(len(cards))])

    def _apply_move(self, seat, action):
        self.state.apply_action(action)
        self._deal_cards()
        return self.state.returns(), self.state.is_terminal()

    def _get_next_seat(self, seat):
        return max(0, self.state.current_player())

    def _get_info(self):
        return {"action_mask": np.int8(self.state.legal_actions_mask(self._get_next_seat(0)))}

    def _get_observation(self, seat):
        return np.float32(self.state.information_state_tensor(seat))


def get_spiel_observation(state) -> np.ndarray:
    return np.array(state.information_state_tensor())


def get_kuhn_observation(state) -> np.ndarray:
    """Return the observation of `KuhnPoker` that corresponds to OpenSpiel's `state`."""
    rules = KuhnPoker()
    first_card, second_card, *moves = state.history()
    rules.cards = (first_card, second_card)
    for move in moves:
        rules.advance(move, None)
    observation = np.zeros(6, np.float32)
    rules.observe(observation, rules.player)
    return observation


class Task(NamedTuple):
    spiel_name: str
    env: Callable
    get_observation: Callable
    """From an OpenSpiel state to the observation of `env`."""
    seconds: float


TASKS = {
    "Kuhn, as a `CompiledGame`": Task("kuhn_poker", KuhnPoker, get_kuhn_observation, seconds=10),
    "Kuhn, OpenSpiel's own": Task(
        "kuhn_poker", partial(SpielGame, "kuhn_poker"), get_spiel_observation, seconds=60
    ),
    "Leduc, OpenSpiel's own": Task(
        "leduc_poker", partial(SpielGame, "leduc_poker"), get_spiel_observation, seconds=60
    ),
}


def compute_behavioural_strategy(
    agent: NeatAgent, game, get_observation: Callable
) -> spiel_policy.TabularPolicy:
    """Return the action probabilities of the agent's mixture in each information state.

    In each state, a member counts by its weight if its own actions can reach that state.
    """
    strategy = spiel_policy.TabularPolicy(game)
    action_weights = np.zeros_like(strategy.action_probability_array)
    member_weights = [weight for weight, _ in agent.mixture]

    def select_action(member_index: int, state) -> int:
        # The state of a mixture's `predict` is the index of the drawn member, plus one.
        policy_state = np.float32([1 + member_index]) if len(member_weights) > 1 else None
        action, _ = agent.predict(
            get_observation(state),
            policy_state,
            deterministic=False,
            action_masks=state.legal_actions_mask(),
        )
        return int(action)

    def visit_state(state, member_index: int, seat: int, chosen_actions: dict) -> None:
        if state.current_player() == seat:
            row = strategy.state_index(state)
            if row not in chosen_actions:
                chosen_actions[row] = select_action(member_index, state)
                action_weights[row, chosen_actions[row]] += member_weights[member_index]
            actions = [chosen_actions[row]]
        else:
            actions = state.legal_actions()
        for action in actions:
            visit_state(state.child(action), member_index, seat, chosen_actions)

    for member_index, seat in np.ndindex(len(member_weights), 2):
        visit_state(game.new_initial_state(), member_index, seat, chosen_actions={})
    is_reached = action_weights.any(axis=1)
    reached_weights = action_weights[is_reached]
    probabilities = reached_weights / reached_weights.sum(axis=1, keepdims=True)
    strategy.action_probability_array[is_reached] = probabilities
    return strategy


def run_job(name: str, seed: int) -> dict:
    task = TASKS[name]
    agent = NeatAgent.selfplay(task.env, seed=seed, workers=1)
    NeatAgent.selfplay(task.env, workers=1).learn(generations=1)  # Loads the kernels.
    agent.learn(time_limit=task.seconds)
    game = pyspiel.load_game(task.spiel_name)
    strategy = compute_behavioural_strategy(agent, game, task.get_observation)
    return {
        "exploitability": float(exploitability(game, strategy)),
        "members": len(agent.mixture),
        "moves": agent.num_timesteps,
    }


def format_row(name: str, runs: list[dict]) -> list:
    game = pyspiel.load_game(TASKS[name].spiel_name)
    low, middle, high = sorted(run["exploitability"] for run in runs)
    uniform_exploitability = exploitability(game, spiel_policy.UniformRandomPolicy(game))
    return [
        name,
        TASKS[name].seconds,
        format_si(compute_median(runs, "moves")),
        compute_median(runs, "members"),
        f"{middle:.3g} ({low:.3g} to {high:.3g})",
        f"{uniform_exploitability:.3g}",
    ]


def main() -> None:
    jobs = {(name, seed): partial(run_job, name, seed) for seed in SEEDS for name in TASKS}
    results = run_or_load("poker", "game", jobs)
    rows = [format_row(name, [results[name, seed] for seed in SEEDS]) for name in TASKS]
    publish_section(
        "poker",
        ["open_spiel"],
        f"Default settings, on one core for each run. Medians and ranges of {len(SEEDS)} seeds. "
        "Exploitability is what a best response wins a hand, as the mean of both seats, by "
        "OpenSpiel's exact calculation. Its own games are played in Python, as PettingZoo envs.",
        format_table(
            ["Game", "Seconds", "Moves", "Networks", "Exploitability", "Of uniform play"], rows
        ),
    )


if __name__ == "__main__":
    main()
