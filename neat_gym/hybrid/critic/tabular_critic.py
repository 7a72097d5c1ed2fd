"""`TabularCritic`, which runs value iteration on an empirical model of a small discrete env."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neat_gym.config import Config, FineTuneOptions
from neat_gym.evolution.editing import remove_genes
from neat_gym.evolution.innovations import InnovationTracker
from neat_gym.evolution.mutation import Mutator
from neat_gym.fitness.context import Context
from neat_gym.hybrid.critic.base import Critic, Stage
from neat_gym.hybrid.critic.pruning import prune_genome
from neat_gym.nn.dataset import Dataset
from neat_gym.nn.genomes import NODE, Genomes, create_minimal_genomes
from neat_gym.nn.gradient_descent import train_networks
from neat_gym.nn.jit import kernel
from neat_gym.policy.actions import create_action_heads
from neat_gym.policy.exploration import ExplorationConfig
from neat_gym.policy.policy import Policy, get_network_sizes
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.requests import Trajectory
from neat_gym.storage.components import Component

MAX_STATES = 5000
MAX_STATE_ACTION_PAIRS = 100_000
"""Beyond either of these limits, a network generalizes better than a table."""
EFFECTIVE_HORIZON_FACTOR = 5
"""1 / (1 - gamma) is this multiple of the horizon, so discounting hardly biases the return."""
MAX_SWEEPS = 1000
CONVERGENCE_TOLERANCE = 1e-7
UCB_COEFFICIENT = 2.0
"""The exploration bonus of an action, in standard errors of its Q-value."""
ACTOR_HIDDEN_NODES = 16
DISTILLATION_OPTIONS = FineTuneOptions(steps=150, learning_rate=0.05)
"""For observations of several parts, whose greedy policy a linear genome may not represent."""


@dataclass(frozen=True, eq=False)
class TransitionCounts(Component, key="transitions"):
    """The sufficient statistics of all observed transitions."""

    keys: np.ndarray
    """The sorted flat indices of (state, action, next state). One extra next state is terminal."""
    sums: np.ndarray
    """(3, keys): the visit count, the sum of rewards, and the sum of squared rewards."""
    action_masks: np.ndarray
    """(states, actions): whether the action was ever allowed in the state."""

    def is_compatible(self, spec: PolicySpec, config: Config) -> bool:
        state_count, action_count = _get_table_shape(spec)
        key_count = state_count * action_count * (state_count + 1)
        return (
            (self.keys.dtype, self.sums.dtype, self.action_masks.dtype) == (np.int64, float, bool)
            and self.keys.ndim == 1
            and self.sums.shape == (3, self.keys.size)
            and self.action_masks.shape == (state_count, action_count)
            and bool(((self.keys >= 0) & (self.keys < key_count)).all())
        )

    def handle_env_change(self) -> None:
        return None


class _QTable(NamedTuple):
    q_values: np.ndarray
    """(states, actions). Masked actions have -inf."""
    visit_counts: np.ndarray
    """(states, actions)"""
    td_error_std: float


class TabularCritic(Critic):
    """Solves the empirical model exactly, and converts the greedy policy to a genome."""

    exploration = ExplorationConfig(epsilon=0.05, temperature=0.0)

    def __init__(self, config: Config, context: Context) -> None:
        self._config = config
        self._context = context
        self._rng = np.random.default_rng([context.generation.seed, context.generation.index, 2])
        self._spec = context.policy_spec
        self._state_shape = _get_state_shape(self._spec)
        n_inputs, n_outputs = get_network_sizes(self._spec)
        self._zero_genome = _create_zero_genome(n_inputs, n_outputs, config, self._rng)

    @staticmethod
    def supports_spaces(spec: PolicySpec) -> bool:
        """Return whether observations are discrete and few, and the action is one `Discrete`."""
        state_count, action_count = _get_table_shape(spec)
        return (
            len(spec.heads) == 1
            and 0 < state_count <= MAX_STATES
            and 0 < state_count * action_count <= MAX_STATE_ACTION_PAIRS
        )

    @staticmethod
    def store_trajectories(
        trajectories: Sequence[Trajectory], policy_count: int, config: Config, context: Context
    ) -> None:
        stored = _get_transition_counts(context)
        state_count, action_count = stored.action_masks.shape
        states, step_indices = _decode_states(trajectories, _get_state_shape(context.policy_spec))
        actions = np.concatenate([trajectory.actions for trajectory in trajectories]).argmax(axis=1)
        rewards = np.concatenate([trajectory.rewards for trajectory in trajectories])
        step_masks = np.concatenate([trajectory.action_masks for trajectory in trajectories])

        pairs = states[step_indices] * action_count + actions
        new_keys = pairs * (state_count + 1) + states[step_indices + 1]
        # Policies that shared a seed count as one sample, or the counts would overstate certainty.
        new_sums = np.array([np.ones_like(rewards), rewards, rewards**2]) / policy_count
        keys, key_indices = np.unique(np.concatenate([stored.keys, new_keys]), return_inverse=True)
        sums = [np.bincount(key_indices, row) for row in np.hstack([stored.sums, new_sums])]

        action_masks = stored.action_masks.copy()
        np.logical_or.at(action_masks, states[step_indices], step_masks[step_indices])
        action_masks[states[step_indices], actions] = True  # An all-zero mask gives action 0.
        context.put(TransitionCounts(keys, np.array(sums), action_masks))

    def schedule_updates(self) -> list[Stage]:
        """Return none, since the Q-values are computed when a policy is requested."""
        return []

    def create_behaviour_policy(self) -> Policy:
        """Return the greedy policy of the Q-values' upper confidence bounds."""
        table = self._solve_model(optimistic=True)
        bonuses = UCB_COEFFICIENT * table.td_error_std / np.sqrt(table.visit_counts.clip(min=1))
        return self._create_greedy_policy(table.q_values + bonuses, table.visit_counts, prune=False)

    def create_candidate_policy(self) -> Policy:
        table = self._solve_model(optimistic=False)
        return self._create_greedy_policy(table.q_values, table.visit_counts, prune=True)

    def _solve_model(self, *, optimistic: bool) -> _QTable:
        """Compute the Q-values. Untried actions rank first if `optimistic`, and otherwise last."""
        transitions = _get_transition_counts(self._context)
        masks = transitions.action_masks
        state_count, _ = masks.shape
        pairs, next_states = np.divmod(transitions.keys, state_count + 1)
        counts, reward_sums, square_sums = transitions.sums
        visit_counts = np.bincount(pairs, counts, masks.size).reshape(masks.shape)

        effective_horizon = EFFECTIVE_HORIZON_FACTOR * self._context.horizon
        gamma = 1 - 1 / effective_horizon
        mean_rewards = np.append(reward_sums / counts, 0)
        margin = np.ptp(mean_rewards) or 1.0
        if optimistic:
            untried_value = effective_horizon * mean_rewards.max() + margin
        else:
            untried_value = effective_horizon * mean_rewards.min() - margin
        is_allowed = masks | ~masks.any(axis=1, keepdims=True)
        q_values = np.where(is_allowed, np.where(visit_counts > 0, 0.0, untried_value), -np.inf)
        state_values = np.append(q_values.max(axis=1), 0.0)
        pair_counts = visit_counts.ravel()[pairs]
        run_value_iteration(
            pairs=pairs,
            next_states=next_states,
            probabilities=counts / pair_counts,
            weighted_rewards=reward_sums / pair_counts,
            gamma=gamma,
            q_values=q_values,
            state_values=state_values,
        )

        # A TD error is the reward plus this offset.
        offsets = gamma * state_values[next_states] - q_values.ravel()[pairs]
        squared_errors = square_sums + 2 * reward_sums * offsets + counts * offsets**2
        variance = squared_errors.sum() / max(1, counts.sum())
        return _QTable(q_values, visit_counts, math.sqrt(max(variance, 1e-12)))

    def _create_greedy_policy(
        self, q_values: np.ndarray, visit_counts: np.ndarray, *, prune: bool
    ) -> Policy:
        """Return a policy that takes the action with the highest Q-value in each visited state."""
        states = np.flatnonzero(visit_counts.any(axis=1))
        actions = q_values[states].argmax(axis=1)
        if len(self._state_shape) == 1 or not len(states):
            return Policy(self._create_lookup_genome(states, actions), self._spec)

        part_indices = np.unravel_index(states, self._state_shape)
        inputs = np.hstack(
            [
                _encode_one_hot(indices, size)
                for indices, size in zip(part_indices, self._state_shape, strict=True)
            ]
        )
        state_visits = visit_counts[states].sum(axis=1)
        dataset = Dataset(
            inputs=inputs,
            targets=_encode_one_hot(actions, q_values.shape[1]),
            heads=self._spec.heads["options"],
            lengths=np.array([len(states)]),
            weights=np.sqrt(state_visits / state_visits.mean()),
        )
        genome = _add_hidden_nodes(self._zero_genome, ACTOR_HIDDEN_NODES, self._config, self._rng)
        genome, _ = train_networks(
            genome,
            dataset=dataset,
            options=DISTILLATION_OPTIONS,
            rng=self._rng,
            workers=1,
            train_biases=self._config.biases,
        )
        if prune:
            genome = prune_genome(
                genome,
                saliencies=abs(genome.genes["weight"]),
                spec=self._spec,
                inputs=inputs,
                action_masks=q_values[states] > -np.inf,
            )
        return Policy(genome, self._spec)

    def _create_lookup_genome(self, states: np.ndarray, actions: np.ndarray) -> Genomes:
        """Return a genome with one link from the input of each state to its action's output."""
        genes = self._zero_genome.genes
        n_inputs = self._zero_genome.n_inputs
        output_by_state = np.full(n_inputs, NODE)
        output_by_state[states] = n_inputs + actions
        is_link = genes["source"] != NODE
        is_unused = is_link & (genes["target"] != output_by_state[genes["source"]])
        genome = self._zero_genome.with_weights(np.where(is_link, 1.0, 0.0))
        return remove_genes(genome, np.flatnonzero(is_unused))


