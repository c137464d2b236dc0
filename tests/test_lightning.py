"""The networks and the datamodule under Lightning's own Trainer and LightningCLI."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Callback, ModelCheckpoint
from lightning.pytorch.cli import LightningCLI

import tsforecast
from tests.helpers import bars, make_model_config, make_quick_config, make_series
from tsforecast import ForecastDataModule, UserError, models

DATA = {"path": "prices.csv", "target": "log_volatility", "lookback": 12, "horizon": 3}
NETWORKS = ["TFT", "Transformer", "LSTM", "DLinear", "Diffusion"]
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
VALUES = ["mean", "q0.1", "q0.5", "q0.9"]


@pytest.fixture(autouse=True)
def write_prices(isolate_test):
    bars().to_csv("prices.csv", index=False)


def build_network(name, **arguments):
    size = {} if name == "DLinear" else {"d_model": 8}
    return getattr(models, name)(**size | {"linear_path": False} | arguments)


def assert_same_forecast(actual, expected):
    assert actual["time"].tolist() == expected["time"].tolist()
    np.testing.assert_allclose(actual[VALUES], expected[VALUES], rtol=1e-5)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_fits_tests_predicts_and_reloads_under_a_stock_trainer(name):
    data, model = ForecastDataModule(data=DATA), build_network(name)
    trainer = Trainer(max_epochs=2, **QUIET)
    trainer.fit(model, data)
    (metrics,) = trainer.test(model, data, verbose=False)
    (forecast,) = trainer.predict(model, data)
    trainer.save_checkpoint("model.ckpt")

    target = data.encoded.panel.target
    assert 0.2 * np.nanvar(target) < metrics["test_mse"] < 3 * np.nanvar(target)
    assert forecast["time"].tolist() == pd.date_range("2020-10-27", periods=3).tolist()
    assert forecast["mean"].between(np.nanmin(target), np.nanmax(target)).all()
    loaded = type(model).load_from_checkpoint("model.ckpt")
    assert loaded.hparams == model.hparams
    # Another fold learns other scalers, which a trained model must not use.
    other_fold = ForecastDataModule(data=DATA, fold=0)
    assert_same_forecast(Trainer(**QUIET).predict(loaded, other_fold)[0], forecast)
    assert_same_forecast(tsforecast.predict("model.ckpt", "prices.csv"), forecast)


@pytest.mark.parametrize("name", ["TFT", "Diffusion"])
def test_a_network_trains_in_bfloat16_with_clipping(name):
    model, data = build_network(name), ForecastDataModule(data=DATA)
    trainer = Trainer(max_epochs=1, precision="bf16-mixed", gradient_clip_val=0.01, **QUIET)
    trainer.fit(model, data)
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    assert trainer.global_step > 0
    assert torch.nn.utils.get_total_norm(gradients) < 0.0101
    assert np.isfinite(trainer.predict(model, data)[0]["mean"]).all()


def test_a_monitored_checkpoint_holds_the_weights_that_were_validated():
    checkpoint, data = ModelCheckpoint(monitor="val_loss"), ForecastDataModule(data=DATA)
    trainer = Trainer(max_epochs=3, callbacks=[checkpoint], **QUIET)
    trainer.fit(build_network("LSTM", learning_rate=0.05), data)
    loaded = models.LSTM.load_from_checkpoint(checkpoint.best_model_path)
    (metrics,) = Trainer(**QUIET).validate(loaded, data, verbose=False)
    assert metrics["val_loss"] == pytest.approx(float(checkpoint.best_model_score), rel=1e-5)


def test_a_network_brings_its_early_stopping():
    trainer = Trainer(max_epochs=200, **QUIET)
    trainer.fit(build_network("LSTM", learning_rate=0.1, patience=1), ForecastDataModule(DATA))
    assert trainer.current_epoch < 30


def test_the_datamodule_audits():
    noise = np.random.default_rng(0).normal(size=300)
    table = make_series(noise, tomorrow=np.roll(noise, -1))
    data = ForecastDataModule({"path": table, "target": "y", "observed": ["tomorrow"]})
    with pytest.raises(UserError, match="'tomorrow' gives away"):
        Trainer(**QUIET).fit(build_network("LSTM"), data)


@pytest.mark.filterwarnings("ignore:.*will be overridden")
def test_a_stock_cli_trains_with_the_configured_optimizer(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py"])
    arguments = ["fit", "--model.d_model=8", "--model.linear_path=false", "--optimizer=SGD"]
    arguments += ["--optimizer.lr=0.05", f"--data.data={json.dumps(DATA)}", "--seed_everything=0"]
    arguments += [f"--trainer={json.dumps(QUIET | {'max_epochs': 2})}"]
    cli = LightningCLI(models.TFT, ForecastDataModule, args=arguments)
    (optimizer,) = cli.trainer.optimizers
    assert isinstance(optimizer, torch.optim.SGD)
    assert len(optimizer.param_groups[0]["params"]) == len(list(cli.model.parameters()))
    loaded = models.TFT.load_from_checkpoint(cli.trainer.checkpoint_callback.best_model_path)
    assert loaded.width == 8
    assert loaded.head.weight.abs().max() > 0


class RecordRates(Callback):
    def on_train_epoch_start(self, trainer, pl_module):
        (optimizer,) = trainer.optimizers
        with Path("rates.txt").open("a") as file:
            print(type(optimizer).__name__, optimizer.param_groups[0]["lr"], file=file)


def test_fit_takes_an_optimizer_a_scheduler_and_callback_instances(disable_plots):
    config = make_quick_config(build_network("LSTM"), DATA)
    config["trainer"]["callbacks"] = [RecordRates()]
    config["optimizer"] = {"class_path": "torch.optim.SGD", "init_args": {"lr": 0.08}}
    config["lr_scheduler"] = {"class_path": "ExponentialLR", "init_args": {"gamma": 0.5}}
    tsforecast.fit(config)
    assert Path("rates.txt").read_text().splitlines() == ["SGD 0.08", "SGD 0.04"] * 2


class Interrupt(Callback):
    def on_train_epoch_start(self, trainer, pl_module):
        if trainer.current_epoch == 1:
            raise KeyboardInterrupt


def test_a_run_in_progress_can_be_sampled_from_its_last_checkpoint(disable_plots):
    config = make_quick_config(build_network("Diffusion"), DATA, run_dir="run")
    with pytest.raises(KeyboardInterrupt):
        tsforecast.fit(config, {"trainer": {"callbacks": Interrupt()}})
    (checkpoint,) = Path("run").rglob("last.ckpt")
    predictor = tsforecast.load(checkpoint)
    paths = predictor.sample(samples=300)
    medians = paths.groupby("step")["value"].median()
    np.testing.assert_allclose(medians, predictor.predict()["q0.5"], atol=0.15)


def test_a_larger_max_epochs_continues_a_finished_run_as_a_new_version(disable_plots):
    sine = make_series(np.sin(np.arange(300) / 3))
    model = make_model_config("LSTM", d_model=8, linear_path=False, learning_rate=0.02)
    config = make_quick_config(model, {"target": "y", "lookback": 12, "horizon": 2})
    first = tsforecast.fit(config, {"trainer": {"max_epochs": 4}}, data=sine)
    stored = (first.path / "model.ckpt").read_bytes()
    longer = {"trainer": {"max_epochs": 6}, "run_dir": first.path}
    second = tsforecast.fit(config, longer, data=sine)
    result = torch.load(second.path / "fits/lstm/fold0_seed0/result.pt")

    assert second.path == first.path.with_name("version_1")
    assert (result["epochs"], result["steps"]) == (6, 2 * 3)
    assert (second.scores["mse"] < first.scores["mse"]).all()
    assert (first.path / "model.ckpt").read_bytes() == stored
    assert tsforecast.fit(config, longer, data=sine).path == second.path


def test_a_new_model_does_not_inherit_the_scalers_that_another_left_in_the_datamodule():
    trained, early_fold = build_network("LSTM"), ForecastDataModule(DATA, fold=0)
    Trainer(max_steps=1, **QUIET).fit(trained, ForecastDataModule(DATA))
    Trainer(**QUIET).predict(trained, early_fold)
    Trainer(max_steps=1, **QUIET).fit(build_network("LSTM"), early_fold)
    expected = early_fold.encoded.panel.target[early_fold.fold.train_rows].mean()
    assert early_fold.encoded.preprocessor.center[0, 0] == pytest.approx(expected)


def test_a_fit_resumed_on_newer_rows_stores_those():
    first = Trainer(max_epochs=1, **QUIET)
    first.fit(build_network("LSTM"), ForecastDataModule(DATA | {"path": bars()[:250]}))
    first.save_checkpoint("old.ckpt")
    second = Trainer(max_epochs=2, **QUIET)
    second.fit(build_network("LSTM"), ForecastDataModule(DATA), ckpt_path="old.ckpt")
    second.save_checkpoint("new.ckpt")
    assert set(tsforecast.predict("new.ckpt")["origin"]) == {bars()["date"].max()}
