"""A population's report."""

from typing import TYPE_CHECKING

from neat_gym.config import Config
from neat_gym.storage.recipe import Recipe, encode_recipe
from neat_gym.training.figures import render_population_figures
from neat_gym.training.population_state import PopulationState

if TYPE_CHECKING:
    from neat_gym.page.document import Report


def create_population_report(state: PopulationState, is_final: bool) -> Report:
    """Return the page of `state`. Only a final one has the figure of any archive."""
    from neat_gym.page.document import Report
    from neat_gym.page.networks import ShownChampion, describe_champions
    from neat_gym.page.timeline import describe_timeline

    best_fitness = state.fitness_sign * state.best_fitness
    champions = []
    if state.best:
        generations = (row.generation for row in state.history if row.best == best_fitness)
        generation = next(generations, len(state.history) + 1)  # That one may be unfinished.
        champions.append(ShownChampion(generation, best_fitness, state.best))
    images = render_population_figures(state, ["archive"]) if is_final else {}
    recipe = Recipe(seed=state.generation.seed, config=Config(**state.settings))
    return Report(
        title="Population",
        result={"Best fitness": f"{best_fitness:.6g}", "Generations": f"{len(state.history):,}"},
        timeline=describe_timeline(state.history, target=None, is_return=False),
        champions=describe_champions(champions, labels={}),
        images={name.capitalize(): content for name, content in images.items()},
        listings={"Settings": encode_recipe(recipe).decode()},
    )
