from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tsforecast
from tests.helpers import make_first_fold, make_model_config, make_quick_config, make_series
from tsforecast import UserError
from tsforecast.cli.main import main
from tsforecast.models import Diffusion
from tsforecast.models.neural import diffusion

RANDOM_WALK = make_series(np.random.default_rng(0).normal(size=1500).cumsum())
DATA = {"target": "y", "lookback": 8, "horizon": 4}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    model = make_model_config("Diffusion", samples=16)
    config = make_quick_config(
        model, DATA | {"aggregate": "mean"}, seeds=[0, 1], run_dir=tmp_path_factory.mktemp("run")
    )
    return tsforecast.fit(config, data=RANDOM_WALK[:400])


def test_untrained_it_gives_its_linear_paths_normal_errors():
    data = make_first_fold(RANDOM_WALK, **DATA)
    model = Diffusion(samples=512, steps=30)
    model.fit(data.history)
    forecast = model.forecast(data.test[:2])
    quantiles = data.encoded.to_target_units(data.test.origins[:2], forecast.quantiles)[0]
    expected = np.sqrt(np.arange(1, 5))[:, None] * norm.ppf([0.1, 0.5, 0.9])
    np.testing.assert_allclose(quantiles - quantiles[:, 1:2], expected, rtol=0.1)


@pytest.mark.parametrize("objective", ["velocity", "clean", "noise"])
def test_it_recovers_two_modes(objective, disable_figures):
    rng = np.random.default_rng(0)
    table = make_series(rng.choice([-1, 1], 1500, p=[0.3, 0.7]) + 0.1 * rng.normal(size=1500))
    model = make_model_config("Diffusion", objective=objective, samples=2, decoder_layers=1)
    config = make_quick_config(
        model, {"target": "y", "lookback": 2, "horizon": 1}, trainer={"max_epochs": 15}
    )
    values = tsforecast.sample(tsforecast.fit(config, data=table), samples=1000)["value"]
    assert (values.abs() - 1).abs().lt(0.4).mean() > 0.9  # a normal fit would put 38% there
    assert (values > 0).mean() == pytest.approx(0.7, abs=0.1)


def test_the_context_is_encoded_once_and_no_pass_exceeds_the_token_limit(monkeypatch):
    data = make_first_fold(RANDOM_WALK, **DATA)
    model = Diffusion(samples=300, steps=3)
    model.fit(data.history)
    torch.nn.init.normal_(model.head.weight, std=0.1)
    single_pass = model.forecast(data.test[:5])
    monkeypatch.setitem(diffusion._TOKENS_PER_PASS, "cpu", 256)
    encoded, denoised = [], []
    model.transformer.encoder.register_forward_pre_hook(lambda _, x: encoded.append(len(x[0])))
    model.from_path.register_forward_pre_hook(lambda _, x: denoised.append(x[0].numel()))
    in_passes = model.forecast(data.test[:5])
    assert encoded == [5]
    assert (max(denoised), sum(denoised)) == (256, 5 * 300 * 4 * 3)
    np.testing.assert_allclose(in_passes.quantiles, single_pass.quantiles, atol=1e-5)


def test_samplers_are_chosen_at_forecast_time_and_agree(run):
    default = tsforecast.predict(run, samples=2000)
    width = default["q0.9"] - default["q0.1"]
    for sampler, steps in [("ddpm", 50), ("ddim", 50), ("dpm++", None)]:
        other = tsforecast.predict(run, sampler=sampler, steps=steps, samples=2000)
        assert 0 < ((other["q0.9"] - default["q0.9"]).abs() / width).max() < 0.06
    with pytest.raises(UserError, match="2 to 1,000"):
        tsforecast.predict(run, steps=5000)


def test_sample_writes_dated_paths_that_agree_with_predict(run):
    assert main(["sample", str(run.path), "--samples", "5000", "--output", "paths.parquet"]) == 0
    paths = pd.read_parquet("paths.parquet")
    assert Path("paths.png").read_bytes().startswith(b"\x89PNG")
    assert paths["path"].nunique() == paths["value"][::4].round(6).count() == 5000
    np.testing.assert_allclose(
        paths.groupby("path")["value"].cumsum() / paths["step"], paths["running_mean"]
    )
    forecast = tsforecast.predict(run, samples=2000).set_index("time")
    np.testing.assert_allclose(
        paths.groupby("time")["running_mean"].quantile(0.9), forecast["raw_q0.9"], atol=0.15
    )
    assert paths["time"].unique().tolist() == forecast.index.tolist()
    # A random walk's steps are independent, which only joint paths can show.
    increments = np.diff(paths["value"].to_numpy().reshape(-1, 4))
    np.testing.assert_allclose(np.cov(increments.T), np.eye(3), atol=0.25)
    assert paths.equals(tsforecast.sample(run, samples=5000))
    assert not tsforecast.sample(run, seed=1).equals(tsforecast.sample(run))


def test_paths_of_a_non_negative_target_are_never_negative():
    counts = make_series(np.random.default_rng(0).poisson(0.3, 200))
    config = make_quick_config(
        make_model_config("Diffusion", samples=4), DATA, trainer={"max_steps": 1}
    )
    paths = tsforecast.sample(tsforecast.fit(config, data=counts))
    assert paths["value"].min() == 0 < paths["value"].max()


def test_other_models_reject_sampling(capsys):
    other = str(tsforecast.fit(make_quick_config("HAR", DATA), data=RANDOM_WALK).path)
    assert main(["sample", other]) == main(["predict", other, "--steps", "5"]) == 2
    assert capsys.readouterr().err.count("Only a diffusion model") == 2


def test_tensorboard_shows_its_samples(run):
    tags = EventAccumulator(str(run.path / "fits/diffusion/fold0_seed0")).Reload().Tags()
    assert {"val_crps", "val_coverage", "val_loss_by_noise/0.1"} <= set(tags["scalars"])
    assert {"val/fan_chart", "val/denoising"} <= set(tags["images"])
