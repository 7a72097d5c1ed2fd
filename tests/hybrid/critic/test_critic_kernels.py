"""The critic's kernels, compared with NumPy references and with their finite differences."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import AnySpaceEnv

from neat_gym import Config, NeatAgent
from neat_gym.hybrid.critic.actor_genome import GenomeTemplate
from neat_gym.hybrid.critic.actor_network import get_actor_layer_starts
from neat_gym.hybrid.critic.buffers import BATCHES_PER_STAGE, Architecture, LearnerConfig
from neat_gym.hybrid.critic.jobs import UpdateJobs
from neat_gym.hybrid.critic.matmul import (
    INPUT_ALIGNMENT,
    compute_weight_gradients,
    from_tiles,
    multiply_backward,
    multiply_forward,
    store_transposed,
    to_tiles,
)
from neat_gym.hybrid.critic.network_critic import ActorCriticState
from neat_gym.hybrid.critic.optimizer import AVERAGE, WEIGHTS, apply_group_lasso
from neat_gym.hybrid.critic.q_network import get_critic_layer_starts
from neat_gym.hybrid.critic.replay_buffer import (
    FROM_ACTOR,
    STEP,
    TERMINATED,
    TRUNCATED,
    ReplayBuffer,
)
from neat_gym.hybrid.critic.statistics import ReplayStatistics, has_persistent_observations
from neat_gym.hybrid.critic.tabular_critic import run_value_iteration
from neat_gym.hybrid.critic.transitions import compute_n_step_return, sample_step_row
from neat_gym.nn.inference import activate_genome
from neat_gym.nn.invariants import check_genomes
from neat_gym.nn.lanes import LANES, allocate_lanes
from neat_gym.rollout.requests import Trajectory

OBSERVATION_SIZE = 3
ACTION_SPACE = Dict(
    a_bounded=Box(2, 8, (2,)), b_options=MultiDiscrete([2, 3]), c_unbounded=Box(-np.inf, np.inf)
)
"""Its outputs are 2 continuous ones, 5 options, and 1 continuous one."""
CONTINUOUS_OUTPUTS = [0, 1, 7]
OPTION_HEADS = [slice(0, 2), slice(2, 5)]
CONFIG = LearnerConfig(gamma=0.9, learning_rate=0.0, group_lasso=0.0, temperature_rate=0.0)
"""With these rates the weights stay as they are, and the jobs only leave their gradients."""
TEMPERATURES = np.array([0.3, 0.5])


def create_spec(action_space=ACTION_SPACE, **settings):
    env = AnySpaceEnv(Box(-1, 1, (OBSERVATION_SIZE,)), action_space)
    return NeatAgent(env, population_size=2, **settings).saved_champion().policy.spec


def to_samples(array):
    """Convert (groups, rows, LANES) to (samples, rows)."""
    return array.swapaxes(1, 2).reshape(-1, array.shape[1]).astype(float)


def compute_softmax(logits):
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


class ReferenceLearner:
    """SAC's losses in NumPy, on float64 matrices of shape (samples, values)."""

    def __init__(self, architecture):
        self.architecture = architecture
        self.support = architecture.support.astype(float)

    def compute_critic_outputs(self, weights, inputs):
        shape = self.architecture.critic
        second_start, output_start, _ = get_critic_layer_starts(shape)
        for start in (0, second_start):
            net_inputs = inputs @ from_tiles(weights[start:], inputs.shape[1], shape.hidden_count)
            rms = np.sqrt((net_inputs**2).mean(axis=1, keepdims=True) + 1e-6)
            inputs = np.maximum(0, net_inputs / rms)
            inputs[:, -1] = 1
        return inputs @ from_tiles(weights[output_start:], shape.hidden_count, shape.output_count)

    def compute_distribution(self, weights, inputs, options):
        """Return the probabilities of the bins, and the outputs of the options."""
        logits, tilts = np.hsplit(self.compute_critic_outputs(weights, inputs), [len(self.support)])
        tilts = tilts[:, : options.shape[1]]
        tilt = (tilts * options).sum(axis=1, keepdims=True)
        return compute_softmax(logits + tilt * self.support), tilts

    def compute_critic_loss(self, weights, inputs, options, td_targets):
        probabilities, _ = self.compute_distribution(weights, inputs, options)
        std = 0.75 * (self.support[1] - self.support[0])
        targets = compute_softmax(-0.5 * ((self.support - td_targets[:, None]) / std) ** 2)
        return -(targets * np.log(probabilities)).sum()

    def compute_actor_outputs(self, weights, observations):
        shape = self.architecture.actor
        second_start, output_start, _ = get_actor_layer_starts(shape)
        inputs = np.zeros((len(observations), shape.input_count))
        inputs[:, :OBSERVATION_SIZE] = observations
        inputs[:, -1] = 1
        first = np.maximum(0, inputs @ from_tiles(weights, shape.input_count, shape.hidden_count))
        first[:, -1] = 1
        matrix = from_tiles(weights[second_start:], shape.hidden_count, shape.hidden_count)
        features = np.hstack([np.maximum(0, first @ matrix), inputs])
        return features @ from_tiles(weights[output_start:], features.shape[1], shape.output_count)

    def sample_actions(self, weights, inputs, masks, noise):
        """Return the critics' inputs and options for the actor's actions, and their entropy."""
        outputs = self.compute_actor_outputs(weights, inputs[:, 3 : 3 + OBSERVATION_SIZE])
        log_stds = -2 + 3 * np.tanh(outputs[:, 8:11] + 0.7)
        actions = outputs[:, CONTINUOUS_OUTPUTS] + np.exp(log_stds) * noise
        actions[:, :2] = np.tanh(actions[:, :2])
        entropy = (log_stds + noise**2 / 2 + np.log(2 * np.pi) / 2).sum(axis=1)
        entropy += np.log(1 - actions[:, :2] ** 2 + 1e-6).sum(axis=1)
        logits = np.where(masks, outputs[:, 2:7], -1e9)
        options = np.hstack(
            [logits[:, head] == logits[:, head].max(axis=1, keepdims=True) for head in OPTION_HEADS]
        )
        return np.hstack([actions, inputs[:, 3:]]), options, entropy, logits


