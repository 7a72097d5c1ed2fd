"""Training with a critic, through `NeatAgent`."""

import csv

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from toy_envs import MaskedEnv, RecallEnv, StepCounter, ToyEnv, TrackingEnv

from neat_gym import NeatAgent, NeatGymError
from neat_gym.hybrid.critic import collection, learner
from neat_gym.hybrid.critic.budget_allocation import BudgetAllocator
from neat_gym.plots import plot_fitness


class NonlinearSteering(TrackingEnv):
    """No linear policy scores well, and a short run of evolution cannot fit so many weights."""

    def compute_reward(self, action):
        return -float(np.square(action - (2 * abs(self.observation) - 1)).sum())


class MixedActions(ToyEnv):
    """The reward is 1 for each of the action's four parts that is correct."""

    observation_space = Box(-1, 1, (4,))
    action_space = Dict(
        continuous=Box(2, 8, (1,)),
        discrete=MultiDiscrete([2, 3], start=[1, 0]),
        switch=MultiBinary(1),
    )
    length = 1

    def compute_reward(self, action):
        is_positive = self.observation > 0
        expected = [2 if is_positive[1] else 1, 2 if is_positive[2] else 0, int(is_positive[3])]
        correct_count = np.equal([*action["discrete"], *action["switch"]], expected).sum()
        error = abs(action["continuous"][0] - 5 - 2 * self.observation[0])
        return float(correct_count + 1 - error / 3)


class MaskedBestAction(gym.Env):
    """The best action is masked in half of the states, where taking it raises an error."""

    observation_space = Box(-1, 1, (1,))
    action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.state, {"action_mask": np.array([1, 1, self.state[0] > 0], np.int8)}

    def step(self, action):
        assert action < 2 or self.state[0] > 0
        return self.state, float(action), True, False, {}


def set_allocation_rule(monkeypatch, rule):
    """Give the learner each generation after the first for which `rule(state)` is true."""
    monkeypatch.setattr(BudgetAllocator, "should_train_learner", lambda _, state, __: rule(state))


def set_generation_steps(monkeypatch, step_count):
    monkeypatch.setattr(collection, "MIN_GENERATION_STEPS", step_count)


def train_agent(env, generations, **settings):
    agent = NeatAgent(env, **{"seed": 0, "workers": 1, "critic": True} | settings)
    return agent.learn(generations=generations, target=None)


@pytest.mark.slow
def test_the_learner_outscores_evolution_and_the_history_and_plot_show_its_champion(tmp_path):
    agent = NeatAgent(NonlinearSteering, seed=0, workers=1, run_dir=tmp_path).learn(30_000)
    baseline = NeatAgent(NonlinearSteering, seed=0, workers=1, critic=False)
    baseline.learn(agent.num_timesteps)
    score = agent.evaluate().mean
    assert score > -2
    assert baseline.evaluate().mean < -8
    assert NeatAgent.load(tmp_path, NonlinearSteering, workers=1).evaluate().mean == score
    rows = list(csv.DictReader((tmp_path / "history.csv").read_text().splitlines()))
    assert (rows[0]["origin"], rows[0]["learner"]) == ("evolution", "")
    assert any(row["origin"] == "gradient" and row["learner"] for row in rows)
    assert "By gradient" in [line.get_label() for line in plot_fitness(agent.history).lines]


@pytest.mark.slow
def test_continuous_discrete_and_binary_actions_are_learnt_together():
    assert train_agent(MixedActions, 2).evaluate().mean > 0.93 * 4


def test_the_best_allowed_action_is_learnt(monkeypatch):
    set_generation_steps(monkeypatch, 2400)
    agent = train_agent(MaskedBestAction, 2, population_size=2, weight_scale=1e-9)
    assert agent.history[1].validated > 1.4


@pytest.mark.parametrize("mask_source", ["info", "observation", "method"])
def test_exploration_respects_action_masks(mask_source, monkeypatch):
    set_generation_steps(monkeypatch, 1600)
    env = MaskedEnv(mask_source)  # It asserts that each action is allowed.
    assert train_agent(env, 2).history[-1].learner is not None


@pytest.mark.parametrize(
    ("env_id", "step_count", "min_score"), [("Taxi-v4", 90_000, 7), ("FrozenLake-v1", 80_000, 0.6)]
)
@pytest.mark.slow
def test_tabular_tasks_are_learnt_with_default_settings(env_id, step_count, min_score):
    agent = NeatAgent(env_id, seed=0, workers=1).learn(step_count, target=None)
    assert agent.evaluate(300).mean > min_score


