"""From a large Parquet file to the first training batch: time and memory, beside the peers.

    python benchmarks/scale.py --peers peers-env/bin/python

Each build runs in a process of its own, after its imports. Memory is read from /proc, so this
needs Linux. The peers only read the file and build their dataset.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

OBSERVED, KNOWN = [f"x{n}" for n in range(7)], ["k0", "k1"]
COLUMNS = ["y", *OBSERVED, *KNOWN]
HORIZON, BATCH = 24, 64
PEERS = ["neuralforecast", "darts", "pytorch-forecasting"]


def write_panel(path: Path, rows: int, length: int, dtype: str) -> None:
    rng, count = np.random.default_rng(0), rows // length
    columns = {
        "id": pd.Categorical(np.repeat([f"s{n:06}" for n in range(count)], length)),
        "time": np.tile(pd.date_range("2000-01-01", periods=length, freq="min"), count),
    }
    columns |= {name: rng.normal(size=count * length).astype(dtype) for name in COLUMNS}
    pd.DataFrame(columns, copy=False).to_parquet(path)


def prepare_tsforecast(path: str, lookback: int) -> Callable[[], object]:
    """All that `fit` does first: read, check, audit, cut folds, scale the largest, take a batch."""
    import torch

    from tsforecast.backtest.preparation import plan_backtest
    from tsforecast.config.parser import parse_config
    from tsforecast.data.datamodule import ForecastDataModule
    from tsforecast.observer import Observer

    data = {"path": path, "series": "id", "target": "y", "observed": OBSERVED, "known": KNOWN}
    data |= {"lookback": lookback, "horizon": HORIZON, "batch_size": BATCH}
    config = {"model": {"class_path": "tsforecast.models.TFT"}, "baselines": [], "data": data}
    settings = parse_config([f"--config={json.dumps(config)}"])

    def build() -> object:
        plan = plan_backtest(settings, Observer())
        module = ForecastDataModule.from_fold(
            plan.panel, plan.folds[-1], settings.quantiles, plan.is_categorical_by_column
        )
        batch = next(iter(module.train_dataloader()))
        return module.transfer_batch_to_device(batch, torch.device("cpu"), 0)

    return build


def prepare_neuralforecast(path: str, lookback: int) -> Callable[[], object]:
    from neuralforecast.tsdataset import TimeSeriesDataset

    return lambda: TimeSeriesDataset.from_df(
        pd.read_parquet(path), id_col="id", time_col="time", target_col="y"
    )


def prepare_darts(path: str, lookback: int) -> Callable[[], object]:
    from darts import TimeSeries
    from darts.utils.data import SequentialTorchTrainingDataset

    def build() -> object:
        series = TimeSeries.from_group_dataframe(
            pd.read_parquet(path), group_cols="id", time_col="time", drop_group_cols="id"
        )
        parts = ([one[names] for one in series] for names in (["y"], OBSERVED, KNOWN))
        return SequentialTorchTrainingDataset(
            *parts, input_chunk_length=lookback, output_chunk_length=HORIZON
        )

    return build


def prepare_pytorch_forecasting(path: str, lookback: int) -> Callable[[], object]:
    from pytorch_forecasting import TimeSeriesDataSet

    def build() -> object:
        table = pd.read_parquet(path)
        table["time"] = (table["time"] - table["time"].min()) // pd.Timedelta(minutes=1)
        return TimeSeriesDataSet(
            table,
            time_idx="time",
            group_ids=["id"],
            target="y",
            time_varying_unknown_reals=["y", *OBSERVED],
            time_varying_known_reals=KNOWN,
            max_encoder_length=lookback,
            max_prediction_length=HORIZON,
        )

    return build


def read_megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1.024e-3


def measure_in_process(library: str, path: str, lookback: str) -> None:
    warnings.simplefilter("ignore")
    build = globals()[f"prepare_{library.replace('-', '_')}"](path, int(lookback))
    idle, started = read_megabytes("VmRSS"), time.perf_counter()
    build()
    seconds = time.perf_counter() - started
    print(json.dumps({"seconds": seconds, "peak_mb": read_megabytes("VmHWM") - idle}))


def measure_in_subprocess(python: str, library: str, path: Path, lookback: int) -> dict:
    command = [python, __file__, "--one", library, str(path), str(lookback)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{library} failed:\n{process.stderr[-2000:]}")
    return json.loads(process.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="the Python that has the peers installed")
    parser.add_argument("--libraries", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--length", type=int, default=10_000, help="rows per series")
    parser.add_argument("--lookbacks", type=int, nargs="+", default=[96, 2048])
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        measure_in_process(*args.one)
        return
    builds = [(sys.executable, "tsforecast", lookback) for lookback in args.lookbacks]
    builds += [(args.peers, peer, args.lookbacks[0]) for peer in args.libraries if args.peers]
    runs = []
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "panel.parquet"
            write_panel(path, rows, args.length, args.dtype)
            for python, library, lookback in builds * args.repeats:
                run = measure_in_subprocess(python, library, path, lookback)
                run["over_float32_data"] = run["peak_mb"] / (rows * len(COLUMNS) * 4e-6)
                runs.append({"rows": rows, "library": library, "lookback": lookback} | run)
    table = pd.DataFrame(runs).groupby(["rows", "library", "lookback"], sort=False).median()
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