@pytest.fixture(scope="module")
def trained_jobs():
    """Return jobs that have run one stage, their reference, their first state and their data."""
    rng = np.random.default_rng(0)
    spec = create_spec()
    architecture = Architecture.from_policy_spec(spec, Config())
    state = ActorCriticState.create_initial(architecture, rng)
    for parameters in (state.actor, *state.critics):
        parameters[[WEIGHTS, AVERAGE]] += rng.normal(0, 0.02, parameters[:2].shape)
    # Every episode is the same single transition, so only the policy's noise varies.
    trajectory = Trajectory(
        observations=rng.uniform(-1, 1, (2, OBSERVATION_SIZE)),
        actions=np.array([[3.5, 8, 0, 1, 1, 0, 0, -0.7]]),
        rewards=np.array([0.4]),
        terminated=False,
        action_masks=np.array([[1, 1, 1, 1, 1, 0, 1, 1], [1, 1, 1, 0, 0, 1, 1, 1]], bool),
    )
    replay_buffer = ReplayBuffer.create_empty(spec, Config())
    jobs = UpdateJobs(
        architecture,
        actor=state.actor,
        critics=state.critics,
        log_temperatures=np.log(TEMPERATURES),
        rng=np.random.default_rng(1),
    )
    stages = jobs.create_stages(
        replay_buffer.append_trajectories([trajectory], spec),
        statistics=spec.statistics,
        config=CONFIG,
        update_counts=range(0, BATCHES_PER_STAGE, BATCHES_PER_STAGE),
    )
    for stage in stages:
        for job in stage:
            job()
    return jobs, ReferenceLearner(architecture), state, trajectory


def assert_matches_finite_differences(compute_loss, weights, gradients, layer_starts):
    rng = np.random.default_rng(2)
    for rows in np.split(np.arange(len(weights)), layer_starts[:-1]):
        step = np.zeros(weights.shape)
        step[rows] = 1e-7 * rng.standard_normal((len(rows), LANES))
        expected = (compute_loss(weights + step) - compute_loss(weights - step)) / 2
        assert (gradients * step).sum() == pytest.approx(expected, rel=2e-3)


@given(st.integers(1, 3), st.integers(1, 3), st.integers(1, 3), st.integers(0, 99))
def test_a_layers_three_products_match_numpy(block_count, tile_count, group_count, seed):
    rng = np.random.default_rng(seed)
    input_count = INPUT_ALIGNMENT * block_count
    unit_count = LANES * tile_count
    matrix = rng.random((input_count, unit_count), np.float32)
    inputs = rng.random((group_count, input_count, LANES), np.float32)
    gradients = rng.random((group_count, unit_count, LANES), np.float32)
    weights = to_tiles(matrix).copy()

    net_inputs = np.zeros_like(gradients)
    input_gradients = np.zeros_like(inputs)
    transposed = allocate_lanes(tile_count, group_count * LANES)
    for group in range(group_count):
        multiply_forward(weights, inputs[group], net_inputs[group])
        multiply_backward(weights, input_count, gradients[group], input_gradients[group])
        store_transposed(gradients[group], group, transposed)
    compute_weight_gradients(inputs, 0, input_count, transposed, weights)

    np.testing.assert_allclose(net_inputs, matrix.T @ inputs, rtol=1e-5)
    np.testing.assert_allclose(input_gradients, matrix @ gradients, rtol=1e-5)
    expected = to_samples(inputs).T @ to_samples(gradients)
    np.testing.assert_allclose(from_tiles(weights, input_count, unit_count), expected, rtol=1e-5)


