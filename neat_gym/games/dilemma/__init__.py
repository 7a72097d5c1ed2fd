"""The iterated prisoner's dilemma: its rules, envs, strategies, backend and self-play."""
