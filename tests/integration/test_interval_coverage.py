"""A Monte Carlo check of the coverage of a comparison's confidence intervals."""

from typing import NamedTuple

import numpy as np
import pytest

from flockwise.reporting.intervals import compute_difference_interval, compute_mean_interval

TRIAL_COUNT = 1000  # the standard error of the coverage is 0.7 percentage points
EPISODE_COUNT = 200
LOG_NORMAL_SIGMA = 0.75  # the skewness is 3.3


class NoiseModel(NamedTuple):
    """The standard deviation of each random effect, and whether the last two are log-normal."""

    seed_std: float
    episode_std: float
    residual_std: float = 0.3
    is_skewed: bool = False


NOISE_MODELS = {
    "seed_dominated": NoiseModel(1.0, 0.5),
    "episode_dominated": NoiseModel(0.01, 1.0),
    "mixed": NoiseModel(0.2, 1.0),
    "skewed": NoiseModel(0.03, 1.0, is_skewed=True),
}


def sample_costs(rng, seed_counts, noise):
    """Return costs [seeds, episodes] with a true mean of 0, for each of `seed_counts`."""

    def sample_effects(*shape):
        values = rng.normal(size=shape)
        if noise.is_skewed:
            return np.exp(LOG_NORMAL_SIGMA * values) - np.exp(LOG_NORMAL_SIGMA**2 / 2)
        return values

    shared_effects = 3 * sample_effects(EPISODE_COUNT)
    costs = []
    for index, seed_count in enumerate(seed_counts):
        # Part of an episode's effect depends on the recipe, so pairing does not cancel all of it.
        episodes = noise.episode_std * (shared_effects + sample_effects(EPISODE_COUNT) / (1 + index)) / 3
        seeds = noise.seed_std * rng.normal(size=(seed_count, 1))
        costs.append(seeds + episodes + noise.residual_std * sample_effects(seed_count, EPISODE_COUNT))
    return costs


@pytest.mark.parametrize(
    ("seed_counts", "noise_name"),
    [
        ((2, 2), "seed_dominated"),
        ((2, 2), "episode_dominated"),
        ((2, 2), "mixed"),
        ((2, 10), "seed_dominated"),
        ((3, 3), "skewed"),
        ((10, 10), "mixed"),
    ],
    ids=str,
)
def test_intervals_have_95_percent_coverage(seed_counts, noise_name):
    rng = np.random.default_rng(0)
    mean_hits = difference_hits = 0
    for _ in range(TRIAL_COUNT):
        first, second = sample_costs(rng, seed_counts, NOISE_MODELS[noise_name])
        mean_hits += abs(first.mean()) <= compute_mean_interval(first)
        difference_hits += abs(first.mean() - second.mean()) <= compute_difference_interval(first, second)
    # With two seeds, no interval is exact for every ratio of seed variance to episode variance.
    low, high = (0.92, 0.99) if 2 in seed_counts else (0.93, 0.98)
    assert low <= mean_hits / TRIAL_COUNT <= high
    assert low <= difference_hits / TRIAL_COUNT <= high
