"""Classification of a prisoner's-dilemma champion by its behaviour against probe opponents."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from neat_gym.envs.multiagent.single_agent import SingleAgentEnv, play_match
from neat_gym.games.dilemma.champions import DilemmaChampion
from neat_gym.games.dilemma.game import DilemmaGame
from neat_gym.games.dilemma.machines import Machine, get_classic_strategies
from neat_gym.games.dilemma.matches import play_compiled_matches
from neat_gym.games.dilemma.rules import DEFECT, DilemmaRules
from neat_gym.nn.batch import NetworkBatch
from neat_gym.nn.threads import ThreadPool
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.requests import RolloutRequest
from neat_gym.storage.champion import resolve_champion

_PROBE_TURNS = 60
_PROBE_MATCHES = 3
_COUNTING_PAYOFFS = (1, 1, 0, 0)
"""Payoffs under which a player's return is the number of turns on which it cooperated."""
_PROVOCATION_TURN = 10
"""The turn on which an otherwise cooperative probe defects."""
_RETALIATION_TURNS = 3
_FINAL_TURNS = 20


@dataclass(frozen=True)
class Character:
    """The traits of a prisoner's-dilemma player. `str()` gives them as sentences.

    Attributes:
        defects_first: Whether it defects against an opponent that always cooperates.
        retaliates: Whether it answers a single defection by defecting within three turns.
        forgives: Whether it returns to cooperation after that defection.
        exploits: Whether it mostly defects against an opponent that defects only once.
        resists: Whether it mostly defects against an opponent that always defects.
        nearest: The classic strategy with the most similar cooperation rates.
    """

    defects_first: bool
    retaliates: bool
    forgives: bool
    exploits: bool
    resists: bool
    nearest: str

    def __str__(self) -> str:
        sentences = [
            "It defects unprovoked." if self.defects_first else "It never defects first.",
            f"It {'retaliates for' if self.retaliates else 'overlooks'} a lone defection, and "
            f"{'cooperates' if self.forgives else 'does not cooperate steadily'} afterwards.",
            f"It {'exploits' if self.exploits else 'spares'} a player who never hits back.",
            f"It {'defends itself against' if self.resists else 'gives in to'} a steady defector.",
            f"The nearest classic is {self.nearest}.",
        ]
        return " ".join(sentences)


def describe(agent: Any) -> Character:
    """Classify a prisoner's-dilemma champion by noiseless matches against scripted opponents.

    Args:
        agent: A `NeatAgent`, a champion file or a run directory.

    Returns:
        The champion's traits.

    Raises:
        NeatGymError: If the champion plays another env.
    """
    return probe_character(DilemmaChampion.from_saved(resolve_champion(agent)))


def probe_character(champion: DilemmaChampion) -> Character:
    """Measure the traits of `champion`."""
    env = SingleAgentEnv(DilemmaGame(turns=max(champion.rules.turns, _PROBE_TURNS)))

    def record_defections(script: str) -> np.ndarray:
        """Return for each turn whether `champion` defects against the moves in `script`."""
        play_match(env, champion, _create_scripted_player(script), seed=0)
        return np.array(env.game.action_log)[:, 0] == DEFECT

    when_provoked = record_defections("C" * _PROVOCATION_TURN + "DC")
    after_provocation = when_provoked[_PROVOCATION_TURN + 1 :]
    final_defection_rate = when_provoked[-_FINAL_TURNS:].mean()
    policy = champion.player.policy
    rates = compute_cooperation_rates(policy.networks, policy.spec, champion.rules)
    return Character(
        defects_first=bool(record_defections("C").any()),
        retaliates=bool(after_provocation[:_RETALIATION_TURNS].any()),
        forgives=bool(final_defection_rate < 0.1),
        exploits=bool(max(final_defection_rate, record_defections("DC").mean()) > 0.5),
        resists=bool(record_defections("D").mean() > 0.8),
        nearest=find_nearest_classics(rates)[0],
    )


def compute_cooperation_rates(
    networks: NetworkBatch, spec: PolicySpec, rules: DilemmaRules
) -> np.ndarray:
    """Return each network's cooperation rate without noise, as (networks, classic opponents)."""
    rules = replace(rules, turns=_PROBE_TURNS, end_chance=0, noise=0)
    opponents = list(get_classic_strategies().values())
    request = RolloutRequest(
        networks,
        spec,
        seeds=range(_PROBE_MATCHES * len(opponents)),
        return_cutoffs=(_PROBE_TURNS,),
        opponents=opponents,
    )
    result = play_compiled_matches(request, rules, payoffs=_COUNTING_PAYOFFS, threads=ThreadPool(1))
    return result.returns.reshape(len(networks), len(opponents), -1).mean(axis=2) / _PROBE_TURNS


def find_nearest_classics(rates: np.ndarray) -> list[str]:
    """Return for each row of cooperation `rates` the classic that is nearest in L1 distance.

    A network is deterministic, so "random" is never the answer.
    """
    names = list(get_classic_strategies())
    distances = abs(rates[:, None] - get_classic_cooperation_rates()).sum(axis=2)
    distances[:, names.index("random")] = np.inf
    return [names[index] for index in distances.argmin(axis=1)]


@cache
def get_classic_cooperation_rates() -> np.ndarray:
    """Return the exact cooperation rate of each classic (rows) against each classic (columns)."""
    machines = get_classic_strategies().values()
    return np.array(
        [[_compute_exact_cooperation_rate(row, column) for column in machines] for row in machines]
    )


def _compute_exact_cooperation_rate(player: Machine, opponent: Machine) -> float:
    """Return the expected cooperation rate of `player`, from the pair's joint Markov chain."""
    player_policy = np.stack([player.cooperation, 1 - player.cooperation], axis=1)
    opponent_policy = np.stack([opponent.cooperation, 1 - opponent.cooperation], axis=1)
    next_states = player.after[:, None], opponent.after.swapaxes(1, 2)[None]
    distribution = np.zeros((len(player.after), len(opponent.after)))
    distribution[0, 0] = 1
    expected_cooperations = 0.0
    for _ in range(_PROBE_TURNS):
        expected_cooperations += distribution.sum(axis=1) @ player.cooperation
        joint = np.einsum("ab,ai,bj->abij", distribution, player_policy, opponent_policy)
        distribution = np.zeros_like(distribution)
        np.add.at(distribution, next_states, joint)
    return expected_cooperations / _PROBE_TURNS


def _create_scripted_player(script: str) -> Machine:
    """Return a machine that plays the moves in `script`, and then repeats the last."""
    table = {}
    for turn, move in enumerate(script):
        next_turn = min(turn + 1, len(script) - 1)
        table[turn] = [move, next_turn, next_turn]
    return Machine.finite_state(table)
