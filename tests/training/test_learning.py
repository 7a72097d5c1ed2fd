"""What `learn` achieves, how it counts steps, and when it stops."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import ComparisonEnv, NoiseEnv, RecallEnv, StepCounter, ToyEnv

from neat_gym import NeatAgent, NeatGymError


@pytest.mark.parametrize(
    ("env_id", "target"),
    [
        ("CartPole-v1", 475),
        ("Acrobot-v1", -100),
        ("MountainCar-v0", -110),
        ("MountainCarContinuous-v0", 90),
        ("Pendulum-v1", -200),
    ],
)
def test_classic_task_is_solved_and_a_second_test_agrees(env_id, target):
    agent = NeatAgent(env_id, seed=0, workers=1).learn(
        target=target if "Pendulum" in env_id else "auto"
    )
    assert agent.stop_reason == "solved"
    assert agent.evaluate().mean >= target


def test_sparse_one_hot_task_is_learnt():
    agent = NeatAgent("FrozenLake-v1", seed=0, workers=1, env_kwargs={"is_slippery": False})
    assert agent.learn(200_000).stop_reason == "solved"


def test_cliff_walking_is_solved_although_most_episodes_never_end():
    assert (
        NeatAgent("CliffWalking-v1", seed=0, workers=1).learn(300_000, target=-17).stop_reason
        == "solved"
    )


@pytest.mark.slow
def test_hundreds_of_inputs_are_learnt_from():
    class WideEnv(ComparisonEnv):
        observation_space = gym.spaces.Box(-1, 1, (300,))
        length = 40

    agent = NeatAgent(WideEnv, seed=0, workers=1, critic=False).learn(300_000, target=26)
    assert agent.evaluate().mean > 25


@pytest.mark.slow
def test_only_a_recurrent_agent_learns_to_remember():
    def train_agent(recurrent):
        return NeatAgent(RecallEnv, seed=0, workers=1, critic=False, recurrent=recurrent).learn(
            30_000, target=0.99
        )

    assert train_agent(True).evaluate().mean == 1
    assert train_agent(False).evaluate().mean < 0.7


def test_pure_noise_is_never_solved_and_the_run_stalls():
    agent = NeatAgent(NoiseEnv, seed=0, workers=1, patience=40).learn(target=2)
    assert agent.stop_reason == "stalled"
    assert abs(agent.evaluate(1000).mean) < 0.15


def test_score_just_at_the_target_is_not_called_solved():
    agents = [
        NeatAgent(NoiseEnv, seed=seed, workers=1, critic=False).learn(generations=15, target=0)
        for seed in range(8)
    ]
    assert "solved" not in {agent.stop_reason for agent in agents}


def test_genomes_that_tie_with_a_perfect_elite_become_candidates():
    class ConstantEnv(ToyEnv):
        deterministic = True

        def sample_observation(self):
            return np.zeros(2, np.float32)

    class RecordingSelector:
        def __init__(self, selector):
            self.selector = selector

        def select(self, current, candidates, context):
            nominated_genomes.add(candidates.policies[0].genome.genes.tobytes())
            return self.selector.select(current, candidates, context)

    class RecordingAgent(NeatAgent):
        def assemble(self, setup):
            trainer = super().assemble(setup)
            return replace(trainer, selector=RecordingSelector(trainer.selector))

    nominated_genomes = set()
    RecordingAgent(ConstantEnv, seed=0, workers=1, episodes=1).learn(generations=6)
    assert len(nominated_genomes) == 6


def test_training_final_test_and_evaluation_share_no_episode():
    class SeedLoggingEnv(ComparisonEnv):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    seeds = []
    agent = NeatAgent(SeedLoggingEnv, seed=0, workers=1).learn(target=4)
    final_test_seeds = seeds[-60:]
    training_seeds = set(seeds)
    assert all(seeds.count(seed) == 1 for seed in final_test_seeds)
    seeds.clear()
    agent.evaluate()
    assert len(set(seeds) - training_seeds) == 100


@pytest.mark.parametrize("settings", [{}, {"episodes": 3, "population_size": 10}])
def test_every_step_is_counted_and_evaluating_changes_nothing(settings):
    env = StepCounter(gym.make("CartPole-v1", max_episode_steps=60))
    agent = NeatAgent(env, seed=0, workers=1, **settings).learn(target=50)
    assert agent.stop_reason == "solved"
    steps = env.steps
    assert steps == agent.num_timesteps == agent.history[-1].timesteps
    agent.evaluate(3)
    assert agent.num_timesteps == steps


def test_number_of_episodes_is_played_exactly_and_to_the_end():
    agent = NeatAgent("Pendulum-v1", seed=0, workers=1, population_size=13, episodes=5).learn(
        generations=30
    )
    # The normaliser samples two more episodes, once.
    assert agent._run.state.steps["training"] == (30 * 13 * 5 + 2) * 200
    assert {(row.population, row.episodes, row.horizon) for row in agent.history} == {(13, 5, 200)}


@pytest.mark.slow
def test_episodes_are_cut_only_where_the_start_predicts_the_end():
    class DenseRewardEnv(ToyEnv):
        action_space = gym.spaces.Box(-9, 9, (1,))
        length = 200

        def compute_reward(self, action):
            return -abs(action[0] - 4)

    class FinalRewardEnv(DenseRewardEnv):
        def compute_reward(self, action):
            is_last_step = self.step_count == self.length - 1
            return super().compute_reward(action) if is_last_step else 0.0

    def get_horizons(env):
        agent = NeatAgent(env, seed=0, workers=1, critic=False, max_episode_steps=200).learn(
            generations=12
        )
        return [row.horizon for row in agent.history]

    assert np.median(get_horizons(DenseRewardEnv)) == 50
    assert set(get_horizons(FinalRewardEnv)) == {200}


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ({"total_timesteps": 1e3}, "timesteps"),
        ({"generations": 4}, "generations"),
        ({"time_limit": 0.01}, "time_limit"),
        ({"callback": lambda agent: agent.generation < 3}, "callback"),
        ({"target": 3}, "solved"),
    ],
)
def test_limit_decides_where_a_run_stops_but_not_its_course(limit, reason):
    agent = NeatAgent(ComparisonEnv, seed=0, workers=1).learn(**limit)
    assert agent.stop_reason == reason
    unlimited = NeatAgent(ComparisonEnv, seed=0, workers=1).learn(generations=agent.generation)
    assert agent.champion.links == unlimited.champion.links
    assert [row.mean for row in agent.history] == [row.mean for row in unlimited.history]


@pytest.mark.parametrize("compiled", [True, False])
def test_seed_alone_determines_the_run(compiled, eager_workers):
    def create_agent(workers, seed=7):
        return NeatAgent("CartPole-v1", seed=seed, workers=workers, compiled=compiled)

    count = 10 if compiled else 2
    uninterrupted = create_agent(1).learn(generations=2 * count, target=None)
    split = (
        create_agent(2).learn(generations=count, target=None).learn(generations=count, target=None)
    )
    assert uninterrupted.history == split.history
    assert uninterrupted.champion.links == split.champion.links
    assert create_agent(1, seed=8).learn(generations=1).history[0] != uninterrupted.history[0]


def test_interrupted_run_continues_like_an_uninterrupted_run():
    class InterruptingWrapper(StepCounter):
        def step(self, action):
            if self.steps == 400:
                self.steps += 1
                raise KeyboardInterrupt
            return super().step(action)

    agent = NeatAgent(InterruptingWrapper(ComparisonEnv()), seed=0, workers=1).learn(generations=9)
    assert agent.stop_reason == "interrupted"
    agent.learn(generations=9 - agent.generation)
    assert agent.history == NeatAgent(ComparisonEnv, seed=0, workers=1).learn(generations=9).history


@pytest.mark.slow
def test_threshold_of_zero_is_a_target_and_none_is_not():
    gym.register("ZeroThreshold-v0", ToyEnv, reward_threshold=0.0)
    assert NeatAgent("ZeroThreshold-v0", workers=1).learn(generations=3).stop_reason == "solved"
    assert (
        NeatAgent("ZeroThreshold-v0", workers=1).learn(generations=3, target=None).stop_reason
        == "generations"
    )
    assert NeatAgent(ToyEnv, workers=1).learn(generations=3).stop_reason == "generations"


@pytest.mark.parametrize(
    "limit",
    [{"generations": -1}, {"total_timesteps": 0.5}, {"time_limit": "1"}, {"target": np.nan}],
)
def test_invalid_limit_is_refused(limit):
    with pytest.raises(NeatGymError, match="must be"):
        NeatAgent(ToyEnv).learn(**limit)


def test_nothing_is_written_without_a_run_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    NeatAgent("CartPole-v1", workers=1).learn(generations=2).plot()
    assert not list(tmp_path.iterdir())
