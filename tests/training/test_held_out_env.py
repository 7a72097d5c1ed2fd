"""`eval_env` selects the champion, decides whether a run is solved, and is never trained on."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import ComparisonEnv, StepCounter, TrackingEnv

from neat_gym import NeatAgent, NeatGymError
from neat_gym.experiments import Recipe, Variant, compare, read_recipe


class Backtest(gym.Env):
    """One fixed table of 12 features, of which only the last predicts the gain."""

    observation_space = gym.spaces.Box(-10, 10, (12,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, period=0, bonus=0.0):
        rng = np.random.default_rng(period)
        self.table = rng.standard_normal((61, 12), np.float32)
        self.gains = 0.7 * self.table[:, -1] + rng.standard_normal(61)
        self.bonus = bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = 0
        return self.table[0], {}

    def step(self, action):
        reward = (2 * action - 1) * float(self.gains[self.row]) + self.bonus
        self.row += 1
        return self.table[self.row], reward, False, self.row == 60, {}


def create_agent(**arguments):
    defaults = {"seed": 0, "workers": 1, "critic": False, "eval_env_kwargs": {"period": 1}}
    return NeatAgent(Backtest, **defaults | arguments)


def test_the_champion_reads_only_the_input_that_generalises():
    agent = create_agent().learn(30_000)
    assert {link.source for link in agent.champion.links if link.source < 12} == {11}


def test_history_has_the_scores_of_both_envs():
    agent = create_agent(eval_env_kwargs={"period": 1, "bonus": 10.0}).learn(generations=5)
    row = agent.history[-1]
    held_out = agent.evaluate(2, held_out=True)
    assert row.validated == pytest.approx(held_out.mean)
    assert row.training_score == pytest.approx(agent.evaluate(2).mean)
    assert row.best < 100 < row.validated
    assert "optimistic" in row.validated_on
    assert "optimistic" in str(held_out)


@pytest.mark.parametrize(("bonus", "stop_reason"), [(10.0, "solved"), (-10.0, "generations")])
def test_the_held_out_env_decides_whether_the_run_is_solved(bonus, stop_reason):
    agent = create_agent(env_kwargs={"bonus": -bonus}, eval_env_kwargs={"bonus": bonus})
    assert agent.learn(generations=2, target=0).stop_reason == stop_reason


def test_every_step_of_both_envs_is_counted():
    env = StepCounter(ComparisonEnv())
    eval_env = StepCounter(ComparisonEnv())
    agent = NeatAgent(env, eval_env=eval_env, seed=0, workers=1, critic=False)
    agent.learn(generations=6)
    assert eval_env.steps > 0
    assert agent.num_timesteps == env.steps + eval_env.steps


def test_a_resumed_or_copied_run_continues_alike(tmp_path):
    expected = create_agent().learn(generations=8).history
    agent = create_agent(run_dir=tmp_path).learn(generations=4)
    assert copy.deepcopy(agent).learn(generations=4).history == expected
    with pytest.raises(NeatGymError, match="Pass it as eval_env="):
        NeatAgent.resume(tmp_path, Backtest).learn(generations=4)
    resumed = NeatAgent.resume(tmp_path, Backtest, eval_env=Backtest, workers=1)
    assert resumed.learn(generations=4).history == expected


def test_the_recipe_names_a_registered_held_out_env(tmp_path):
    arguments = {"seed": 0, "workers": 1, "eval_env_kwargs": {"g": 12.0}}
    expected = NeatAgent("Pendulum-v1", run_dir=tmp_path, **arguments).learn(generations=3).history
    recipe = read_recipe(tmp_path / "config.toml")
    assert (recipe.eval_env, recipe.eval_env_kwargs) == ("Pendulum-v1", {"g": 12.0})
    assert NeatAgent.from_recipe(recipe, workers=1).learn(generations=3).history == expected
    assert NeatAgent.resume(tmp_path).learn(generations=1).history[-1].training_score < 0


def test_compare_scores_on_the_held_out_env(tmp_path):
    recipe = Recipe(limits={"generations": 1}, eval_env_kwargs={"bonus": 10.0})
    variants = {"held out": Variant(recipe, Backtest, test_episodes=2)}
    comparison = compare(variants, 1, tmp_path / "runs.jsonl", workers=1)
    assert comparison.trials["held out"][0].score > 500


def test_an_unsuitable_held_out_env_is_refused():
    env = ComparisonEnv()
    with pytest.raises(NeatGymError, match="space of eval_env"):
        NeatAgent(env, eval_env=TrackingEnv)
    with pytest.raises(NeatGymError, match="separate instance"):
        NeatAgent(env, eval_env=env)
    with pytest.raises(NeatGymError, match="no held-out env"):
        NeatAgent(env).evaluate(held_out=True)


def test_imitations_obey_the_structural_settings():
    def check_champion(agent):
        assert len(agent.champion.links) <= 1
        assert {node.bias for node in agent.champion.nodes} == {0}

    create_agent(max_links=1, biases=False).learn(5000, callback=check_champion)


@pytest.mark.parametrize(
    "arguments", [{"eval_env_kwargs": {"bonus": 10.0}}, {"eval_env": lambda: Backtest(bonus=10.0)}]
)
def test_a_loaded_champion_takes_a_held_out_env_and_stores_no_score_of_it(arguments, tmp_path):
    create_agent().save(tmp_path / "champion.json")
    agent = NeatAgent.load(tmp_path / "champion.json", Backtest, workers=1, **arguments)
    held_out = agent.evaluate(2, held_out=True)
    assert held_out.mean == pytest.approx(agent.evaluate(2).mean + 600)
    agent.save(tmp_path / "copy.json", held_out)
    assert NeatAgent.load(tmp_path / "copy.json").saved_champion().provenance.score is None
    front = agent.prune(total_timesteps=20_000).pareto_front
    assert front.selected.score > 500
    assert "the only episode of the held-out" in front.score_name
