"""Imported once by the fork server of `forked_workers`."""

from neat_gym import NeatAgent

NeatAgent("CartPole-v1", seed=0, workers=1).evaluate(1)
