"""`Population`: NEAT as an ask-and-tell loop, for any problem that can score a network."""

import math
import reprlib
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from neat_gym.archive import Archive
from neat_gym.config import Config, resolve_config
from neat_gym.errors import NeatGymError, validate_integer
from neat_gym.evolution.genealogy import Individual
from neat_gym.evolution.generation import EvaluationResult, EvolutionState, resolve_seed
from neat_gym.evolution.initialization import (
    check_initial_genome,
    create_initial_state,
    create_state_from_champions,
)
from neat_gym.evolution.ranking import Ranking, create_infinite_fitness_error
from neat_gym.evolution.records import GenerationRecord
from neat_gym.evolution.selection import evolve_population
from neat_gym.evolution.tuning import TuningResult
from neat_gym.hybrid.tuning import tune_genomes
from neat_gym.network import Network, Networks
from neat_gym.nn.dataset import Dataset
from neat_gym.nn.genomes import Genomes, concatenate_genomes
from neat_gym.nn.threads import resolve_worker_count
from neat_gym.storage.files import PathLike
from neat_gym.storage.neat_python.networks import find_network_genome
from neat_gym.storage.run_directory import RunDirectory
from neat_gym.training.callbacks.base import Callback, CallbackList
from neat_gym.training.callbacks.figures import FigureFilesCallback, LiveFigureCallback
from neat_gym.training.callbacks.population_directory import (
    PopulationDirectoryCallback,
    create_population_directory,
    open_population_directory,
)
from neat_gym.training.callbacks.population_progress import PopulationProgressCallback
from neat_gym.training.callbacks.report import ReportCallback
from neat_gym.training.capabilities import check_capabilities, get_setting_features
from neat_gym.training.population_report import create_population_report
from neat_gym.training.population_state import PartialResults, PopulationState
from neat_gym.training.signals import handle_signals

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from neat_gym.page.document import Report
    from neat_gym.training.population_scoring import Scorer


