"""Training in a game with teams or several roles. Each role has a population and a `Trainer`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import Any

import numpy as np

from neat_gym.envs.assumptions import AssumptionViolated
from neat_gym.envs.multiagent.players import Player
from neat_gym.envs.multiagent.single_agent import TeamMismatchError, strip_index_suffix
from neat_gym.envs.multiagent.structure import GameStructure
from neat_gym.fitness.context import Context, EnvStatistics
from neat_gym.fitness.matches import MatchSettings
from neat_gym.nn.batch import build_network_batch
from neat_gym.nn.genomes import concatenate_genomes
from neat_gym.policy.policy import Policy, create_state_for_spec
from neat_gym.rollout.players import PolicyMapping
from neat_gym.rollout.requests import RolloutRequest
from neat_gym.rollout.roles import create_players_by_agent
from neat_gym.rollout.runner import EnvRunner
from neat_gym.storage.history import ROLE_COLUMN_PREFIX, HistoryRow
from neat_gym.training.limits import Limits
from neat_gym.training.match_validation import run_validation
from neat_gym.training.opponents import (
    add_champion_to_hall_of_fame,
    create_mutants,
    sample_opponents,
)
from neat_gym.training.state import Role, RunState
from neat_gym.training.trainer import Trainer

_ROLE_SEED_STRIDE = 2**40
_TEAM_CHECK_STEPS = 100
"""Steps of each generation that test an inferred team, beyond one match for each role."""
_TEAM_CHECK_MUTANTS = 7
_TEAM_CHECK_RANDOM_MOVES = 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class MultiRoleTrainer(Trainer):
    """The trainer of role 0, which also trains each other role for an equal number of steps.

    Role 0's state is the `RunState` itself, and role `i` has `state.roles[i - 1]`.
    """

    structure: GameStructure
    other_trainers: Sequence[Trainer]
    fixed_opponents: Sequence[Player]
    settings: MatchSettings
    """The weights of peers and of the hall of fame among a role's opponents."""

    @classmethod
    def from_trainer(cls, trainer: Trainer, **role_fields: Any) -> MultiRoleTrainer:
        """Extend `trainer`, that of role 0, with `role_fields`, the fields that this class adds."""
        base_fields = {field.name: getattr(trainer, field.name) for field in fields(trainer)}
        return cls(**base_fields | role_fields)

    def run_generation(
        self, state: RunState, limits: Limits, last_row: HistoryRow | None
    ) -> tuple[RunState, HistoryRow, str | None]:
        start_time = time.perf_counter()
        state = self._initialize_roles(state)
        previous_champions = _get_champion_policies(state)
        other_role_indices = range(1, len(self.structure.roles))
        for role_index in other_role_indices:
            state = self._train_other_role(state, role_index)
        if self._has_inferred_teams:
            state = self._verify_teams(state)
        state = self._revalidate_champion(state, 0, previous_champions)
        state = replace(state, seconds=state.seconds + time.perf_counter() - start_time)

        state, row, stop_reason = super().run_generation(state, limits, last_row)
        state = self._update_hall_of_fame(state)
        # The generation is finished, and must be kept. A journal would enforce the limits again.
        self.setup.runner.budget.suspend_limits()
        trainer = self.with_runner(self.setup.runner.bind(journal=None))
        for role_index in other_role_indices:
            state = trainer._revalidate_champion(state, role_index, previous_champions)
        metrics = row.judged | _get_role_scores(state)
        return state, replace(row, judged=metrics, timesteps=state.usage.timesteps), stop_reason

    def use_training_runner(self, state: RunState) -> AbstractContextManager[EnvRunner]:
        return self._use_role(state, 0)

    def initialize_from(self, state: RunState, ancestors: Sequence[Policy]) -> RunState:
        state = self._initialize_roles(state)
        for role_index, trainer in enumerate(self.other_trainers, 1):
            player_name = self.structure.roles[role_index][0]
            role_ancestors = [ancestor.get_role_policy(player_name) for ancestor in ancestors]
            statistics = EnvStatistics.from_policy_spec(
                state.usage.timesteps, role_ancestors[0].spec
            )
            components = {statistics.key: statistics}
            role_state = replace(state.role_states[role_index], components=components)
            with self._use_role(state, role_index) as runner:
                role_state = trainer.with_runner(runner).initialize_from(role_state, role_ancestors)
            state = _replace_role(state, role_index, Role(role_state))
        first_role_ancestors = [ancestor.get_role_policy(None) for ancestor in ancestors]
        return super().initialize_from(state, first_role_ancestors)

    def verify_scores(self, state: RunState) -> bool:
        if self.other_trainers:
            # The other roles' champions may have changed since, so the scores need not repeat.
            return True
        try:
            return super().verify_scores(state)
        except AssumptionViolated:
            return False

    @property
    def _has_inferred_teams(self) -> bool:
        return self.structure.has_inferred_teams and bool(self.structure.teams)

    def _get_trainer(self, role_index: int) -> Trainer:
        return (self, *self.other_trainers)[role_index]

    def _initialize_roles(self, state: RunState) -> RunState:
        """Return `state` with its player names, and an initial state for each missing role."""
        state = replace(state, players=self.structure.roles[0])
        if state.roles or not self.other_trainers:
            return state
        # A loaded champion's step count is the total of all its roles.
        steps_per_role = state.steps["training"] // len(self.structure.roles)
        roles = []
        for role_index, trainer in enumerate(self.other_trainers, 1):
            spec = trainer.setup.policy_spec
            seed = (state.generation.seed + role_index * _ROLE_SEED_STRIDE) % 2**63
            generation = create_state_for_spec(spec, self.setup.config, seed)
            statistics = EnvStatistics.from_policy_spec(0, spec)
            role_state = RunState.create_initial(generation, [statistics], steps_per_role)
            roles.append(Role(replace(role_state, players=self.structure.roles[role_index])))
        steps = state.steps | {"training": state.steps["training"] - steps_per_role * len(roles)}
        return replace(state, steps=steps, roles=tuple(roles))

    def _train_other_role(self, state: RunState, role_index: int) -> RunState:
        """Run generations of a role until it has had as many training steps as role 0."""
        role = state.roles[role_index - 1]
        while not role.last_row or role.state.steps["training"] < state.steps["training"]:
            with self._use_role(state, role_index) as runner:
                trainer = self._get_trainer(role_index).with_runner(runner)
                limits = Limits(target=None)
                role_state, row, _ = trainer.run_generation(role.state, limits, role.last_row)
            role = Role(self._update_hall_of_fame(role_state), row)
            state = _replace_role(state, role_index, role)
        return state

    def _use_role(self, state: RunState, role_index: int) -> AbstractContextManager[EnvRunner]:
        """Provide a runner that puts networks in a role's seats, and fills all other seats."""
        runner = self.setup.runner
        mapping = PolicyMapping(
            agents=self.structure.roles[role_index],
            teams=self.structure.teams,
            teammates=create_players_by_agent(runner, state.members),
            opponents=sample_opponents(
                runner, state, settings=self.settings, fixed_opponents=self.fixed_opponents
            ),
            checks_team_rewards=self._has_inferred_teams,
        )
        return self._use_policy_mapping(mapping)

    @contextmanager
    def _use_policy_mapping(self, mapping: PolicyMapping) -> Iterator[EnvRunner]:
        """Yield a runner with `mapping`, and report a team mismatch as a violated assumption."""
        try:
            yield self.setup.runner.bind(policy_mapping=mapping)
        except TeamMismatchError as error:
            raise AssumptionViolated("teams", str(error)) from None

    def _update_hall_of_fame(self, role_state: RunState) -> RunState:
        # If a role plays against itself, its `MatchEvaluator` maintains the hall of fame.
        if self.structure.is_single_role_competitive or not self.structure.has_opponents:
            return role_state
        return add_champion_to_hall_of_fame(role_state, self.settings.hall_of_fame)

    def _verify_teams(self, state: RunState) -> RunState:
        """Raise `AssumptionViolated` if teammates' returns differ when different networks play.

        Training would not show that, since copies of one network may always get equal rewards.
        The result is `state` with the steps of the check added.
        """
        structure = self.structure
        settings = replace(self.settings, peers=2, random_moves=_TEAM_CHECK_RANDOM_MOVES)
        others = sample_opponents(self.setup.runner, state, settings=settings, fixed_opponents=())
        teammates = dict.fromkeys(chain(*structure.roles), others)
        steps = dict(state.steps)
        for role_index, role_state in enumerate(state.role_states):
            seats = [name for name in structure.roles[role_index] if structure.get_teammates(name)]
            if not (seats and role_state.champion_state):
                continue
            context = self._get_trainer(role_index).create_context(role_state)
            request = _create_team_verification_request(
                role_state.champion_state.champion.policy, others, context
            )
            mapping = PolicyMapping(
                agents=(seats[state.generation.index % len(seats)],),
                teams=structure.teams,
                teammates=teammates,
                checks_team_rewards=True,
            )
            with self._use_policy_mapping(mapping) as runner:
                runner.bind(step_counts=steps).run_episodes(request, "other", "reference")
        return replace(state, steps=steps)

    def _revalidate_champion(
        self, state: RunState, role_index: int, previous_champions: Sequence[Policy | None]
    ) -> RunState:
        """Validate a role's champion again if the champion of a teammate's role has changed."""
        role_state = state.role_states[role_index]
        champion_state = role_state.champion_state
        changed_role_indices = {
            index
            for index, policy in enumerate(_get_champion_policies(state))
            if policy is not previous_champions[index]
        }
        if not (champion_state and changed_role_indices & self._find_teammate_roles(role_index)):
            return state
        with self._use_role(state, role_index) as runner:
            context = self._get_trainer(role_index).create_context(role_state, runner)
            returns = run_validation(champion_state.champion.policy, context)
        champion = replace(
            champion_state.champion, validation_returns=returns, final_test_returns=None
        )
        role_state = replace(
            role_state,
            champion_state=replace(champion_state, champion=champion),
            steps=context.step_counts,
        )
        if role_index == 0:
            return role_state
        role = replace(state.roles[role_index - 1], state=role_state)
        return _replace_role(state, role_index, role)

    def _find_teammate_roles(self, role_index: int) -> set[int]:
        """Return the indices of the other roles that have a player on a team with this role."""
        roles = self.structure.roles
        teammates = set(chain.from_iterable(map(self.structure.get_teammates, roles[role_index])))
        indices = {index for index, role in enumerate(roles) if teammates.intersection(role)}
        return indices - {role_index}