def _create_zero_genome(
    n_inputs: int, n_outputs: int, config: Config, rng: np.random.Generator
) -> Genomes:
    """Return a fully connected genome with no hidden nodes, and all weights 0."""
    genome = create_minimal_genomes(n_inputs, n_outputs, 1, config.updated(initial_links=1), rng)
    return genome.with_weights(np.zeros(len(genome.genes)))


def _add_hidden_nodes(
    genome: Genomes, target_count: int, config: Config, rng: np.random.Generator
) -> Genomes:
    """Grow `genome` to `target_count` hidden nodes, without changing its outputs.

    The new nodes have random incoming weights, and outgoing weights of 0.
    """
    hidden_count, _ = genome.complexity()
    if hidden_count >= target_count or not config.add_node_rate:
        return genome
    config = config.updated(activations=config.critic_activations)
    innovations = InnovationTracker.from_sizes(genome.n_inputs, genome.n_outputs)
    genome = innovations.renumber_genome(genome)
    first_new_id = innovations.next_id
    genome = Mutator(config, innovations, rng).add_layer(genome, target_count - hidden_count)
    genes = genome.genes
    genes["weight"][genes["source"] >= first_new_id] = 0
    incoming_indices = np.flatnonzero(genes["target"] >= first_new_id)
    std = (1 + genome.n_inputs) ** -0.5
    genes["weight"][incoming_indices] = rng.normal(0, std, len(incoming_indices))
    if not config.biases:
        genes["weight"][genes["source"] == NODE] *= 0
    return genome


