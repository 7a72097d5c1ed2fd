"""Runners and requests for tests that need no agent."""

from contextlib import closing
from dataclasses import replace
from functools import cache

import reference

from neat_gym import Config
from neat_gym.envs.source.source import EnvSource
from neat_gym.nn.batch import build_network_batch
from neat_gym.policy.policy import get_network_sizes
from neat_gym.rollout.requests import RolloutRequest
from neat_gym.rollout.resources import Resources
from neat_gym.rollout.runner import EnvRunner
from neat_gym.training.policy_specs import create_initial_spec


def open_runner(env, workers=1, **settings):
    """Return a context manager that yields a runner of `env`, and closes it."""
    return closing(EnvRunner(EnvSource.from_env(env), Config(**settings), Resources(workers)))


def create_request(
    runner,
    *,
    network_count=6,
    seeds=range(19),
    return_cutoffs=(10, 25),
    record_every=0,
    recurrent=False,
):
    """Return a request for mutated networks on the env of `runner`, with normalized inputs."""
    spec = create_initial_spec(runner.source.env, Config())
    genomes = create_genomes(network_count, *get_network_sizes(spec), recurrent=recurrent)
    return RolloutRequest(
        networks=build_network_batch(genomes),
        codec=replace(spec, mean=spec.mean + 0.1, scale=spec.scale * 1.5),
        seeds=seeds,
        return_cutoffs=return_cutoffs,
        record_every=record_every,
    )


@cache
def create_genomes(count, n_inputs, n_outputs, recurrent):
    genomes, _ = reference.create_mutated_genomes(
        count, rounds=8, n_inputs=n_inputs, n_outputs=n_outputs, recurrent=recurrent
    )
    return genomes
