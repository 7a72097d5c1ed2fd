from dataclasses import replace

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

from neat_gym import Config
from neat_gym.evolution.breeding import allocate_offspring
from neat_gym.evolution.ranking import Ranking
from neat_gym.evolution.records import record_species
from neat_gym.evolution.speciation import ScoredPopulation, compute_distances, drop_stagnant_species
from neat_gym.evolution.speciation.assignment import assign_species

CONFIG = Config(excess_coefficient=1.3, disjoint_coefficient=0.7, weight_coefficient=2)


def create_population(genomes, fitness, *, generation_number=1, parents=None):
    return ScoredPopulation(
        generation_number=generation_number,
        genomes=genomes,
        fitter_parents=np.full(len(genomes), -1) if parents is None else np.array(parents),
        ranking=Ranking.from_fitness(np.array(fitness, float)),
    )


def create_collinear_genomes(coordinates):
    """Return genomes whose distance under `CONFIG` is twice the difference of `coordinates`."""
    genomes, _ = reference.create_initial_genomes(len(coordinates), n_inputs=1, n_outputs=1)
    genomes.genes["weight"] = np.repeat(coordinates, 2)
    return genomes


def create_assignment(population, old_species=(), threshold=3):
    return assign_species(
        population,
        old_species,
        next_species_id=len(old_species),
        threshold=threshold,
        config=CONFIG,
    )


def count_offspring(coordinates, fitness):
    population = create_population(create_collinear_genomes(coordinates), fitness)
    species_list = create_assignment(population).species
    return allocate_offspring(species_list, population, total=60, config=Config(youth=0)).tolist()


@given(st.integers(0, 1000))
def test_distance_matches_the_reference_implementation(seed):
    genomes, _ = reference.create_mutated_genomes(8, seed, rounds=8)
    expected = [
        reference.compute_distance(genomes.get_genes(index), genomes.get_genes(0), CONFIG)
        for index in range(8)
    ]
    distances = compute_distances(genomes, np.arange(8), genomes.take([0]), CONFIG)
    assert distances == pytest.approx(expected, 1e-5)


@given(st.integers(0, 1000), st.floats(0.5, 20))
def test_assignment_matches_the_reference_implementation(seed, threshold):
    genomes, mutator = reference.create_mutated_genomes(24, seed, rounds=4)
    old_population = create_population(genomes.take(range(8)), np.arange(8))
    old_species = create_assignment(old_population, threshold=threshold).species
    new_genomes = genomes.take(range(8, 24))
    fitness = mutator.rng.random(16)
    new_population = create_population(new_genomes, fitness, generation_number=2)
    new_species = create_assignment(new_population, old_species, threshold).species

    representatives = [species.representative.genes for species in old_species]
    expected_ids = reference.assign_species(new_genomes, representatives, threshold, CONFIG)
    memberships = [(index, species.id) for species in new_species for index in species.members]
    assert sorted(memberships) == list(enumerate(expected_ids))
    for species in new_species:
        assert species.birth_generation == (1 if species.id < len(old_species) else 2)
        best_index = max(species.members, key=fitness.__getitem__)
        assert np.array_equal(species.representative.genes, new_genomes.get_genes(best_index))


def test_species_records_count_migration():
    old_population = create_population(create_collinear_genomes([0, 0, 10, 20]), [1, 2, 3, 4])
    scores = np.array([1.0, 2, 3, 5, 4])
    population = create_population(
        create_collinear_genomes([0, 10, 30, 30.5, 10]),
        scores,
        generation_number=2,
        parents=[0, 1, 1, 2, 2],
    )
    assignment = create_assignment(population, create_assignment(old_population).species)
    records = record_species(assignment, scores, generation_number=2)
    assert [(row.id, row.parent, row.born, row.size, row.best, row.mean) for row in records] == [
        (0, None, 1, 1, 1, 1),
        (1, None, 1, 2, 4, 3),
        (3, 0, 2, 2, 5, 4),
    ]
    assert [(row.stayed, row.joined, row.moved, row.split_off) for row in records] == [
        (1, 0, 1, 1),
        (1, 1, 0, 1),
        (0, 2, 0, 0),
    ]


@pytest.mark.parametrize(("scale", "offset"), [(1, -1000), (1 / 1024, 0)])
def test_offspring_counts_are_invariant_to_shifting_and_scaling_fitness(scale, offset):
    coordinates = [0, 0, 10, 10, 20, 20]
    fitness = np.array([1.0, 2, 3, 4, 5, 9])
    counts = count_offspring(coordinates, fitness)
    assert count_offspring(coordinates, scale * fitness + offset) == counts
    assert counts == sorted(set(counts))


@pytest.mark.parametrize("score", [-5, 0, 5])
def test_offspring_count_does_not_depend_on_species_size(score):
    assert count_offspring([0, 0, 0, 0, 0, 10], [score] * 6) == [30, 30]


def test_stagnation_exempts_the_young_the_best_and_the_leading_species():
    population = create_population(
        create_collinear_genomes([0, 10, 20, 30, 40]), [1, 2, 3, 4, 0], generation_number=50
    )
    stagnant, young, improving, best, leading = (
        replace(species, birth_generation=0, generations_since_improvement=50, smoothed_median=0)
        for species in create_assignment(population).species
    )
    young = replace(young, birth_generation=45, generations_since_improvement=5, smoothed_median=9)
    improving = replace(improving, generations_since_improvement=1)
    leading = replace(leading, smoothed_median=1)
    survivors = drop_stagnant_species(
        [stagnant, young, improving, best, leading], population, Config(stagnation=3, youth=10)
    )
    assert survivors == [young, improving, best, leading]