def test_a_batch_has_the_stored_action_in_the_critics_units(trained_jobs):
    jobs, _, _, trajectory = trained_jobs
    batches = jobs._batches[1]
    expected_inputs = [-0.5, 1, -0.7, *trajectory.observations[0], 0, 1]
    assert to_samples(batches.inputs[0])[0] == pytest.approx(expected_inputs, abs=1e-5)
    assert to_samples(batches.options[0])[0].tolist() == [0, 1, 1, 0, 0]
    assert to_samples(batches.masks[0])[0].tolist() == [1, 1, 1, 0, 1]


def test_td_targets_average_to_the_soft_pessimistic_value_of_the_target_critics(trained_jobs):
    jobs, reference, state, trajectory = trained_jobs
    sample_count = 20_000
    inputs = np.tile([0, 0, 0, *trajectory.observations[1], 0, 1], (sample_count, 1))
    noise = np.random.default_rng(0).standard_normal((sample_count, 3))
    inputs, options, entropy, _ = reference.sample_actions(
        state.actor[WEIGHTS], inputs, trajectory.action_masks[1, 2:7], noise
    )
    q_values = np.array(
        [
            reference.compute_distribution(critic[AVERAGE], inputs, options)[0] @ reference.support
            for critic in state.critics
        ]
    )
    q_value = (q_values.mean(axis=0) + q_values.min(axis=0)) / 2
    expected = 0.4 + 0.9 * (q_value + TEMPERATURES[0] * (entropy - 3 * CONFIG.target_entropy))
    td_targets = jobs._batches[1].td_targets
    assert td_targets.mean() == pytest.approx(expected.mean(), abs=0.1 * expected.std())
    assert td_targets.std() == pytest.approx(expected.std(), rel=0.1)


def test_a_critics_gradient_matches_finite_differences(trained_jobs):
    jobs, reference, _, _ = trained_jobs
    batches = jobs._batches[1]

    def compute_loss(weights):
        return reference.compute_critic_loss(
            weights,
            to_samples(batches.inputs[-1]),
            to_samples(batches.options[-1]),
            batches.td_targets[-1].ravel(),
        )

    assert_matches_finite_differences(
        compute_loss,
        jobs.critics[0, WEIGHTS],
        jobs._critic_gradients[0].weights,
        get_critic_layer_starts(reference.architecture.critic),
    )


def test_each_hidden_unit_of_a_critic_has_weights_of_length_1(trained_jobs):
    jobs, reference, _, _ = trained_jobs
    shape = reference.architecture.critic
    second_start, _, _ = get_critic_layer_starts(shape)
    for start, input_count in ((0, shape.input_count), (second_start, shape.hidden_count)):
        matrix = from_tiles(jobs.critics[1, WEIGHTS, start:], input_count, shape.hidden_count)
        assert np.linalg.norm(matrix, axis=0) == pytest.approx(1)


