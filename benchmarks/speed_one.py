"""Train one library's model briefly, forecast, and print the speeds as JSON. See speed.py."""

import json
import multiprocessing
import sys
import tempfile
import warnings
from typing import NamedTuple

import joblib
import pandas as pd
from step_timer import StepTimer, time_forecast
from workloads import DROPOUT, HEADS, ORIGINS, QUANTILES, WORKLOADS, Workload

# The peers feed their LSTMs no embedding, so they need this width for as many parameters as ours.
LSTM_WIDTH = 84


class Options(NamedTuple):
    steps: int
    precision: str = "32-true"
    loaders: int = 0  # processes that prepare a peer's batches
    settings: dict | None = None  # ours, beyond the defaults


def build_trainer_options(callback_class: type, options: Options) -> dict:
    timer = type("Timer", (StepTimer, callback_class), {})()
    return {
        "max_steps": options.steps,
        "precision": options.precision,
        "callbacks": [timer],
        "gradient_clip_val": 1.0,
        "devices": 1,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
    }


def run_tsforecast(work: Workload, model: str, options: Options, one_fit: bool = False) -> dict:
    """The whole `fit` path with its default callbacks and logging.

    By default that is a single-threaded job on each core. They start together; their speeds add.
    """
    from lightning.pytorch import Callback

    import tsforecast
    from tsforecast.models.forecast_table import forecast_in_units

    job_count = 1 if one_fit else joblib.cpu_count()
    barrier, summaries = multiprocessing.Barrier(job_count), multiprocessing.SimpleQueue()

    class Timer(StepTimer, Callback):
        def on_train_start(self, trainer, network) -> None:
            trainer.should_stop = bool(StepTimer.ends)  # the final fit is not timed
            self.is_timed = not trainer.should_stop
            if self.is_timed:
                barrier.wait(600)

        def on_train_end(self, trainer, network) -> None:
            if self.is_timed:
                data = trainer.datamodule.encoded
                origins = data.panel.origins[work.lookback :][:ORIGINS]
                barrier.wait(600)
                time_forecast(lambda: forecast_in_units(network, data, origins))
                summaries.put(StepTimer.summarize(work.batch))

    Timer.__qualname__ = "Timer"
    globals()["Timer"] = Timer  # so that the config can name it
    sizes = {
        "TFT": {"d_model": work.width, "n_heads": HEADS, "dropout": DROPOUT},
        "Transformer": {"d_model": work.width, "n_heads": HEADS, "dropout": DROPOUT},
        "LSTM": {"d_model": work.width, "dropout": DROPOUT},
        "DLinear": {},
    }[model] | {"patience": options.steps}
    config = {
        "model": {"class_path": f"tsforecast.models.{model}", "init_args": sizes},
        "baselines": [],
        "seeds": list(range(job_count)),
        "threads": joblib.cpu_count() if one_fit else None,
        "walk_forward": {"folds": 1, "test_start": work.rows - work.horizon - 10},
        "data": {
            "time": "t",
            "series": "id",
            "target": "y",
            "static": ["id"],
            "known": work.known,
            "observed": work.observed,
            "lookback": work.lookback,
            "horizon": work.horizon,
            "batch_size": work.batch,
        },
        "trainer": {
            "max_steps": options.steps,
            "precision": options.precision,
            "limit_val_batches": 1,
            "callbacks": [{"class_path": "__main__.Timer"}],
        },
    }
    with tempfile.TemporaryDirectory() as directory:
        tsforecast.fit(
            config, options.settings or {}, {"run_dir": directory}, data=work.make_table()
        )
    return (
        pd.DataFrame(summaries.get() for _ in range(job_count))
        .agg({"train": "sum", "forecast": "sum", "parameters": "max"})
        .to_dict()
    )


def run_tsforecast_one_fit(work: Workload, model: str, options: Options) -> dict:
    return run_tsforecast(work, model, options, one_fit=True)


