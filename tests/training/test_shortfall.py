"""The explanation of a run that ends without reaching its target."""

import pytest
from toy_envs import ComparisonEnv

from neat_gym import NeatAgent
from neat_gym.rollout.evaluation import Evaluation


@pytest.mark.parametrize(
    ("generations", "mean", "expected"),
    [
        (1, 1004, "before the final test confirmed it"),
        (1, 1001, "would need a mean of 1003"),
        (1, 999, "may be the best possible"),
        (1, 900, "still improving"),
        (60, 900, "no clear gain"),
    ],
)
def test_unsolved_run_is_explained(generations, mean, expected):
    agent = NeatAgent(
        ComparisonEnv, seed=0, workers=1, population_size=10, episodes=1, critic=False
    )
    agent.learn(generations=generations, target=1000)
    assert expected in agent.shortfall(Evaluation([mean - 10, mean + 10] * 50, 0))


def test_run_that_is_solved_or_has_no_target_has_nothing_to_explain():
    for target in (None, -1):
        agent = NeatAgent(ComparisonEnv, seed=0, workers=1).learn(generations=1, target=target)
        assert agent.shortfall(agent.evaluate(5)) == ""


def test_target_of_an_exact_test_is_not_compared_with_the_score_against_random_play():
    agent = NeatAgent.selfplay("tictactoe", seed=0, workers=1).learn(generations=1)
    text = agent.shortfall(agent.evaluate(2))
    assert text.startswith(f"The target of 0.9 was not reached: {agent.history[-1].validated:g} on")
