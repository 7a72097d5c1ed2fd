"""The figures of a run. Matplotlib is slow to import, so it is imported when one is drawn."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from neat_gym.envs.seeding import seed_temporarily
from neat_gym.errors import NeatGymError
from neat_gym.fitness.payoffs import PayoffTable
from neat_gym.nn.inference import BaseNetwork, BaseNetworks
from neat_gym.policy.convolution_actor import ConvolutionActor, get_image_spec
from neat_gym.policy.policy import Policy, get_node_labels
from neat_gym.rollout.episodes import run_episode
from neat_gym.rollout.roles import select_role
from neat_gym.storage.history import ACTION_COLUMN_PREFIX, INVADER_COLUMN_PREFIX, HistoryRow
from neat_gym.training.guards import warn_on_failure
from neat_gym.training.population_state import PopulationState
from neat_gym.training.run import Run
from neat_gym.training.state import RunState

type Plotters = dict[str, Callable[[], Any]]
"""By the figure's name, a function that draws it and returns its axes."""

_FILTER_EPISODE_STEPS = 60
_figure_cache: WeakKeyDictionary[RunState, dict[str, bytes]] = WeakKeyDictionary()


def get_plotted_target(run: Run) -> float | None:
    """Return the target for a figure of returns. A game's target is on another scale."""
    return None if run.config.selfplay else run.target


def get_figure_plotters(run: Run) -> Plotters:
    """Return the plotters of all figures that apply to `run`."""
    from neat_gym import plots

    history = run.history
    plotters: Plotters = {}
    if history:
        plotters["fitness"] = partial(
            plots.plot_fitness,
            history,
            target=get_plotted_target(run),
            is_return=not run.config.fitness,
        )
        plotters["species"] = partial(plots.plot_species, history)
        plotters["size"] = partial(plots.plot_size, history)
    plotters |= _get_game_plotters(run)
    if archive := run.create_archive():
        plotters["archive"] = partial(plots.plot_archive, archive)

    champion = BaseNetwork.from_genome(run.policy.genome)
    labels = get_node_labels(run.env.name, run.policy.spec)
    plotters["network"] = partial(plots.plot_network, champion, **labels)
    if run.config.structure == "conglomerate" and _is_champion_bred_in_run(run):
        population = BaseNetworks(run.state.generation.genomes)
        plotters["conglomerate"] = partial(plots.plot_conglomerate, population, champion, **labels)
    return plotters


def get_overlay_plotters(runs: Mapping[str, Run]) -> Plotters:
    """Return the plotters of the figures that have one curve for each of `runs`."""
    from neat_gym.plots import plot_curves
    from neat_gym.plots.style import downsample_rows

    def plot_overlay(
        ylabel: str, get_value: Callable[[HistoryRow], float], shows_score: bool = False
    ) -> Any:
        curves = {}
        for name, run in runs.items():
            label = f"{name}: {run.history[-1].format_validated()}" if shows_score else name
            rows = downsample_rows(run.history)
            curves[label] = np.array([(row.timesteps, get_value(row)) for row in rows])
        return plot_curves(curves, ylabel=ylabel)

    return {
        "fitness": partial(
            plot_overlay, "Champion's score", lambda row: row.validated, shows_score=True
        ),
        "species": partial(plot_overlay, "Species", lambda row: len(row.species)),
        "size": partial(plot_overlay, "Mean links of a genome", lambda row: row.links),
    }


def render_figures(run: Run, names: Collection[str] | None = None) -> dict[str, bytes]:
    """Return the figures with `names`, or all, as PNG files. They are cached for each state."""
    cache = _figure_cache.setdefault(run.state, {})
    return render_images(lambda: _render_plots(get_figure_plotters(run), names, cache))


def render_population_figures(
    state: PopulationState, names: Collection[str] | None = None
) -> dict[str, bytes]:
    """Return a population's figures with `names`, or all, as PNG files."""
    return render_images(lambda: _render_plots(_get_population_plotters(state), names, cache={}))


def render_episode_images(run: Run) -> dict[str, bytes]:
    """Return the figure of the champion's filters in an episode, if it has any."""
    return render_images(lambda: _render_filters(run))


def record_episode(run: Run, policy: Policy) -> dict[str, Any]:
    """Return the page's replay of `policy`, or an empty dict if it cannot be played."""
    return render_images(lambda: _record_episode(run, policy))


def render_images[T](render: Callable[[], dict[str, T]]) -> dict[str, T]:
    """Call `render`. Every image of a run passes through here, so this can turn them all off."""
    return render()


