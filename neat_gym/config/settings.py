"""`Config`: the one declaration of every setting, for Python, recipes, `--set` and `--help`."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from os import PathLike
from typing import Annotated, Any, Literal

from msgspec import Meta

from neat_gym.activations.registry import (
    ActivationDefinition,
    get_activation_code,
    get_activation_definitions,
    register_definitions,
)
from neat_gym.config.fields import (
    ActivationNames,
    Aggregation,
    Auto,
    FiniteFloat,
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    PlayerGroups,
    PositiveFloat,
    PositiveInt,
    Probability,
    SettingGroup,
    WeightBound,
    get_declarations,
)
from neat_gym.config.functions import replace_functions_with_names
from neat_gym.config.hybrid import FineTuneOptions, HybridPolicy, require_fine_tune_options
from neat_gym.config.parsing import parse_settings
from neat_gym.config.presets import PRESETS, get_implied_defaults
from neat_gym.errors import NeatGymError

HOOK_SETTINGS = ("warm_up", "episode_cuts", "racing", "exploration_ties", "subtract_survival_bonus")
"""The setting of each evaluation hook, in the order of `before_rollout`.

`after_rollout` runs in reverse, and the order matters. `subtract_survival_bonus` adds a cutoff to
those of `episode_cuts`. After the rollout it recomputes fitness and sets the step cost, so it must
precede the hooks that use those.
"""


@dataclass(frozen=True, init=False)
class Config:
    """The immutable settings of a run. Each setting is an attribute.

    Args:
        **settings: Values by setting name. Omitted settings take the defaults of the `preset`.

    Raises:
        NeatGymError: If a name is unknown, or a value is invalid.
    """

    preset: Annotated[
        Literal["default", "paper"],
        SettingGroup.COMMON,
        "Source of the defaults. With paper, the algorithm is NEAT as published in 2002.",
    ] = "default"
    population_size: Annotated[
        Annotated[int, Meta(ge=2, le=1_000_000)] | Auto,
        SettingGroup.COMMON,
        "Number of genomes in a generation. Auto starts small, and doubles when progress stalls.",
    ] = "auto"

    # Scoring
    episodes: Annotated[
        Annotated[int, Meta(ge=1, le=100_000)] | Auto,
        SettingGroup.COMMON,
        "Number of episodes that each genome is scored on. Auto adapts it to the noise that "
        "racing measures.",
    ] = "auto"
    max_episode_steps: Annotated[
        PositiveInt | Auto,
        SettingGroup.COMMON,
        "Step limit of an episode. Auto is the env's own limit, or 10,000 if its episodes never "
        "end.",
    ] = "auto"
    racing: Annotated[
        bool | Auto,
        SettingGroup.INTERNALS,
        "Score the better half of the genomes on a second round of episodes. Auto is on unless "
        "episodes is a number; true is an error where it cannot apply.",
    ] = "auto"
    episode_cuts: Annotated[
        bool | Auto,
        SettingGroup.INTERNALS,
        "Truncate training episodes when the ranking by early returns predicts the final ranking. "
        "Auto and true work as for racing.",
    ] = "auto"
    subtract_survival_bonus: Annotated[
        bool | Auto,
        SettingGroup.INTERNALS,
        "Subtract the per-step reward for staying alive from fitness, until progress stalls. Auto "
        "and true work as for racing.",
    ] = "auto"
    exploration_ties: Annotated[
        bool | Auto,
        SettingGroup.INTERNALS,
        "Break ties between returns of 0 or less in favour of the most varied observations. Auto "
        "and true work as for racing.",
    ] = "auto"
    warm_up: Annotated[
        bool | Auto,
        SettingGroup.INTERNALS,
        "Initialize the observation normalizer from short episodes before the first generation is "
        "scored. Auto and true work as for racing.",
    ] = "auto"
    compiled: Annotated[
        bool,
        SettingGroup.OCCASIONAL,
        "Train in compiled code if the env has a twin or is a CompiledEnv.",
    ] = True
    normalise: Annotated[
        bool,
        SettingGroup.OCCASIONAL,
        "Standardise observations by their running mean and standard deviation.",
    ] = True
    step_timeout: Annotated[
        PositiveFloat,
        SettingGroup.OCCASIONAL,
        "Seconds that one step or reset may take before the env is considered hung.",
    ] = 60.0
    patience: Annotated[
        PositiveInt | Auto,
        SettingGroup.OCCASIONAL,
        "Generations without a significantly better champion after which a run with no limit "
        "stops. Auto is 300 in compiled code and otherwise 100, once the population has grown.",
    ] = "auto"

    # Objectives
    fitness: Annotated[
        str | None,
        SettingGroup.COMMON,
        "A function that scores an Episode, in place of its return.",
    ] = None
    direction: Annotated[
        Literal["maximize", "minimize"],
        SettingGroup.COMMON,
        "Whether a higher or a lower fitness is better, for a Population or a fitness function. "
        "Targets and reported values keep their sign.",
    ] = "maximize"
    behaviour: Annotated[
        str | None,
        SettingGroup.OCCASIONAL,
        "A function that maps an Episode to its behaviour descriptor, a short vector. By default, "
        "the last observation.",
    ] = None
    selection: Annotated[
        Literal["fitness", "novelty", "map-elites"],
        SettingGroup.OCCASIONAL,
        "How parents are selected: by fitness, by novelty search, or from a MAP-Elites archive "
        "(map-elites). The champion is always chosen by fitness.",
    ] = "fitness"
    novelty_weight: Annotated[
        Fraction,
        SettingGroup.OCCASIONAL,
        "Novelty search: weight of novelty in a genome's rank. Fitness has the remaining weight.",
    ] = 1.0
    cells: Annotated[
        Annotated[int, Meta(ge=1, le=100_000)] | Auto,
        SettingGroup.OCCASIONAL,
        "MAP-Elites: number of cells along each dimension of the behaviour descriptor. Auto gives "
        "about 2,500 cells in total.",
    ] = "auto"
    behaviour_ranges: Annotated[
        tuple[tuple[FiniteFloat, FiniteFloat], ...] | Auto,
        SettingGroup.OCCASIONAL,
        "MAP-Elites: the (low, high) bounds of each dimension of the behaviour descriptor. Auto "
        "expands them to cover the behaviours found.",
    ] = "auto"

    # Networks
    architecture: Annotated[
        Literal["auto", "flat", "convolution"],
        SettingGroup.OCCASIONAL,
        "How an image is read: with one input for each value (flat), or through convolutional "
        "filters (convolution). Auto uses filters if the critic can train them, or if the image "
        "is too large to be flat.",
    ] = "auto"
    recurrent: Annotated[
        bool,
        SettingGroup.COMMON,
        "Allow backward and self links, which give the network a hidden state.",
    ] = False
    time_constants: Annotated[
        bool | Auto,
        SettingGroup.OCCASIONAL,
        "Let nodes become leaky integrators with evolved time constants, as in a CTRNN. Auto is on "
        "if recurrent is, except with the paper's preset.",
    ] = "auto"
    max_links: Annotated[
        PositiveInt | None,
        SettingGroup.COMMON,
        "Maximum number of enabled links in the champion, and in each genome of the population.",
    ] = None
    initial_links: Annotated[
        Fraction,
        SettingGroup.OCCASIONAL,
        "Fraction of the input-to-output links that an initial genome has.",
    ] = 1.0
    initial_nodes: Annotated[
        Annotated[int, Meta(ge=0, le=1000)],
        SettingGroup.OCCASIONAL,
        "Number of hidden nodes in an initial genome, each linked to every input and output.",
    ] = 0
    initial_topology: Annotated[
        Literal["auto", "dense", "layered", "one-input", "one-input-dense"],
        SettingGroup.NEAT_PYTHON,
        "Links of an initial genome. Auto follows initial_links and initial_nodes. With dense, "
        "initial_links is a fraction of all those links and any self links; layered is the same "
        "without input-to-output links if there are hidden nodes. One-input links one random "
        "input to the outputs, and one-input-dense links it to all nodes.",
    ] = "auto"
    activations: Annotated[
        ActivationNames,
        SettingGroup.COMMON,
        "Activation functions of the hidden nodes. With more than one, each node's choice evolves.",
    ] = ("tanh",)
    initial_activation: Annotated[
        str,
        SettingGroup.NEAT_PYTHON,
        "Activation function of a new hidden node. Auto samples one of activations.",
    ] = "auto"
    output_activation: Annotated[
        str,
        SettingGroup.OCCASIONAL,
        "Activation function of the output nodes.",
    ] = "identity"
    aggregations: Annotated[
        Annotated[tuple[Aggregation, ...], Meta(min_length=1)],
        SettingGroup.OCCASIONAL,
        "How hidden nodes combine their weighted inputs: sum, product, max, min or mean. With more "
        "than one, each node's choice evolves.",
    ] = ("sum",)
    initial_aggregation: Annotated[
        Aggregation | Auto,
        SettingGroup.NEAT_PYTHON,
        "Aggregation of the outputs and of a new hidden node. Auto gives the outputs sum, and "
        "samples one of aggregations for a hidden node.",
    ] = "auto"

    # Structural mutation
    structure: Annotated[
        Literal["innovation", "conglomerate"],
        SettingGroup.OCCASIONAL,
        "Where new genes arise: by mutation of each child (innovation), or in one network that "
        "the whole population shares (conglomerate).",
    ] = "innovation"
    add_link_rate: Annotated[
        Probability,
        SettingGroup.OCCASIONAL,
        "Probability that a child gains a link.",
    ] = 0.1
    add_node_rate: Annotated[
        Probability,
        SettingGroup.OCCASIONAL,
        "Probability that a child gains a hidden node, by splitting a link.",
    ] = 0.02
    delete_link_rate: Annotated[
        Probability,
        SettingGroup.OCCASIONAL,
        "Probability that a child loses a link.",
    ] = 0.001
    delete_node_rate: Annotated[
        Probability,
        SettingGroup.OCCASIONAL,
        "Probability that a child loses a hidden node.",
    ] = 0.01
    toggle_rate: Annotated[
        Probability,
        SettingGroup.INTERNALS,
        "Probability that one link of a child is enabled or disabled.",
    ] = 0.0005
    activation_rate: Annotated[
        Probability,
        SettingGroup.INTERNALS,
        "Probability that one hidden node of a child resamples its activation function.",
    ] = 0.02
    aggregation_rate: Annotated[
        Probability,
        SettingGroup.INTERNALS,
        "Probability that one hidden node of a child resamples its aggregation.",
    ] = 0.02
    mutation_unit: Annotated[
        Literal["genome", "gene"],
        SettingGroup.NEAT_PYTHON,
        "What toggle_rate, activation_rate and aggregation_rate apply to: each genome, or each "
        "gene (every link, and every hidden or output node).",
    ] = "genome"
    neutral_growth: Annotated[
        bool,
        SettingGroup.INTERNALS,
        "Initialise new nodes, and new links into sums, so that the outputs do not change.",
    ] = True
    conglomerate_growth: Annotated[
        Annotated[float, Meta(ge=0, le=1000)],
        SettingGroup.INTERNALS,
        "Conglomerate: number of new links and nodes in each generation, in the ratio of "
        "add_link_rate to add_node_rate.",
    ] = 1.0
    receive_rate: Annotated[
        Probability,
        SettingGroup.INTERNALS,
        "Conglomerate: probability that a child receives each gene that is offered to it.",
    ] = 0.1
    offer_old_genes: Annotated[
        bool,
        SettingGroup.INTERNALS,
        "Conglomerate: keep offering a link for as long as any genome carries it.",
    ] = False

    # Weights
    weight_search: Annotated[
        Literal["adaptive", "mutation"],
        SettingGroup.OCCASIONAL,
        "How children get their weights: sampled from a CMA-ES distribution for each species "
        "(adaptive), or mutated from their parents' (mutation), which is the default for novelty "
        "search, MAP-Elites and invaders.",
    ] = "adaptive"
    weight_scale: Annotated[
        PositiveFloat,
        SettingGroup.OCCASIONAL,
        "Standard deviation of initial and resampled weights.",
    ] = 0.5
    biases: Annotated[
        bool,
        SettingGroup.OCCASIONAL,
        "Evolve the nodes' biases too. A symmetric task is easier without them.",
    ] = True
    weight_mutation_rate: Annotated[
        Probability,
        SettingGroup.INTERNALS,
        "Weight mutation: probability that a child's weights are mutated.",
    ] = 0.8
    redraw_rate: Annotated[
        Probability,
        SettingGroup.INTERNALS,
        "Weight mutation: probability that each weight of such a child is resampled instead of "
        "perturbed.",
    ] = 0.1
    shift_rate: Annotated[
        Probability,
        SettingGroup.NEAT_PYTHON,
        "Weight mutation: probability that each weight of such a child is perturbed, capped at 1 "
        "- redraw_rate.",
    ] = 1.0
    shift: Annotated[
        Literal["gaussian", "uniform"],
        SettingGroup.INTERNALS,
        "Weight mutation: distribution of a perturbation, gaussian or uniform.",
    ] = "gaussian"
    shift_size: Annotated[
        NonNegativeFloat,
        SettingGroup.INTERNALS,
        "Weight mutation: standard deviation of a Gaussian perturbation, or half-width of a "
        "uniform one.",
    ] = 0.2
    max_weight: Annotated[
        WeightBound,
        SettingGroup.NEAT_PYTHON,
        "Weight mutation: maximum magnitude of a weight.",
    ] = 1e4
    bias_scale: Annotated[
        NonNegativeFloat | Auto,
        SettingGroup.NEAT_PYTHON,
        "Weight mutation: weight_scale for biases. Auto is the same as for weights.",
    ] = "auto"
    bias_redraw_rate: Annotated[
        Probability | Auto,
        SettingGroup.NEAT_PYTHON,
        "Weight mutation: redraw_rate for biases. Auto is the same as for weights.",
    ] = "auto"
    bias_shift_rate: Annotated[
        Probability | Auto,
        SettingGroup.NEAT_PYTHON,
        "Weight mutation: shift_rate for biases. Auto is the same as for weights.",
    ] = "auto"
    bias_shift_size: Annotated[
        NonNegativeFloat | Auto,
        SettingGroup.NEAT_PYTHON,
        "Weight mutation: shift_size for biases. Auto is the same as for weights.",
    ] = "auto"
    max_bias: Annotated[
        WeightBound | Auto,
        SettingGroup.NEAT_PYTHON,
        "Weight mutation: max_weight for biases. Auto is the same as for weights.",
    ] = "auto"

    # Reproduction
    survival_share: Annotated[
        Fraction,
        SettingGroup.INTERNALS,
        "Fraction of each species, from the fittest down, that may become parents.",
    ] = 0.2
    crossover_rate: Annotated[
        Probability,
        SettingGroup.INTERNALS,
        "Probability that a child is produced by crossover of two parents.",
    ] = 0.75
    interspecies_rate: Annotated[
        Probability,
        SettingGroup.INTERNALS,
        "Probability that the second parent is drawn from any species.",
    ] = 0.001
    stay_disabled_rate: Annotated[
        Probability,
        SettingGroup.INTERNALS,
        "Probability that a link that is disabled in either parent is disabled in the child.",
    ] = 0.75
    species_elites: Annotated[
        bool,
        SettingGroup.INTERNALS,
        "Copy the best genome of each species of more than five members unchanged, as well as the "
        "best genome overall.",
    ] = False
    elites_per_species: Annotated[
        PositiveInt | Auto,
        SettingGroup.NEAT_PYTHON,
        "Number of best genomes of every species that are copied unchanged. Auto follows "
        "species_elites.",
    ] = "auto"
    pioneers: Annotated[
        bool,
        SettingGroup.INTERNALS,
        "When there are fewer species than species_target, found new ones by partial restarts: "
        "heavily mutated crosses of two species' representatives.",
    ] = True

    # Speciation
    species_target: Annotated[
        PositiveInt | Literal["auto", "off"],
        SettingGroup.OCCASIONAL,
        "Number of species that the compatibility threshold is adjusted toward. Auto follows the "
        "population size; off fixes the threshold.",
    ] = "auto"
    threshold: Annotated[
        PositiveFloat,
        SettingGroup.INTERNALS,
        "Initial compatibility threshold: the distance below which genomes are in the same "
        "species.",
    ] = 6.0
    distance: Annotated[
        Literal["count", "normalized"],
        SettingGroup.NEAT_PYTHON,
        "The compatibility distance. Count sums the unmatched links. Normalized averages over "
        "nodes and over links as neat-python does, with disjoint_coefficient for every unmatched "
        "gene.",
    ] = "count"
    excess_coefficient: Annotated[
        NonNegativeFloat,
        SettingGroup.INTERNALS,
        "Compatibility distance added by each excess link.",
    ] = 1.0
    disjoint_coefficient: Annotated[
        NonNegativeFloat,
        SettingGroup.INTERNALS,
        "Compatibility distance added by each disjoint link.",
    ] = 1.0
    weight_coefficient: Annotated[
        NonNegativeFloat,
        SettingGroup.INTERNALS,
        "Coefficient of the mean weight difference of matching genes in the compatibility "
        "distance.",
    ] = 0.4
    stagnation: Annotated[
        PositiveInt,
        SettingGroup.OCCASIONAL,
        "Generations without improvement after which a species is removed. After twice as many, "
        "an automatic population size doubles.",
    ] = 15
    protected_species: Annotated[
        NonNegativeInt,
        SettingGroup.NEAT_PYTHON,
        "Number of best species that are never removed for stagnation. The best one is always "
        "protected.",
    ] = 0
    youth: Annotated[
        Annotated[int, Meta(ge=0)],
        SettingGroup.INTERNALS,
        "Generations for which a new species is protected from removal.",
    ] = 5

    # Self-play
    selfplay: Annotated[
        bool,
        SettingGroup.OCCASIONAL,
        "Score genomes by matches, with `episodes` matches against each opponent. Each game "
        "supplies the auto values of the self-play settings.",
    ] = False
    peers: Annotated[
        NonNegativeInt | Literal["auto", "all"],
        SettingGroup.OCCASIONAL,
        "Self-play: number of opponents sampled from the current generation; all is a round robin.",
    ] = "auto"
    hall_of_fame: Annotated[
        NonNegativeInt | Auto,
        SettingGroup.OCCASIONAL,
        "Self-play: number of best genomes of earlier generations that are kept as opponents.",
    ] = "auto"
    opponents: Annotated[
        tuple[str, ...] | Auto,
        SettingGroup.COMMON,
        "Self-play: fixed opponents, as names, champion files or functions.",
    ] = "auto"
    benchmark_opponents: Annotated[
        tuple[str, ...],
        SettingGroup.OCCASIONAL,
        "Self-play: opponents, such as mcts:1000, against which each champion is scored and "
        "plotted, but never trained or selected.",
    ] = ()
    random_moves: Annotated[
        Probability | Auto,
        SettingGroup.OCCASIONAL,
        "Self-play: probability that an evolved opponent makes a random move.",
    ] = "auto"
    roles: Annotated[
        PlayerGroups | Auto,
        SettingGroup.OCCASIONAL,
        "Self-play: lists of players that share a population. Auto groups players by their names "
        "and spaces.",
    ] = "auto"
    teams: Annotated[
        PlayerGroups | Literal["auto", "correlated"],
        SettingGroup.OCCASIONAL,
        "Self-play: lists of players that are scored together. Auto groups players whose rewards "
        "are equal, and correlated those whose rewards have a correlation above 0.7.",
    ] = "auto"
    invaders: Annotated[
        tuple[str, ...],
        SettingGroup.OCCASIONAL,
        "Self-play: named strategies or champion files whose copies are injected into the "
        "population.",
    ] = ()
    invader_share: Annotated[
        Fraction,
        SettingGroup.OCCASIONAL,
        "Self-play: fraction of the population that the invaders replace.",
    ] = 0.1
    invasion_generation: Annotated[
        NonNegativeInt,
        SettingGroup.OCCASIONAL,
        "Self-play: number of generations before the invaders are injected; with 0, they are in "
        "the first.",
    ] = 0

    # Gradient descent
    critic: Annotated[
        bool | Auto,
        SettingGroup.COMMON,
        "Learn an action-value function from the steps played, and train one genome along its "
        "gradient. Auto is on for the default algorithm, with the env's own rewards. "
        "On a compiled env, it waits until evolution stalls.",
    ] = "auto"
    critic_activations: Annotated[
        ActivationNames,
        SettingGroup.INTERNALS,
        "Activation functions of the hidden nodes that the critic's learner adds. If "
        "`activations` is set, it is the default for this too.",
    ] = ("relu",)
    replay_megabytes: Annotated[
        Annotated[int, Meta(ge=1, le=64_000)],
        SettingGroup.OCCASIONAL,
        "Maximum size of the critic's replay buffer, in megabytes.",
    ] = 1000
    hybrid: Annotated[
        HybridPolicy,
        SettingGroup.OCCASIONAL,
        "Whether genomes are fine-tuned by gradient descent: a HybridPolicy, or never, baldwin, "
        "lamarck or conditional (Lamarckian, for the best genomes only).",
    ] = HybridPolicy()  # noqa: RUF009  (it is frozen)
    fine_tune_options: Annotated[
        FineTuneOptions | None,
        SettingGroup.OCCASIONAL,
        "A FineTuneOptions. It is required unless hybrid is never.",
    ] = None

    def __init__(self, **settings: Any) -> None:
        settings = parse_settings(Config, settings)
        for name, value in (get_implied_defaults(settings) | settings).items():
            object.__setattr__(self, name, value)
        # A complete record, as in a saved file, does not show which values the user chose.
        is_complete_record = settings.keys() > PRESETS["paper"].keys()
        explicit_names = {"preset", *self.changes()} if is_complete_record else settings.keys()
        object.__setattr__(self, "_explicit_names", frozenset(explicit_names))
        self._check_values()

    def __reduce__(self) -> tuple[Any, ...]:
        definitions = get_activation_definitions(self.activation_codes)
        return _unpickle_config, (definitions, self._get_explicit_settings())

    @classmethod
    def from_neat_python(cls, path: str | PathLike[str]) -> Config:
        """Convert a neat-python config file. A warning lists the keys that are not honoured.

        Args:
            path: The config file.

        Returns:
            The settings that come closest to it.

        Raises:
            NeatGymError: If the file is invalid, or needs an unsupported feature.
        """
        from neat_gym.config.neat_python import read_settings

        return cls(**read_settings(path, validate_settings=cls))

    @property
    def suits_critic(self) -> bool:
        """Whether these settings let `critic="auto"` turn the critic on.

        The critic maximises only the env's rewards. Its memory consists of leaky integrators.
        """
        is_default_algorithm = self.preset == "default" and self.structure == "innovation"
        maximizes_return = not self.fitness and self.selection == "fitness"
        has_suitable_memory = self.uses_time_constants or not self.recurrent
        return is_default_algorithm and maximizes_return and has_suitable_memory

    @property
    def uses_time_constants(self) -> bool:
        """Whether mutation creates leaky integrators."""
        if self.time_constants == "auto":
            return self.recurrent and self.preset == "default"
        return self.time_constants

    @property
    def fitness_sign(self) -> int:
        """The factor between the user's fitness and the value that evolution maximises."""
        return -1 if self.direction == "minimize" else 1

    @property
    def activation_codes(self) -> list[int]:
        """The codes of all activation functions that the settings name."""
        names = [*self.activations, *self.critic_activations, self.output_activation]
        if self.initial_activation != "auto":
            names.append(self.initial_activation)
        return [get_activation_code(name) for name in names]

    @property
    def tuning(self) -> FineTuneOptions | None:
        """The fine-tuning options, or None if `hybrid` is "never" or they take no steps."""
        options = None if self.hybrid.fine_tune == "never" else self.fine_tune_options
        return options if options and options.steps else None

    @property
    def players(self) -> tuple[str, ...]:
        """The opponents and invaders that the settings name."""
        opponents = () if self.opponents == "auto" else self.opponents
        return opponents + self.invaders + self.benchmark_opponents

    def with_players(self, rename_player: Callable[[str], str]) -> Config:
        """Return a copy in which `rename_player` is applied to each opponent and invader."""
        opponents = "auto" if self.opponents == "auto" else list(map(rename_player, self.opponents))
        return self.updated(
            opponents=opponents,
            invaders=list(map(rename_player, self.invaders)),
            benchmark_opponents=list(map(rename_player, self.benchmark_opponents)),
        )

    def as_dict(self) -> dict[str, Any]:
        """Return all settings as plain data, in which a function is represented by its name."""
        return {name: replace_functions_with_names(value) for name, value in asdict(self).items()}

    def changes(self) -> dict[str, Any]:
        """Return the settings that differ from the defaults, which may depend on other settings."""
        preset_overrides = self._find_overrides(PRESETS[self.preset])
        implied_defaults = get_implied_defaults({"preset": self.preset} | preset_overrides)
        return self._find_overrides(implied_defaults)

    def updated(self, **settings: Any) -> Config:
        """Create a copy with some settings changed.

        Args:
            **settings: New values by setting name.

        Returns:
            A `Config` with `settings` and every other value that was set explicitly.

        Raises:
            NeatGymError: If a name is unknown, or a value is invalid.
        """
        return Config(**self._get_explicit_settings() | settings)

    def _get_explicit_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in sorted(vars(self)["_explicit_names"])}

    def _find_overrides(self, defaults: dict[str, Any]) -> dict[str, Any]:
        """Return the settings, except `preset`, that differ from `defaults` or else the class's."""
        return {
            name: getattr(self, name)
            for name in get_declarations(Config)
            if name != "preset" and getattr(self, name) != defaults.get(name, getattr(Config, name))
        }

    def _check_values(self) -> None:
        """Check the constraints that the declared types cannot express."""
        _ = self.activation_codes  # Raises for an unknown activation.
        ranges = () if self.behaviour_ranges == "auto" else self.behaviour_ranges
        if any(low >= high for low, high in ranges):
            raise NeatGymError("Give each pair in behaviour_ranges as (low, high), low first.")
        if self.time_constants is True and not self.recurrent:
            raise NeatGymError(
                "time_constants=True gives the network a hidden state. Set recurrent=True too."
            )
        if self.hybrid.fine_tune != "never":
            require_fine_tune_options(self.fine_tune_options)


def _unpickle_config(definitions: list[ActivationDefinition], settings: dict[str, Any]) -> Config:
    register_definitions(definitions)
    return Config(**settings)


def resolve_config(config: Config | None, settings: dict[str, Any]) -> Config:
    """Combine the `config` and `**settings` arguments of a public constructor."""
    if config is None:
        return Config(**settings)
    if not isinstance(config, Config):
        raise NeatGymError(
            f"config must be a neat_gym.Config, not {config!r}. "
            "Settings can also be passed by name, as in population_size=150."
        )
    return config.updated(**settings)


def parse_hybrid_policy(policy: Any) -> HybridPolicy:
    """Convert `policy`, which is a `HybridPolicy`, its name or a dict of its fields."""
    return parse_settings(Config, {"hybrid": policy})["hybrid"]
