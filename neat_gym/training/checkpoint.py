"""The contents of an agent's checkpoint, and their validation on loading."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neat_gym.config import FUNCTION_SETTINGS, Config
from neat_gym.envs.source.source import EnvName
from neat_gym.errors import NeatGymError
from neat_gym.evolution.validation import validate_evolution_state
from neat_gym.fitness.context import EnvStatistics
from neat_gym.policy.policy import Policy
from neat_gym.storage.components import Component, decode_component
from neat_gym.storage.history import HistoryRow
from neat_gym.training.champion_log import ChampionRecord
from neat_gym.training.limits import Limits, Usage
from neat_gym.training.state import STEP_PURPOSES, RunState

_MUTABLE_SETTINGS = {"patience", "step_timeout"}
"""The settings that may change on resuming, because they do not affect what is learnt."""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The stored fields of a `Run`. The field names are the keys of the file."""

    env: EnvName
    settings: dict[str, Any]
    initial_policy: Policy
    state: RunState
    history: list[HistoryRow]
    limits: Limits
    call_start: Usage
    stop_reason: str | None
    eval_env: EnvName | None
    champion_log: list[ChampionRecord]

    def get_config(self, overrides: dict[str, Any]) -> Config:
        """Return the stored settings with `overrides`, and refuse any that would change the run."""
        stored_config = Config(**self.settings)
        config = stored_config.updated(**overrides)
        for name in stored_config.as_dict().keys() - _MUTABLE_SETTINGS:
            stored_value = getattr(stored_config, name)
            value = getattr(config, name)
            # A file stores only a function's name, so the function must be passed again.
            is_restored_function = name in FUNCTION_SETTINGS and value and stored_value
            if value != stored_value and not is_restored_function:
                raise NeatGymError(
                    f"{name} cannot change during a run: it is {stored_value!r}. "
                    "Leave it out, or start a new run."
                )
        return config

    def check(self, blocks_directory: Path) -> None:
        """Decode the components in place, and validate each array that a kernel does not check."""
        self._check_state(self.state, self.initial_policy, blocks_directory)
        for record in self.champion_log:
            record.policy.check_invariants(recurrent=Config(**self.settings).recurrent)
        for role in self.state.roles:
            if role.state.champion_state is None or role.state.roles:
                raise NeatGymError("its roles do not fit together.")
            policy = role.state.champion_state.champion.policy
            self._check_state(role.state, policy, blocks_directory)

    def _check_state(self, state: RunState, initial_policy: Policy, blocks_directory: Path) -> None:
        if state.steps.keys() != set(STEP_PURPOSES):
            raise NeatGymError(f"its step counts must have the keys {', '.join(STEP_PURPOSES)}.")
        config = Config(**self.settings)
        components = state.components
        for key, value in components.items():
            components[key] = decode_component(key, value, blocks_directory)

        policies = [initial_policy]
        if state.champion_state:
            policies.append(state.champion_state.champion.policy)
        for policy in policies:
            policy.check_invariants(recurrent=config.recurrent)
        validate_evolution_state(state.generation, config, [policy.genome for policy in policies])

        if EnvStatistics.key not in components or not all(
            component.is_compatible(initial_policy.spec, config)
            for component in components.values()
            if isinstance(component, Component)
        ):
            raise NeatGymError("its parts do not fit together.")


@dataclass(frozen=True, eq=False)
class CheckpointSummary(Checkpoint):
    """A checkpoint that is loaded for plotting, without the replay buffer's files."""

    def check(self, blocks_directory: Path) -> None:
        for state in self.state.role_states:
            for key in ("replay_buffer", "move_buffer"):
                state.components.pop(key, None)
        super().check(blocks_directory)
