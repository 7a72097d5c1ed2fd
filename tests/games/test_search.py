"""Minimax, Monte Carlo tree search, and a champion's `search_depth`."""

import threading
from functools import cache

import numpy as np
import pettingzoo
import pytest
from solved_games import AfterstateSticks, DiceRace, Sticks
from toy_games import RockPaperScissors

from neat_gym import NeatAgent, NeatGymError
from neat_gym.envs.multiagent.single_agent import read_turn
from neat_gym.games import ConnectFour, GameEnv, TicTacToeGame, tournament
from neat_gym.games.connect_four.minimax import _CELL_BITS, _compute_move_values
from neat_gym.games.search.compiled_tree import COMPILED_ALGORITHMS, create_compiled_tree
from neat_gym.games.search.minimax import DISCOUNT, MinimaxSearch, run_minimax
from neat_gym.games.search.python_tree import PythonTree
from neat_gym.games.search.scores import compute_best_score


def search_position(game, depth, compiled, policy=None):
    """Return the values of the moves in the current position of the AEC env `game`."""
    action_count = game.action_space(game.agent_selection).n
    search = MinimaxSearch.allocate(depth, action_count, value_range=1.0, score_slope=0.5)
    if compiled:
        COMPILED_ALGORITHMS[run_minimax](create_compiled_tree(game, policy, depth + 1), search)
    else:
        score_position = policy and (lambda *turn: compute_best_score(policy, *turn))
        run_minimax(PythonTree(game, score_position), search)
    return search.root_values


def start_game(game, moves=()):
    game.reset(seed=0)
    for move in moves:
        game.step(move)
    return game


def select_move(game, name, seed=0):
    player = GameEnv(game).resolve_player(name).bind_to_game(game)
    return player.start_match(np.random.default_rng(seed))(*read_turn(game))


@pytest.mark.parametrize("seed", range(6))
def test_pruning_keeps_the_best_moves_of_a_plain_negamax(seed):
    rng = np.random.default_rng(seed)
    game = start_game(ConnectFour().env())
    for _ in range(20):
        observation, mask = read_turn(game)
        discs = [int((_CELL_BITS * plane).sum()) for plane in observation["observation"][:2]]
        expected = _compute_move_values(*discs, depth=4)
        best_moves = [move for move in expected if expected[move] == max(expected.values())]
        values = search_position(game, 4, compiled=True)
        assert np.flatnonzero(values == values.max()).tolist() == best_moves
        game.step(rng.choice(np.flatnonzero(mask)))
        if any(game.terminations.values()):
            break


@pytest.mark.parametrize("compiled", [True, False])
def test_dice_get_their_exact_expectation(compiled):
    totals = np.add.outer(range(1, 7), range(1, 7)).ravel()
    rolls = totals * (totals >= 8)

    def compute_value(points):
        return min(np.sign(points - 4), np.sign(points - rolls).mean())

    expected = DISCOUNT * np.array([compute_value(4), np.mean([compute_value(x) for x in rolls])])
    assert search_position(start_game(DiceRace().env()), 2, compiled) == pytest.approx(expected)


@cache
def create_untrained_agent(game):
    return NeatAgent.selfplay(game, seed=0, workers=1, weight_scale=1)


@pytest.mark.parametrize("rules", [Sticks, AfterstateSticks])
def test_the_kernel_scores_leaves_as_python_does(rules):
    policy = create_untrained_agent(rules).saved_champion().policy
    game = start_game(rules().env(), [0])
    values = search_position(game, 3, compiled=True, policy=policy)
    assert values == pytest.approx(
        search_position(game, 3, compiled=False, policy=policy), abs=1e-5
    )
    assert 0 < abs(values.max()) < 1


@pytest.mark.parametrize("rules", [Sticks, AfterstateSticks])
def test_a_deep_search_makes_any_champion_perfect(rules):
    agent = create_untrained_agent(rules)
    arguments = {"episodes": 6, "opponent": "minimax:14", "player": "player_0"}
    assert agent.evaluate(**arguments).mean == -1
    evaluation = agent.evaluate(**arguments, search_depth=15)
    assert evaluation.mean == 1
    assert evaluation.measured_on.endswith("against minimax:14, with search depth 15")


@pytest.mark.parametrize("name", ["minimax:2", "mcts:150"])
@pytest.mark.parametrize(
    "create_game",
    [
        TicTacToeGame,
        pytest.param(
            lambda: pettingzoo.make("aec", "classic/tictactoe-v3"), marks=pytest.mark.extras
        ),
    ],
)
def test_a_search_blocks_a_line_and_leaves_the_game_unchanged(create_game, name):
    game = start_game(create_game(), [0, 4, 1])
    assert select_move(game, name) == 2
    assert read_turn(game)[1].sum() == 6


def test_mcts_averages_over_dice_and_does_not_foresee_them():
    game = start_game(DiceRace().env(), [0])
    # Against 4 points, a roll wins with 15 of 36 outcomes and otherwise loses, so it is worse.
    assert {select_move(game, "mcts:3000", seed) for seed in range(5)} == {0}


def test_a_tournament_takes_searching_players():
    standings = tournament(["mcts:200", "random"], Sticks, matches=10)
    assert standings.payoffs[0, 1] >= 0.8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"opponent": "mcts:0"}, "simulation count"),
        ({"opponent": "mcts:many"}, "simulation count"),
        ({"opponent": "minimax:1000"}, "at most 32"),
        ({"search_depth": 0}, "search_depth"),
    ],
)
def test_an_invalid_search_is_refused(arguments, message):
    with pytest.raises(NeatGymError, match=message):
        create_untrained_agent(Sticks).evaluate(**arguments)


def test_a_search_that_would_reveal_hidden_moves_is_refused():
    with pytest.raises(NeatGymError, match="hidden information"):
        create_untrained_agent(RockPaperScissors).evaluate(search_depth=2)


def test_an_env_that_is_no_game_takes_no_opponent():
    with pytest.raises(NeatGymError, match="not a game"):
        NeatAgent("CartPole-v1", workers=1).evaluate(opponent="random")


def test_a_game_that_cannot_be_copied_is_refused():
    game = start_game(TicTacToeGame())
    game.lock = threading.Lock()
    with pytest.raises(NeatGymError, match="must copy the state"):
        select_move(game, "minimax:1")


def test_a_game_whose_copies_share_their_state_is_refused():
    class SharedGame(TicTacToeGame):
        def _apply_move(self, seat, action):
            result = super()._apply_move(seat, action)
            SharedGame._position = vars(self).pop("_position")
            return result

    with pytest.raises(NeatGymError, match="changed the original"):
        select_move(start_game(SharedGame(), [4]), "minimax:1")