def _get_state_shape(spec: PolicySpec) -> list[int]:
    """Return the option count of each part of an observation, or 0 for a continuous part."""
    return create_action_heads(spec.observation_space, unit_range=False)["options"].tolist()


def _get_table_shape(spec: PolicySpec) -> tuple[int, int]:
    """Return the state count and the action count."""
    return math.prod(_get_state_shape(spec)), int(spec.heads["options"][0])


def _get_transition_counts(context: Context) -> TransitionCounts:
    return context.get(TransitionCounts) or TransitionCounts(
        keys=np.zeros(0, np.int64),
        sums=np.zeros((3, 0)),
        action_masks=np.zeros(_get_table_shape(context.policy_spec), bool),
    )


def _decode_states(
    trajectories: Sequence[Trajectory], state_shape: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the state of each observation, and the indices of those that precede an action."""
    observations = np.concatenate([trajectory.observations for trajectory in trajectories])
    one_hot_parts = np.split(observations, np.cumsum(state_shape)[:-1], axis=1)
    states = np.ravel_multi_index([part.argmax(axis=1) for part in one_hot_parts], state_shape)
    final_indices = np.cumsum([len(trajectory.observations) for trajectory in trajectories]) - 1
    is_terminated = [trajectory.terminated for trajectory in trajectories]
    states[final_indices[is_terminated]] = math.prod(state_shape)
    return states, np.delete(np.arange(len(states)), final_indices)


def _encode_one_hot(indices: np.ndarray, size: int) -> np.ndarray:
    return (indices[:, None] == np.arange(size)).astype(np.float32)


@kernel
def run_value_iteration(
    pairs: np.ndarray,
    next_states: np.ndarray,
    probabilities: np.ndarray,
    weighted_rewards: np.ndarray,
    gamma: float,
    q_values: np.ndarray,
    state_values: np.ndarray,
) -> None:
    """Update `q_values` and `state_values` in place, by Gauss-Seidel value iteration.

    The first four arrays have one entry per transition. `pairs` holds `state * actions + action`,
    in ascending order, and `weighted_rewards` holds the probability times the mean reward.
    """
    action_count = q_values.shape[1]
    for _ in range(MAX_SWEEPS):
        q_value = 0.0
        has_changed = False
        for index, pair in enumerate(pairs):
            next_value = state_values[next_states[index]]
            q_value += weighted_rewards[index] + probabilities[index] * gamma * next_value
            next_pair = pairs[index + 1] if index + 1 < len(pairs) else -1
            if next_pair == pair:
                continue
            state = pair // action_count
            change = abs(q_value - q_values[state, pair % action_count])
            has_changed |= change > CONVERGENCE_TOLERANCE * abs(q_value)
            q_values[state, pair % action_count] = q_value
            q_value = 0.0
            if next_pair // action_count != state:
                state_values[state] = -np.inf
                for action in range(action_count):
                    state_values[state] = max(state_values[state], q_values[state, action])
        if not has_changed:
            return
