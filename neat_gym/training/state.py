"""The state of an agent's run, which a checkpoint stores."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, get_args

from neat_gym.evolution.generation import EvolutionState
from neat_gym.hybrid.imitation import TuningData
from neat_gym.policy.policy import Policy, PolicyMember
from neat_gym.rollout.runner import StepPurpose
from neat_gym.storage.components import Component
from neat_gym.storage.history import HistoryRow
from neat_gym.training.champion import ChampionState
from neat_gym.training.limits import Usage

STEP_PURPOSES = get_args(StepPurpose.__value__)
"""The keys of `RunState.steps`. "exam" is the final test, and "other" covers validation, checks
of the env and interrupted generations."""


@dataclass(frozen=True, eq=False)
class RunState:
    """All that a run needs to continue. It is immutable, so an interruption cannot corrupt it."""

    generation: EvolutionState
    components: dict[str, Any]
    """The state of the run's parts, by the keys of their `Component` classes."""
    steps: dict[str, int]
    """The env steps so far, by purpose."""
    champion_state: ChampionState | None = None
    violated_assumptions: dict[str, str] = field(default_factory=dict)
    """Maps each disproved assumption about the env to the reason."""
    seconds: float = 0.0
    players: tuple[str, ...] = ()
    """In a game with several roles, the players that this population controls."""
    roles: tuple[Role, ...] = ()
    """The populations of such a game's other roles."""

    @classmethod
    def create_initial(
        cls, generation: EvolutionState, components: Iterable[Component], steps: int = 0
    ) -> RunState:
        """Return a state with no champion, and with `steps` earlier training steps."""
        return cls(
            generation=generation,
            components={component.key: component for component in components},
            steps=dict.fromkeys(STEP_PURPOSES, 0) | {"training": steps},
        )

    @property
    def usage(self) -> Usage:
        step_count = sum(sum(state.steps.values()) for state in self.role_states)
        return Usage(step_count, self.generation.index, self.seconds)

    @property
    def role_states(self) -> list[RunState]:
        """The state of each role, beginning with this one."""
        return [self, *(role.state for role in self.roles)]

    @property
    def members(self) -> list[PolicyMember]:
        """The champion of each role that has one."""
        return [
            PolicyMember(state.champion_state.champion.policy, players=state.players)
            for state in self.role_states
            if state.champion_state
        ]

    @cached_property
    def policy(self) -> Policy | None:
        """The champion's policy, which combines the champions of all roles."""
        if self.champion_state is None:
            return None
        if self.roles:
            return Policy.from_members(self.members)
        return self.champion_state.champion.policy

    @property
    def generations_since_improvement(self) -> int:
        """The generations since any role's champion last improved significantly."""
        return min(
            state.generation.index - state.champion_state.milestone.generation
            if state.champion_state
            else 0
            for state in self.role_states
        )

    @property
    def has_demonstrations(self) -> bool:
        tuning_data = self.components.get(TuningData.key)
        return tuning_data is not None and tuning_data.is_from_demonstrations

    def add_steps(self, step_count: int) -> RunState:
        """Return a copy with `step_count` more steps under "other"."""
        return replace(self, steps=self.steps | {"other": self.steps["other"] + step_count})

    def reset_for_env_change(self, violations: dict[str, str]) -> RunState:
        """Return a copy with these `violations`, and without what held only for the old env."""
        components = {}
        for key, value in self.components.items():
            retained = value.handle_env_change() if isinstance(value, Component) else value
            if retained:
                components[key] = retained
        roles = tuple(
            replace(role, state=role.state.reset_for_env_change(violations)) for role in self.roles
        )
        return replace(self, components=components, violated_assumptions=violations, roles=roles)


@dataclass(frozen=True, eq=False)
class Role:
    """The population of a role other than the first."""

    state: RunState
    last_row: HistoryRow | None = None
    """The row of its latest generation. The run's history has only the first role's rows."""
