"""95% confidence intervals for samples [seeds, episodes], where all training seeds share the episodes.

The model is a crossed design with two random factors:

    sample[s, e] = mean + seed[s] + episode[e] + residual[s, e]

The variance of the per-episode means includes the episode and residual components of the error. The seed
component comes from a two-way analysis of variance. With one seed it cannot be estimated, and is omitted.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from flockwise.simulation.metrics import QUANTILE, are_repeats

type Samples = NDArray[np.float64]


class _VarianceComponent(NamedTuple):
    """One factor's estimated contribution to the variance of a mean."""

    variance: float
    degrees_of_freedom: int


def compute_mean_interval(samples: Samples) -> float:
    """Return the half-width for the mean of `samples` [seeds, episodes].

    It is NaN if there is only one episode, or all samples are equal.
    """
    return _compute_half_width(samples.mean(0), [samples])


def compute_difference_interval(first: Samples, second: Samples) -> float:
    """Return the half-width for the difference of the means of `first` and `second`, both [seeds, episodes].

    They share their episodes, but their seeds are independent and may differ in number. The result is NaN if
    there is only one episode, or both arrays are constant.
    """
    return _compute_half_width(first.mean(0) - second.mean(0), [first, second])


def compute_fraction_interval(fractions: Samples) -> float:
    """Return the half-width for the mean of `fractions` [seeds, episodes], over distinct episodes.

    Equal values, such as success in every episode, have no variance to estimate. The exact binomial
    (Clopper-Pearson) bound on the probability of an episode with another value applies instead.
    """
    episode_count = fractions.shape[1]
    if episode_count > 1 and are_repeats(fractions.ravel()):
        return float(1 - (1 - QUANTILE) ** (1 / episode_count))
    return compute_mean_interval(fractions)


def estimate_weighted_mean(values: Samples, weights: Samples) -> tuple[float, float]:
    """Return the weighted mean of `values` [seeds, episodes], and its half-width by the delta method.

    Values of zero weight may be NaN. The mean is NaN if all `weights` are zero, and the half-width is NaN
    unless at least two episodes have a positive weight.
    """
    if not weights.any():
        return math.nan, math.nan
    values = np.where(weights > 0, values, 0)
    mean = float(np.average(values, weights=weights))
    if np.count_nonzero(weights.any(0)) < 2:
        return mean, math.nan
    return mean, compute_mean_interval(mean + weights * (values - mean) / weights.mean())


def _compute_half_width(episode_means: Samples, recipe_samples: list[Samples]) -> float:
    """Return the half-width for the mean of `episode_means` [episodes], derived from `recipe_samples`."""
    episode_count = len(episode_means)
    if episode_count == 1 or all(are_repeats(samples.ravel()) for samples in recipe_samples):
        return math.nan
    components = [_VarianceComponent(episode_means.var(ddof=1) / episode_count, episode_count - 1)]
    components += [_estimate_seed_component(samples) for samples in recipe_samples if len(samples) > 1]
    variance = sum(component.variance for component in components)
    if variance == 0:
        return 0.0
    return float(stdtrit(_estimate_degrees_of_freedom(components), QUANTILE) * math.sqrt(variance))


def _estimate_seed_component(samples: Samples) -> _VarianceComponent:
    """Return the variance of the per-seed means of `samples`, minus the residual term, per seed."""
    seed_count, episode_count = samples.shape
    residuals = samples - samples.mean(0) - samples.mean(1, keepdims=True) + samples.mean()
    residual_variance = np.square(residuals).sum() / ((seed_count - 1) * (episode_count - 1))
    seed_variance = samples.mean(1).var(ddof=1) - residual_variance / episode_count
    return _VarianceComponent(max(seed_variance, 0) / seed_count, seed_count - 1)


def _estimate_degrees_of_freedom(components: list[_VarianceComponent]) -> float:
    """Return Satterthwaite's (Σ w)² / Σ (w² / ν) for `components`, with the weights w = t(ν)² × variance.

    With the usual w = variance, two seeds that agree by coincidence would get the degrees of freedom of the
    episodes, and the coverage would fall to 86%.
    """
    variances, degrees = np.array(components).T
    weights = stdtrit(degrees, QUANTILE) ** 2 * variances
    return float(weights.sum() ** 2 / (weights**2 / degrees).sum())
