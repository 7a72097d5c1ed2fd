"""A match between a human and a champion, in the terminal."""

from collections.abc import Callable
from typing import Any

from neat_gym.games.env import GameEnv
from neat_gym.games.human_match import HumanMatch, Move


def play_in_terminal(
    env: GameEnv,
    opponent: Any,
    seat: str,
    seed: int | None,
    read_input: Callable[[str], str] = input,
    search_depth: int | None = None,
) -> None:
    """Play one match against `opponent`, with the moves of `seat` taken from `read_input(prompt)`.

    The match ends early on the input "q", or on `EOFError`.
    """
    match = HumanMatch(env, opponent, seat, seed, search_depth)
    while True:
        print(*match.messages, f"\n{match.format_state()}", sep="\n")
        move = None if match.is_over else _read_move(match.list_moves(), read_input)
        if move is None:
            break
        match.make_move(move)
    print(match.format_result())


def _read_move(moves: list[Move], read_input: Callable[[str], str]) -> Move | None:
    """Prompt for the key or the name of one of `moves`. Return None to quit."""
    choices = ", ".join(f"{move.key} {move.name}".strip() for move in moves)
    moves_by_input = {move.key: move for move in moves}
    moves_by_input |= {move.name.lower(): move for move in moves if move.name}
    while True:
        try:
            key = read_input(f"Your move ({choices}; q quits): ").strip().lower()
        except EOFError:
            return None
        if key.isalpha() and key not in moves_by_input:  # "defect" is accepted for "d".
            key = key[0]
        if key in moves_by_input or key == "q":
            return moves_by_input.get(key)
        print(f"{key!r} is not a move that you can make.")
