"""`NeatAgent`: train, use, save and resume a controller for one env."""

import sys
from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

import msgspec
import numpy as np

from neat_gym.archive import Archive, Elite
from neat_gym.config import Config, resolve_config
from neat_gym.envs.source.source import EnvLike, EnvSource
from neat_gym.errors import NeatGymError, validate_integer
from neat_gym.evolution.genealogy import Individual
from neat_gym.evolution.generation import resolve_seed
from neat_gym.explanation import Explanation, explain_champion
from neat_gym.fitness.matches import HallOfFame
from neat_gym.fitness.payoffs import PayoffTable
from neat_gym.games.env import resolve_game
from neat_gym.games.exploitability import Exploitability
from neat_gym.games.match_setups import bind_match_setup
from neat_gym.games.tournaments import Standings
from neat_gym.network import Network, Networks
from neat_gym.pareto import ParetoFront, ParetoPoint
from neat_gym.past_champion import PastChampion
from neat_gym.policy.policy import Policy
from neat_gym.policy.prediction import MixturePredictor, Predictor
from neat_gym.rollout.evaluation import Evaluation, evaluate_policy, warn_of_missing_info
from neat_gym.rollout.objectives import Episode
from neat_gym.rollout.resources import Resources
from neat_gym.rollout.roles import select_role
from neat_gym.storage.champion import SavedChampion, resolve_champion, save_champion
from neat_gym.storage.demonstrations import Demonstrations
from neat_gym.storage.export import export_policy
from neat_gym.storage.export.description import PolicyDescription
from neat_gym.storage.files import PathLike, write_atomically
from neat_gym.storage.history import HistoryRow
from neat_gym.storage.recipe import Recipe, read_recipe
from neat_gym.storage.run_directory import RunDirectory
from neat_gym.training.assembly import assemble_trainer
from neat_gym.training.baselines import evaluate_baseline, name_baselines
from neat_gym.training.best_response import measure_exploitability
from neat_gym.training.callbacks.base import Callback, CallbackList
from neat_gym.training.callbacks.figures import FigureFilesCallback, LiveFigureCallback
from neat_gym.training.callbacks.report import ReportCallback
from neat_gym.training.callbacks.run_directory import RunDirectoryCallback
from neat_gym.training.callbacks.user import create_user_callbacks
from neat_gym.training.figures import (
    get_plotted_target,
    plot_champion_filters,
    render_figures,
)
from neat_gym.training.initialization import (
    attach_eval_env,
    create_run,
    create_run_from_champion,
    create_run_with_envs_of,
    load_past_champion,
    resume_run,
)
from neat_gym.training.limits import Limits, Target
from neat_gym.training.pruning import PrunedPolicy, prune_champion
from neat_gym.training.report import create_directory_report, create_report
from neat_gym.training.run import Run
from neat_gym.training.scoring import describe_held_out_env
from neat_gym.training.summary import describe_champion, describe_known_score, explain_shortfall
from neat_gym.training.trainer import Setup, Trainer

type CallbackFunction = Callable[[NeatAgent], bool | None]

_PERIODIC_FIGURES = ("fitness", "species", "judges", "benchmarks", "archive")
"""The figures in the run directory that are also redrawn during training."""


