"""Adapters for PettingZoo envs: players, the single-agent view, and a game's roles and teams."""
