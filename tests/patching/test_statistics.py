import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from patchjit.kernel import kernel
from patchjit.patching import statistics

pytestmark = pytest.mark.bounds


@kernel
def p_values(samples, distribution, noise):
    count, size = len(samples), len(distribution)
    if noise == 0:
        return statistics.chi_squared_test(samples, count, distribution, size, 0.0)
    distance = statistics.kolmogorov_distance(samples, count, distribution, size, noise)
    return statistics.kolmogorov_tail(distance, count)


@given(st.floats(0.01, 3000), st.integers(1, 2000))
def test_chi_squared_tail(statistic, freedom):
    expected = stats.chi2.sf(statistic, freedom)
    assert statistics.chi_squared_tail(statistic, freedom) == pytest.approx(expected, 1e-8, 1e-290)


@given(st.integers(0, 10**6), st.integers(2, 6), st.integers(5, 100))
def test_chi_squared_with_repeated_and_impossible_outcomes(seed, size, count):
    drawn = np.random.default_rng(seed)
    chances, samples = drawn.dirichlet(np.ones(size)), drawn.integers(size, size=count)
    listed = np.array([*[(value, p / 2) for value, p in enumerate(chances)] * 2, (99, 0.0)])
    observed = np.bincount(samples, minlength=size)
    expected = max(stats.power_divergence(observed, count * chances, lambda_=k)[1] for k in (0, 1))
    assert p_values(samples.astype(float), listed, 0.0) == pytest.approx(expected, 1e-7, 1e-290)


def test_one_rare_outcome_is_not_a_rejection():
    samples, listed = np.array([0.0] * 19 + [1.0]), np.array([(0, 0.9999), (1, 0.0001)])
    assert stats.chisquare([19, 1], 20 * listed[:, 1]).pvalue < 1e-100
    assert p_values(samples, listed, 0.0) > 1e-3


@given(st.integers(0, 10**6), st.integers(3, 60), st.floats(0, 1.5))
def test_kolmogorov_smirnov(seed, count, shift):
    samples = np.random.default_rng(seed).uniform(-0.5, 0.5, count) + shift
    listed = np.array([(0.0, 0.7), (0.6, 0.3)])

    def cdf(x):
        return sum(chance * stats.uniform.cdf(x, value - 0.5) for value, chance in listed)

    expected, ours = (
        stats.kstest(samples, cdf, method="exact").pvalue,
        p_values(samples, listed, 0.5),
    )
    assert ours >= expected * (1 - 1e-6)
    assert expected > 0.05 or ours == pytest.approx(expected, 1e-3, 1e-290)
