"""Parts from outside the package replace the defaults, and are saved and resumed like them."""

import runpy
from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import ComparisonEnv, ToyEnv

from neat_gym import NeatAgent, NeatGymError
from neat_gym.envs.multiagent.turn_based import RENDER_METADATA, TurnBasedGame
from neat_gym.fitness import Component
from neat_gym.games import GameEnv, SelfPlay, tournament
from neat_gym.training import Selection


@dataclass(frozen=True, eq=False)
class BestReturns(Component, key="best_returns"):
    returns: np.ndarray


class InvertedSelection(Selection):
    """Breeds from the worst genomes, and records each generation's best return."""

    def __init__(self, recorded_returns):
        super().__init__()
        self.recorded_returns = recorded_returns

    def fitness(self, scores, context):
        previous = context.get(BestReturns)
        context.put(
            BestReturns(np.append(previous.returns if previous else [], scores.returns.max()))
        )
        self.recorded_returns[:] = context.get(BestReturns).returns
        return -scores.fitness


class InvertedAgent(NeatAgent):
    def assemble(self, setup):
        def stop_after_twelve(state, limits):
            return "twelve" if state.generation.index == 12 else None

        self.recorded_returns = []
        trainer = super().assemble(setup)
        rules = [*trainer.stopping_rules, stop_after_twelve]
        return replace(
            trainer, selection=InvertedSelection(self.recorded_returns), stopping_rules=rules
        )


def test_selection_rule_its_state_and_a_stopping_rule_survive_a_resume(tmp_path):
    InvertedAgent(ComparisonEnv, seed=0, workers=1, episodes=4, run_dir=tmp_path).learn(
        generations=5
    )
    agent = InvertedAgent.resume(tmp_path, ComparisonEnv, workers=1).learn(generations=50)
    assert (agent.stop_reason, agent.generation) == ("twelve", 12)
    assert agent.history[-1].mean < 1.5
    assert agent.recorded_returns == [row.best for row in agent.history]
    assert "twelve" in (tmp_path / "report.html").read_text()


def test_component_whose_class_is_missing_is_kept_for_a_later_run(tmp_path, monkeypatch):
    InvertedAgent(ComparisonEnv, seed=0, workers=1, run_dir=tmp_path).learn(generations=2)
    with monkeypatch.context() as patch:
        patch.delitem(Component.registry, "best_returns")
        NeatAgent.resume(tmp_path, ComparisonEnv, workers=1).learn(generations=1)
    agent = InvertedAgent.resume(tmp_path, ComparisonEnv, workers=1).learn(generations=1)
    assert len(agent.recorded_returns) == 3


class ConstantTargetEnv(ToyEnv):
    action_space = gym.spaces.Box(-9, 9, (1,))
    length = 200

    def step(self, action):
        observation, *_ = super().step(action)
        terminated = self.step_count > 150 and action[0] > 0
        return observation, 9 - abs(action[0] - 4), bool(terminated), False, {}


@pytest.mark.parametrize("episodes", ["auto", 2])
@pytest.mark.parametrize(
    "setting", ["racing", "episode_cuts", "subtract_survival_bonus", "warm_up"]
)
def test_hook_setting_of_auto_is_enabled_only_with_automatic_episodes(setting, episodes):
    def get_history(value):
        settings = {setting: value, "episodes": episodes, "max_episode_steps": 200, "critic": False}
        return (
            NeatAgent(ConstantTargetEnv, seed=0, workers=1, **settings).learn(generations=5).history
        )

    enabled = get_history(True)
    disabled = get_history(False)
    assert enabled != disabled
    assert get_history("auto") == (enabled if episodes == "auto" else disabled)


def test_exploration_ties_have_a_setting():
    def get_final_weights(value):
        agent = NeatAgent("MountainCar-v0", seed=0, workers=1, exploration_ties=value).learn(
            generations=6
        )
        return agent.population.genomes.genes["weight"].tolist()

    assert get_final_weights("auto") == get_final_weights(True) != get_final_weights(False)


class Corners(TurnBasedGame):
    """Two moves each on a board of 5 by 5. A corner gives a reward of 1."""

    metadata = RENDER_METADATA | {"name": "corners_v0"}

    def __init__(self):
        super().__init__(gym.spaces.Box(-1, 1, (25,), np.int8), 25, None)

    def _reset_state(self):
        self.board = np.zeros(25, np.int8)

    def _apply_move(self, seat, action):
        reward = float(action in (0, 4, 20, 24) and not self.board[action])
        self.board[action] = 1 - 2 * seat
        return (reward * (1 - seat), reward * seat), np.count_nonzero(self.board) == 4

    def _get_observation(self, seat):
        return self.board * np.int8(1 - 2 * seat)

    def _get_info(self):
        return {"action_mask": (self.board == 0).astype(np.int8)}


class CornersSelfPlay(SelfPlay):
    architecture = "afterstates"
    normalises = False


class CornersEnv(GameEnv):
    self_play = CornersSelfPlay

    def __init__(self):
        super().__init__(Corners())


@pytest.fixture(scope="module")
def corners_agent():
    gym.register("Corners-v0", CornersEnv)
    return NeatAgent.selfplay("Corners-v0", seed=0, workers=1, episodes=2).learn(generations=12)


BOARDS = np.random.default_rng(0).choice(np.int8([-1, 0, 0, 1]), (20, 25))


def test_users_board_game_is_learnt_by_afterstates_saved_exported_and_ranked(
    corners_agent, tmp_path
):
    assert corners_agent.champion.n_outputs == 1
    assert corners_agent.evaluate(20).mean == 2
    corners_agent.save(tmp_path / "champion.json")
    assert tournament([tmp_path, "random"], matches=4).names[0] == str(tmp_path)
    corners_agent.export(tmp_path / "policy.py")
    predict_action = runpy.run_path(tmp_path / "policy.py")["act"]
    assert [predict_action(board)[0] for board in BOARDS] == corners_agent.predict(BOARDS)[
        0
    ].tolist()


@pytest.mark.extras
def test_users_board_game_is_exported_to_onnx(corners_agent, tmp_path):
    import onnxruntime

    corners_agent.export(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    (actions,) = session.run(None, {"observation": np.int64(BOARDS)})
    assert actions.tolist() == corners_agent.predict(BOARDS)[0].tolist()


def test_afterstates_are_refused_for_a_game_without_a_square_board():
    class NonSquareEnv(GameEnv):
        self_play = CornersSelfPlay

        def __init__(self):
            super().__init__(gym.make("neat_gym/PrisonersDilemma-v0").unwrapped.game)

    with pytest.raises(NeatGymError, match="square board"):
        NeatAgent.selfplay(NonSquareEnv)
