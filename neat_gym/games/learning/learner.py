"""`GameLearner`, which takes generations of self-play to train a value network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from neat_gym.config import Config
from neat_gym.envs.multiagent.players import Player
from neat_gym.fitness.context import Context
from neat_gym.fitness.learner import ChampionInfo, Learner, LearnerResult
from neat_gym.fitness.matches import MatchEvaluator
from neat_gym.hybrid.values.network import ValueNetwork, ValueNetworkState
from neat_gym.policy.policy import Policy
from neat_gym.policy.spaces import Choices
from neat_gym.policy.spec import PolicySpec

POPULATION_INTERVALS = {"evolution": 2, "gradient": 8}
"""By the champion's origin: the population gets one in this many generations."""
EXPLORATORY_MOVES_PER_MATCH = 2.5
MIN_EPSILON = 0.1
MAX_EPSILON = 0.4


@dataclass(frozen=True)
class TrainingPlan:
    """The matches of one of the learner's generations."""

    step_count: float
    """The least number of steps. A step is one move of each player."""
    epsilon: float
    """The probability that the learner makes a random move."""
    sample_opponents: Callable[[], Sequence[Player]]
    """Returns the opponents of the next matches. Without any, the learner takes all seats."""
    is_zero_sum: bool
    """Whether the learner takes both seats of a constant-sum game."""


class MatchTrainer(Protocol):
    """Plays the learner's matches on one type of backend, and trains on them."""

    def train_network(
        self, network: ValueNetwork, plan: TrainingPlan, context: Context, rng: np.random.Generator
    ) -> float:
        """Carry out `plan`, and return the learner's mean return per match."""


@dataclass(frozen=True, eq=False)
class GameLearner(Learner):
    """Learns the values of moves by playing itself, a mixed strategy, or the fixed opponents."""

    config: Config
    evaluator: MatchEvaluator
    match_trainer: MatchTrainer

    @staticmethod
    def supports_spec(spec: PolicySpec) -> bool:
        """Return whether the action is one `Discrete` value, and the architecture is supported."""
        space = spec.action_space
        is_discrete = isinstance(space, Choices) and len(space.sizes) == 1
        return is_discrete and spec.architecture in ("spaces", "positions")

    def train_actor(
        self, champion: ChampionInfo, stalled_generations: int, context: Context
    ) -> LearnerResult | None:
        if context.generation.index % POPULATION_INTERVALS[champion.origin] == 0:
            return None
        rng = np.random.default_rng([context.generation.seed, context.generation.index, 2])
        network = ValueNetwork(
            context.policy_spec, self.config, context.get(ValueNetworkState), rng
        )
        plan = self._create_plan(context, rng.spawn(1)[0])
        mean_return = self.match_trainer.train_network(network, plan, context, rng.spawn(1)[0])
        context.put(network.state)
        return LearnerResult(network.create_policy(), mean_return)

    def create_candidate(self, context: Context) -> Policy | None:
        state = context.get(ValueNetworkState)
        if state is None:
            return None
        rng = np.random.default_rng(0)
        return ValueNetwork(context.policy_spec, self.config, state, rng).create_policy()

    def inject_champion(self, champion: ChampionInfo, context: Context) -> None:
        """Add the champion only to the plotted table, since it would slow the population down."""
        if champion.origin == "gradient" and not self.evaluator.uses_mixed_strategy:
            self.evaluator.update_progress_table(champion.policy, context)

    def _create_plan(self, context: Context, rng: np.random.Generator) -> TrainingPlan:
        evaluator = self.evaluator
        structure = context.runner.game_structure
        assert structure is not None
        has_evolved_opponents = evaluator.settings.has_evolved_opponents
        takes_all_seats = has_evolved_opponents and not evaluator.uses_mixed_strategy

        def sample_opponents() -> Sequence[Player]:
            if evaluator.uses_mixed_strategy:
                return evaluator.sample_evolved_opponents(context, rng)
            return () if takes_all_seats else evaluator.fixed_opponents

        player_count = len(structure.roles[0])
        is_zero_sum = bool(takes_all_seats and player_count == 2 and not structure.is_general_sum)
        match_moves = player_count * context.env_statistics.mean_episode_length
        epsilon = min(max(EXPLORATORY_MOVES_PER_MATCH / match_moves, MIN_EPSILON), MAX_EPSILON)
        if takes_all_seats and not is_zero_sum:  # One seat's random moves bias another's values.
            epsilon = MIN_EPSILON
        return TrainingPlan(
            step_count=context.step_counts["training"] / context.generation.index,
            epsilon=epsilon,
            sample_opponents=sample_opponents,
            is_zero_sum=is_zero_sum,
        )
