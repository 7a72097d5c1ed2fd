"""`SelfPlay`, the evaluator for any game, and the choice of its subclass for an env."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym

from neat_gym.config import Config
from neat_gym.envs.compiled.game import CompiledGameEnv
from neat_gym.envs.multiagent.players import Player
from neat_gym.envs.wrappers import has_extra_wrappers
from neat_gym.errors import NeatGymError
from neat_gym.evolution.generation import EvolutionState
from neat_gym.evolution.injection import inject_invaders
from neat_gym.fitness.context import Context
from neat_gym.fitness.evaluator import ChampionTest
from neat_gym.fitness.matches import MatchEvaluator, MatchSettings
from neat_gym.fitness.scores import Scores
from neat_gym.games.env import GameEnv
from neat_gym.games.learning.learner import GameLearner, MatchTrainer
from neat_gym.games.learning.replay import ReplayTrainer
from neat_gym.games.strength import describe_strength
from neat_gym.nn.genomes import Genomes, concatenate_genomes
from neat_gym.policy.policy import Policy
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.backends.base import Backend
from neat_gym.rollout.runner import BackendName, EnvRunner
from neat_gym.storage.champion import SavedChampion
from neat_gym.storage.history import INVADER_COLUMN_PREFIX


class SelfPlay(MatchEvaluator):
    """Scores a generation by matches against its peers, a hall of fame and fixed opponents.

    This class works for any game. To customize it, subclass it, and assign the subclass to the
    class attribute `self_play` of the game's `GameEnv`.

    Args:
        runner: Runs the matches.
        config: The run's settings.
        policy_spec: The encoding of the game's observations and actions.
        champions: The loaded champion files in `config.opponents` and `config.invaders`, by path.

    Attributes:
        defaults: The values of the self-play settings that are "auto".
        architecture: How a network selects an action: "spaces", or "afterstates" for square boards.
        normalises: Whether observations are normalized. Set it to False if they are scaled already.
        target: The champion's score at which the game counts as solved.
        learns_by_default: Whether `critic="auto"` turns the gradient learner on.
    """

    defaults = MatchSettings(
        population_size=0,
        peers=2,
        hall_of_fame=2,
        opponents=("random",),
        episodes=8,
        random_moves=0.2,
    )
    architecture = "spaces"
    normalises = True
    target: float | None = None
    learns_by_default = True

    def __init__(
        self,
        runner: EnvRunner,
        config: Config,
        policy_spec: PolicySpec,
        champions: dict[str, SavedChampion],
    ) -> None:
        self.config = config
        self.policy_spec = policy_spec
        self.env: Any = GameEnv.from_env(runner.source.env.unwrapped)
        self._champions = champions
        structure = runner.game_structure
        settings = self.defaults.resolve(config, structure)
        super().__init__(
            runner,
            settings,
            fixed_opponents=self.resolve_opponents(settings.opponents),
            random_player=self.env.resolve_player("random"),
        )
        self.uses_mixed_strategy = bool(
            structure and structure.needs_mixed_strategy and settings.hall_of_fame
        )
        backend = self.create_backend() if config.compiled and self.has_unmodified_rules else None
        self.is_compiled = backend is not None
        self.backend: BackendName | Backend = backend or "reference"
        self.invaders = [
            self.resolve_invader(champions.get(name, name)) for name in config.invaders
        ]
        if self._uses_learner():
            self.learner = GameLearner(config, self, self.create_match_trainer())

    @property
    def has_unmodified_rules(self) -> bool:
        """Whether the env has no changes that a compiled backend would miss."""
        return self.runner.is_registered

    @property
    def description(self) -> str:
        """A one-line summary of the game, the backend and the opponents."""
        prefix = f"{self.env.game} (self-play; {'compiled' if self.is_compiled else 'real'} matches"
        if self.uses_mixed_strategy:
            return f"{prefix} against a mixed strategy)"
        settings = self.settings
        return (
            f"{prefix}, {settings.episodes} against each of {settings.peers} peers, "
            f"{settings.hall_of_fame} past bests and {len(self.fixed_opponents)} fixed opponents)"
        )

    @classmethod
    def get_architecture(cls, env: gym.Env) -> str:
        """Return `architecture`, or "positions" if `env` is a `CompiledGame` with afterstates."""
        view_indices = getattr(getattr(env, "game", None), "view_indices", None)
        if view_indices is not None and view_indices.size:
            return "positions"
        return cls.architecture

    def resolve_opponents(self, names: Sequence[str]) -> list[Player]:
        """Convert the `opponents` setting to players.

        Args:
            names: Named players, champion files or functions.

        Returns:
            The fixed opponents. A subclass may expand one name to several players.
        """
        return [self.env.resolve_player(self._champions.get(name, name)) for name in names]

    def resolve_invader(self, source: SavedChampion | str) -> Policy:
        """Convert an entry of the `invaders` setting to a policy that can join the population.

        Args:
            source: A loaded champion, or a name, which only a subclass can resolve.

        Returns:
            The invader's policy.

        Raises:
            NeatGymError: If `source` is a name, or its network is incompatible with the run.
        """
        if isinstance(source, str):
            raise NeatGymError(f"An invader must be a champion file, but {source!r} is not.")
        spec = source.policy.spec
        spec.check_spaces(self.env, str(self.env.game), source.env.label)
        needs_recurrence = source.config.recurrent and not self.config.recurrent
        if spec.architecture != self.get_architecture(self.env) or needs_recurrence:
            raise NeatGymError(
                "An invader must have this run's architecture, and may be recurrent only if the "
                "run has recurrent=True."
            )
        return source.policy

    def evaluate(self, context: Context) -> Scores:
        if self.invaders and context.generation.index == self.config.invasion_generation:
            genomes = [policy.rescale_genome(context.policy_spec) for policy in self.invaders]
            context.generation = inject_invaders(
                context.generation, genomes, self.config.invader_share
            )
        return super().evaluate(context)

    def create_backend(self) -> Backend | None:
        """Create a backend that plays this game's matches in compiled code.

        Returns:
            A backend that supports all `fixed_opponents`, or None to play on the Python env.
        """
        return None

    def create_match_trainer(self) -> MatchTrainer:
        """Create the part of the gradient learner that plays its matches.

        Returns:
            By default, one that plays on the Python env.
        """
        return ReplayTrainer(self.config, self.random_player)

    def create_champion_test(self) -> ChampionTest | None:
        """Create a deterministic test by which the champion is selected.

        Returns:
            The test, or None to select by matches against the population and the hall of fame.
        """
        return None

    def describe_policy(self, policy: Policy) -> str:
        return describe_strength(self.runner, policy, self.is_compiled)

    def figures(self, policy: Policy) -> dict[str, float]:
        """Compute metrics of a generation's best genome, such as scores against fixed players.

        Args:
            policy: The policy of that genome.

        Returns:
            Entries for the history row's `judged`. The first is plotted on a separate axis.
        """
        return {}

    def classify_strategies(self, genomes: Genomes, policy_spec: PolicySpec) -> list[str]:
        """Name the strategy of each species, for the history row's `strategies`.

        Args:
            genomes: The best genome of each species.
            policy_spec: The encoding with which they play.

        Returns:
            One name for each genome, or an empty list if the game has no named strategies.
        """
        return []

    def compute_population_metrics(
        self, genomes: Genomes, policy_spec: PolicySpec
    ) -> dict[str, float]:
        """Compute metrics of a whole generation, such as its cooperation rate.

        Args:
            genomes: All genomes of the generation.
            policy_spec: The encoding with which they play.

        Returns:
            Entries for the history row's `judged`.
        """
        return {}

    def get_history_fields(
        self, scored: EvolutionState, bred: EvolutionState, policy_spec: PolicySpec
    ) -> dict[str, Any]:
        representatives = concatenate_genomes([species.representative for species in bred.species])
        strategy_names = self.classify_strategies(representatives, policy_spec)
        species_ids = [species.id for species in bred.species]
        metrics = self.figures(Policy(representatives.copy_genome(0), policy_spec))
        metrics |= self.compute_population_metrics(scored.genomes, policy_spec)
        invader_ids = scored.genealogy.get_invader_ids(scored.offspring)
        for invader_id in range(1, len(self.invaders) + 1):
            descendant_fraction = float((invader_ids == invader_id).mean())
            metrics[f"{INVADER_COLUMN_PREFIX}{invader_id}"] = descendant_fraction
        strategies = dict(zip(species_ids, strategy_names, strict=False))
        return {"judged": metrics, "strategies": strategies}

    def _uses_learner(self) -> bool:
        config = self.config
        if config.critic != "auto":
            return config.critic
        # Invasions are experiments on evolution.
        suits_settings = config.suits_critic and not (config.invaders or config.recurrent)
        is_supported = GameLearner.supports_spec(self.policy_spec)
        return self.learns_by_default and suits_settings and is_supported


def get_self_play_class(env: gym.Env) -> type[SelfPlay]:
    """Return the `SelfPlay` subclass of `env`, or the base class if its rules may be modified.

    A game's subclass encodes the original rules, so it does not apply to an env that is wrapped,
    monkeypatched, or inherits `self_play` without setting it.
    """
    unwrapped = env.unwrapped
    env_class = type(unwrapped)
    class_modules = {base.__module__ for base in env_class.__mro__}
    is_patched = unwrapped.step.__module__ not in class_modules or "step" in vars(unwrapped)
    if is_patched or has_extra_wrappers(env):
        return SelfPlay
    is_builtin = env_class.__module__.startswith("neat_gym.")
    if is_builtin and type(getattr(unwrapped, "game", None)) is CompiledGameEnv:
        # Imported late, because it loads the compiler's extensions to Numba.
        from neat_gym.games.compiled.self_play import CompiledSelfPlay

        return CompiledSelfPlay
    return vars(env_class).get("self_play", SelfPlay)