def run_darts(work: Workload, model: str, options: Options) -> None:
    from darts import TimeSeries, models
    from darts.utils.likelihood_models.torch import QuantileRegression
    from pytorch_lightning import Callback

    table = work.make_table()
    table["id"] = table["id"].factorize()[0].astype("float32")
    target, observed, known = (
        TimeSeries.from_group_dataframe(table, group_cols="id", time_col="t", value_cols=columns)
        if columns
        else None
        for columns in (["y"], work.observed, work.known)
    )
    model_class, sizes = {
        "TFT": (
            models.TFTModel,
            {
                "hidden_size": work.width,
                "hidden_continuous_size": work.width,
                "num_attention_heads": HEADS,
            },
        ),
        "Transformer": (
            models.TransformerModel,
            {
                "d_model": work.width,
                "nhead": HEADS,
                "dim_feedforward": 2 * work.width,
                "num_encoder_layers": 1,
                "num_decoder_layers": 1,
            },
        ),
        "LSTM": (
            models.BlockRNNModel,
            {"model": "LSTM", "hidden_dim": LSTM_WIDTH, "hidden_fc_sizes": [LSTM_WIDTH]},
        ),
        "DLinear": (models.DLinearModel, {}),
    }[model]
    network = model_class(
        input_chunk_length=work.lookback,
        output_chunk_length=work.horizon,
        batch_size=work.batch,
        likelihood=QuantileRegression(QUANTILES),
        pl_trainer_kwargs=build_trainer_options(Callback, options),
        **sizes | ({} if model == "DLinear" else {"dropout": DROPOUT}),
    )
    known = known if network.supports_future_covariates else None
    network.fit(target, observed, known, dataloader_kwargs={"num_workers": options.loaders})
    rows = work.lookback + ORIGINS + work.horizon - 1
    time_forecast(
        lambda: network.historical_forecasts(
            target[0][:rows],
            past_covariates=observed and observed[0],
            future_covariates=known and known[0],
            forecast_horizon=work.horizon,
            retrain=False,
            last_points_only=False,
            predict_likelihood_parameters=True,
            predict_kwargs={"batch_size": 2 * work.batch},
        )
    )


def run_pytorch_forecasting(work: Workload, model: str, options: Options) -> None:
    import pytorch_forecasting as pf
    from lightning.pytorch import Callback, Trainer

    windows = pf.TimeSeriesDataSet(
        work.make_table(),
        time_idx="t",
        group_ids=["id"],
        target="y",
        static_categoricals=["id"],
        time_varying_unknown_reals=["y", *work.observed],
        time_varying_known_reals=work.known,
        max_encoder_length=work.lookback,
        max_prediction_length=work.horizon,
    )
    network = pf.TemporalFusionTransformer.from_dataset(
        windows,
        hidden_size=work.width,
        hidden_continuous_size=work.width,
        attention_head_size=HEADS,
        dropout=DROPOUT,
        loss=pf.QuantileLoss(QUANTILES),
        optimizer="adamw",
    )
    Trainer(**build_trainer_options(Callback, options)).fit(
        network, windows.to_dataloader(batch_size=work.batch, num_workers=options.loaders)
    )
    rows = work.make_table()[: work.lookback + ORIGINS + work.horizon - 1]
    loader = pf.TimeSeriesDataSet.from_dataset(windows, rows).to_dataloader(False, 2 * work.batch)
    time_forecast(lambda: network.predict(loader, "quantiles", trainer_kwargs={"logger": False}))


def run_neuralforecast(work: Workload, model: str, options: Options) -> None:
    from neuralforecast import NeuralForecast, models
    from neuralforecast.losses.pytorch import MQLoss
    from pytorch_lightning import Callback

    table = work.make_table()
    static = table[["id"]].drop_duplicates().assign(number=range(work.series))
    attention = {"hidden_size": work.width, "n_head": HEADS, "dropout": DROPOUT}
    model_class, sizes = {
        "TFT": (models.TFT, attention),
        "Transformer": (
            models.VanillaTransformer,
            attention
            | {"conv_hidden_size": 2 * work.width, "encoder_layers": 1, "decoder_layers": 1},
        ),
        "LSTM": (
            models.LSTM,
            {
                "encoder_n_layers": 1,
                "encoder_hidden_size": LSTM_WIDTH,
                "decoder_hidden_size": LSTM_WIDTH,
            },
        ),
        "DLinear": (models.DLinear, {}),
    }[model]
    # Some of its models take only some input roles, and so have less to do.
    network = model_class(
        h=work.horizon,
        input_size=work.lookback,
        stat_exog_list=["number"] if model_class.EXOGENOUS_STAT else None,
        hist_exog_list=work.observed if model_class.EXOGENOUS_HIST else None,
        futr_exog_list=work.known if model_class.EXOGENOUS_FUTR else None,
        loss=MQLoss(quantiles=QUANTILES),
        windows_batch_size=work.batch,
        **sizes,
        **build_trainer_options(Callback, options),
    )
    NeuralForecast([network], freq=1).fit(table, static, id_col="id", time_col="t")


if __name__ == "__main__":
    library, model, workload, options = sys.argv[1:]
    warnings.simplefilter("ignore")
    run, work = globals()[f"run_{library.replace('-', '_')}"], WORKLOADS[workload]
    speeds = run(work, model, Options(**json.loads(options))) or StepTimer.summarize(work.batch)
    print("\n" + json.dumps(speeds))