class Population:
    """Evolves networks toward higher fitness or, with `direction="minimize"`, lower.

    >>> population = Population(n_inputs=2, n_outputs=1, seed=0)
    >>> outputs = population.ask().activate([[0.0, 1.0]])
    >>> population.tell(-abs(outputs[:, 0, 0] - 0.5))

    Args:
        n_inputs: The number of inputs of each network.
        n_outputs: The number of outputs of each network.
        config: The settings.
        seed: The same seed gives the same run. By default it is drawn at random.
        dataset: `(inputs, targets)`, on which a `hybrid` policy tunes the networks. A generation
            then takes two rounds of `ask` and `tell`: all networks, then the tuned copies.
        workers: The number of processes on which `learn` scores networks; by default, one per core.
        cluster: A Dask client or a scheduler's address, to use instead of local processes.
        run_dir: A new directory for the best network, the checkpoint, the history and figures.
        start_from: Networks, or their files, to breed the first generation from.
        live: Whether to redraw the figures, in a window or a notebook, during training.
        **settings: Override fields of `config`.

    Attributes:
        config: The population's settings.
        best: The network with the best fitness so far, or None before the first.

    Raises:
        NeatGymError: If an argument is invalid, or `run_dir` already holds a run.
    """

    _pending_networks: Networks | None
    """The result of `ask` that has not been told its fitness."""
    _tuning: TuningResult | None
    """The tuned copies, during the second round of a hybrid generation."""

    def __init__(
        self,
        n_inputs: int,
        n_outputs: int,
        config: Config | None = None,
        *,
        seed: int | None = None,
        dataset: Any = None,
        workers: int | None = None,
        cluster: Any = None,
        run_dir: PathLike | None = None,
        start_from: Any = (),
        live: bool = False,
        **settings: Any,
    ) -> None:
        config = resolve_config(config, settings)
        check_capabilities(get_setting_features(config))
        seed = resolve_seed(seed)
        if config.fitness or config.behaviour:
            raise NeatGymError(
                "fitness and behaviour are for an agent's episodes. Give a population's scores to "
                "tell, or a function of one network to learn."
            )
        n_inputs = validate_integer("n_inputs", n_inputs, minimum=1)
        n_outputs = validate_integer("n_outputs", n_outputs, minimum=1)
        initial_genomes = _resolve_genomes(start_from)
        for genome in initial_genomes:
            check_initial_genome(genome, n_inputs, n_outputs, config=config)
        if initial_genomes:
            genomes = concatenate_genomes(initial_genomes)
            generation = create_state_from_champions(genomes, config, seed)
        else:
            generation = create_initial_state(n_inputs, n_outputs, config=config, seed=seed)
        state = PopulationState(
            settings=config.as_dict(),
            generation=generation,
            history=[],
            best=None,
            best_fitness=-math.inf,
        )
        self._initialize_state(state, dataset=dataset, workers=workers, cluster=cluster)
        directory = None if run_dir is None else create_population_directory(run_dir, state)
        self._initialize_callbacks(directory, live)

    @classmethod
    def resume(
        cls,
        run_dir: PathLike,
        *,
        dataset: Any = None,
        workers: int | None = None,
        cluster: Any = None,
        live: bool = False,
    ) -> Self:
        """Load a population, which continues from its last saved generation as if uninterrupted.

        Args:
            run_dir: The run's directory.
            dataset: The run's dataset, if it had one. The checkpoint does not store it.
            workers: As for the constructor.
            cluster: As for the constructor.
            live: As for the constructor.

        Returns:
            The population.

        Raises:
            NeatGymError: If `run_dir` has no valid checkpoint of a population.
        """
        directory, state = open_population_directory(run_dir)
        population = cls.__new__(cls)
        population._initialize_state(state, dataset=dataset, workers=workers, cluster=cluster)
        population._initialize_callbacks(directory, live)
        return population

    @property
    def state(self) -> EvolutionState:
        """The genomes, species and innovations of the generation that is scored next."""
        return self._state.generation

    @property
    def seed(self) -> int:
        """The run's seed, which was drawn at random if none was given."""
        return self.state.seed

    @property
    def generation(self) -> int:
        """The number of finished generations."""
        return self.state.index

    @property
    def history(self) -> list[GenerationRecord]:
        """A record of each generation's fitness, species and network sizes."""
        return self._state.history

    @property
    def best_fitness(self) -> float:
        """The best fitness so far, which `best` achieved."""
        return self.config.fitness_sign * self._state.best_fitness

    @property
    def census(self) -> list[Individual]:
        """A row for each network of the last finished generation."""
        return self.state.genealogy.get_census()

    @property
    def archive(self) -> Archive | None:
        """The elites of MAP-Elites so far, or None with any other selection."""
        data = self._state.archive
        return None if data is None else Archive.from_data(data)

    def __len__(self) -> int:
        return len(self.state.genomes)

    def __getstate__(self) -> dict[str, Any]:
        """Give a copy its own history, and neither the run directory nor the live figure."""
        return vars(self) | {
            "_state": replace(self._state, history=list(self.history)),
            "_directory_callback": None,
            "_callback": CallbackList(),
        }

    def ask(self) -> Networks:
        """Get the networks to score.

        Returns:
            The networks of this round. Another `ask` before `tell` returns the same object.
        """
        if self._pending_networks is None:
            genomes = self._tuning.tuned_genomes if self._tuning else self.state.genomes
            self._pending_networks = Networks(genomes)
        return self._pending_networks

    def tell(self, fitness: ArrayLike, behaviours: ArrayLike | None = None) -> None:
        """Report the fitness of the networks from `ask`, and breed the next generation.

        Args:
            fitness: One number per network. NaN and an infinitely bad value rank last.
            behaviours: One row of numbers per network, for novelty search and MAP-Elites.

        Raises:
            NeatGymError: If `ask` was not called, a shape is wrong, or a fitness is infinitely
                good. The population is then unchanged, so `tell` can be called again.
        """
        if self._pending_networks is None:
            raise NeatGymError("tell() needs networks to score: call ask() before each tell().")
        network_count = len(self._pending_networks)
        scores = self.config.fitness_sign * _convert_to_floats("fitness", "one number", fitness)
        if scores.shape != (network_count,):
            raise NeatGymError(
                f"fitness has shape {scores.shape}, but ask() gave {network_count} networks. "
                "Give one number for each: len(nets) says how many, and can grow during a run."
            )
        _check_scores(range(network_count), scores)
        if self._tuning:
            self._finish_generation(self._merge_tuned_scores(self._tuning, scores))
        elif self.config.tuning:
            self._start_tuned_round(scores)
        else:
            rows = self._validate_behaviours(behaviours)
            self._finish_generation(EvaluationResult(scores, scores, behaviours=rows))

    def step(self, score: Callable[[Networks], Any]) -> None:
        """Run one whole generation: `ask`, `score` and `tell` for each of its rounds.

        Args:
            score: Takes all networks, and returns their fitness. For novelty search and
                MAP-Elites, it returns `(fitness, behaviours)`.
        """
        generation_index = self.generation
        while self.generation == generation_index:
            result = score(self.ask())
            if self.config.selection != "fitness" and isinstance(result, tuple):
                self.tell(*result[:2])
            else:
                self.tell(result)

    def learn(
        self,
        fitness: Callable[[Network], Any],
        *,
        generations: int | None = None,
        time_limit: float | None = None,
        target: float | None = None,
        progress_bar: bool = False,
    ) -> Self:
        """Evolve until `target` or a limit is reached or, with no limit, until progress stalls.

        Args:
            fitness: Scores one network, and is called on all workers. For novelty search and
                MAP-Elites, it returns `(fitness, behaviour)`.
            generations: The maximum number of generations in this call.
            time_limit: The maximum number of seconds in this call.
            target: The fitness at which to stop.
            progress_bar: Whether to print progress to standard error.

        Returns:
            This population, also after Ctrl-C.

        Raises:
            NeatGymError: If a limit is invalid, or `fitness` returns an invalid result.
        """
        # These import the rollout package, which a loop of `ask` and `tell` does not need.
        from neat_gym.rollout.resources import Resources
        from neat_gym.training.limits import Limits
        from neat_gym.training.population_scoring import Scorer
        from neat_gym.training.population_stopping import PopulationStopCondition

        limits = Limits(generations=generations, time_limit=time_limit, target=target)
        resources = Resources(self._workers, self._cluster)
        progress = PopulationProgressCallback(self._get_state) if progress_bar else CallbackList()
        callback = CallbackList([progress, self._callback])
        callback.on_training_start()
        try:
            stop_condition = PopulationStopCondition(self._state, self.config, limits)
            with (
                handle_signals() as raise_pending_signal,
                Scorer(fitness, resources, stop_condition.deadline) as scorer,
            ):
                while not stop_condition.find_stop_reason(self._state):
                    raise_pending_signal()
                    if not self._score_generation(scorer):
                        break
                    stop_condition.record_generation(self.history[-1])
                    progress.on_generation_end()  # `tell` has notified the other callbacks.
        except KeyboardInterrupt:
            return self
        finally:
            callback.on_training_end()
        callback.on_final_results()
        return self

    def save(self) -> None:
        """Update the run directory. That also happens every few seconds, and at exit.

        Raises:
            NeatGymError: If the population has no `run_dir`, or another run has written to it.
        """
        if self._directory_callback is None:
            raise NeatGymError(
                "This population has no run directory. Create it with run_dir=..., or save only "
                "its best network with population.best.save(path)."
            )
        self._directory_callback.on_training_end()
        self._directory_callback.on_final_results()

    def plot(self, show: bool = True) -> Figure:
        """Plot fitness and species over the generations.

        Args:
            show: Whether to open a window, if there is a display.

        Returns:
            The Matplotlib figure.
        """
        from neat_gym.plots.overview import Overview

        overview = Overview("", None, self.config)
        overview.draw(self.history, self.archive)
        if show:
            overview.show()
        return overview.figure

    def _initialize_state(
        self, state: PopulationState, dataset: Any, workers: int | None, cluster: Any
    ) -> None:
        self.config = Config(**state.settings)
        self.best = Network.from_genome(state.best) if state.best else None
        self._state = state
        self._workers = resolve_worker_count(workers)
        self._cluster = cluster
        self._pending_networks = None
        self._tuning = None
        self._untuned_scores = np.zeros(0)
        if options := self.config.tuning:
            if dataset is None:
                raise NeatGymError("Tuning needs examples. Pass dataset=(inputs, targets).")
            self._dataset = Dataset.from_arrays(dataset, self.state.genomes, options.loss)
        elif dataset is not None and self.config.hybrid.fine_tune == "never":
            warnings.warn('The dataset is ignored, since hybrid="never".', stacklevel=3)

    def _initialize_callbacks(self, directory: RunDirectory | None, live: bool) -> None:
        """Create the callbacks that also observe a loop of `ask` and `tell`."""
        callbacks: list[Callback] = []
        self._directory_callback: Callback | None = None
        if directory is not None:
            self._directory_callback = CallbackList(
                [
                    PopulationDirectoryCallback(directory, self._get_state),
                    FigureFilesCallback(directory, self._render_figures),
                    ReportCallback(directory, self._create_report),
                ]
            )
            callbacks.append(self._directory_callback)
        if live:
            callbacks.append(LiveFigureCallback(self.config, self.history, lambda: self.archive))
        self._callback = CallbackList(callbacks)

    def _get_state(self) -> PopulationState:
        return self._state

    def _create_report(self, is_final: bool) -> Report:
        return create_population_report(self._state, is_final)

    def _render_figures(self, names: Collection[str] | None) -> dict[str, bytes]:
        from neat_gym.training.figures import render_population_figures

        return render_population_figures(self._state, names)

    def _validate_behaviours(self, behaviours: ArrayLike | None) -> np.ndarray | None:
        """Return `behaviours` as (networks, dimensions), or None if selection does not use them."""
        selection = self.config.selection
        if selection == "fitness":
            return None
        rows = np.zeros(0)
        if behaviours is not None:
            rows = _convert_to_floats("behaviours", "a row", behaviours)
        if not rows.size or rows.shape[:1] != (len(self),):
            raise NeatGymError(
                f"selection={selection!r} needs a behaviour for each of the {len(self)} networks. "
                "Call tell(fitness, behaviours), or have your function return that pair."
            )
        return rows.reshape(len(self), -1)

    def _start_tuned_round(self, scores: np.ndarray) -> None:
        """Tune copies of the genomes that had `scores`, for the next `ask` to return."""
        order = Ranking.from_fitness(scores).order
        self._untuned_scores = scores
        self._tuning = TuningResult.from_tuner(
            self.state.genomes, self.config.hybrid, self._tune_genomes, order
        )
        self._pending_networks = None

    def _tune_genomes(self, genomes: Genomes) -> Genomes:
        seed_key = [self.seed, self.generation]
        return tune_genomes(genomes, self._dataset, self.config, seed_key, self._workers)

    def _merge_tuned_scores(
        self, tuning: TuningResult, tuned_scores: np.ndarray
    ) -> EvaluationResult:
        scores = tuning.merge_results(self._untuned_scores, tuned_scores)
        best_index = Ranking.from_fitness(scores).order[0]
        return EvaluationResult(
            fitness=scores,
            scores=scores,
            tuned_genomes=tuning.scored_genomes,
            untuned_score=float(self._untuned_scores[best_index]),
        )

    def _finish_generation(self, result: EvaluationResult) -> None:
        """Breed the next generation from `result`, and update `best` and the history."""
        previous = self._state
        history = previous.history
        best_genomes = [previous.best] if previous.best else []
        generation, record = evolve_population(self.state, result, self.config, best_genomes)
        state = replace(previous, generation=generation, partial_results=None)
        best = self.best
        best_score = self.config.fitness_sign * record.best
        if best_score > previous.best_fitness:
            scored_genomes = result.tuned_genomes or self.state.genomes
            best_indices = np.flatnonzero(result.scores == best_score)
            best = Network.from_genome(scored_genomes.take(best_indices[:1]))
            state = replace(state, best=best.genome, best_fitness=best_score)
        # One statement, so that Ctrl-C cannot separate the assignments.
        self._state, self.best, self._tuning, self._pending_networks, history[len(history) :] = (
            state,
            best,
            None,
            None,
            [record],
        )
        self._callback.on_generation_end()

    def _score_generation(self, scorer: Scorer) -> bool:
        """Score and breed one generation. Return False if the scorer's deadline suspended it."""
        from neat_gym.training.population_scoring import split_results

        generation_index = self.generation
        while self.generation == generation_index:
            networks = self.ask()
            round_index = 0 if self._tuning is None else 1
            results = scorer.restore_results(
                self._state.partial_results, generation_index, round_index
            )
            scorer.fill_results(results, networks, (self.seed, generation_index, round_index))
            indices = sorted(results)
            scores, behaviours = split_results([results[index] for index in indices])
            if len(results) < len(networks):
                key = scorer.get_round_key(generation_index, round_index)
                self._suspend_generation(key, indices, fitness=scores, behaviours=behaviours)
                return False
            self.tell(scores, behaviours)
        return True

    def _suspend_generation(
        self,
        key: tuple[int, int, str],
        indices: list[int],
        fitness: ArrayLike,
        behaviours: Sequence[ArrayLike] | None,
    ) -> None:
        """Store the results for the networks at `indices` of `ask()`, and update `best`."""
        scores = self.config.fitness_sign * _convert_to_floats("fitness", "one number", fitness)
        if scores.shape != (len(indices),):
            raise NeatGymError(f"fitness must return one number, not shape {scores.shape[1:]}.")
        _check_scores(indices, scores)
        if (scores > self._state.best_fitness).any():
            position = int(np.nanargmax(scores))
            best = Network.from_genome(self.ask().genomes.take([indices[position]]))
            self._state = replace(self._state, best=best.genome, best_fitness=scores.item(position))
            self.best = best
        rows = None
        if behaviours is not None:
            rows = [
                _convert_to_floats("behaviours", "a row", row).ravel().tolist()
                for row in behaviours
            ]
        user_scores = (self.config.fitness_sign * scores).tolist()
        partial_results = PartialResults(key, indices, scores=user_scores, behaviours=rows)
        self._state = replace(self._state, partial_results=partial_results)


