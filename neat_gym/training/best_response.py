"""A champion's exploitability: exact if possible, and otherwise by training a best response."""

from dataclasses import replace

import numpy as np

from neat_gym.errors import NeatGymError
from neat_gym.games.env import GameEnv
from neat_gym.games.exploitability import Exploitability, compute_exact_exploitability
from neat_gym.games.match_setups import bind_match_setup
from neat_gym.policy.policy import Policy
from neat_gym.rollout.evaluation import compute_full_returns, compute_standard_error
from neat_gym.rollout.roles import select_role
from neat_gym.rollout.runner import EnvRunner
from neat_gym.training.callbacks.base import CallbackList
from neat_gym.training.initialization import create_run
from neat_gym.training.limits import Limits
from neat_gym.training.run import Run

_MATCH_COUNT = 1000
_OPPONENT_NAME = "champion.json"


def measure_exploitability(run: Run, total_timesteps: int | None) -> Exploitability:
    """See `NeatAgent.exploitability`."""
    with run.use_runner() as runner:
        structure = runner.game_structure
        if not (structure and structure.has_opponents):
            raise NeatGymError(
                "Only the champion of a game with opponents has an exploitability. Train one with "
                "NeatAgent.selfplay."
            )
        if not structure.teams:  # A team would have to deviate jointly.
            env = GameEnv.from_env(runner.source.env.unwrapped)
            exploitability = compute_exact_exploitability(env, run.policy, runner.guard_episode)
            if exploitability is not None:
                return exploitability

    response = _train_response(
        run, run.usage.timesteps if total_timesteps is None else total_timesteps
    )
    with run.use_runner() as runner:
        runner = bind_match_setup(runner, run.policy, run.create_saved_champion(), None)
        seeds = range(
            run.evaluation_seed, run.evaluation_seed + _MATCH_COUNT // len(structure.roles)
        )
        gains = np.concatenate(
            [
                _play_role(response, runner, role, seeds)
                - _play_role(run.policy, runner, role, seeds)
                for role in structure.roles
            ]
        )
    return Exploitability(float(gains.mean().clip(min=0)), compute_standard_error(gains) or 0.0)


def _train_response(run: Run, step_count: int) -> Policy:
    """Train a new population and learner against only the champion of `run`."""
    assert run.env.source is not None
    config = run.config.updated(
        opponents=[_OPPONENT_NAME], peers=0, hall_of_fame=0, invaders=[], benchmark_opponents=[]
    )
    source = replace(run.env.source, seed=run.seed + 1)
    response_run = create_run(source, config, run.env.resources, demonstrations=None, start_from=())
    response_run.opponents = {_OPPONENT_NAME: run.create_saved_champion()}
    response_run.train(Limits(timesteps=max(1, step_count), target=None), lambda: CallbackList([]))
    if response_run.stop_reason == "interrupted":
        raise KeyboardInterrupt
    return response_run.policy


def _play_role(
    policy: Policy, runner: EnvRunner, role: tuple[str, ...], seeds: range
) -> np.ndarray:
    """Return the returns of `policy` in the seats of `role`, which take turns."""
    returns = []
    for index, name in enumerate(role):
        role_policy, role_runner = select_role(runner, policy, name)
        returns.append(compute_full_returns(role_policy, role_runner, seeds[index :: len(role)]))
    return np.concatenate(returns)
