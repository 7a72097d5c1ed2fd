"""Figures of a run's history, and the report that embeds them."""

from collections import Counter
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import AnySpaceEnv

from neat_gym import NeatAgent, Population, plots
from neat_gym.plots.style import MAX_POINTS, render_figure


@pytest.fixture(scope="module")
def agent():
    settings = {"population_size": 40, "episodes": 2, "species_target": 4}
    return NeatAgent("Pendulum-v1", seed=0, workers=1, **settings).learn(generations=25)


def get_curves(ax):
    return {line.get_label(): list(line.get_ydata()) for line in ax.lines}


def compute_polygon_area(path):
    x, y = path.vertices.T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def test_fitness_plot_matches_the_history(agent):
    assert get_curves(plots.plot_fitness(agent.history, target=-200)) == {
        "Best": [row.best for row in agent.history],
        "Mean": [row.mean for row in agent.history],
        "Champion": [row.validated for row in agent.history],
        "Target": [-200, -200],
    }


def test_fitness_plot_omits_generations_with_truncated_episodes(agent):
    history = [agent.history[0], replace(agent.history[1], horizon=50), agent.history[2]]
    assert get_curves(plots.plot_fitness(history))["Best"] == [history[0].best, history[2].best]


def test_long_history_is_downsampled_and_keeps_its_last_row(agent):
    history = [replace(agent.history[0], generation=n, best=n) for n in range(1, 10_001)]
    best = get_curves(plots.plot_fitness(history))["Best"]
    assert len(best) <= MAX_POINTS
    assert best[-1] == 10_000


def test_size_plot_matches_the_history(agent):
    curves = get_curves(plots.plot_size(agent.history))
    assert curves["Links"] == [row.links for row in agent.history]


def test_species_bands_have_the_species_sizes_and_stable_colours(agent):
    total_sizes = Counter()
    for row in agent.history:
        for species in sorted(row.species, key=lambda species: species.id):
            total_sizes[species.id] += species.size
    bands = plots.plot_species(agent.history).collections[0]
    assert list(map(compute_polygon_area, bands.get_paths())) == list(total_sizes.values())
    assert len(total_sizes) > 3
    early_colours = plots.plot_species(agent.history[:3]).collections[0].get_facecolors()
    assert np.array_equal(early_colours, bands.get_facecolors()[: len(early_colours)])


def test_species_plot_marks_births_and_extinctions(agent):
    ids_by_row = [{species.id for species in row.species} for row in agent.history]
    all_ids = set.union(*ids_by_row)
    births, extinctions = plots.plot_species(agent.history).lines[:2]
    assert len(births.get_xdata()) == len(all_ids - ids_by_row[0]) > 0
    assert len(extinctions.get_xdata()) == len(all_ids - ids_by_row[-1])


def test_population_and_empty_history_can_be_plotted():
    population = Population(1, 1, population_size=2)
    assert render_figure(plots.plot_species(population.history)).startswith(b"\x89PNG")
    population.ask()
    population.tell([1, 3])
    assert get_curves(plots.plot_fitness(population.history)) == {"Best": [3], "Mean": [2]}


def test_agent_overview_has_fitness_and_species_panels(agent):
    assert [ax.get_ylabel() for ax in agent.plot().axes] == ["Return", "Genomes, by species"]


def test_tictactoe_plot_shows_losing_lines():
    history = NeatAgent.selfplay("tictactoe", seed=0, workers=1).learn(generations=3).history
    right_ax = plots.plot_judges(history).figure.axes[1]
    assert list(right_ax.lines[0].get_ydata()) == [row.judged["losing_lines"] for row in history]


def test_dilemma_plots_show_every_opponent_and_strategy():
    agent = NeatAgent.selfplay("prisoners-dilemma", seed=0, workers=1)
    history = agent.learn(generations=3).history
    assert len(plots.plot_judges(history).get_yticklabels()) == 11
    labels = {text.get_text() for text in plots.plot_strategies(history).get_legend().get_texts()}
    assert len(labels) == len({name for row in history for name in row.strategies.values()})


@pytest.mark.figures
def test_markup_in_names_is_escaped_in_figures_and_the_report(tmp_path):
    markup = "<script>$\\oops{$"
    env = type(markup, (AnySpaceEnv,), {})(gym.spaces.Dict({markup: gym.spaces.Discrete(2)}))
    NeatAgent(env, workers=1, run_dir=tmp_path).learn(generations=1)
    page = (tmp_path / "report.html").read_text()
    assert markup not in page
    assert "<h1>&lt;script&gt;" in page
    assert render_figure(plots.plot_payoffs([markup, "b"], np.eye(2)), "svg").startswith(b"<?xml")


@pytest.mark.figures
def test_report_is_self_contained(tmp_path):
    NeatAgent("CartPole-v1", seed=0, workers=1, run_dir=tmp_path).learn(generations=2)
    page = (tmp_path / "report.html").read_text()
    assert "plotly.js" in page
    assert "default-src 'none'" in page
    assert len(page) < 10e6
    assert all(text in page for text in ("neat-gym train config.toml", "seed = 0", "gymnasium"))