class _ClassOnlyMethod(classmethod):
    """A constructor that refuses to be called on an instance, where its result is easily lost."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        method = super().__get__(instance, owner)

        def raise_usage_error(*args: Any, **kwargs: Any) -> None:
            raise NeatGymError(
                f"{method.__name__} creates a new agent, and does not modify this one. "
                f"Write agent = NeatAgent.{method.__name__}(...)."
            )

        return method if instance is None else raise_usage_error


if TYPE_CHECKING:
    from builtins import classmethod as _constructor

    from matplotlib.figure import Figure

    from neat_gym.page.document import Report
else:
    _constructor = _ClassOnlyMethod


class NeatAgent:
    """Evolves a controller for a Gymnasium env.

    In a game with several roles, the properties describe the first role.

    Args:
        env: An env id, an env, or a function that creates one.
        config: The settings.
        seed: The same seed gives the same run, with any number of workers. By default it is drawn
            at random.
        workers: The number of threads or processes; by default, one per core.
        env_kwargs: Passed to `gymnasium.make` with an id, or to the function.
        eval_env: An env that is never trained on, in any form that `env` may have. It selects the
            champion, and decides whether the run is solved or has stalled.
        eval_env_kwargs: Its arguments. Without `eval_env`, they override `env_kwargs` for `env`.
        run_dir: A new directory for the champion, checkpoint, history and figures.
        demonstrations: `(observations, actions)` or an .npz file, on which a `hybrid` policy tunes
            the networks. Without them, it learns from rewards.
        start_from: Champions or networks, as files or objects, to breed the first generation from.
        cluster: A Dask client or a scheduler's address, to run the real env's episodes on.
        **settings: Override fields of `config`.

    Attributes:
        pareto_front: If `prune` returned this agent, the other sizes that it found.

    Raises:
        NeatGymError: If an argument is invalid, two features cannot be combined, or `run_dir`
            already holds a run.
    """

    pareto_front: ParetoFront | None = None
    _run: Run
    _predictor_policy: Policy | None
    """The champion that the cached `_predictors` belong to."""
    _predictors: dict[object, Predictor | MixturePredictor]

    def __init__(
        self,
        env: EnvLike,
        config: Config | None = None,
        *,
        seed: int | None = None,
        workers: int | None = None,
        env_kwargs: dict[str, Any] | None = None,
        eval_env: EnvLike | None = None,
        eval_env_kwargs: dict[str, Any] | None = None,
        run_dir: PathLike | None = None,
        demonstrations: Any = None,
        start_from: Sequence[Any] = (),
        cluster: Any = None,
        **settings: Any,
    ) -> None:
        config = resolve_config(config, settings)
        source = EnvSource.from_env(env, env_kwargs, resolve_seed(seed))
        if eval_env is None and eval_env_kwargs:
            eval_env = env
            eval_env_kwargs = (env_kwargs or {}) | eval_env_kwargs
        eval_source = None
        if eval_env is not None:
            eval_source = EnvSource.from_env(eval_env, eval_env_kwargs, source.seed)
        if isinstance(start_from, str) or not isinstance(start_from, Sequence):
            start_from = [start_from]
        run = create_run(
            source=source,
            config=config,
            demonstrations=Demonstrations.from_source(demonstrations),
            resources=Resources(workers, cluster),
            start_from=start_from,
            eval_source=eval_source,
        )
        self._attach_run(run)
        if run_dir is not None:
            run.directory = RunDirectory(run_dir, is_new=True)

    @_constructor
    def selfplay(cls, game: Any, config: Config | None = None, **arguments: Any) -> Self:
        """Create an agent that is scored by matches.

        Args:
            game: The name of a built-in game, a `CompiledGame`, or a PettingZoo env, id or factory.
            config: The settings.
            **arguments: The constructor's other arguments and settings.

        Returns:
            A new agent.

        Raises:
            NeatGymError: If `game` is not a game, or an argument is invalid.
        """
        env, env_kwargs = resolve_game(game, arguments.pop("env_kwargs", None))
        arguments["selfplay"] = True
        return cls(env, config, env_kwargs=env_kwargs, **arguments)

    @_constructor
    def from_recipe(
        cls, recipe: Recipe | PathLike, env: EnvLike | None = None, **arguments: Any
    ) -> Self:
        """Create the agent that a recipe describes. The recipe's limits are not applied.

        Args:
            recipe: A `Recipe`, or the path of its TOML file.
            env: Replaces the recipe's env.
            **arguments: The constructor's other arguments and settings. Those that are not None
                override the recipe.

        Returns:
            A new agent.

        Raises:
            NeatGymError: If the recipe is invalid, or there is no env.
        """
        if not isinstance(recipe, Recipe):
            recipe = read_recipe(recipe)
        if env is None:
            env = recipe.env
        if env is None:
            raise NeatGymError(
                "Name an env: an id such as CartPole-v1, a recipe that has one, "
                "or --env MODULE:FACTORY."
            )
        recipe_arguments: dict[str, Any] = {
            "seed": recipe.seed,
            "env_kwargs": recipe.env_kwargs,
            "eval_env": recipe.eval_env,
            "eval_env_kwargs": recipe.eval_env_kwargs,
            "demonstrations": recipe.demonstrations,
            "start_from": recipe.start_from,
        }
        create_agent = cls.selfplay if recipe.config.selfplay else cls
        return create_agent(env, recipe.config, **recipe_arguments | _drop_none_values(arguments))

    @_constructor
    def load(
        cls,
        path: PathLike | Elite,
        env: EnvLike | None = None,
        *,
        generation: int | None = None,
        fitness: Callable[[Episode], float] | None = None,
        behaviour: Callable[[Episode], Any] | None = None,
        workers: int | None = None,
        env_kwargs: dict[str, Any] | None = None,
        eval_env: EnvLike | None = None,
        eval_env_kwargs: dict[str, Any] | None = None,
        demonstrations: Any = None,
        cluster: Any = None,
    ) -> Self:
        """Load a champion. `learn` then evolves a new population from it.

        Args:
            path: A champion file, a run directory, or an elite of an agent's archive.
            env: The env to use. By default it is created from the id in the file.
            generation: For a run directory, the generation whose champion to load. If that one was
                not kept, it is the last earlier one, with a warning.
            fitness: The run's fitness function. Files never hold code, so pass it again to use it.
            behaviour: Likewise, the run's behaviour function.
            workers: As for the constructor.
            env_kwargs: Override the env arguments in the file.
            eval_env: As for the constructor. The file names only the training env.
            eval_env_kwargs: As for the constructor.
            demonstrations: As for the constructor.
            cluster: As for the constructor.

        Returns:
            A new agent.

        Raises:
            NeatGymError: If the file is invalid, or the env's spaces do not match the champion's.
        """
        if generation is None:
            champion = resolve_champion(path)
        else:
            champion = load_past_champion(path, generation)
        demonstrations = Demonstrations.from_source(demonstrations)
        functions = _drop_none_values({"fitness": fitness, "behaviour": behaviour})
        champion = replace(champion, config=champion.config.updated(**functions))
        run = create_run_from_champion(champion, Resources(workers, cluster), demonstrations)
        if env is not None or env_kwargs:
            run.env.attach_env(env, env_kwargs)
        if eval_env is not None or eval_env_kwargs:
            attach_eval_env(run, eval_env, eval_env_kwargs, training_env=env)
        return cls._from_run(run)

    @_constructor
    def resume(
        cls,
        run_dir: PathLike,
        env: EnvLike | None = None,
        *,
        workers: int | None = None,
        env_kwargs: dict[str, Any] | None = None,
        eval_env: EnvLike | None = None,
        eval_env_kwargs: dict[str, Any] | None = None,
        cluster: Any = None,
        **settings: Any,
    ) -> Self:
        """Load a run's checkpoint. `learn()` then continues to its limits, as if uninterrupted.

        Args:
            run_dir: The run's directory.
            env: The run's env, if it cannot be created from an id.
            workers: As for the constructor.
            env_kwargs: As for the constructor. They must equal the run's.
            eval_env: The run's held-out env, if it cannot be created from an id.
            eval_env_kwargs: As for the constructor. They must equal the run's.
            cluster: As for the constructor.
            **settings: `patience`, `step_timeout`, and the run's `fitness` and `behaviour`
                functions. No other setting can change.

        Returns:
            A new agent.

        Raises:
            NeatGymError: If the checkpoint is invalid, or the env or a setting would change.
        """
        run = resume_run(run_dir, Resources(workers, cluster), settings)
        run.env.restore_env(env, env_kwargs)
        if eval_env is None and eval_env_kwargs:
            eval_env = env
        if run.eval_env:
            run.eval_env.restore_env(eval_env, eval_env_kwargs)
        elif eval_env is not None or eval_env_kwargs:
            raise NeatGymError(
                "This run has no eval_env, which cannot be added on resuming. Omit it, or start a "
                "new run with start_from=[its champion]."
            )
        return cls._from_run(run)

    # Properties

    @property
    def config(self) -> Config:
        """The run's settings."""
        return self._run.config

    @property
    def seed(self) -> int:
        """The run's seed, which was drawn at random if none was given."""
        return self._run.seed

    @property
    def champion(self) -> Network:
        """A copy of the champion's network. Its inputs are encoded, normalized observations."""
        return _copy_network(self._run.policy)

    @property
    def champions(self) -> list[PastChampion]:
        """Up to 32 of the run's champions, or fewer large ones, from the first to the current."""
        return [
            PastChampion(
                generation=record.generation,
                timesteps=record.timesteps,
                score=record.score,
                network=_copy_network(record.policy),
                champion=self._run.create_past_champion(record),
            )
            for record in self._run.list_champions()
        ]

    @property
    def population(self) -> Networks:
        """The generation that is scored next, or the champion alone after `load`."""
        return Networks(self._run.state.generation.genomes)

    @property
    def rollout(self) -> str:
        """A description of whether training uses compiled code or the real env, and why."""
        with self._run.open_envs():
            return self._run.trainer.description

    @property
    def has_eval_env(self) -> bool:
        """Whether the champion is selected on a held-out env."""
        return self._run.eval_env is not None

    @property
    def verdict(self) -> str:
        """After self-play, the strongest evidence of the champion's strength that takes seconds."""
        return describe_champion(self._run)

    @property
    def limits(self) -> Limits:
        """The limits of the last call to `learn`, as totals for the whole run."""
        return self._run.limits

    @property
    def target(self) -> float | None:
        """The score that counts as solved, with "auto" resolved, or None if there is none."""
        return self._run.target

    @property
    def num_timesteps(self) -> int:
        """All env steps that training has used, including champion selection and the final test."""
        return self._run.usage.timesteps

    @property
    def generation(self) -> int:
        """The number of finished generations, including those of the critic's learner."""
        return self._run.usage.generations

    @property
    def history(self) -> list[HistoryRow]:
        """A row for each generation, with the columns of `history.csv`."""
        return self._run.history

    @property
    def stop_reason(self) -> str | None:
        """Why `learn` last returned, such as "solved" or "stalled"."""
        return self._run.stop_reason

    @property
    def census(self) -> list[Individual]:
        """A row for each genome of the last generation that was scored."""
        return self._run.state.generation.genealogy.get_census()

    @property
    def ancestry(self) -> list[Individual]:
        """The champion's lineage through fitter parents, from the first generation to itself."""
        return self._run.state.generation.genealogy.get_ancestry()

    @property
    def archive(self) -> Archive | None:
        """The elites of MAP-Elites so far, or None with any other selection."""
        data = self._run.create_archive()
        return None if data is None else Archive.from_data(data)

    @property
    def hall_of_fame(self) -> list[Network]:
        """In self-play, the earlier networks that the population plays against."""
        components = self._run.state.components
        if hall := components.get(HallOfFame.key):
            return list(Networks(hall.genomes))
        table = components.get(PayoffTable.key)
        policies = table.policies if table and table.weights else ()
        return [_copy_network(policy) for policy in policies]

    @property
    def mixture(self) -> list[tuple[float, Network]]:
        """The probability and the network of each member of the champion's mixed strategy."""
        policy = self._run.policy.get_role_policy(None)
        if not policy.members:
            return [(1.0, _copy_network(policy))]
        return [(member.weight, _copy_network(member.policy)) for member in policy.members]

    @property
    def payoffs(self) -> Standings | None:
        """In self-play, the results between the best of several generations, oldest first."""
        table = self._run.state.components.get(PayoffTable.key)
        if table is None:
            return None
        standard_errors = table.compute_standard_errors()
        return Standings(
            names=[f"generation {index}" for index in table.generations],
            payoffs=np.array(table.returns),
            unit="Score",
            match_count=table.match_count,
            payoff_errors=standard_errors,
            # All pairs play the same seeds, so the mean of their errors bounds a row's error.
            score_errors=standard_errors.mean(axis=1),
        )

    # Training

    def learn(
        self,
        total_timesteps: int | None = None,
        *,
        generations: int | None = None,
        time_limit: float | None = None,
        target: Target = "auto",
        callback: CallbackFunction | Sequence[CallbackFunction] | None = None,
        progress_bar: bool = False,
        live: bool = False,
    ) -> Self:
        """Evolve until the task is solved, a limit is reached or, with no limit, progress stalls.

        The limits are for this call, and a later call continues the run. After `resume`, a call
        without limits keeps the run's stored limits.

        Args:
            total_timesteps: The maximum number of env steps.
            generations: The maximum number of generations.
            time_limit: The maximum number of seconds.
            target: The score that counts as solved, "auto" for the env's `reward_threshold`, or
                None for no target.
            callback: A function, or a list of them, that is called with the agent after each
                generation. It may change the env, and stops the run by returning False.
            progress_bar: Whether to show progress on standard error.
            live: Whether to redraw the figures, in a window or a notebook, during training.

        Returns:
            This agent, also after Ctrl-C. `stop_reason` says why training ended.

        Raises:
            NeatGymError: If an argument is invalid, or two features cannot be combined.
            EnvFailure: If the env raises, crashes or hangs. A run with a `run_dir` is saved first.
        """
        limits = Limits(
            timesteps=total_timesteps, generations=generations, time_limit=time_limit, target=target
        )
        if self._run.is_resumed and limits in (Limits(), Limits(target=self.limits.target)):
            limits = self.limits
        else:
            limits = limits.add_usage(self._run.usage)
        return self.learn_until(limits, callback=callback, progress_bar=progress_bar, live=live)

    def learn_until(
        self,
        limits: Limits,
        callback: CallbackFunction | Sequence[CallbackFunction] | None = None,
        progress_bar: bool = False,
        live: bool = False,
    ) -> Self:
        """Train as `learn` does, with limits that are totals for the whole run.

        Args:
            limits: The totals and the target, like those of the `limits` property.
            callback: As for `learn`.
            progress_bar: As for `learn`.
            live: As for `learn`.

        Returns:
            This agent.
        """
        user_callbacks = create_user_callbacks(callback, self, self._run)
        self._run.train(limits, partial(self._create_callback, user_callbacks, progress_bar, live))
        return self

    def recheck(self) -> Self:
        """Rescore the champion if the env has changed. `learn` does this automatically.

        Returns:
            This agent.
        """
        with self._run.open_envs():
            self._run.recheck_champion()
        return self

    def assemble(self, setup: Setup) -> Trainer:
        """Choose the parts that train this agent. A subclass may override it to replace some.

        Args:
            setup: The run's settings, runner and policy spec.

        Returns:
            The trainer, whose fields `dataclasses.replace` can change.

        Raises:
            NeatGymError: If two of the run's features cannot be combined.
        """
        return assemble_trainer(setup)

    # Using the champion

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
        *,
        player: Any = None,
    ) -> tuple[Any, Any]:
        """Compute the champion's action for one observation or a batch.

        Args:
            observation: An observation of the env, or a batch of them.
            state: The state that the previous call returned.
            episode_start: Whether to clear `state`; for a batch, one flag per row.
            deterministic: If False, a champion with a mixed strategy draws one of its networks for
                each match, and keeps it in `state`. No other champion is ever random.
            action_masks: Which actions are legal.
            player: In a game with several roles, the name of the PettingZoo player.

        Returns:
            `(action, state)`. `state` is None for a feed-forward network.

        Raises:
            NeatGymError: If `observation` or `state` has the wrong shape, or `player` is missing.
        """
        policy = self._run.policy
        if self._predictor_policy is not policy:
            self._predictors = {}
            self._predictor_policy = policy
        key = (player, bool(deterministic))
        if key not in self._predictors:
            self._predictors[key] = self._create_predictor(player, deterministic)
        return self._predictors[key].predict(observation, state, episode_start, action_masks)

    def evaluate(
        self,
        episodes: int = 100,
        seed: int | None = None,
        *,
        player: Any = None,
        opponent: Any = None,
        search_depth: int | None = None,
        held_out: bool = False,
        baselines: Any = (),
        info_keys: Sequence[str] = (),
    ) -> Evaluation:
        """Score the champion on the real env.

        In a game, the champion controls its whole team, and the opponent the rest.

        Args:
            episodes: The number of episodes.
            seed: The first episode's seed. By default, the seeds are ones that training never uses.
            player: In a game, the player whose return is measured; by default, the first role.
            opponent: In a game, "mcts:N", "minimax:D", a named player, another champion or a
                function; by default, the env's own.
            search_depth: In a game of perfect information, the number of moves that the champion
                searches ahead, including its own.
            held_out: Whether to use the run's `eval_env`.
            baselines: Policies to score on the same seeds, in a list or in a dict by name. Each is
                "random", a champion, or a function from an observation to an action. If that
                function has a `reset` method, it is called before each episode.
            info_keys: Keys of the env's `info`, whose last value in each episode is averaged.

        Returns:
            The returns, with their mean and standard error.

        Raises:
            NeatGymError: If an argument is invalid, or the env cannot be created.
            EnvFailure: If the env raises, crashes or hangs.
        """
        named_baselines = name_baselines(baselines)
        with self._run.use_runner(held_out) as runner:
            match_runner = bind_match_setup(runner, self._run.policy, opponent, search_depth)
            policy, role_runner = select_role(match_runner, self._run.policy, player)
            evaluate = partial(
                evaluate_policy,
                episodes=episodes,
                seed=self._resolve_episode_seed(seed),
                info_keys=[info_keys] if isinstance(info_keys, str) else info_keys,
            )
            evaluation = evaluate(policy, role_runner)
            if held_out:
                evaluation = replace(
                    evaluation, measured_on=describe_held_out_env(runner), is_held_out=True
                )
            if named_baselines:
                runner = bind_match_setup(runner, self._run.policy, opponent, None)
            results = {
                name: evaluate_baseline(baseline, self._run.policy, runner, player, evaluate)
                for name, baseline in named_baselines.items()
            }
        evaluation = replace(evaluation, baselines=results)
        warn_of_missing_info(evaluation)
        return evaluation

    def exploitability(self, total_timesteps: int | None = None) -> Exploitability:
        """Measure what a player gains by a best response to the champion of a game.

        It is exact if the game's tree is small, and its random events can be listed. Otherwise a
        response is trained, and its gain estimates a lower bound.

        Args:
            total_timesteps: The steps for training that response; by default, as many as the
                champion's run has had.

        Returns:
            The gain per match, as the mean of all seats. It is a number, with `is_exact`.

        Raises:
            NeatGymError: If the agent was not trained by self-play, or the game has no opponents.
        """
        return measure_exploitability(self._run, total_timesteps)

    def replay(
        self,
        video: PathLike | None = None,
        seed: int | None = None,
        *,
        network: bool = False,
        player: Any = None,
        opponent: Any = None,
        search_depth: int | None = None,
        cell: Sequence[int] | None = None,
    ) -> float:
        """Show one episode in a window or a notebook, or write it to a video.

        Args:
            video: The path of a .gif or .mp4 file, or None to show the episode.
            seed: The episode's seed. By default it is the first that `evaluate` uses.
            network: Whether the video also shows the activations of the network's nodes.
            player: The player whose return and network are shown. A champion with several roles
                plays all of them, unless there is an `opponent`.
            opponent: As for `evaluate`.
            search_depth: As for `evaluate`.
            cell: The archive cell whose elite plays instead of the champion; by default, in the
                episode that it was scored on.

        Returns:
            The episode's return.

        Raises:
            NeatGymError: If the env cannot render, there is no display, or `cell` has no elite.
        """
        from neat_gym.plots.replay import replay_episode

        policy = self._run.policy
        if cell is not None:
            archive = self.archive
            if archive is None:
                raise NeatGymError(
                    'This agent has no archive. Train with selection="map-elites", or resume such '
                    "a run."
                )
            policy = archive[cell].saved_champion().policy
            if seed is None:
                seed = archive.seed
        with self._run.use_runner() as runner:
            runner = bind_match_setup(runner, policy, opponent, search_depth)
            policy, role_runner = select_role(runner, policy, player, against_itself=True)
            seed = self._resolve_episode_seed(seed)
            return replay_episode(policy, role_runner, seed, video=video, show_network=network)

    def explain(
        self, episodes: int | None = None, *, player: Any = None, progress_bar: bool = False
    ) -> Explanation:
        """Measure the effect of each observed value, and write a small champion's formula.

        Args:
            episodes: The episodes for each value. By default they take about 300,000 steps in all.
            player: As for `evaluate`.
            progress_bar: Whether to print progress to standard error.

        Returns:
            The importances, ranges and responses, with `formula` and `plot`.

        Raises:
            NeatGymError: If the champion has filters, scores positions or is a mixed strategy.
        """
        explanation = explain_champion(self._run, episodes, player, _create_reporter(progress_bar))
        self._run.get_cached_results(self._run.policy)["explanation"] = explanation
        return explanation

    def prune(
        self,
        tolerance: float = 0.05,
        total_timesteps: int | Literal["auto"] = "auto",
        *,
        progress_bar: bool = False,
    ) -> Self:
        """Search for the smallest champion that keeps the score. This agent is unchanged.

        Args:
            tolerance: The fraction of the champion's gain over random play that may be lost.
            total_timesteps: The approximate number of env steps. "auto" is twice those of
                training, or five times for the learner's champion, and at least 200,000.
            progress_bar: Whether to print progress to standard error.

        Returns:
            A new agent, as if it had been loaded. Its `pareto_front` has the other sizes.

        Raises:
            NeatGymError: If an argument is invalid, or the champion has filters or plays a game.
        """
        run = self._run
        result = prune_champion(run, tolerance, total_timesteps, _create_reporter(progress_bar))
        points = [_create_pareto_point(run, item, result.step_count) for item in result.policies]
        selected = points[result.policies.index(result.selected)]
        evaluation = result.selected.evaluation
        score_name = "Fitness" if evaluation.fitnesses else "Return"
        if evaluation.is_repeated:
            score_name += f" in the only episode of {evaluation.measured_on}, which the search used"
        else:
            score_name += f" on new episodes of {evaluation.measured_on}"
        agent = self._from_run(create_run_with_envs_of(run, selected.saved_champion()))
        agent.pareto_front = ParetoFront(points, selected, score_name, run.config.fitness_sign)
        return agent

    # Files and figures

    def save(self, path: PathLike, score: Evaluation | None = None) -> None:
        """Write the champion to one JSON file.

        Args:
            path: The file to write.
            score: A result of `evaluate` to record in the file.

        Raises:
            NeatGymError: If the file cannot be written.
        """
        save_champion(path, self._run.create_saved_champion(score))

    def saved_champion(self) -> SavedChampion:
        """Get the champion as `save` would write it.

        Returns:
            Its policy, env name, settings and provenance.
        """
        return self._run.create_saved_champion()

    def export(self, path: PathLike, *, player: Any = None) -> None:
        """Write the champion's `predict` as standalone code.

        Args:
            path: A file that ends in .py (plain Python), .onnx or .h (a C header).
            player: In a game with several roles, the name of the player to export.

        Raises:
            NeatGymError: If the suffix is unknown, or the format cannot express the champion.
        """
        policy = self._get_role_policy(player)
        # The score of a mixture, or of several roles, is not that of the exported member.
        score = "" if self._run.policy.members else describe_known_score(self._run)
        description = PolicyDescription.from_env_name(policy, self.saved_champion().env, score)
        export_policy(description, path)

    def plot(self, show: bool = True) -> Figure:
        """Plot fitness and species over the generations.

        Args:
            show: Whether to open a window, if there is a display.

        Returns:
            The Matplotlib figure.
        """
        from neat_gym.plots.overview import Overview

        overview = Overview(self._run.env.name.label, get_plotted_target(self._run), self.config)
        overview.draw(self.history, self.archive)
        if show:
            overview.show()
        return overview.figure

    def plot_filters(self) -> Figure:
        """Plot where each of the champion's filters attends, over a frame of an episode.

        Returns:
            The Matplotlib figure.

        Raises:
            NeatGymError: If the champion has no convolutional filters.
        """
        return plot_champion_filters(self._run).figure

    def report(
        self,
        path: PathLike | None = None,
        score: Evaluation | None = None,
        options: Sequence[str] = (),
    ) -> Report:
        """Create one HTML page about the run, with its timeline, champions, replays and settings.

        It also has any `pareto_front`, and the result of the last `explain` of this champion.

        Args:
            path: The file to write, if any.
            score: A result of `evaluate` to show.
            options: Command-line options to add to the command that reproduces the run.

        Returns:
            The page, which a notebook displays.

        Raises:
            NeatGymError: If the file cannot be written.
        """
        analyses = {
            "Pruning": self.pareto_front,
            "Explanation": self._run.get_cached_results(self._run.policy).get("explanation"),
        }
        report = create_report(self._run, score, options, analyses)
        if path is not None:
            write_atomically(path, report.render_html())
        return report

    def shortfall(self, score: Evaluation) -> str:
        """Explain why the run ended without reaching its target, and whether memory would help.

        Args:
            score: A result of `evaluate`, on the held-out env if there is one.

        Returns:
            The explanation, or "" if there is none, or the run was solved or stopped by the user.
        """
        return explain_shortfall(self._run, score)

    # Copying

    def __getstate__(self) -> dict[str, Any]:
        run = copy(self._run)
        run.assemble = assemble_trainer  # `__setstate__` binds the copy's own method.
        return vars(self) | {"_run": run, "_predictor_policy": None, "_predictors": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._attach_run(self._run)

    def __copy__(self) -> Self:
        """Fork the run, but share a subclass's attributes and an env that cannot be recreated."""
        duplicate = type(self).__new__(type(self))
        state = self.__getstate__()
        duplicate.__setstate__(state | {"_run": state["_run"].fork()})
        for copied_env, env in zip(duplicate._run.envs, self._run.envs, strict=True):
            if copied_env.source is None and env.source is not None:
                copied_env.attach_env(env.source.env, None)
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = type(self).__new__(type(self))
        memo[id(self)] = duplicate
        state = self.__getstate__()
        run = state.pop("_run").fork()
        duplicate.__setstate__(deepcopy(state, memo) | {"_run": run})
        return duplicate

    # Internals

    @classmethod
    def _from_run(cls, run: Run) -> Self:
        agent = cls.__new__(cls)
        agent._attach_run(run)
        return agent

    def _attach_run(self, run: Run) -> None:
        run.assemble = self.assemble
        self._run = run
        self._predictor_policy = None
        self._predictors = {}

    def _create_callback(
        self, user_callbacks: Sequence[Callback], progress_bar: bool, live: bool
    ) -> Callback:
        """Return all callbacks of one call to `learn`. The run is saved first."""
        run = self._run
        callbacks: list[Callback] = []
        if run.directory is not None:
            callbacks.append(RunDirectoryCallback(run, run.directory))
        if progress_bar:
            from neat_gym.training.callbacks.progress import ProgressCallback

            callbacks.append(ProgressCallback(run))
        if live:
            callbacks.append(
                LiveFigureCallback(
                    config=run.config,
                    history=run.history,
                    get_archive=run.create_archive,
                    title=run.env.name.label,
                    target=get_plotted_target(run),
                )
            )
        if run.directory is not None:
            render = partial(render_figures, run)
            callbacks.append(FigureFilesCallback(run.directory, render, _PERIODIC_FIGURES))
            callbacks.append(ReportCallback(run.directory, partial(create_directory_report, run)))
        return CallbackList([*callbacks, *user_callbacks])

    def _create_predictor(self, player: Any, deterministic: bool) -> Predictor | MixturePredictor:
        policy = self._get_role_policy(player)
        source = self._run.env.source
        action_space = source.env.action_space if source and not self._run.policy.players else None
        if policy.members and not deterministic:
            return MixturePredictor(policy, action_space)
        return Predictor(policy, action_space)

    def _get_role_policy(self, player: Any) -> Policy:
        policy = self._run.policy
        if player is None and policy.players:
            raise NeatGymError(
                f"This champion has several roles. Name the player: {', '.join(policy.players)}."
            )
        return policy.get_role_policy(player)

    def _resolve_episode_seed(self, seed: int | None) -> int:
        if seed is None:
            return self._run.evaluation_seed
        return validate_integer("seed", seed, minimum=0)


def _copy_network(policy: Policy) -> Network:
    return Network.from_genome(policy.genome).copy()


def _create_pareto_point(run: Run, pruned: PrunedPolicy, step_count: int) -> ParetoPoint:
    champion = run.create_saved_champion(pruned.evaluation)
    provenance = msgspec.structs.replace(
        champion.provenance, timesteps=run.usage.timesteps + step_count
    )
    score = pruned.evaluation.as_judged()
    return ParetoPoint(
        links=pruned.policy.genome.complexity()[1],
        score=score.mean,
        standard_error=score.standard_error,
        method=pruned.method,
        network=_copy_network(pruned.policy),
        champion=replace(champion, policy=pruned.policy, provenance=provenance),
    )


def _create_reporter(is_enabled: bool) -> Callable[[str], object]:
    """Return a function that prints a line of progress, or ignores it."""
    return partial(print, file=sys.stderr, flush=True) if is_enabled else lambda _: None


def _drop_none_values(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}