@pytest.mark.slow
def test_the_tabular_critic_counts_episodes_that_share_a_seed_once(monkeypatch):
    class NoisyBandit(ToyEnv):
        """Action 1 has the higher mean reward, with noise that depends only on the seed."""

        observation_space = Discrete(1)
        length = 1

        def sample_observation(self):
            return 0

        def compute_reward(self, action):
            return self.np_random.normal(2, 5) if action else 0.0

    set_generation_steps(monkeypatch, 1600)
    for seed in range(5):
        agent = train_agent(NoisyBandit, 2, seed=seed, population_size=2000, episodes=1)
        assert agent.predict(0)[0] == 1


def test_the_tabular_critic_learns_from_multi_discrete_observations(monkeypatch):
    class Parity(ToyEnv):
        observation_space = MultiDiscrete([3, 4])
        length = 1

        def sample_observation(self):
            return self.np_random.integers([3, 4])

        def compute_reward(self, action):
            return float(action == self.observation.sum() % 2)

    set_generation_steps(monkeypatch, 1600)
    assert train_agent(Parity, 3).evaluate().mean == 1


def test_every_step_is_counted(monkeypatch):
    set_generation_steps(monkeypatch, 800)
    env = StepCounter(NonlinearSteering())
    assert train_agent(env, 3).num_timesteps == env.steps


@pytest.mark.slow
@pytest.mark.usefixtures("eager_workers")
def test_a_run_is_identical_on_two_workers_and_after_a_resume(tmp_path, monkeypatch):
    set_generation_steps(monkeypatch, 1600)
    set_allocation_rule(
        monkeypatch, lambda state: state.learner.step_count <= state.population.step_count + 2000
    )
    expected = train_agent(NonlinearSteering, 5, replay_megabytes=1)
    train_agent(NonlinearSteering, 2, workers=2, run_dir=tmp_path, replay_megabytes=1)
    resumed = NeatAgent.resume(tmp_path, NonlinearSteering, workers=2)
    resumed.learn(generations=3, target=None)
    assert {row.learner is None for row in expected.history[2:]} == {True, False}
    assert resumed.history == expected.history
    assert resumed.champion.links == expected.champion.links


@pytest.mark.slow
def test_the_learners_champion_joins_a_stalled_population_as_a_new_species(monkeypatch):
    set_generation_steps(monkeypatch, 2400)
    set_allocation_rule(monkeypatch, lambda state: state.learner.step_count < 4000)
    monkeypatch.setattr("neat_gym.hybrid.critic.budget_allocation.MIN_IMPROVEMENT", 1e9)
    history = train_agent(NonlinearSteering, 10).history
    first_index = next(index for index in range(1, 10) if history[index].learner is None)
    injection_index = next(index for index, row in enumerate(history) if len(row.species) > 1)
    assert injection_index > first_index  # The population had not stalled yet.
    injection_row = history[injection_index]
    injected = max(injection_row.species, key=lambda species: species.born)
    assert (injected.born, injected.size) == (injection_row.generation, 1)
    assert (len(injection_row.species), injection_row.population) == (2, history[0].population)
    later_species = history[injection_index + 2].species
    (descendants,) = [species for species in later_species if species.id == injected.id]
    assert descendants.size > history[0].population / 3
    assert descendants.mean > descendants.best - 1  # Its mutation steps are small.


@pytest.mark.parametrize(
    ("env", "settings", "has_critic"),
    [
        ("Pendulum-v1", {}, True),
        (TrackingEnv, {}, True),
        (RecallEnv, {"recurrent": True}, True),
        (RecallEnv, {"recurrent": True, "time_constants": False}, False),
        (TrackingEnv, {"preset": "paper"}, False),
    ],
)
def test_auto_enables_the_critic_only_where_it_suits(env, settings, has_critic):
    trainers = []

    class RecordingAgent(NeatAgent):
        def assemble(self, setup):
            trainers.append(super().assemble(setup))
            return trainers[-1]

    RecordingAgent(env, seed=0, workers=1, **settings).learn(generations=1)
    assert isinstance(trainers[-1].evaluator.learner, learner.CriticLearner) == has_critic


def test_a_recurrent_population_can_have_a_critic(monkeypatch):
    set_generation_steps(monkeypatch, 3200)
    set_allocation_rule(monkeypatch, lambda state: True)
    agent = train_agent(NonlinearSteering, 4, recurrent=True, add_link_rate=1)
    assert agent.history[-1].origin == "gradient"
    assert max(node.time_constant for node in agent.champion.nodes) > 1


def test_the_structural_settings_apply_to_the_actor(monkeypatch):
    set_generation_steps(monkeypatch, 3200)
    agent = train_agent(NonlinearSteering, 2, activations="abs", biases=False)
    assert agent.history[-1].origin == "gradient"
    assert {node.bias for node in agent.champion.nodes} == {0}
    assert {node.activation for node in agent.champion.nodes} == {"abs", "tanh"}

    agent = train_agent(TrackingEnv, 2, add_node_rate=0)
    assert agent.history[-1].origin == "gradient"
    assert agent.champion.genome.complexity()[0] == 0


