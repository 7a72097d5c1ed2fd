"""Self-play, tournaments and the built-in games.

Each game is a subpackage with a PettingZoo env or a `CompiledGame`, a `GameEnv` for one seat of it
in `env.py`, and optionally a `SelfPlay` subclass. `config/registration.py` lists its name and id,
and registers the id. The class attribute `self_play` of its `GameEnv` names the subclass.
"""

from typing import Any

from neat_gym.games.connect_four.rules import ConnectFour
from neat_gym.games.dilemma.character import Character, describe
from neat_gym.games.dilemma.game import DilemmaGame
from neat_gym.games.dilemma.machines import Machine
from neat_gym.games.env import GameEnv
from neat_gym.games.exploitability import Exploitability
from neat_gym.games.invasions import Invasion, invasion
from neat_gym.games.self_play import SelfPlay
from neat_gym.games.tictactoe.game import TicTacToeGame
from neat_gym.games.tournaments import Standings, tournament

__all__ = [
    "Character",
    "ConnectFour",
    "DilemmaGame",
    "Exploitability",
    "GameEnv",
    "Invasion",
    "Machine",
    "SelfPlay",
    "Standings",
    "TicTacToeGame",
    "axelrod_player",
    "describe",
    "invasion",
    "tournament",
]


def axelrod_player(agent: Any, name: str | None = None) -> Any:
    """Convert a prisoner's-dilemma champion to a player of the Axelrod library.

    Args:
        agent: A `NeatAgent`, a champion file or a run directory.
        name: The player's name. Axelrod identifies strategies by name, so the default ends in a
            hash of the genome.

    Returns:
        An `axelrod.Player`.

    Raises:
        NeatGymError: If the `axelrod` extra is missing, or the champion plays another env.
    """
    from neat_gym.games.dilemma.axelrod_players import create_axelrod_player

    return create_axelrod_player(agent, name)