def _create_team_verification_request(
    champion: Policy, opponent: Player, context: Context
) -> RolloutRequest:
    """Create the matches that test whether inferred teammates always get equal returns.

    `champion` and its mutants play them. If there are fewer matches than genomes, the subset of
    genomes changes with each generation.
    """
    match_count = 1 + int(_TEAM_CHECK_STEPS / context.env_statistics.mean_episode_length)
    mutants = create_mutants(champion.genome, _TEAM_CHECK_MUTANTS, context)
    genomes = concatenate_genomes([champion.genome, mutants])
    indices = np.roll(np.arange(len(genomes)), context.generation.index)[:match_count]
    return RolloutRequest(
        build_network_batch(genomes.take(indices)),
        champion.spec,
        seeds=context.get_training_seeds(match_count // len(indices)),
        return_cutoffs=(context.horizon,),
        opponents=[opponent],
    )


def _get_champion_policies(state: RunState) -> list[Policy | None]:
    """Return each role's champion, or None for a role that has none yet."""
    return [
        role.champion_state.champion.policy if role.champion_state else None
        for role in state.role_states
    ]


def _get_role_scores(state: RunState) -> dict[str, float]:
    """Return the history columns with each role's score. A game with one role has none."""
    scores = {}
    for role in state.role_states:
        if state.roles and role.champion_state:
            names = role.players
            role_name = strip_index_suffix(names[0]) if len(names) > 1 else names[0]
            scores[ROLE_COLUMN_PREFIX + role_name] = role.champion_state.champion.validated
    return scores


def _replace_role(state: RunState, role_index: int, role: Role) -> RunState:
    """Return `state` with `role` at `role_index`, which must be 1 or more."""
    roles = list(state.roles)
    roles[role_index - 1] = role
    return replace(state, roles=tuple(roles))
