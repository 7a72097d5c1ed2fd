"""A user's game in the terminal, in replays and in figures."""

import numpy as np
import pytest
from PIL import Image
from solved_games import DiceRace, Sticks

from neat_gym import NeatAgent, plots
from neat_gym.games import GameEnv
from neat_gym.games.terminal import play_in_terminal


def take_one(observation):
    return 0


def play_moves(game, moves, capsys):
    prompts = []

    def read_input(prompt):
        prompts.append(prompt)
        return moves[len(prompts) - 1]

    play_in_terminal(GameEnv(game.env()), take_one, seat="first", seed=0, read_input=read_input)
    return prompts, capsys.readouterr().out


def test_play_uses_the_games_text_and_action_names(capsys):
    prompts, output = play_moves(Sticks(sticks=7), ["three", "3"], capsys)
    assert prompts[0] == "Your move (1 one, 2 two, 3 three; q quits): "
    assert "You are player_0.\n|||||||\nplayer_1 plays one.\n" in output
    assert "You win" in output


def test_play_labels_the_observation_of_a_game_without_text(capsys):
    class NamedRace(DiceRace):
        observation_names = "seat", "mine", "theirs"

    _, output = play_moves(NamedRace(), ["1"], capsys)
    assert "seat: 0\nmine: 4\ntheirs: 4" in output


@pytest.fixture(scope="module")
def agent():
    agent = NeatAgent.selfplay(
        Sticks, seed=0, workers=1, episodes=2, benchmark_opponents=["mcts:5"]
    )
    return agent.learn(generations=3)


def test_the_networks_nodes_have_the_games_names(agent):
    env_name = agent.saved_champion().env
    assert (env_name.inputs, env_name.outputs) == (Sticks.observation_names, Sticks.action_names)


def test_a_replay_has_a_frame_for_each_move_of_either_player(agent, tmp_path):
    moves = set()

    def record_and_take_one(observation):
        moves.add(observation.argmax())
        return 0

    agent.replay(tmp_path / "match.gif", opponent=record_and_take_one)
    with Image.open(tmp_path / "match.gif") as video:
        assert abs(video.n_frames - 1 - 2 * len(moves)) <= 1
        assert video.info["duration"] == 500


def test_the_champions_score_has_its_own_axis(agent):
    ax = plots.plot_fitness(agent.history)
    [champion_ax] = ax.child_axes
    assert "Champion" in [line.get_label() for line in champion_ax.lines]
    assert "Champion" not in [line.get_label() for line in ax.lines]


def test_action_frequencies_and_benchmarks_are_plotted(agent):
    ax = plots.plot_actions(agent.history, names=Sticks.action_names)
    assert tuple(text.get_text() for text in ax.get_legend().get_texts()) == Sticks.action_names
    [line] = plots.plot_benchmarks(agent.history).lines
    assert np.array_equal(
        line.get_ydata(), [row.judged["benchmark_mcts:5"] for row in agent.history]
    )
