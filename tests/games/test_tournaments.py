import numpy as np
import pytest
from toy_games import RockPaperScissors

from neat_gym import NeatGymError
from neat_gym.games import tournament
from neat_gym.games.dilemma.env import DilemmaEnv
from neat_gym.games.tournaments import MATCH_BATCH_SIZE


def play_rock(observation):
    return 0


def test_players_are_ranked_by_mean_payoff():
    players = ["always_cooperate", "tit_for_tat", "always_defect"]
    standings = tournament(players, env_kwargs={"turns": 10})
    assert standings.names == ["always_defect", "tit_for_tat", "always_cooperate"]
    assert standings.payoffs == pytest.approx(np.array([[1, 1.4, 5], [0.9, 3, 3], [0, 3, 3]]))
    assert tournament(["random", "minimax", "win_or_block"]).names[::2] == ["minimax", "random"]


def test_match_counts_and_standard_errors_span_batches():
    match_count = MATCH_BATCH_SIZE + 76
    standings = tournament([play_rock, "random"], RockPaperScissors, matches=match_count)
    rock_index = standings.names.index("play_rock")
    expected = np.sqrt(2 / 3 / match_count)
    assert standings.payoff_errors[0, 1] == pytest.approx(expected, rel=0.1)
    assert standings.payoff_errors[rock_index, rock_index] == 0
    assert standings.score_errors == pytest.approx([expected / 2] * 2, rel=0.1)
    assert "1,100 matches against each" in str(standings)
    assert "(standard error 0.01" in str(standings)


def test_long_tournament_counts_every_match_once():
    standings = tournament(["always_defect", "grudger"], matches=1500, env_kwargs={"turns": 4})
    assert standings.payoffs == pytest.approx(np.array([[3, 0.75], [2, 1]]))


def test_game_is_inferred_despite_a_misspelled_player():
    with pytest.raises(NeatGymError, match="Did you mean 'win_or_block'"):
        tournament(["minimax", "win_or_blok"])
    assert tournament(["minimax", "random"], matches=2, seed=1e3).names[0] == "minimax"


def test_subclass_rules_apply():
    class DoubledRewardEnv(DilemmaEnv):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, 2 * reward, *rest

    standings = tournament(["grudger", "always_cooperate"], DoubledRewardEnv, matches=1)
    assert standings.payoffs.tolist() == [[4.5, 6], [3, 4.5]]
