import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tsforecast.nn.noising import OBJECTIVES, SCHEDULES
from tsforecast.nn.samplers import DEFAULT_STEPS, SAMPLERS, build_noise_levels


def compute_coverage(sampler, steps, schedule="cosine", mean=0.0, deviation=1.0):
    """Return the normal probability inside the samples' 90% interval, with an exact denoiser."""

    def denoise_exactly(noisy, level):
        gain = level.signal * deviation**2 / (level.signal**2 * deviation**2 + level.noise**2)
        return mean + gain * (noisy - level.signal * mean)

    def draw_noise():
        return torch.randn(20_000)

    samples = SAMPLERS[sampler](
        denoise_exactly, draw_noise(), build_noise_levels(SCHEDULES[schedule], steps), draw_noise
    )
    bounds = samples.quantile(torch.tensor([0.05, 0.95]))
    return float(torch.distributions.Normal(mean, deviation).cdf(bounds).diff())


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(
    ("sampler", "steps"),
    [("adams", 20), ("adams", 1000), ("dpm++", 20), ("ddim", 200), ("ddpm", 100), ("ddpm", 1000)],
)
def test_ninety_percent_intervals_cover_ninety_percent(sampler, steps, schedule):
    assert compute_coverage(sampler, steps, schedule) == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(("mean", "deviation"), [(0, 1), (2, 0.2), (-3, 0.5), (0, 1.5)])
@pytest.mark.parametrize("default", DEFAULT_STEPS.items())
def test_default_steps_reach_coverage_for_narrow_wide_and_shifted_forecasts(
    default, mean, deviation
):
    assert compute_coverage(*default, mean=mean, deviation=deviation) == pytest.approx(
        0.9, abs=0.02
    )


def test_with_few_steps_the_second_order_solver_beats_ddim():
    assert compute_coverage("ddim", 8) + 0.04 < compute_coverage("dpm++", 8) < 0.9


@pytest.mark.parametrize("schedule", SCHEDULES.values())
def test_a_schedule_keeps_the_variance_and_runs_from_clean_to_noise(schedule):
    level = schedule(torch.linspace(0, 1, 1001))
    np.testing.assert_allclose(level.signal**2 + level.noise**2, 1, atol=1e-6)
    assert (level.log_ratio.diff() < 0).all()
    assert max(level.noise[0], level.signal[-1]) < 0.011


@given(
    st.sampled_from(list(OBJECTIVES.values())),
    st.sampled_from(list(SCHEDULES.values())),
    st.floats(0, 1),
)
def test_an_exact_output_recovers_the_clean_path(objective, schedule, time):
    clean, epsilon = torch.randn(2, 5, dtype=torch.float64)
    level = schedule(torch.tensor(time, dtype=torch.float64))
    output = objective.target(clean, epsilon, level)
    torch.testing.assert_close(objective.to_clean(output, level.mix(clean, epsilon), level), clean)
