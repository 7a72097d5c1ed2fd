"""The two nested settings that control fine-tuning by gradient descent."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from neat_gym.config.fields import NonNegativeInt, PositiveFloat, PositiveInt, SettingGroup
from neat_gym.config.validation import validate_all_fields
from neat_gym.errors import NeatGymError


@dataclass(frozen=True)
class HybridPolicy:
    """Which genomes are fine-tuned before they are scored, and whether the result is inherited.

    Args:
        fine_tune: "never", "always", or "conditional" for only the best genomes.
        persist_trained_weights: Whether tuned weights are inherited (Lamarckian evolution), or only
            determine the fitness (Baldwinian evolution).
        top_share: The fraction of a generation that "conditional" tunes.
        top_k: The number of genomes that "conditional" tunes. It overrides `top_share`.

    Raises:
        NeatGymError: If a value is invalid.
    """

    fine_tune: Annotated[
        Literal["never", "always", "conditional"],
        SettingGroup.OCCASIONAL,
        "Which genomes are fine-tuned: never, always, or conditional for only the best.",
    ] = "never"
    persist_trained_weights: Annotated[
        bool,
        SettingGroup.OCCASIONAL,
        "Write tuned weights back into the population (Lamarckian), instead of only scoring them "
        "(Baldwinian).",
    ] = False
    top_share: Annotated[
        Annotated[float, Meta(gt=0, le=1)],
        SettingGroup.OCCASIONAL,
        "Fraction of a generation that a conditional policy tunes.",
    ] = 0.2
    top_k: Annotated[
        PositiveInt | None,
        SettingGroup.OCCASIONAL,
        "Number of genomes that a conditional policy tunes. It overrides top_share.",
    ] = None

    def __post_init__(self) -> None:
        validate_all_fields(self)

    def n_tuned(self, size: int) -> int:
        """Count the genomes that a conditional policy tunes.

        Args:
            size: The population size.

        Returns:
            `top_k`, or else `top_share * size` rounded up, and at most `size`.
        """
        # Rounding first keeps 0.07 * 100, which is 7.000000000000001, from becoming 8.
        return min(size, self.top_k or math.ceil(round(self.top_share * size, 9)))


@dataclass(frozen=True)
class FineTuneOptions:
    """The hyperparameters of fine-tuning by gradient descent.

    Args:
        steps: The number of gradient steps.
        learning_rate: The optimizer's learning rate.
        seed: The seed for shuffling minibatches. In a run, None uses the run's seed.
        optimiser: "adam" or "sgd".
        loss: "squared_error", "cross_entropy", or "auto", which is cross-entropy for an agent's
            discrete actions and squared error otherwise.
        batch_size: The number of samples in a minibatch. None uses the whole dataset.

    Raises:
        NeatGymError: If a value is invalid.
    """

    steps: Annotated[
        NonNegativeInt,
        SettingGroup.OCCASIONAL,
        "Number of gradient steps each time a genome is tuned.",
    ]
    learning_rate: Annotated[
        PositiveFloat, SettingGroup.OCCASIONAL, "Learning rate of the optimizer."
    ]
    seed: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        SettingGroup.OCCASIONAL,
        "Seed for shuffling minibatches. By default, the run's seed.",
    ] = None
    optimiser: Annotated[
        Literal["adam", "sgd"], SettingGroup.OCCASIONAL, "The optimizer: adam or sgd."
    ] = "adam"
    loss: Annotated[
        Literal["auto", "squared_error", "cross_entropy"],
        SettingGroup.OCCASIONAL,
        "The loss: squared_error or cross_entropy. Auto is cross-entropy for an agent's discrete "
        "actions, and squared error otherwise.",
    ] = "auto"
    batch_size: Annotated[
        PositiveInt | None,
        SettingGroup.OCCASIONAL,
        "Number of samples in a minibatch. By default, the whole dataset.",
    ] = None

    def __post_init__(self) -> None:
        validate_all_fields(self)


def require_fine_tune_options(options: FineTuneOptions | None) -> FineTuneOptions:
    """Return `options`, or raise `NeatGymError` if they are missing."""
    if not isinstance(options, FineTuneOptions):
        raise NeatGymError(
            "Fine-tuning needs fine_tune_options, which has no default. Pass "
            "fine_tune_options=FineTuneOptions(steps, learning_rate), or on the command line "
            "--set fine_tune_options.steps=N --set fine_tune_options.learning_rate=R."
        )
    return options
