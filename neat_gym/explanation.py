"""`Explanation`: the effects of a champion's inputs, and its formula."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from neat_gym.errors import NeatGymError, validate_integer
from neat_gym.policy.flat_actor import FlatActor
from neat_gym.policy.policy import ACTOR_CLASSES
from neat_gym.policy.spaces import Choices
from neat_gym.rollout.description import describe_env
from neat_gym.rollout.evaluation import format_mean
from neat_gym.rollout.roles import select_role
from neat_gym.storage.export.description import PolicyDescription
from neat_gym.storage.export.equations import Equations
from neat_gym.storage.export.formulas import format_latex_formula, format_text_formula
from neat_gym.training import input_effects
from neat_gym.training.input_effects import Response
from neat_gym.training.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The result of `NeatAgent.explain`. Its dicts are by the name of an observed value.

    Attributes:
        importances: The return that is lost while the value is held at its mean, largest first.
        standard_errors: The standard error of each importance, or None with one episode.
        ranges: The lowest and the highest value in the champion's episodes.
        responses: Pairs of `values` across that range, and the mean `actions` at each.
        action_names: The columns of those actions: continuous values, and options' frequencies.
        formula: For a network of up to 150 links without one-hot inputs, its equations in the env's
            raw units, and otherwise None.
        latex: The same equations in LaTeX.
        table: If all observed values and the action are discrete, the action in each visited state.
        measured_on: The number of episodes behind each importance, and their env.
        score_name: The unit of the importances: "return", or "fitness" with such a function.
    """

    importances: dict[str, float]
    standard_errors: dict[str, float | None]
    ranges: dict[str, tuple[float, float]]
    responses: dict[str, Response]
    action_names: list[str]
    formula: str | None
    latex: str | None
    table: dict[tuple[int, ...], str] | None
    measured_on: str
    score_name: str
    grid_shape: tuple[int, int] | None = field(default=None, kw_only=True)

    def __str__(self) -> str:
        width = max(map(len, self.importances), default=0)
        lines = [
            f"The {self.score_name} that is lost while a value is held at its mean, over "
            f"{self.measured_on}:"
        ]
        for name, importance in self.importances.items():
            low, high = self.ranges[name]
            loss = format_mean(float(f"{importance:.4g}"), self.standard_errors[name])
            lines.append(f"  {name:{width}}  {loss}; seen from {low:.4g} to {high:.4g}")
        if self.formula:
            lines += ["", self.formula]
        if self.table:
            lines += ["", "The action in each state that was visited:"]
            lines += [
                f"  {', '.join(map(str, state))}: {action}" for state, action in self.table.items()
            ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Explanation of {len(self.importances)} observed values, over {self.measured_on}>"

    def plot(self) -> Figure:
        """Plot the importances, and the responses to the most important values, or else the table.

        Returns:
            The Matplotlib figure.
        """
        from neat_gym.plots.explanations import plot_explanation

        return plot_explanation(self)


def explain_champion(
    run: Run, episodes: int | None, player: Any, report: Callable[[str], object]
) -> Explanation:
    """Measure the champion of `run`, or its role for `player`, on the reference env."""
    if episodes is not None:
        episodes = validate_integer("episodes", episodes, minimum=1)
    with run.use_runner() as runner:
        policy, runner = select_role(runner, run.policy, player)
        if ACTOR_CLASSES[policy.spec.architecture] is not FlatActor or policy.members:
            raise NeatGymError(
                "explain needs one network that reads the observation directly. For filters, use "
                "plot_filters. For a game's positions or a mixed strategy, use verdict and mixture."
            )
        description = PolicyDescription.from_env_name(policy, run.env.name)
        values = input_effects.list_observed_values(description)
        trajectories = input_effects.record_episodes(policy, runner, run.evaluation_seed)
        observations = np.concatenate([trajectory.observations[:-1] for trajectory in trajectories])
        action_masks = np.concatenate([trajectory.action_masks[:-1] for trajectory in trajectories])
        episodes = episodes or input_effects.choose_episode_count(trajectories, len(values))
        effects = input_effects.measure_importances(
            policy,
            runner,
            values,
            means=observations.mean(axis=0, dtype=float),
            seeds=range(run.evaluation_seed, run.evaluation_seed + episodes),
            report=report,
        )
        measured_on = f"{episodes:,} episodes of {describe_env(runner)}"
        score_name = "fitness" if runner.fitness else "return"
        grid_shape = None
        if values[0].first_option == 0:
            grid_shape = _find_grid_shape(runner.source.env.unwrapped, policy.genome.n_inputs)

    names = sorted(effects, key=lambda name: -effects[name][0])
    responses = {
        value.name: input_effects.measure_response(policy, observations, action_masks, value)
        for value in values
    }
    action_names = list(map(description.get_output_name, range(description.output_count)))
    table = None
    is_discrete = isinstance(policy.spec.action_space, Choices) and len(policy.spec.heads) == 1
    if (
        is_discrete
        and not policy.is_stateful
        and all(value.first_option is not None for value in values)
    ):
        indices = input_effects.tabulate_actions(trajectories, values)
        table = {state: action_names[index] for state, index in indices.items()}
    equations = Equations.from_description(description)
    return Explanation(
        importances={name: effects[name][0] for name in names},
        standard_errors={name: effects[name][1] for name in names},
        ranges={name: tuple(responses[name].values[[0, -1]].tolist()) for name in names},
        responses=responses,
        action_names=action_names,
        formula=format_text_formula(description, equations) if equations else None,
        latex=format_latex_formula(description, equations) if equations else None,
        table=table,
        measured_on=measured_on,
        score_name=score_name,
        grid_shape=grid_shape,
    )


def _find_grid_shape(env: object, state_count: int) -> tuple[int, int] | None:
    """Return the rows and columns of a grid world that declares them as Gymnasium's do."""
    shape = getattr(getattr(env, "desc", env), "shape", None)
    is_grid = isinstance(shape, tuple) and len(shape) == 2 and math.prod(shape) == state_count
    return shape if is_grid else None
