"""Confidence intervals over training seeds and episodes."""

import numpy as np
import pytest
from scipy import stats

from flockwise.reporting.intervals import compute_difference_interval, compute_mean_interval


def test_interval_with_one_random_factor_matches_students_t():
    values = np.array([1.0, 2.0, 4.0, 8.0])
    episode_effects = np.array([[0.0, 50.0, 7.0, 20.0]])
    expected = pytest.approx(stats.t.ppf(0.975, 3) * stats.sem(values))
    assert compute_mean_interval(values[None]) == expected
    assert compute_mean_interval(np.tile(values[:, None], 9)) == expected
    assert compute_difference_interval(values + episode_effects, episode_effects) == expected
    assert compute_difference_interval(episode_effects, values[:, None] + episode_effects) == expected


def test_interval_is_nan_for_constant_samples_or_one_episode():
    assert np.isnan(compute_mean_interval(np.ones((2, 3))))
    assert np.isnan(compute_mean_interval(np.array([[1.0], [2.0], [4.0]])))
