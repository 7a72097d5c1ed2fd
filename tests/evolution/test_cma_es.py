import numpy as np
import pytest

from neat_gym.evolution.cma_es import MAX_COVARIANCE_SIZE, SearchDistribution
from neat_gym.nn.genomes import GENE


def create_genes(innovation_ids, weight=0.0):
    genes = np.zeros(len(innovation_ids), GENE)
    genes["innovation"] = innovation_ids
    genes["weight"] = weight
    return genes


def run_cma_es(objective, *, size, generations, sample_count=14, use_weight_decay=False):
    distribution = SearchDistribution.from_genes(create_genes(range(size)), np.full(size, 0.3))
    rng = np.random.default_rng(0)
    for _ in range(generations):
        noise, weights = distribution.sample_weights(sample_count, rng)
        distribution = distribution.update_parameters(
            noise, objective(weights), use_weight_decay=use_weight_decay
        )
    return distribution


def test_converges_on_a_rotated_ellipsoid():
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(6, 6)))[0]
    transform = rotation * np.logspace(0, 2, 6)
    distribution = run_cma_es(
        lambda weights: -(((weights - 1) @ transform) ** 2).sum(axis=1), size=6, generations=250
    )
    assert distribution.mean == pytest.approx(np.ones(6), abs=1e-3)


def test_converges_without_a_covariance_on_many_genes():
    distribution = run_cma_es(
        lambda weights: -((weights - 1) ** 2).sum(axis=1),
        size=MAX_COVARIANCE_SIZE + 100,
        generations=500,
        sample_count=24,
    )
    assert distribution.covariance_factor is None
    assert abs(distribution.mean - 1).max() < 0.1


def test_random_fitness_does_not_collapse_the_step_size():
    rng = np.random.default_rng(2)
    distribution = run_cma_es(lambda weights: rng.random(len(weights)), size=30, generations=100)
    assert distribution.mean_sigma > 0.05


def test_constant_fitness_does_not_move_the_mean():
    distribution = run_cma_es(lambda weights: np.zeros(len(weights)), size=4, generations=5)
    assert not distribution.mean.any()


def test_reindexing_keeps_the_parameters_of_known_genes():
    old = run_cma_es(lambda weights: weights @ [1, -2, 3, 4], size=4, generations=5)
    new = old.reindex_genes(create_genes([1, 3, 9], weight=7))
    assert new.mean.tolist() == [old.mean[1], old.mean[3], 7]
    assert new.sigma.tolist() == [old.sigma[1], old.sigma[3], old.mean_sigma]
    assert new.covariance_factor[0, 1] == old.covariance_factor[1, 3] != 0
    assert new.covariance_factor[2].tolist() == [0, 0, 1]


def test_weight_decay_bounds_the_mean_on_a_scale_invariant_objective():
    def compute_alignment(weights):
        return weights.sum(axis=1) / np.linalg.norm(weights, axis=1)

    mean = run_cma_es(compute_alignment, size=30, generations=400, use_weight_decay=True).mean
    assert 0 < mean.min() < mean.max() < 5
