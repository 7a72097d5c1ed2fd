"""A setting takes effect or is refused by name, and every registered env trains as it is."""

import gymnasium as gym
import pytest
from toy_games import RockPaperScissors, TwoRoleGame

from neat_gym import NeatAgent, NeatGymError
from neat_gym.config import FineTuneOptions
from neat_gym.config.registration import PETTINGZOO_ID
from neat_gym.fitness.early_truncation import EarlyTruncation
from neat_gym.fitness.racing import Racing
from neat_gym.fitness.survival_bonus import SurvivalBonusSubtraction
from neat_gym.fitness.tie_breaking import ExplorationTieBreak
from neat_gym.fitness.warm_up import NormalizerWarmUp

HOOK_CLASSES = {
    "racing": Racing,
    "episode_cuts": EarlyTruncation,
    "subtract_survival_bonus": SurvivalBonusSubtraction,
    "exploration_ties": ExplorationTieBreak,
    "warm_up": NormalizerWarmUp,
}
REGISTERED_IDS = [env_id for env_id in gym.registry if env_id.startswith("neat_gym/")]


class TrainerRecordingAgent(NeatAgent):
    def assemble(self, setup):
        self.trainer = super().assemble(setup)
        return self.trainer


@pytest.mark.parametrize("name", HOOK_CLASSES)
@pytest.mark.parametrize(
    ("env", "settings", "supported_names"),
    [
        ("CartPole-v1", {"selection": "novelty"}, {"racing", "warm_up"}),
        ("CartPole-v1", {"selection": "map-elites"}, {"warm_up"}),
        ("CartPole-v1", {"fitness": lambda episode: 0}, {"racing", "exploration_ties", "warm_up"}),
        ("CartPole-v1", {"normalise": False}, HOOK_CLASSES.keys() - {"warm_up"}),
        ("neat_gym/DoublePole-v0", {}, HOOK_CLASSES),
        (RockPaperScissors, {"selfplay": True}, ()),
        (TwoRoleGame, {"selfplay": True, "episodes": 2}, HOOK_CLASSES),
    ],
)
def test_explicitly_enabled_hook_is_used_or_refused(env, settings, supported_names, name):
    agent = TrainerRecordingAgent(env, seed=0, workers=1, **settings, **{name: True})
    if name in supported_names:
        agent.learn(generations=0)
        assert HOOK_CLASSES[name] in map(type, agent.trainer.evaluator.hooks)
    else:
        with pytest.raises(NeatGymError, match=f"{name}=True cannot be combined"):
            agent.learn(generations=0)


def test_racing_plays_a_second_round_under_novelty_search():
    def count_steps(**settings):
        agent = NeatAgent("Pendulum-v1", seed=0, workers=1, selection="novelty", **settings)
        return agent.learn(generations=2).num_timesteps

    assert count_steps(racing=True) > count_steps(racing=False) == count_steps()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("critic", {"critic": True}),
        ("hybrid", {"hybrid": "lamarck", "fine_tune_options": FineTuneOptions(1, 0.1)}),
    ],
)
def test_gradient_descent_is_refused_where_the_network_scores_positions(name, settings):
    with pytest.raises(NeatGymError, match=f"Leave {name} out"):
        NeatAgent("neat_gym/ConnectFour-v0", workers=1, **settings).learn(generations=1)


@pytest.mark.slow
@pytest.mark.parametrize("env_id", REGISTERED_IDS)
def test_registered_env_trains_past_the_start_of_the_critic(env_id, monkeypatch):
    monkeypatch.setattr("neat_gym.hybrid.critic.collection.MIN_GENERATION_STEPS", 500)
    env_kwargs = {"game": "classic/rps-v2"} if env_id == PETTINGZOO_ID else None
    agent = NeatAgent(env_id, seed=0, workers=1, env_kwargs=env_kwargs)
    agent.learn(4000, target=None)
    assert agent.stop_reason == "timesteps"
