"""A walk-forward backtest as a peer's user would script it. See peer_study.py.

Each TFT has our width, heads, dropout, batch size and early stopping, and its library's default
optimizer. It trains on squared error, which is also the evaluation metric.
"""

import json
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch

BATCH, HEADS, DROPOUT, PATIENCE = 64, 4, 0.1, 5
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def run_darts(table: pd.DataFrame, plan, fold, seed: int) -> np.ndarray:
    from darts import TimeSeries
    from darts.models import TFTModel
    from pytorch_lightning.callbacks import EarlyStopping

    y, observed, known = (
        TimeSeries.from_dataframe(table[names]) for names in (["y"], plan.observed, plan.known)
    )
    network = TFTModel(
        plan.lookback,
        plan.horizon,
        hidden_size=plan.width,
        num_attention_heads=HEADS,
        dropout=DROPOUT,
        loss_fn=torch.nn.MSELoss(),
        batch_size=BATCH,
        n_epochs=plan.epochs,
        random_state=seed,
        save_checkpoints=True,
        force_reset=True,
        work_dir=".",
        pl_trainer_kwargs=QUIET
        | {"callbacks": [EarlyStopping("val_loss", patience=PATIENCE)], "gradient_clip_val": 1.0},
    )
    network.fit(
        y[: fold.train + plan.horizon + 1],
        observed,
        known,
        y[fold.first_validation - plan.lookback + 1 : fold.last_validation + plan.horizon + 1],
        observed,
        known,
        load_best=True,
    )
    forecasts = network.historical_forecasts(
        y[: fold.last_test + plan.horizon + 1],
        observed,
        known,
        start=fold.first_test + 1,
        forecast_horizon=plan.horizon,
        retrain=False,
        last_points_only=False,
        predict_kwargs={"batch_size": 256},
    )
    return np.stack([forecast.values()[:, 0] for forecast in forecasts])


def run_pytorch_forecasting(table: pd.DataFrame, plan, fold, seed: int) -> np.ndarray:
    import pytorch_forecasting as pf
    from lightning.pytorch import Trainer, seed_everything
    from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

    seed_everything(seed)
    table = table.assign(t=table.index, id="only")
    train = pf.TimeSeriesDataSet(
        table[: fold.train + plan.horizon + 1],
        time_idx="t",
        group_ids=["id"],
        target="y",
        time_varying_unknown_reals=["y", *plan.observed],
        time_varying_known_reals=plan.known,
        max_encoder_length=plan.lookback,
        max_prediction_length=plan.horizon,
    )

    def make_loader(first: int, last: int):
        rows = table[first - plan.lookback + 1 : last + plan.horizon + 1]
        windows = pf.TimeSeriesDataSet.from_dataset(train, rows, stop_randomization=True)
        return windows.to_dataloader(train=False, batch_size=256)

    network = pf.TemporalFusionTransformer.from_dataset(
        train, hidden_size=plan.width, attention_head_size=HEADS, dropout=DROPOUT, loss=pf.RMSE()
    )
    best = ModelCheckpoint(monitor="val_loss")
    callbacks = [EarlyStopping("val_loss", patience=PATIENCE), best]
    Trainer(max_epochs=plan.epochs, gradient_clip_val=1.0, callbacks=callbacks, **QUIET).fit(
        network,
        train.to_dataloader(batch_size=BATCH),
        make_loader(fold.first_validation, fold.last_validation),
    )
    network.load_state_dict(torch.load(best.best_model_path, weights_only=False)["state_dict"])
    test = make_loader(fold.first_test, fold.last_test)
    return network.predict(test, trainer_kwargs=QUIET.copy()).numpy()


def run_neuralforecast(table: pd.DataFrame, plan, fold, seed: int) -> np.ndarray:
    """It keeps its last weights, and leaves no gap between training and validation."""
    from neuralforecast import NeuralForecast
    from neuralforecast.losses.pytorch import MSE
    from neuralforecast.models import TFT

    steps_per_epoch = fold.train // BATCH
    network = TFT(
        plan.horizon,
        plan.lookback,
        hist_exog_list=plan.observed,
        futr_exog_list=plan.known,
        hidden_size=plan.width,
        n_head=HEADS,
        dropout=DROPOUT,
        loss=MSE(),
        windows_batch_size=BATCH,
        max_steps=plan.epochs * steps_per_epoch,
        val_check_steps=steps_per_epoch,
        early_stop_patience_steps=PATIENCE,
        random_seed=seed,
        gradient_clip_val=1.0,
        **QUIET,
    )
    table = table.assign(ds=table.index, unique_id=0)
    end = fold.last_validation + plan.horizon
    forecaster = NeuralForecast([network], freq=1)
    forecaster.fit(table[: end + 1], val_size=end - fold.first_validation)
    # One short series per origin, so that all are forecast in one call.
    origins = np.arange(fold.first_test, fold.last_test + 1)

    def make_windows(offsets: np.ndarray) -> pd.DataFrame:
        rows = table.iloc[(origins[:, None] + offsets).ravel()]
        return rows.assign(unique_id=origins.repeat(len(offsets))).reset_index(drop=True)

    future = make_windows(np.arange(1, plan.horizon + 1))[["unique_id", "ds", *plan.known]]
    forecasts = forecaster.predict(make_windows(np.arange(1 - plan.lookback, 1)), futr_df=future)
    return forecasts["TFT"].to_numpy().reshape(len(origins), -1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    forecast = globals()[f"run_{sys.argv[1].replace('-', '_')}"]
    plan = SimpleNamespace(**json.loads(Path("plan.json").read_text()))
    raw = pd.read_parquet("table.parquet").reset_index(drop=True)
    by_row = np.full((len(raw), plan.horizon), np.nan)
    for ends in plan.folds:
        names = ["train", "first_validation", "last_validation", "first_test", "last_test"]
        fold = SimpleNamespace(**dict(zip(names, ends, strict=True)))
        center, scale = raw[: fold.train].mean(), raw[: fold.train].std()
        table = ((raw - center) / scale).astype("float32")
        scaled = np.mean([forecast(table, plan, fold, seed) for seed in plan.seeds], axis=0)
        by_row[fold.first_test : fold.last_test + 1] = scaled * scale["y"] + center["y"]
    np.save("forecasts.npy", by_row)
