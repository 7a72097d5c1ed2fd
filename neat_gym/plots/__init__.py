"""Matplotlib figures. Each function draws on `ax`, or on a new figure, and returns the axes."""

from neat_gym.plots.archive import plot_archive
from neat_gym.plots.curves import plot_curves, plot_fitness, plot_size
from neat_gym.plots.games import (
    plot_actions,
    plot_benchmarks,
    plot_judges,
    plot_shares,
    plot_strategies,
)
from neat_gym.plots.networks import plot_conglomerate, plot_crossover, plot_network
from neat_gym.plots.payoffs import plot_payoffs, plot_progress
from neat_gym.plots.species import plot_species

__all__ = [
    "plot_actions",
    "plot_archive",
    "plot_benchmarks",
    "plot_conglomerate",
    "plot_crossover",
    "plot_curves",
    "plot_fitness",
    "plot_judges",
    "plot_network",
    "plot_payoffs",
    "plot_progress",
    "plot_shares",
    "plot_size",
    "plot_species",
    "plot_strategies",
]
