"""Both afterstate architectures select the first legal move with the best summed score."""

import numpy as np
import pytest
import reference
from gymnasium.spaces import Box, Dict, Discrete

from neat_gym import NeatGymError, Network, Population
from neat_gym.policy.afterstate_actor import TIE_TOLERANCE, AfterstateActor
from neat_gym.policy.policy import Policy
from neat_gym.policy.spaces import to_space_spec
from neat_gym.policy.spec import PolicySpec

GENOME = Population(9, 1, seed=0, population_size=2, output_activation="tanh").ask()[0].genome


def create_spec(architecture, observation_space):
    return PolicySpec(
        observation_space=to_space_spec(observation_space, "observation"),
        action_space=to_space_spec(Discrete(9), "action"),
        unit_range=False,
        mean=np.zeros(9),
        scale=np.ones(9),
        architecture=architecture,
    )


def create_actor(architecture, observation_space):
    policy = Policy(GENOME, create_spec(architecture, observation_space))
    policy.check_invariants(recurrent=False)
    return policy.create_actor()


def compute_views(board):
    """Return the rotations and reflections of the board after each move: (9, 8, 9)."""
    afterstates = np.where(np.eye(9, dtype=bool), 1, board).reshape(9, 3, 3)
    return np.array(
        [
            [np.rot90(image, rotation).ravel() for image in (grid, grid.T) for rotation in range(4)]
            for grid in afterstates
        ]
    )


def test_both_architectures_select_the_first_best_legal_move():
    board_actor = create_actor("afterstates", Box(-1, 1, (9,), np.int8))
    position_actor = create_actor("positions", Dict(positions=Box(-1, 1, (9, 8, 9))))
    rng = np.random.default_rng(0)
    boards = [np.zeros(9, int), *rng.choice([-1, 0, 0, 1], (20, 9))]  # The empty board has ties.
    for board in boards:
        mask = rng.random(9) < 0.8
        is_legal = mask & (board == 0)
        views = compute_views(board)
        outputs = reference.activate(Network.from_genome(GENOME), views.reshape(-1, 9)).reshape(
            9, 8
        )
        scores = np.where(is_legal, outputs.sum(axis=1), -np.inf)
        expected = np.argmax(scores >= scores.max() - TIE_TOLERANCE)
        assert board_actor.select_action(board, mask) == expected
        assert position_actor.select_action({"positions": views}, is_legal) == expected
        assert board_actor.get_node_values()[:9].tolist() == views[expected, 0].tolist()
        assert position_actor.get_node_values()[:9].tolist() == views[expected, -1].tolist()


def test_a_board_with_other_values_is_refused():
    actor = create_actor("afterstates", Box(-1, 1, (9,), np.int8))
    with pytest.raises(NeatGymError, match=r"9 cells of \+1, -1 or 0"):
        actor.select_action(np.full(9, 2))


def test_float_board_is_not_normalized():
    """The actor ignores the normalizer, so an export that applied one would play other moves."""
    spec = create_spec("afterstates", Box(-1, 1, (9,)))
    assert not AfterstateActor.find_normalized_inputs(spec).any()
