from functools import cache

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
import reference
from self_play_helpers import InspectableAgent

from neat_gym import NeatAgent, NeatGymError
from neat_gym.envs.multiagent.single_agent import play_match
from neat_gym.games import TicTacToeGame
from neat_gym.games.tictactoe.matches import ExactRecord, compute_exact_record, compute_move_tables
from neat_gym.games.tictactoe.players import get_fixed_players
from neat_gym.games.tictactoe.rules import get_position_table
from neat_gym.policy.afterstate_actor import compute_board_keys

ENV_ID = "neat_gym/TicTacToe-v0"
LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def compute_reference_record(agent):
    """Return the losing lines and the win rate against all legal moves, using only `predict`."""

    @cache
    def evaluate_board(board, mark_to_move):
        for mark, record in ((1, (0, 1)), (-1, (1, 0))):
            if any(all(board[cell] == mark for cell in line) for line in LINES):
                return record
        cells = [cell for cell in range(9) if not board[cell]]
        if not cells:
            return 0, 0
        if mark_to_move == 1:
            cells = [agent.predict(np.array(board), action_masks=np.array(board) == 0)[0]]
            assert not board[cells[0]]
        next_boards = [(*board[:cell], mark_to_move, *board[cell + 1 :]) for cell in cells]
        return combine_records([evaluate_board(board, -mark_to_move) for board in next_boards])

    def combine_records(records):
        losing_lines, win_rates = zip(*records, strict=True)
        return sum(losing_lines), sum(win_rates) / len(records)

    return combine_records([evaluate_board((0,) * 9, mark) for mark in (1, -1)])


@pytest.fixture(scope="module")
def solved_agent():
    return NeatAgent.selfplay("tictactoe", seed=6, workers=1).learn(generations=1500)


def test_rules_match_pettingzoo_on_every_reachable_board():
    env = TicTacToeGame()
    reference_env = pettingzoo.make("aec", "classic/tictactoe-v3").unwrapped
    visited_boards = set()

    def replay_moves(game, moves):
        game.reset()
        for move in moves:
            game.step(move)
        return game.last()

    def visit_position(moves):
        # The set of each player's cells identifies a board, which saves replaying transpositions.
        key = frozenset(moves[::2]), frozenset(moves[1::2])
        if key in visited_boards:
            return
        visited_boards.add(key)
        board, reward, terminated, _, info = replay_moves(env, moves)
        expected, expected_reward, expected_terminated, *_ = replay_moves(reference_env, moves)
        assert board.tolist() == (expected["observation"] @ [1, -1]).ravel().tolist()
        assert reward == expected_reward
        assert terminated == expected_terminated
        assert terminated or info["action_mask"].tolist() == expected["action_mask"].tolist()
        for cell in np.flatnonzero(info["action_mask"]).tolist():
            visit_position([*moves, cell])

    visit_position([])
    assert len(visited_boards) == len(get_position_table().boards) == 5478


@pytest.mark.parametrize(
    ("seat", "expected"), [("first", {0}), ("second", {-1}), ("random", {0, -1})]
)
def test_seat_decides_who_moves_first(seat, expected):
    env = gym.make(ENV_ID, seat=seat)
    assert {int(env.reset(seed=seed)[0].sum()) for seed in range(12)} == expected


def test_illegal_move_loses():
    env = gym.make(ENV_ID, seat="second", opponent=lambda board: 4, render_mode="ansi")
    env.reset()
    assert env.render() == ". . .\n. X .\n. . ."
    assert env.step(4)[1:3] == (-1, True)
    env.reset()
    assert env.step(0)[1:3] == (1, True)  # The opponent repeats its cell.
    env.reset()
    with pytest.raises(NeatGymError, match="from 0 to 8"):
        env.step(9)


