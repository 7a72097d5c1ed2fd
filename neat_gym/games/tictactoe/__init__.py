"""Tic-tac-toe: its rules, envs, fixed players, compiled backend and self-play."""
