import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from tsforecast.evaluation.blend import blend_weights
from tsforecast.evaluation.calibration import Schedule, apply_calibration, calibrate_online

LEVELS = [0.1, 0.5, 0.9]


def schedule_of(actual):
    """From outcomes [series, origins, horizon]."""
    count, origins, horizon = actual.shape
    series, times = np.indices((count, origins)).reshape(2, -1)
    return Schedule(
        series, times, times[:, None] + np.arange(1, horizon + 1), actual.reshape(-1, horizon)
    )


def tracked(actual, levels=LEVELS):
    raw = np.broadcast_to(norm.ppf(levels), (1, actual[..., 0].size, actual.shape[2], len(levels)))
    moved, log_scale_factors = calibrate_online(schedule_of(actual), raw, levels, len(actual))
    return moved.reshape(*actual.shape, -1), log_scale_factors[0]


def test_intervals_recover_after_the_noise_triples():
    noise = np.random.default_rng(0).normal(size=(6, 1309)) * np.where(np.arange(1309) < 300, 1, 3)
    windows = np.lib.stride_tricks.sliding_window_view(noise, 10, axis=1)
    actual = windows.cumsum(axis=-1) / np.sqrt(np.arange(1, 11))
    moved, log_scale_factors = tracked(actual)
    is_covered = (moved[..., 0] <= actual) & (actual <= moved[..., 2])
    assert np.mean(np.abs(actual[:, 300:]) < norm.ppf(0.9)) < 0.35
    assert is_covered[:, 300:, 0].mean() > 0.77
    np.testing.assert_allclose(is_covered[:, 600:].mean(axis=(0, 1)), 0.8, atol=0.02)
    after = apply_calibration(norm.ppf(LEVELS), LEVELS, log_scale_factors)
    np.testing.assert_allclose(after.mean(axis=(0, 1)), 3 * norm.ppf(LEVELS), rtol=0.15)


def test_a_folds_bias_does_not_close_one_side_of_the_final_band():
    _, log_scale_factors = tracked(np.random.default_rng(0).normal(-1.5, 1, size=(4, 600, 1)))
    assert log_scale_factors[..., 2].max() < -1.5
    np.testing.assert_allclose(
        apply_calibration(norm.ppf(LEVELS), LEVELS, log_scale_factors)[..., 2], 1.28, atol=0.1
    )


def test_each_tail_of_a_skewed_outcome_is_tracked_by_itself():
    actual = np.random.default_rng(0).exponential(2, size=(4, 1500, 1)) - 1.5
    moved, _ = tracked(actual, [0.05, 0.25, 0.9])
    below = (actual[..., None] < moved)[:, 500:].mean(axis=(0, 1, 2))
    np.testing.assert_allclose(below, [0.05, 0.25, 0.9], atol=0.015)


@given(st.integers(0, 35), st.integers(0, 100))
def test_an_outcome_counts_from_its_own_time_on_and_in_its_own_series_alone(now, seed):
    actual = np.random.default_rng(seed).normal(size=(2, 40, 3))
    is_later = np.arange(40)[:, None] + np.arange(1, 4) > now
    wrecked = np.where(is_later, 1e6, actual)
    wrecked[1] = -1e6
    (moved, _), (other, _) = tracked(actual), tracked(wrecked)
    np.testing.assert_array_equal(moved[0, : now + 1], other[0, : now + 1])
    assert not np.array_equal(moved[0], other[0])
    assert (np.diff(other) >= 0).all() and (other[..., 1] == 0).all()


def test_a_blend_starts_even_and_follows_the_errors_known_at_each_origin():
    rng = np.random.default_rng(0)
    actual = rng.normal(size=(1, 400, 2))
    means = actual + rng.normal(size=(2, 400, 2)) * np.array([[[1, 2]], [[2, 1]]])
    weights, last = blend_weights(schedule_of(actual), means)
    assert (weights[:, :2, 1] == 0.5).all() and weights[0, 1, 0] != 0.5
    assert weights.sum(axis=0) == pytest.approx(1)
    np.testing.assert_allclose(last, np.eye(2), atol=0.01)

    errors = ((means - actual)[:, :9, 1] ** 2).sum(axis=1)  # step 2, as known at origin 10
    expected = errors ** -np.sqrt(9 / 2)
    np.testing.assert_allclose(weights[:, 10, 1], expected / expected.sum())


def test_chance_misses_in_a_short_test_period_leave_the_served_tails_alone():
    levels = [0.01, 0.05, 0.5, 0.95, 0.99]
    _, log_scale_factors = tracked(np.random.default_rng(0).normal(size=(300, 40, 2)), levels)
    ratios = apply_calibration(norm.ppf(levels), levels, log_scale_factors)[..., 3] / norm.ppf(0.95)
    assert np.mean(np.abs(ratios - 1) > 0.1) < 0.02


def test_a_short_test_period_still_widens_a_band_that_is_far_too_narrow():
    _, log_scale_factors = tracked(np.random.default_rng(0).normal(scale=3, size=(50, 80, 1)))
    assert np.median(
        apply_calibration(norm.ppf(LEVELS), LEVELS, log_scale_factors)[..., 2]
    ) > 2 * norm.ppf(0.9)
