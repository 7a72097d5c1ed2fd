"""A policy: a genome together with the spec that connects it to an env."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from neat_gym.config import Config
from neat_gym.envs.source.source import EnvName
from neat_gym.errors import NeatGymError, format_suggestion
from neat_gym.evolution.generation import EvolutionState
from neat_gym.evolution.initialization import create_initial_state
from neat_gym.evolution.quantities import find_quantity_outputs
from neat_gym.evolution.rescaling import buffer_nonlinear_inputs
from neat_gym.nn.batch import NetworkBatch, build_network_batch
from neat_gym.nn.genomes import Genomes
from neat_gym.nn.invariants import check_genomes
from neat_gym.policy.actions import count_head_outputs
from neat_gym.policy.actor import Actor
from neat_gym.policy.afterstate_actor import AfterstateActor
from neat_gym.policy.convolution_actor import ConvolutionActor
from neat_gym.policy.exploration import ExplorationConfig
from neat_gym.policy.flat_actor import FlatActor
from neat_gym.policy.image_spec import PATCH_SIDE
from neat_gym.policy.noisy_actor import NoisyActor
from neat_gym.policy.spec import PolicySpec

ACTOR_CLASSES: dict[str, type[Actor]] = {
    "spaces": FlatActor,
    "afterstates": AfterstateActor,
    "positions": AfterstateActor,
    "convolution": ConvolutionActor,
}
"""The actor for each value of `PolicySpec.architecture`. Champion files store these names."""


@dataclass(frozen=True, eq=False)
class PolicyMember:
    """One network of a policy that has several roles or a mixed strategy."""

    policy: Policy
    weight: float = 1.0
    """The relative probability that it plays a match, among the members for the same players."""
    players: tuple[str, ...] = ()
    """The players that it controls. If empty, it plays any."""


@dataclass(frozen=True, eq=False)
class Policy:
    """A single network, or a collection of `members`."""

    genome: Genomes
    spec: PolicySpec
    members: tuple[PolicyMember, ...] = ()
    """If there are any, `genome` and `spec` are those of the first member."""

    @classmethod
    def from_members(cls, members: Sequence[PolicyMember]) -> Policy:
        """Combine `members` into a policy with several roles or a mixed strategy."""
        first_policy = members[0].policy
        return cls(first_policy.genome, first_policy.spec, tuple(members))

    @property
    def players(self) -> list[str]:
        """The distinct players of the members, in order."""
        return list(dict.fromkeys(name for member in self.members for name in member.players))

    @property
    def member_probabilities(self) -> np.ndarray:
        """The probability of each member of a mixed strategy."""
        weights = np.array([member.weight for member in self.members])
        return weights / weights.sum()

    @cached_property
    def networks(self) -> NetworkBatch:
        """The executable form of `genome`: a batch of one network."""
        return build_network_batch(self.genome)

    @cached_property
    def is_stateful(self) -> bool:
        """Whether an action may depend on earlier observations."""
        image_spec = self.spec.image_spec
        uses_previous_frame = image_spec is not None and image_spec.remembers
        return bool(self.networks.get_recurrent_mask()[0] or uses_previous_frame)

    def get_role_policy(self, player: Any) -> Policy:
        """Return the policy that controls `player`, or the first player if `player` is None."""
        if not self.players:
            return self
        name = self.players[0] if player is None else str(player)
        if name not in self.players:
            raise NeatGymError(
                f"There is no player {player!r}.{format_suggestion(name, self.players)} "
                f"The champion plays {', '.join(self.players)}."
            )
        members = [replace(member, players=()) for member in self.members if name in member.players]
        return members[0].policy if len(members) == 1 else Policy.from_members(members)

    def sample_member(self, seed: int) -> Policy:
        """Return the member of a mixed strategy that plays the episode with `seed`."""
        if not self.members:
            return self
        # The second entry separates this stream from the env's, which has the same seed.
        rng = np.random.default_rng([seed, 3])
        return self.members[rng.choice(len(self.members), p=self.member_probabilities)].policy

    def create_actor(self) -> Actor:
        """Create a deterministic actor for `genome`."""
        return create_actor(self.networks, self.spec)

    def rescale_genome(self, spec: PolicySpec) -> Genomes:
        """Return `genome` with weights that give the same outputs under the statistics of `spec`.

        The outputs differ only where one normalization clips an input and the other does not.
        """
        change = self.spec.compute_input_change(spec)
        genome = buffer_nonlinear_inputs(self.genome) if change.shifts.any() else self.genome
        return change.compensate_genomes(genome)

    def check_invariants(self, *, recurrent: bool) -> None:
        """Raise `NeatGymError` unless kernels, which check no bounds, can run this policy.

        `recurrent` says whether recurrent links are permitted.
        """
        genome = self.genome
        spec = self.spec
        check_genomes(genome, recurrent=recurrent)
        actor_class = ACTOR_CLASSES.get(spec.architecture)
        if not (
            len(genome) == 1
            and actor_class is not None
            and (actor_class is ConvolutionActor) == (spec.image_spec is not None)
            and spec.mean.shape == spec.scale.shape == (genome.n_inputs,)
            and (actor_class.count_inputs(spec), actor_class.count_outputs(spec))
            == (genome.n_inputs, genome.n_outputs)
            and all(0 < member.weight <= 1 and not member.policy.members for member in self.members)
        ):
            raise NeatGymError("The network does not fit its spaces and normalizer.")
        for member in self.members:
            member.policy.check_invariants(recurrent=recurrent)


def create_actor(
    networks: NetworkBatch, spec: PolicySpec, exploration: ExplorationConfig | None = None
) -> Actor:
    """Create an actor for `networks`, which is deterministic without `exploration`."""
    if exploration is None:
        return ACTOR_CLASSES[spec.architecture](networks, spec)
    actor_class = ConvolutionActor if spec.image_spec else NoisyActor
    return actor_class(networks, spec, exploration)


def get_network_sizes(spec: PolicySpec) -> tuple[int, int]:
    """Return the input count and the output count of a network for `spec`."""
    return len(spec.mean), ACTOR_CLASSES[spec.architecture].count_outputs(spec)


def create_state_for_spec(
    spec: PolicySpec, config: Config, seed: int, is_masked: bool = False
) -> EvolutionState:
    """Create an initial population whose networks have the sizes and links that suit `spec`.

    Masked actions are usually a board's cells, which are not tried as an ordered quantity.
    """
    input_count, output_count = get_network_sizes(spec)
    find_valid_links = partial(ACTOR_CLASSES[spec.architecture].find_valid_links, spec)
    quantities = []
    if ACTOR_CLASSES[spec.architecture] is FlatActor and not is_masked:
        quantities = find_quantity_outputs(count_head_outputs(spec.heads).tolist(), config)
    return create_initial_state(
        input_count, output_count, config, seed, can_link=find_valid_links, quantities=quantities
    )


def get_node_labels(env: EnvName, spec: PolicySpec) -> dict[str, Any]:
    """Return the labels of a network's nodes, as the plots' `inputs` and `outputs` arguments."""
    image_spec = spec.image_spec
    if image_spec is None:
        output_labels = ACTOR_CLASSES[spec.architecture].output_names or env.outputs
        return {"inputs": env.inputs, "outputs": output_labels}

    patch_shape = (image_spec.output_shape[0], PATCH_SIDE, PATCH_SIDE)
    patch_labels = [
        f"plane {channel} at {row - 1}, {column - 1}"
        for channel, row, column in np.ndindex(patch_shape)
    ]
    filter_labels = [f"filter {index}" for index in range(image_spec.filters)]
    feature_labels = [
        f"{filter_label}: {feature}"
        for feature in ("strength", "row", "column")
        for filter_label in filter_labels
    ]
    other_count = len(spec.controller_spec.mean) - len(feature_labels)
    other_labels = [f"input {index}" for index in range(other_count)]
    offset = image_spec.get_flat_offset(spec.observation_space)
    return {
        "inputs": [*patch_labels, *other_labels[:offset], *feature_labels, *other_labels[offset:]],
        "outputs": [*env.outputs, *filter_labels],
    }
