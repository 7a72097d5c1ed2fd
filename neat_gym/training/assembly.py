"""Choosing a run's evaluator, learner, selection rule, champion selector and stopping rules."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import gymnasium as gym
import numpy as np

from neat_gym.config import HOOK_SETTINGS, Config
from neat_gym.envs.multiagent.players import Player
from neat_gym.envs.multiagent.structure import GameStructure
from neat_gym.envs.vector import VectorEnvAdapter
from neat_gym.evolution.generation import EvolutionState
from neat_gym.evolution.sizing import compute_initial_size
from neat_gym.fitness.adaptive_horizon import AdaptiveHorizon
from neat_gym.fitness.episode_count import EpisodeCountRule, fill_vector_env, round_up_to_simd_lanes
from neat_gym.fitness.episodes import EpisodeEvaluator
from neat_gym.fitness.evaluator import ChampionTest
from neat_gym.fitness.learner import Learner
from neat_gym.games.env import GameEnv
from neat_gym.games.learning.learner import GameLearner
from neat_gym.games.self_play import SelfPlay, get_self_play_class
from neat_gym.hybrid.critic.learner import (
    CriticLearner,
    count_actor_dimensions,
    select_critic_class,
)
from neat_gym.hybrid.critic.memory_features import get_learner_spec
from neat_gym.hybrid.critic.tabular_critic import TabularCritic
from neat_gym.hybrid.imitation import DemonstrationLearner
from neat_gym.nn.lanes import LANES
from neat_gym.policy.policy import ACTOR_CLASSES
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.backends.base import Backend
from neat_gym.rollout.description import describe_runner
from neat_gym.training.capabilities import (
    check_capabilities,
    check_direction,
    find_unsupported_hooks,
    get_setting_features,
)
from neat_gym.training.champion import ChampionSelector
from neat_gym.training.episode_selector import (
    EpisodeSelector,
    OriginSelector,
    verify_episode_returns,
)
from neat_gym.training.exact_selectors import (
    DeterministicSelector,
    ExactSelector,
    find_builtin_test,
    verify_deterministic_score,
    verify_exact_score,
)
from neat_gym.training.held_out import HeldOutSelector
from neat_gym.training.match_selectors import create_game_selector, create_role_selector
from neat_gym.training.opponents import repeat_short_matches
from neat_gym.training.policy_specs import create_policy_spec
from neat_gym.training.roles import MultiRoleTrainer
from neat_gym.training.scoring import ChampionScoring
from neat_gym.training.selection import BestReturnSelection, Selection
from neat_gym.training.stopping import ArchiveStallRule, StallRule, StoppingRule, check_limits
from neat_gym.training.trainer import Setup, Trainer

_MAX_SCHEDULED_POPULATION_SIZE = 256
_SUB_ENVS_PER_GENOME = 4
"""In a large vector env, the population grows until each genome has this many sub-envs."""
_MAX_EXPENSIVE_SUB_ENVS = 128
"""A vector env with more sub-envs than this is taken to have cheap steps."""
_MAX_CRITIC_DIMENSIONS = 1024
"""With more inputs and outputs than this, updates are so slow that `critic="auto"` is off."""


@dataclass(frozen=True)
class StepCostDefaults:
    """The defaults that follow from the cost of an env step."""

    patience: int
    selection_episodes: int
    """The episodes in the first round of champion selection."""
    uses_weight_decay: bool
    """Weight decay helps where few episodes make the fitness noisy."""
    has_cheap_steps: bool
    """Whether a critic's update costs as much as thousands of steps."""
    episode_count_rules: Sequence[EpisodeCountRule] = ()
    doubling_interval: int | None = None
    """The generations after which an automatic population doubles, up to `max_scheduled_size`."""
    max_scheduled_size: int = _MAX_SCHEDULED_POPULATION_SIZE

    def get_min_population_size(self, generation: EvolutionState) -> int:
        if self.doubling_interval is None:
            return 0
        genomes = generation.genomes
        initial_size = compute_initial_size(genomes.n_inputs, genomes.n_outputs)
        doubling_count = min(10, generation.index // self.doubling_interval)
        return min(self.max_scheduled_size, initial_size << doubling_count)


CHEAP_STEP_DEFAULTS = StepCostDefaults(
    patience=300,
    selection_episodes=LANES,
    uses_weight_decay=False,
    has_cheap_steps=True,
    episode_count_rules=[round_up_to_simd_lanes],
    doubling_interval=12,
)
EXPENSIVE_STEP_DEFAULTS = StepCostDefaults(
    patience=100, selection_episodes=2, uses_weight_decay=True, has_cheap_steps=False
)

_CRITIC_SELECTOR = EpisodeSelector(
    EXPENSIVE_STEP_DEFAULTS.selection_episodes, min_budget_fraction=1 / 8, early_win_margin=3.0
)
"""A learner's policies first improve by large margins, and later only by very small ones."""
_TABULAR_TOLERANCE = 2.0
"""The tabular policy is fitted to all steps so far, far more than a comparison can run."""
_LEADING_LEARNER_BUDGET = 0.2
"""The selection steps per training step while the champion is behind even the exploring learner."""


def assemble_trainer(setup: Setup) -> Trainer:
    """Return the default trainer for `setup`, or raise `NeatGymError` if its features conflict."""
    check_capabilities(_get_features(setup))
    check_direction(setup.config)
    if setup.config.selfplay:
        return replace(
            _assemble_selfplay_trainer(setup), benchmark_opponents=_resolve_benchmarks(setup)
        )
    if setup.config.selection != "fitness":
        return _assemble_diversity_trainer(setup)
    return _assemble_episode_trainer(setup)


def get_spec_features(spec: PolicySpec, env: gym.Env) -> set[str]:
    """Return the features of the capability table that follow from `spec` and `env`."""
    is_enabled = {
        "convolution": spec.image_spec is not None,
        "afterstates": not _has_action_outputs(spec),
        "vector_env": isinstance(env, VectorEnvAdapter),
    }
    return {name for name, value in is_enabled.items() if value}


def _get_features(setup: Setup) -> set[str]:
    """Return all features of the capability table that the run uses."""
    config = setup.config
    runner = setup.runner
    features = get_setting_features(config)
    features |= get_spec_features(setup.policy_spec, runner.source.env)
    features |= {name for name in HOOK_SETTINGS if getattr(config, name) is True}
    if setup.eval_runner:
        features.add("eval_env")
    if runner.cluster is not None:
        features.add("cluster")
    if runner.tunes_on_rewards:
        features.add("hybrid_on_rewards")
    if structure := runner.game_structure:
        if structure.teams or not structure.is_single_role_competitive:
            features.add("roles_or_teams")
        # A run that began with inferred teams must be able to continue without them.
        if structure.is_single_role_competitive and "teams" not in runner.monitor.violations:
            features.add("competitive_role")
            if not GameLearner.supports_spec(setup.policy_spec):
                features.add("unsupported_moves")
    return features


# Training on episodes


def _assemble_episode_trainer(
    setup: Setup, episode_count_rules: Sequence[EpisodeCountRule] = ()
) -> Trainer:
    config = setup.config
    runner = setup.runner
    defaults = _get_step_cost_defaults(runner.training_backend)
    trains_actor = _uses_critic(setup)
    has_cheap_steps = defaults.has_cheap_steps and not (
        config.critic is True or runner.tunes_on_rewards
    )
    has_initial_learner = trains_actor and not has_cheap_steps
    is_deterministic = runner.is_deterministic
    if is_deterministic:  # One episode per genome is enough, and its return has no noise.
        defaults = replace(
            defaults, uses_weight_decay=False, doubling_interval=None, episode_count_rules=()
        )
    if setup.eval_runner:
        selector, scoring = _create_held_out_selector(setup)
    elif is_deterministic:
        selector, scoring = _create_deterministic_selector(setup)
    else:
        selector = _create_episode_selector(setup, defaults, has_initial_learner)
        scoring = ChampionScoring(verify_episode_returns)
    return Trainer(
        setup=setup,
        evaluator=_create_episode_evaluator(
            setup,
            [*defaults.episode_count_rules, *episode_count_rules],
            trains_actor=trains_actor,
            has_cheap_steps=has_cheap_steps,
        ),
        selection=Selection(rotates_ties=is_deterministic),
        selector=selector,
        scoring=scoring,
        stopping_rules=_create_stopping_rules(config, defaults),
        get_min_population_size=defaults.get_min_population_size,
        uses_weight_decay=defaults.uses_weight_decay,
        normalization_mask=_get_normalization_mask(setup),
        # The env's threshold is for returns, and not for the values of a fitness function.
        target=setup.selection_runner.reward_threshold if config.fitness is None else None,
        description=describe_runner(runner, config.max_episode_steps),
    )


def _assemble_diversity_trainer(setup: Setup) -> Trainer:
    """Return the trainer for novelty search or MAP-Elites."""
    trainer = replace(_assemble_episode_trainer(setup), selection=BestReturnSelection())
    if setup.config.selection != "map-elites":
        return trainer
    defaults = _get_step_cost_defaults(setup.runner.training_backend)
    stall_rule = ArchiveStallRule(_get_patience(setup.config, defaults))
    # One elite that reaches the threshold says nothing about the other cells.
    return replace(trainer, target=None, stopping_rules=[check_limits, stall_rule])


def _get_step_cost_defaults(backend: Backend) -> StepCostDefaults:
    env_count = backend.parallel_env_count
    if env_count == 1:
        return CHEAP_STEP_DEFAULTS if backend.has_cheap_steps else EXPENSIVE_STEP_DEFAULTS
    return replace(
        EXPENSIVE_STEP_DEFAULTS,
        selection_episodes=env_count,
        has_cheap_steps=env_count > _MAX_EXPENSIVE_SUB_ENVS,
        episode_count_rules=[partial(fill_vector_env, env_count=env_count)],
        doubling_interval=1,
        max_scheduled_size=min(_MAX_SCHEDULED_POPULATION_SIZE, env_count // _SUB_ENVS_PER_GENOME),
    )


def _uses_critic(setup: Setup) -> bool:
    """Return whether a critic's learner trains an actor in some of the generations."""
    config = setup.config
    spec = setup.policy_spec
    if not _has_action_outputs(spec):
        return False
    if config.critic != "auto":
        return config.critic
    if not config.suits_critic or (config.recurrent and spec.image_spec):
        return False
    is_small = count_actor_dimensions(get_learner_spec(spec, config)) <= _MAX_CRITIC_DIMENSIONS
    return is_small or select_critic_class(spec, config) is TabularCritic


def _create_episode_evaluator(
    setup: Setup,
    episode_count_rules: Sequence[EpisodeCountRule],
    *,
    trains_actor: bool,
    has_cheap_steps: bool,
) -> EpisodeEvaluator:
    config = setup.config
    runner = setup.runner
    adaptive_horizon = None
    if not runner.has_step_limit:
        # A table learns as much from truncated episodes, so rerunning them would only cost steps.
        is_tabular = select_critic_class(setup.policy_spec, setup.config) is TabularCritic
        is_tabular = is_tabular and trains_actor and not has_cheap_steps
        adaptive_horizon = AdaptiveHorizon(config.population_size == "auto", not is_tabular)

    learner: Learner = DemonstrationLearner(config)
    if trains_actor or runner.tunes_on_rewards:
        learner = CriticLearner.from_config(
            config,
            setup.policy_spec,
            trains_actor=trains_actor,
            has_cheap_steps=has_cheap_steps,
            adaptive_horizon=adaptive_horizon,
        )
    return EpisodeEvaluator.from_config(
        config,
        learner=learner,
        unsupported_settings=find_unsupported_hooks(config),
        is_deterministic=runner.is_deterministic,
        episode_count_rules=episode_count_rules,
        # An archive compares elites across generations, so its episodes must keep one length.
        adaptive_horizon=None if config.selection == "map-elites" else adaptive_horizon,
    )


def _create_episode_selector(
    setup: Setup, defaults: StepCostDefaults, has_initial_learner: bool
) -> ChampionSelector:
    """`has_initial_learner` is whether a learner takes part from the start."""
    is_tabular = select_critic_class(setup.policy_spec, setup.config) is TabularCritic
    # A vector env's steps cost the same however few slots are in use.
    critic_selector = replace(
        _CRITIC_SELECTOR,
        initial_episodes=max(2, setup.runner.training_backend.parallel_env_count // 2),
        validates_in_idle_slots=True,
    )
    learner_selector = critic_selector
    if is_tabular:
        learner_selector = replace(critic_selector, tolerance=_TABULAR_TOLERANCE)
    # With no step limit, one poor candidate can use up the budget of all later comparisons.
    leading_budget = _LEADING_LEARNER_BUDGET if setup.runner.has_step_limit else math.inf
    leading_learner_selector = replace(
        learner_selector, min_early_win_episodes=2, budget=leading_budget
    )
    return OriginSelector(
        population_selector=(
            critic_selector if has_initial_learner else EpisodeSelector(defaults.selection_episodes)
        ),
        learner_selector=learner_selector,
        leading_learner_selector=leading_learner_selector,
    )


def _create_held_out_selector(setup: Setup) -> tuple[ChampionSelector, ChampionScoring]:
    defaults = _get_step_cost_defaults(setup.selection_runner.training_backend)
    selector = HeldOutSelector(
        defaults.selection_episodes,
        min_budget_fraction=1 / 8,
        early_win_margin=3.0,
        config=setup.config,
        training_runner=setup.runner,
    )
    return selector, ChampionScoring(verify_episode_returns, is_held_out=True)


def _create_deterministic_selector(setup: Setup) -> tuple[ChampionSelector, ChampionScoring]:
    test = None if setup.config.fitness else find_builtin_test(setup.runner)
    if test:
        return _create_exact_selector(test)
    return DeterministicSelector(), ChampionScoring(verify_deterministic_score, "deterministic")


def _create_exact_selector(test: ChampionTest) -> tuple[ChampionSelector, ChampionScoring]:
    verify = partial(verify_exact_score, test)
    return ExactSelector(test), ChampionScoring(verify, "exact", test.description)


# Self-play


def _assemble_selfplay_trainer(setup: Setup) -> Trainer:
    env = GameEnv.from_env(setup.runner.source.env.unwrapped)
    structure = setup.runner.game_structure
    assert structure is not None
    if structure.correlated_teams:
        teams = [list(team) for team in structure.correlated_teams]
        warnings.warn(
            "Some players' rewards correlate but are not equal, so each is scored by its own. If "
            f"they are a team, set teams={teams}; if they are not, teams=[] ends this warning.",
            stacklevel=1,
        )
    if structure.is_single_role_competitive and not structure.teams:
        return _assemble_match_trainer(setup)

    other_specs = [_get_role_spec(setup, env, role[0]) for role in structure.roles[1:]]
    if structure.is_single_role_competitive:
        first_trainer = _assemble_match_trainer(setup)
    else:
        first_trainer = _assemble_role_trainer(setup, structure)
    settings = SelfPlay.defaults.resolve(setup.config, structure)
    return MultiRoleTrainer.from_trainer(
        replace(first_trainer, description=f"{first_trainer.description}, {structure}"),
        structure=structure,
        other_trainers=[
            _assemble_role_trainer(replace(setup, policy_spec=spec), structure)
            for spec in other_specs
        ],
        fixed_opponents=[
            env.resolve_player(setup.opponents.get(name, name)) for name in settings.opponents
        ],
        settings=settings,
    )


def _resolve_benchmarks(setup: Setup) -> dict[str, Player]:
    env = GameEnv.from_env(setup.runner.source.env.unwrapped)
    names = setup.config.benchmark_opponents
    return {name: env.resolve_player(setup.opponents.get(name, name)) for name in names}


def _get_role_spec(setup: Setup, env: GameEnv, player: str) -> PolicySpec:
    """Return the initial spec of `player`'s role. An existing network keeps its image encoding."""
    stored = dict(setup.role_specs).get(player)
    if stored and stored.image_spec:
        return replace(stored, mean=np.zeros_like(stored.mean), scale=np.ones_like(stored.scale))
    return create_policy_spec(env.get_spaces(player), setup.config, "spaces")


def _assemble_role_trainer(setup: Setup, structure: GameStructure) -> Trainer:
    """Return the trainer of one role, for which the other players are part of the env."""
    if not structure.has_opponents:
        return _assemble_episode_trainer(setup)
    trainer = _assemble_episode_trainer(setup, [repeat_short_matches])
    selector, verify = create_role_selector()
    return replace(trainer, selector=selector, scoring=ChampionScoring(verify))


def _assemble_match_trainer(setup: Setup) -> Trainer:
    """Return the trainer for a game in which the players of one role compete."""
    self_play_class = get_self_play_class(setup.runner.source.env)
    game = self_play_class(setup.runner, setup.config, setup.policy_spec, setup.opponents)
    if test := game.create_champion_test():
        selector, scoring = _create_exact_selector(test)
    else:
        selector, verify = create_game_selector(game)
        scoring = ChampionScoring(verify)
    defaults = CHEAP_STEP_DEFAULTS if game.is_compiled else EXPENSIVE_STEP_DEFAULTS
    return Trainer(
        setup=setup,
        evaluator=game,
        selection=Selection(),
        selector=selector,
        scoring=scoring,
        stopping_rules=_create_stopping_rules(setup.config, defaults),
        get_min_population_size=lambda generation: game.settings.population_size,
        uses_weight_decay=True,
        normalization_mask=_get_normalization_mask(setup) & game.normalises,
        target=game.target,
        description=game.description,
    )


# Shared parts


def _has_action_outputs(spec: PolicySpec) -> bool:
    """Return whether the network outputs actions, as opposed to the score of a position."""
    return not ACTOR_CLASSES[spec.architecture].output_names


def _get_normalization_mask(setup: Setup) -> np.ndarray:
    spec = setup.policy_spec
    return ACTOR_CLASSES[spec.architecture].find_normalized_inputs(spec) & setup.config.normalise


def _create_stopping_rules(config: Config, defaults: StepCostDefaults) -> list[StoppingRule]:
    waits_for_growth = config.patience == "auto" and config.population_size == "auto"
    return [check_limits, StallRule(_get_patience(config, defaults), waits_for_growth)]


def _get_patience(config: Config, defaults: StepCostDefaults) -> int:
    return defaults.patience if config.patience == "auto" else config.patience