def plot_champion_filters(run: Run) -> Any:
    """Draw the champion's filters over the last frame of a short episode."""
    from neat_gym.plots.filters import plot_filters

    seed = run.evaluation_seed
    policy = run.policy.get_role_policy(None).sample_member(seed)
    actor = policy.create_actor()
    if not isinstance(actor, ConvolutionActor):
        raise NeatGymError('This champion has no filters. Train with architecture="convolution".')
    with run.env.open_runner() as runner, seed_temporarily(seed, runner.source.env):
        return_cutoffs = (min(_FILTER_EPISODE_STEPS, runner.horizon),)
        run_episode(runner.source.env, actor, seed, return_cutoffs)

    image_spec = get_image_spec(policy.spec)
    channels = actor.preprocessor.channels
    if image_spec.remembers:  # The second half of the channels belongs to earlier frames.
        channels = channels[: len(channels) // 2]
    if image_spec.centres:
        return plot_filters(-channels.mean(axis=0), actor.attention)
    channel_intensities = np.linspace(1, 2, len(channels))
    return plot_filters(np.tensordot(channel_intensities, channels, 1), actor.attention)


def _get_game_plotters(run: Run) -> Plotters:
    from neat_gym import plots
    from neat_gym.plots.games import has_fixed_opponent_results

    history = run.history
    plotters: Plotters = {}
    if has_fixed_opponent_results(history):
        plotters["judges"] = partial(plots.plot_judges, history)
    if history and history[0].strategies:
        plotters["strategies"] = partial(plots.plot_strategies, history)
    share_prefixes = ("share_", INVADER_COLUMN_PREFIX)
    if history and any(name.startswith(share_prefixes) for name in history[-1].judged):
        plotters["shares"] = partial(plots.plot_shares, history)
    if history and run.config.benchmark_opponents and run.config.selfplay:
        plotters["benchmarks"] = partial(plots.plot_benchmarks, history)
    if history and any(name.startswith(ACTION_COLUMN_PREFIX) for name in history[-1].judged):
        plotters["actions"] = partial(plots.plot_actions, history, names=run.env.name.outputs)
    table = run.state.components.get(PayoffTable.key)
    if table and len(table.generations) > 1:
        plotters["payoffs"] = partial(
            plots.plot_progress,
            table.generations,
            table.advantages,
            match_count=table.match_count,
            standard_errors=table.compute_standard_errors(),
        )
    return plotters


def _get_population_plotters(state: PopulationState) -> Plotters:
    from neat_gym import plots

    plotters: Plotters = {}
    if state.history:
        plotters["fitness"] = partial(plots.plot_fitness, state.history)
        plotters["species"] = partial(plots.plot_species, state.history)
        plotters["size"] = partial(plots.plot_size, state.history)
    if state.best:
        plotters["network"] = partial(plots.plot_network, BaseNetwork.from_genome(state.best))
    if archive := state.archive:
        plotters["archive"] = partial(plots.plot_archive, archive)
    return plotters


def _is_champion_bred_in_run(run: Run) -> bool:
    """Return whether the champion's innovation ids are those of this run's population."""
    champion_state = run.state.champion_state
    if not run.history or champion_state is None:
        return False
    return champion_state.champion.generation >= run.history[0].generation


def _render_plots(
    plotters: Plotters, names: Collection[str] | None, cache: dict[str, bytes]
) -> dict[str, bytes]:
    """Render the plots with `names`, or all, that are not in `cache`. A failure is a warning."""
    from neat_gym.plots.style import render_figure

    selected_names = [name for name in plotters if names is None or name in names]
    for name in selected_names:
        if name not in cache:
            with warn_on_failure(f"the figure {name}"):
                cache[name] = render_figure(plotters[name]())
    return {name: cache[name] for name in selected_names if name in cache}


def _render_filters(run: Run) -> dict[str, bytes]:
    from neat_gym.plots.style import render_figure

    images = run.get_cached_results(run.policy).setdefault("images", {})
    if run.policy.spec.image_spec and not images:
        with warn_on_failure("the figure of the filters"):
            images["filters"] = render_figure(plot_champion_filters(run))
    return images


def _record_episode(run: Run, policy: Policy) -> dict[str, Any]:
    from neat_gym.page.replays import record_replay

    results = run.get_cached_results(policy)
    if "replay" not in results:
        # The report is useful without the replay, and `NeatAgent.replay` explains any failure.
        with suppress(Exception), run.use_runner() as runner:
            role_policy, role_runner = select_role(runner, policy, None, against_itself=True)
            results["replay"] = record_replay(role_policy, role_runner, run.evaluation_seed)
    return results.get("replay", {})