def _resolve_genomes(start_from: Any) -> list[Genomes]:
    """Return the genomes of `start_from`: a network or its file, or a sequence of those."""
    is_sequence = isinstance(start_from, Sequence | Networks) and not isinstance(start_from, str)
    genomes = []
    for item in start_from if is_sequence else [start_from]:
        genome = find_network_genome(item)
        if genome is None:
            raise NeatGymError(
                "start_from takes networks, or their files. For an agent's, give its `champion`."
            )
        genomes.append(genome)
    return genomes


def _check_scores(indices: Sequence[int], scores: np.ndarray) -> None:
    """Raise `NeatGymError` for a score of +inf, naming the network by its entry in `indices`."""
    positions = np.flatnonzero(np.isposinf(scores))
    if len(positions):
        raise create_infinite_fitness_error(f"the network ask()[{indices[positions[0]]}]")


def _convert_to_floats(name: str, expected: str, values: Any) -> np.ndarray:
    """Convert the argument `name`. Refuse None and text, which NumPy would silently convert."""
    with suppress(TypeError, ValueError):
        array = np.asarray(values)
        has_none = array.dtype == object and None in array.ravel().tolist()
        if array.dtype.kind in "biufO" and not has_none:
            return array.astype(float)
    raise NeatGymError(
        f"{name} must be {expected} for each network, not {reprlib.repr(values)}. Check that every "
        "network was scored, and give NaN to one that failed, or a row of NaN as its behaviour."
    )
