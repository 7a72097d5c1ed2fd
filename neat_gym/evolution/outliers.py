"""Detecting outliers among the values of one behaviour axis."""

import numpy as np

FENCE_WIDTH = 3.0
"""Distance from a quartile to its fence, in interquartile ranges."""
MAX_MAGNITUDE = 1e100
"""Larger values are clipped before arithmetic, so that squared distances cannot overflow."""


def find_inliers(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return a mask of the `values` within Tukey's outer fences of `reference`.

    The quartiles are those of the distinct values, so a repeated placeholder such as 9999 counts
    once, and a value that most genomes share does not make all others outliers.
    """
    distinct = np.unique(reference.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE))
    # Rounding the quartiles inward keeps one outlier from being a quartile of a small sample.
    tail_count = min((len(distinct) + 2) // 4, (len(distinct) - 1) // 2)
    lower_quartile = distinct[tail_count]
    upper_quartile = distinct[-1 - tail_count]
    interquartile_range = upper_quartile - lower_quartile
    if len(distinct) == 3:  # Both quartiles are the median.
        interquartile_range = np.diff(distinct).min()
    clipped = values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    margin = FENCE_WIDTH * interquartile_range
    return (clipped >= lower_quartile - margin) & (clipped <= upper_quartile + margin)
