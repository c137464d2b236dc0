import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from tsforecast.evaluation.significance import (
    apply_holm_correction,
    run_diebold_mariano_test,
    signed_rank_p,
)


@pytest.mark.parametrize(
    ("step", "expected"), [(1, (2.234894428, 0.02922394782)), (5, (3.542274376, 0.0007824781648))]
)
def test_diebold_mariano_matches_r(step, expected):
    """The expected values are those of forecast::dm.test."""
    t = np.arange(1, 61)
    first = np.sin(0.3 * t) + 0.5 * np.cos(1.7 * t)
    second = 0.8 * np.sin(0.3 * t + 0.4) + 0.4 * np.cos(2.3 * t)
    assert run_diebold_mariano_test(first**2 - second**2, step) == pytest.approx(expected, rel=1e-8)


def test_overlapping_labels_keep_false_alarms_near_five_percent():
    rng = np.random.default_rng(0)
    overlapping = (np.convolve(rng.normal(size=709), np.ones(10), "valid") for _ in range(1000))
    assert 0.03 < np.mean([run_diebold_mariano_test(x, 10).p < 0.05 for x in overlapping]) < 0.075


def test_equal_forecasts_and_short_samples_prove_nothing():
    assert run_diebold_mariano_test(np.zeros(100), 1).p == 1
    assert np.isnan(run_diebold_mariano_test(np.arange(30.0), 10).p)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_holm_matches_statsmodels(p):
    np.testing.assert_allclose(
        apply_holm_correction(np.array(p)), multipletests(p, method="holm")[1]
    )


@given(
    st.lists(st.integers(-5, 9), min_size=3, max_size=6).filter(lambda x: np.count_nonzero(x) > 2)
)
def test_the_signed_rank_test_matches_scipy(values):
    expected = stats.wilcoxon(values, alternative="greater").pvalue
    assert signed_rank_p(np.array(values)) == pytest.approx(expected)