def test_the_actors_gradient_matches_finite_differences(trained_jobs):
    jobs, reference, state, _ = trained_jobs
    batches = jobs._batches[1]
    update_count = BATCHES_PER_STAGE // CONFIG.policy_delay
    batch_inputs = to_samples(batches.inputs[0])
    masks = to_samples(batches.masks[0])
    _, actor_rng = np.random.default_rng(1).spawn(2)
    noise = to_samples(actor_rng.standard_normal((update_count, len(masks) // LANES, 3, LANES))[-1])

    def compute_distributions(inputs):
        """Return the probabilities of the bins and the outputs of the options, for each critic."""
        results = [
            reference.compute_distribution(critic[WEIGHTS], inputs, options)
            for critic in state.critics
        ]
        return map(np.array, zip(*results, strict=True))

    inputs, options, _, _ = reference.sample_actions(
        state.actor[WEIGHTS], batch_inputs, masks, noise
    )
    probabilities, tilts = compute_distributions(inputs)
    means = probabilities @ reference.support
    variances = probabilities @ reference.support**2 - means**2
    critic_weights = np.where(means == means.min(axis=0), 0.75, 0.25)
    option_values = ((critic_weights * variances)[:, :, None] * tilts).sum(axis=0)
    target_logits = np.where(masks, option_values / TEMPERATURES[1], -1e9)

    def compute_loss(weights):
        inputs, _, entropy, logits = reference.sample_actions(weights, batch_inputs, masks, noise)
        probabilities, _ = compute_distributions(inputs)
        q_values = (critic_weights * (probabilities @ reference.support)).sum(axis=0)
        loss = -(q_values + TEMPERATURES[0] * entropy).sum()
        for head in OPTION_HEADS:
            log_probabilities = np.log(compute_softmax(logits[:, head]) + 1e-300)
            loss -= (compute_softmax(target_logits[:, head]) * log_probabilities).sum()
        return loss

    assert_matches_finite_differences(
        compute_loss,
        state.actor[WEIGHTS],
        jobs._actor_gradients.weights,
        get_actor_layer_starts(reference.architecture.actor),
    )


@pytest.mark.parametrize(
    ("output_activation", "centre", "radius"), [("identity", 0, 1), ("sigmoid", 0.5, 0.5)]
)
def test_the_champions_genome_gives_the_dense_actors_mean_action(output_activation, centre, radius):
    rng = np.random.default_rng(0)
    spec = create_spec(output_activation=output_activation)
    architecture = Architecture.from_policy_spec(spec, Config())
    *_, row_count = get_actor_layer_starts(architecture.actor)
    weights = rng.normal(0, 0.1, (row_count, LANES)).astype(np.float32)
    observations = rng.standard_normal((20, OBSERVATION_SIZE), np.float32)
    expected = ReferenceLearner(architecture).compute_actor_outputs(weights, observations)[:, :8]
    expected[:, :2] = centre + radius * np.tanh(expected[:, :2])

    genome = GenomeTemplate.for_champion(architecture).create_genome(weights)
    check_genomes(genome, recurrent=False)
    assert activate_genome(genome, observations) == pytest.approx(expected, abs=1e-5)


def test_the_group_lasso_shrinks_an_inputs_weights_together_and_stops_at_0():
    matrix = np.float32([[0.1], [0.1], [-2], [2]] * 2) * np.ones(2 * LANES, np.float32)
    weights = to_tiles(matrix).copy()
    apply_group_lasso(weights, 8, 2 * LANES, (1, 3), 0.5)
    expected = [0.1, 0, -1.5, 2, 0.1, 0.1, -2, 2]
    assert pytest.approx(np.tile(expected, (2 * LANES, 1))) == from_tiles(weights, 8, 2 * LANES).T


def test_n_step_returns_stop_at_the_episodes_end_and_bootstrap_after_truncation():
    rewards = [1, 2, 4, 8, 0, 16, 0]
    row_types = [STEP, STEP, STEP, STEP, TERMINATED, STEP, TRUNCATED]
    rows = np.column_stack([rewards, row_types])
    config = LearnerConfig(gamma=0.5, reward_scale=10.0, n_steps=3)
    assert [compute_n_step_return(rows, index, config) for index in (0, 1, 2, 3, 5)] == [
        (30, 0.125, 3),
        (60, 0, 4),
        (80, 0, 4),
        (80, 0, 4),
        (160, 0.5, 6),
    ]


def compute_statistics(observations, rewards):
    """Return the statistics of one-step episodes."""
    rows = np.zeros((2 * len(rewards), OBSERVATION_SIZE + 3), np.float32)
    rows[:, :OBSERVATION_SIZE] = np.repeat(observations, 2, axis=0)
    rows[::2, -2] = rewards
    rows[1::2, -1] = TERMINATED
    statistics = ReplayStatistics.create_empty(OBSERVATION_SIZE)
    for part in np.split(rows, 2):
        statistics = statistics.merge_rows(
            part, spec=create_spec(Discrete(2)), is_normalized=np.array([1, 1, 0], bool), gamma=0.9
        )
    return statistics


@pytest.mark.parametrize(
    ("rewards", "expected"), [([-3, 3] * 50, 1 / 3), ([0] * 99 + [-10], 0.5), ([0] * 100, 1)]
)
def test_rewards_are_scaled_by_the_returns_std_unless_one_is_too_large(rewards, expected):
    statistics = compute_statistics(np.zeros((100, OBSERVATION_SIZE)), rewards)
    assert statistics.reward_scale == pytest.approx(expected)


def merge_rewards(statistics, rewards, from_actor):
    """Merge one-step episodes, of which `from_actor` marks the learner's own."""
    rows = np.zeros((len(rewards), 2, OBSERVATION_SIZE + 3), np.float32)
    rows[:, :, FROM_ACTOR] = np.reshape(from_actor, (-1, 1))
    rows[:, 0, -2] = rewards
    rows[:, 1, -1] = TERMINATED
    return statistics.merge_rows(
        np.concatenate(rows),
        spec=create_spec(Discrete(2)),
        is_normalized=np.ones(3, bool),
        gamma=0.9,
    )


@pytest.mark.parametrize(("from_actor", "expected"), [([1, 1, 0, 0], 1 / 2), (0, 1 / 10)])
def test_the_population_sets_the_reward_scale_only_without_the_actor(from_actor, expected):
    empty = ReplayStatistics.create_empty(OBSERVATION_SIZE)
    statistics = merge_rewards(empty, [-2, 2, -14, 14], from_actor)
    assert statistics.reward_scale == pytest.approx(expected)


def test_an_early_outlier_does_not_fix_the_reward_scale():
    statistics = merge_rewards(ReplayStatistics.create_empty(OBSERVATION_SIZE), [-1000, 0], 1)
    assert statistics.reward_scale == pytest.approx(1 / 500)
    for _ in range(10):
        statistics = merge_rewards(statistics, [-1, 1] * 100, 1)
    assert statistics.reward_scale == pytest.approx(1, rel=1e-3)


def test_later_steps_are_sampled_more_often():
    rows = np.zeros((1001, 3))
    rows[::10, -1] = TRUNCATED
    rng = np.random.default_rng(0)
    indices = np.array([sample_step_row(rows, rng) for _ in range(4000)])
    assert (rows[indices, -1] == STEP).all()
    assert (indices < 500).mean() == pytest.approx(1 / 16, abs=0.015)
    assert (indices < 840).mean() == pytest.approx(1 / 2, abs=0.03)


@pytest.mark.parametrize("length", [1, 10, 50])
def test_the_value_of_an_endless_episode_is_within_the_support_after_truncation(length):
    rows = np.zeros((length + 1, OBSERVATION_SIZE + 3), np.float32)
    rows[:-1, -2] = 3
    rows[-1, -1] = TRUNCATED
    statistics = ReplayStatistics.create_empty(OBSERVATION_SIZE).merge_rows(
        rows, spec=create_spec(Discrete(2)), is_normalized=np.ones(3, bool), gamma=0.99
    )
    assert statistics.reward_scale * 3 / (1 - 0.99) == pytest.approx(5)


def test_an_action_whose_bounds_are_equal_is_not_squashed():
    spec = create_spec(Box(np.float32([-1, 0, 4]), np.float32([1, 0, 4])))
    outputs = Architecture.from_policy_spec(spec, Config()).layout.outputs
    assert outputs["is_squashed"].tolist() == [True, False, False]


def test_an_input_with_rare_peaks_is_scaled_by_its_range():
    observations = np.tile([[-2, 0, 7], [2, 0, 9]], (50, 1))
    observations[[10, 60], 1] = 40
    statistics = compute_statistics(observations, np.zeros(100))
    assert statistics.observation_scale == pytest.approx([1 / 2, 1 / 10, 1])


@pytest.mark.parametrize(("retention", "expected"), [(0, False), (0.6, True)])
def test_one_autocorrelated_input_makes_observations_persistent(retention, expected):
    rows = np.random.default_rng(0).standard_normal((1000, OBSERVATION_SIZE + 2))
    rows[:, -1] = STEP
    rows[:, 0] = 7  # A constant input is no evidence.
    for index in range(1, len(rows)):
        rows[index, 1] += retention * rows[index - 1, 1]
    assert has_persistent_observations(rows, create_spec(Discrete(2))) == expected


@given(st.integers(1, 5), st.integers(1, 3), st.integers(0, 99))
def test_value_iteration_matches_numpy(state_count, action_count, seed):
    gamma = 0.9
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet(np.ones(state_count + 1), state_count * action_count)
    weighted_rewards = probabilities * rng.normal(size=probabilities.shape)
    expected = np.zeros((state_count, action_count))
    for _ in range(300):
        next_values = probabilities @ np.append(expected.max(axis=1), 0)
        expected = (weighted_rewards.sum(axis=1) + gamma * next_values).reshape(expected.shape)

    pairs, next_states = np.divmod(np.arange(probabilities.size), state_count + 1)
    q_values = np.zeros_like(expected)
    run_value_iteration(
        pairs=pairs,
        next_states=next_states,
        probabilities=probabilities.ravel(),
        weighted_rewards=weighted_rewards.ravel(),
        gamma=gamma,
        q_values=q_values,
        state_values=np.zeros(state_count + 1),
    )
    assert q_values == pytest.approx(expected, abs=1e-4)
