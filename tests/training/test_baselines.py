"""`evaluate` scores baselines on the champion's seeds, and averages keys of `info`."""

import gymnasium as gym
import numpy as np
import pytest

from neat_gym import NeatAgent, NeatGymError


class SignEnv(gym.Env):
    """Each of 4 steps rewards the action that equals the observed bit."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = self.np_random.integers(2, size=(5, 1)).astype(np.float32)
        self.rewards = []
        return self.bits[0], {}

    def step(self, action):
        self.rewards.append(float(action == self.bits[len(self.rewards), 0]))
        is_last = len(self.rewards) == 4
        info = {"step_count": len(self.rewards), "label": "text"}
        if is_last:
            info["is_success"] = all(self.rewards)
        return self.bits[len(self.rewards)], self.rewards[-1], is_last, False, info


def copy_bit(observation):
    return int(observation[0])


class TwoStepRule:
    """It is right for two steps after each `reset`."""

    def reset(self):
        self.step_count = 0

    def __call__(self, observation):
        self.step_count += 1
        return copy_bit(observation) ^ (self.step_count > 2)


@pytest.mark.parametrize("is_vector", [False, True])
def test_each_form_of_baseline_plays_the_same_seeds(is_vector, tmp_path):
    env = gym.vector.SyncVectorEnv([SignEnv] * 3) if is_vector else SignEnv
    agent = NeatAgent(env, seed=0, workers=1)
    agent.save(tmp_path / "copy.json")
    baselines = [copy_bit, TwoStepRule(), "random", tmp_path / "copy.json"]
    evaluation = agent.evaluate(30, baselines=baselines)
    rule, stateful_rule, random_play, champion = evaluation.baselines.values()
    assert list(evaluation.baselines)[:3] == ["copy_bit", "TwoStepRule", "random"]
    assert (rule.returns, stateful_rule.returns) == ([4] * 30, [2] * 30)
    assert 1.4 < random_play.mean < 2.6
    assert evaluation.compute_difference(champion) == (0, 0)
    assert evaluation.compute_difference(rule)[0] == pytest.approx(evaluation.mean - 4)
    assert evaluation.returns == agent.evaluate(30).returns


@pytest.mark.parametrize("is_vector", [False, True])
def test_info_means_are_of_each_episodes_last_value(is_vector):
    env = gym.vector.SyncVectorEnv([SignEnv] * 3) if is_vector else SignEnv
    evaluation = NeatAgent(env, seed=0, workers=1).evaluate(
        40, baselines={"rule": copy_bit}, info_keys=["is_success", "step_count"]
    )
    success_rate = np.mean(np.equal(evaluation.returns, 4))
    assert evaluation.info_means == {"is_success": success_rate, "step_count": 4}
    assert evaluation.baselines["rule"].info_means["is_success"] == 1


def test_the_report_shows_baselines_as_text(tmp_path):
    agent = NeatAgent(SignEnv, seed=0, workers=1)
    score = agent.evaluate(5, baselines={"<b>rule": copy_bit}, info_keys="is_success")
    agent.report(tmp_path / "report.html", score)
    page = (tmp_path / "report.html").read_text()
    assert "Baseline &lt;b&gt;rule<td>4 (standard error 0); mean is_success 1;" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"baselines": ["randomly"]}, 'A baseline is "random"'),
        ({"baselines": [lambda observation: 1 / 0]}, "baseline function raised ZeroDivisionError"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(NeatGymError, match=message):
        NeatAgent(SignEnv, seed=0, workers=1).evaluate(2, **arguments)


@pytest.mark.parametrize("key", ["success", "label"])
def test_an_info_key_without_numbers_gives_nan_and_a_warning(key):
    with pytest.warns(UserWarning, match=f"under the key '{key}'"):
        evaluation = NeatAgent(SignEnv, seed=0, workers=1).evaluate(2, info_keys=key)
    assert np.isnan(evaluation.info_means[key])


def test_a_baselines_fitness_is_computed_from_its_own_actions():
    agent = NeatAgent(
        SignEnv,
        seed=0,
        workers=1,
        fitness=lambda episode: episode.actions.sum(),
        direction="minimize",
    )
    baselines = {"zeros": lambda _: 0, "ones": lambda _: 1, "random": "random"}
    zeros, ones, random_play = agent.evaluate(30, baselines=baselines).baselines.values()
    assert (zeros.fitness, ones.fitness) == (0, 4)
    assert len(set(random_play.fitnesses)) > 2
