"""Novelty search (Lehman and Stanley, 2011): score genomes by how unusual their behaviour is."""

import numpy as np

from neat_gym.evolution.outliers import MAX_MAGNITUDE, find_inliers

NEIGHBOUR_COUNT = 15
MAX_ARCHIVE_SIZE = 5000


def compute_novelty(behaviours: np.ndarray, archive: np.ndarray, standardize: bool) -> np.ndarray:
    """Return each behaviour's mean distance to its nearest neighbours, or NaN if it is not finite.

    Args:
        behaviours: This generation's behaviours, of shape (genomes, dimensions).
        archive: Behaviours of earlier generations, which count as neighbours too.
        standardize: Whether to divide each dimension by its standard deviation first.
    """
    from scipy.spatial import KDTree  # It is slow to import.

    is_finite = np.isfinite(behaviours).all(axis=1)
    finite_count = int(is_finite.sum())
    novelty = np.full(len(behaviours), np.nan)
    if not finite_count:
        return novelty
    points = np.concatenate([behaviours[is_finite], archive]).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    if standardize:
        points = _standardize_axes(points)
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    query_count = min(NEIGHBOUR_COUNT + 1, len(points))  # A point's nearest neighbour is itself.
    distances, _ = tree.query(points[:finite_count], range(1, query_count + 1))
    novelty[is_finite] = distances.mean(axis=1)
    return novelty


def update_novelty_archive(
    archive: np.ndarray, behaviours: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Append the finite `behaviours`, and subsample the result if it passes `MAX_ARCHIVE_SIZE`."""
    archive = np.concatenate([archive, behaviours[np.isfinite(behaviours).all(axis=1)]])
    if len(archive) <= MAX_ARCHIVE_SIZE:
        return archive
    return rng.choice(archive, MAX_ARCHIVE_SIZE // 2, replace=False)


def _standardize_axes(points: np.ndarray) -> np.ndarray:
    """Divide each axis by the standard deviation of its inliers, which an outlier cannot raise."""
    stds = np.array([values[find_inliers(values, reference=values)].std() for values in points.T])
    return (points / np.where(stds > 0, stds, 1)).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