def test_the_first_generation_is_truncated_so_that_the_learner_starts_early(monkeypatch):
    set_generation_steps(monkeypatch, 800)

    def create_env():
        env = NonlinearSteering()
        env.length = 1000
        return gym.wrappers.TimeLimit(env, 1000)

    first_row, second_row = train_agent(create_env, 2, critic="auto").history
    assert first_row.horizon * first_row.population <= learner.FIRST_GENERATION_STEPS
    assert second_row.learner is not None
    assert train_agent(create_env, 1, critic=False).history[0].horizon == 1000


@pytest.mark.slow
@pytest.mark.parametrize("autoreset_mode", list(gym.vector.AutoresetMode))
def test_the_learner_trains_on_the_slots_of_a_vector_env(autoreset_mode):
    counters = [StepCounter(NonlinearSteering()) for _ in range(4)]
    env = gym.vector.SyncVectorEnv(
        [lambda counter=counter: counter for counter in counters], autoreset_mode=autoreset_mode
    )
    agent = train_agent(env, 2)
    assert agent.history[-1].origin == "gradient"
    assert agent.history[-1].validated > -6
    assert min(counter.steps for counter in counters) > agent.num_timesteps / 5


def test_a_vector_env_explores_exactly_as_a_single_env_does(monkeypatch):
    set_generation_steps(monkeypatch, 800)
    settings = {"episodes": 1, "population_size": 4}
    single_agent = train_agent(MixedActions, 2, **settings)
    vector_agent = train_agent(gym.vector.SyncVectorEnv([MixedActions] * 2), 2, **settings)
    assert vector_agent.history[1].learner == pytest.approx(single_agent.history[1].learner, 1e-3)


@pytest.mark.slow
def test_the_learner_joins_on_a_twin_only_after_evolution_has_stalled(monkeypatch):
    monkeypatch.setattr(learner, "CHEAP_STALL_GENERATIONS", 5)
    monkeypatch.setattr(learner, "CHEAP_STEPS_PER_LEARNER_STEP", 1)
    # Four networks are too few to swing the pendulum up.
    settings = {"critic": "auto", "population_size": 4}
    agent = NeatAgent("Pendulum-v1", seed=0, workers=1, **settings)
    agent.learn(target=-300, generations=400)
    first_row = next(row for row in agent.history if row.learner is not None)
    assert first_row.generation > 5
    assert (agent.stop_reason, agent.history[-1].origin) == ("solved", "gradient")
    assert max(row.links for row in agent.history) < 100  # The population stays fast.


def test_the_learner_stays_out_of_a_twin_that_evolution_solves():
    agent = NeatAgent("MountainCar-v0", seed=0, workers=1).learn()
    assert agent.stop_reason == "solved"
    assert all(row.learner is None for row in agent.history)


def test_the_last_comparison_after_an_interrupted_generation_includes_the_actor(monkeypatch):
    set_generation_steps(monkeypatch, 3200)
    set_allocation_rule(monkeypatch, lambda state: True)
    with monkeypatch.context() as patch:
        patch.setattr(
            "neat_gym.training.episode_selector.is_over_selection_budget", lambda *_: True
        )
        agent = train_agent(NonlinearSteering, 2)
    assert agent.history[-1].origin == "evolution"
    agent.learn(10, target=None)
    assert (agent.generation, agent.history[-1].origin) == (2, "gradient")


def test_self_play_refuses_a_critic():
    with pytest.raises(NeatGymError, match="Leave critic out"):
        NeatAgent.selfplay("tictactoe", critic=True)


def test_a_corrupt_or_missing_replay_block_is_reported(tmp_path, monkeypatch):
    set_generation_steps(monkeypatch, 800)
    train_agent(NonlinearSteering, 2, run_dir=tmp_path)
    (block_path,) = (tmp_path / "checkpoint.blocks").iterdir()
    block_path.write_bytes(block_path.read_bytes()[::-1])
    with pytest.raises(NeatGymError, match="damaged"):
        NeatAgent.resume(tmp_path, NonlinearSteering)
    block_path.unlink()
    with pytest.raises(NeatGymError, match="Copy the whole run"):
        NeatAgent.resume(tmp_path, NonlinearSteering)


@pytest.mark.parametrize("seed", [101, 201])
@pytest.mark.slow
def test_endless_episodes_do_not_exhaust_the_learners_selection_budget(seed):
    agent = NeatAgent("CliffWalkingSlippery-v1", seed=seed, workers=1).learn(200_000, target=None)
    assert agent.history[-1].origin == "gradient"
    assert agent.history[-1].validated > -150