def test_fixed_players():
    players = get_fixed_players()
    boards = np.array([[1, 1, 0, -1, -1, 0, 0, 0, 0], [1, 0, 0, -1, -1, 0, 0, 0, 1]])
    can_win, must_block = get_position_table().position_by_key[compute_board_keys(boards)]
    assert players["win_or_block"].move_table[can_win] == 1 << 2
    assert players["win_or_block"].move_table[must_block] == 1 << 5
    assert players["minimax"].move_table[0] == 0b111_111_111  # Every opening move is a draw.


@pytest.mark.parametrize(("blunders", "expected"), [(0, {0, 1}), (0.5, {-1, 0, 1})])
def test_minimax_loses_only_with_blunders(blunders, expected):
    env = gym.make(ENV_ID, blunders=blunders).unwrapped
    minimax = env.resolve_player("minimax")
    random_player = get_fixed_players()["random"]
    returns = {play_match(env, minimax, random_player, seed=seed)[0] for seed in range(150)}
    assert returns == expected


def test_self_play_finds_a_player_that_never_loses(solved_agent, tmp_path):
    assert solved_agent.stop_reason == "solved"
    assert solved_agent.verdict.startswith("It cannot lose")
    solved_agent.save(tmp_path / "champion.json")
    losing_lines, win_rate = compute_reference_record(NeatAgent.load(tmp_path))
    assert losing_lines == 0
    assert win_rate == pytest.approx(solved_agent.history[-1].validated)
    assert win_rate >= 0.85
    env_kwargs = {"opponent": str(tmp_path)}
    opponent = NeatAgent(ENV_ID, seed=0, env_kwargs=env_kwargs, workers=1, critic=False)
    assert max(opponent.learn(generations=3).evaluate().returns) <= 0


def test_exact_record_and_compiled_matches_agree_with_predict():
    agent = InspectableAgent.selfplay("tictactoe", seed=1, workers=1).learn(generations=2)
    policy = agent.get_policy()
    random_player = get_fixed_players()["random"]
    record = compute_exact_record(compute_move_tables(policy.networks)[0], random_player)
    assert (record.losing_lines, record.win_rate) == pytest.approx(compute_reference_record(agent))
    assert record.losing_lines > 0
    result = agent.play_matches(policy, random_player, range(100_000))
    assert (result.returns == 1).mean() == pytest.approx(record.win_rate, abs=0.005)
    assert (result.returns == -1).mean() == pytest.approx(record.loss_rate, abs=0.005)
    assert set(result.lengths[0, ::2]) <= {3, 4, 5}
    assert set(result.lengths[0, 1::2]) <= {2, 3, 4}


def test_move_maximizes_the_network_score_over_symmetries(solved_agent):
    def score_board(board):
        grid = board.reshape(3, 3)
        views = [np.rot90(view, turns).ravel() for view in (grid, grid.T) for turns in range(4)]
        return reference.activate(solved_agent.champion, views).sum()

    table = get_position_table()
    for board in table.boards[table.legal_cells > 0][::150]:
        scores = {cell: score_board(board + np.eye(9)[cell]) for cell in np.flatnonzero(board == 0)}
        assert scores[solved_agent.predict(board)[0]] > max(scores.values()) - 0.002


def test_fitness_does_not_depend_on_minimax_or_the_exact_record(monkeypatch):
    def compute_mean_returns():
        agent = NeatAgent.selfplay("tictactoe", seed=0, workers=1)
        return [row.mean for row in agent.learn(generations=8, target=None).history]

    expected = compute_mean_returns()
    players = get_fixed_players()
    for name in ("minimax", "win_or_block"):
        monkeypatch.setitem(players, name, players["random"])
    monkeypatch.setattr(
        "neat_gym.games.tictactoe.self_play.compute_exact_record", lambda *_: ExactRecord(0, 0, 0)
    )
    assert compute_mean_returns() == expected


def test_recurrent_networks_are_rejected():
    with pytest.raises(NeatGymError, match="recurrent"):
        NeatAgent.selfplay("tictactoe", recurrent=True)
