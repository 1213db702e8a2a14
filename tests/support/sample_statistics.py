"""Statistical assertions on random samples."""

import math

import numpy as np
from scipy import stats

MIN_P_VALUE = 1e-3
MAX_STANDARD_ERRORS = 4


def assert_distributed(samples, distribution):
    """Assert that a Kolmogorov-Smirnov test does not reject `distribution` for `samples`."""
    assert stats.kstest(np.ravel(samples), distribution.cdf).pvalue > MIN_P_VALUE


def assert_uniform(samples, expected_values):
    """Assert that `samples` take exactly `expected_values`, and pass a chi-squared test of uniformity."""
    values, counts = np.unique(samples, return_counts=True)
    assert values.tolist() == list(expected_values)
    assert stats.chisquare(counts).pvalue > MIN_P_VALUE


def assert_uncorrelated(*samples):
    """Assert that each pairwise correlation of `samples` is within `MAX_STANDARD_ERRORS` of zero."""
    rows = np.array([np.ravel(sample) for sample in samples], float)
    correlations = np.corrcoef(rows) - np.eye(len(rows))
    assert np.abs(correlations).max() < MAX_STANDARD_ERRORS / math.sqrt(rows.shape[1])
