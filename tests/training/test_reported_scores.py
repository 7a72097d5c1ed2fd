"""Each score names its env or opponent, its episode count and its standard error."""

import csv

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from toy_envs import ComparisonEnv

from neat_gym import CompiledEnv, NeatAgent, plots
from neat_gym.rollout.backends.compiled_env import CompiledEnvBackend


class SeedIgnoringEnv(ComparisonEnv):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)


class ConstantRewardEnv(ComparisonEnv):
    """Its episodes have equal returns and lengths, but different observations."""

    def compute_reward(self, action):
        return 1.0


class RareEventEnv(SeedIgnoringEnv):
    def reset(self, *, seed=None, options=None):
        self.is_rare = seed == 17
        return super().reset()

    def compute_reward(self, action):
        return float(self.is_rare)


class ConstantCompiledEnv(CompiledEnv):
    observation_space = Box(-1, 1, (1,))
    action_space = Discrete(2)
    step_count = 0

    def advance(self, action, rng):
        self.step_count += 1
        return 1.0, self.step_count == 3, False

    def observe(self, observation):
        observation[0] = 0


class DeterministicCompiledEnv(ConstantCompiledEnv):
    deterministic = True


def train_agent(env, **arguments):
    return NeatAgent(env, seed=0, workers=1, critic=False, **arguments).learn(generations=2)


def test_evaluation_names_env_episode_count_and_standard_error():
    score = train_agent("Pendulum-v1").evaluate(16)
    assert score.standard_error == pytest.approx(np.std(score.returns, ddof=1) / 4)
    assert f"(standard error {float(f'{score.standard_error:.2g}'):g})" in str(score)
    assert str(score).endswith("over 16 episodes of Pendulum-v1")


def test_replayed_episode_is_reported_as_one(tmp_path):
    agent = train_agent(SeedIgnoringEnv)
    score = agent.evaluate(20)
    assert score.is_repeated
    assert score.standard_error is None
    agent.report(tmp_path / "report.html", score)
    page = (tmp_path / "report.html").read_text()
    assert "in 1 episode of SeedIgnoringEnv, which all 20 seeds gave" in page
    assert agent.history[-1].format_validated().endswith("in 1 episode of SeedIgnoringEnv")


def test_validated_score_names_the_horizon_that_truncated_its_episodes():
    class LongEnv(ComparisonEnv):
        length = 50_000

    agent = NeatAgent(LongEnv, seed=0, workers=1, critic=False).learn(4000)
    assert agent.history[-1].format_validated().endswith("of LongEnv, cut at 100 steps")


def test_episodes_with_equal_returns_are_not_treated_as_repeats():
    agent = train_agent(ConstantRewardEnv)
    assert not agent.evaluate(20).is_repeated
    assert agent.history[-1].validated_episodes > 1


def test_rare_different_episode_is_found():
    score = train_agent(RareEventEnv).evaluate(20, seed=0)
    assert not score.is_repeated
    assert np.flatnonzero(score.returns).tolist() == [17]


def test_validated_score_is_described_in_terminal_history_figure_and_report(tmp_path, capsys):
    agent = NeatAgent(ComparisonEnv, seed=0, workers=1, critic=False, run_dir=tmp_path)
    row = agent.learn(generations=2, progress_bar=True).history[-1]
    text = row.format_validated()
    assert "standard error" in text
    assert f"over {row.validated_episodes} episodes of ComparisonEnv" in text
    assert text in capsys.readouterr().err
    assert text in (tmp_path / "report.html").read_text()
    assert plots.plot_fitness(agent.history).texts[0].get_text() == f"Champion: {text}"
    *_, last_line = csv.DictReader((tmp_path / "history.csv").read_text().splitlines())
    assert int(last_line["validated_episodes"]) == row.validated_episodes
    assert float(last_line["validated_error"]) == row.validated_error


@pytest.mark.parametrize("env", [ConstantCompiledEnv, DeterministicCompiledEnv])
def test_compiled_code_supplies_no_reported_score(env, monkeypatch):
    run_compiled = CompiledEnvBackend.run

    def run_with_false_returns(backend, request):
        result = run_compiled(backend, request)
        result.cutoff_returns[:] += 100
        return result

    monkeypatch.setattr(CompiledEnvBackend, "run", run_with_false_returns)
    agent = NeatAgent(env, seed=0, workers=1).learn(generations=2, target=50)
    assert agent.stop_reason == "generations"
    assert [row.validated for row in agent.history] == [3, 3]
    assert agent.evaluate(5).returns == [3] * 5
