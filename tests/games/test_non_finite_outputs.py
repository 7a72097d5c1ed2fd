"""Compiled matches treat a network whose output is not finite as matches in Python do."""

from dataclasses import replace

import numpy as np
import pytest
from self_play_helpers import InspectableAgent

from neat_gym.rollout.players import NetworkPlayer

SEEDS = range(8)


@pytest.mark.parametrize("game", ["prisoners-dilemma", "tictactoe", "connect-four"])
def test_nan_network_scores_nan_and_moves_at_random_as_an_opponent(game):
    agent = InspectableAgent.selfplay(game, seed=0, workers=1)
    evaluator = agent.get_evaluator()
    policy = agent.get_policy()
    nan_genome = policy.genome.with_weights(np.full(len(policy.genome.genes), np.nan))
    nan_policy = replace(policy, genome=nan_genome)

    opponent = NetworkPlayer(policy, evaluator.random_player)
    for backend in (evaluator.backend, "reference"):
        result = agent.play_matches(nan_policy, opponent, SEEDS, backend=backend)
        assert np.isnan(result.returns).all()

    result = agent.play_matches(policy, replace(opponent, policy=nan_policy), SEEDS)
    expected = agent.play_matches(policy, replace(opponent, random_moves=1.0), SEEDS)
    assert result.returns.tolist() == expected.returns.tolist()

    if champion_test := evaluator.create_champion_test():
        assert np.isnan(champion_test.score(nan_policy, evaluator.runner))
