"""Selection rules: the fitness that breeding uses, and the candidates for champion.

A `ChampionSelector` (`champion.py`) then compares those candidates with the champion.
`evolution/selection.py` implements the setting `selection`.
"""

from dataclasses import dataclass

import numpy as np

from neat_gym.config import Config
from neat_gym.evolution.generation import EvolutionState
from neat_gym.evolution.ranking import Ranking
from neat_gym.evolution.speciation.stagnation import find_leading_species
from neat_gym.evolution.weights import create_mean_genome
from neat_gym.fitness.context import Context
from neat_gym.fitness.scores import Scores
from neat_gym.nn.genomes import Genomes


@dataclass(frozen=True)
class Selection:
    """The default rule, which breeds by the evaluator's fitness.

    Attributes:
        rotates_ties: Whether a genome that ties with the elite is nominated instead of it. In a
            deterministic env, an elite with a perfect score is never displaced, although that
            score may hold only on the twin.
    """

    rotates_ties: bool = False

    def fitness(self, scores: Scores, context: Context) -> np.ndarray:
        """Compute the fitness that breeding uses. Only its ranks matter.

        Args:
            scores: The evaluator's results for `context.generation`.
            context: The run's state in this generation.

        Returns:
            One value per genome. Genomes with higher values get more offspring.
        """
        return scores.fitness

    def select_candidates(
        self,
        parents: EvolutionState,
        offspring: EvolutionState,
        scores: Scores,
        champion_score: float,
        config: Config,
    ) -> list[Genomes]:
        """Nominate the best genome and, as its score is noisy, the mean of the leading species.

        Args:
            parents: The generation that was evaluated.
            offspring: The next generation. Its species list the members of `parents`, best first.
            scores: The evaluator's results for `parents`.
            champion_score: The current champion's mean return, or -inf.
            config: The run's settings.

        Returns:
            Single genomes, the most promising first.
        """
        members = offspring.species[0].members
        leading_species = find_leading_species(offspring.species, offspring.index, config)
        mean_genome = create_mean_genome(leading_species, config)
        if scores.tuner and scores.tuned_genomes:
            return [scores.tuned_genomes.take(members[:1]), scores.tuner(mean_genome)]

        fittest_index = members[0]
        is_tied = len(members) > 1 and scores.fitness[members[1]] == scores.fitness[0]
        if self.rotates_ties and fittest_index == 0 and is_tied:
            fittest_index = members[1]
        indices = [fittest_index]

        # Shaped fitness may pass over the genome with the best true return.
        best_return_index = Ranking.from_fitness(scores.returns).order[0]
        return_to_exceed = max(scores.returns[fittest_index], champion_score)
        if scores.is_shaped and scores.returns[best_return_index] > return_to_exceed:
            indices.insert(0, best_return_index)
        return [*(parents.genomes.copy_genome(index) for index in indices), mean_genome]


class BestReturnSelection(Selection):
    """Nominates the best return, for a population that is bred for diversity."""

    def select_candidates(
        self,
        parents: EvolutionState,
        offspring: EvolutionState,
        scores: Scores,
        champion_score: float,
        config: Config,
    ) -> list[Genomes]:
        return [parents.genomes.take(Ranking.from_fitness(scores.returns).order[:1])]
