"""Passes a backtest's inputs and folds to a peer's TFT, which runs in the peers' environment."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from tsforecast.backtest.preparation import plan_backtest
from tsforecast.config.parser import parse_config
from tsforecast.data.panel import compute_running_mean
from tsforecast.observer import Observer

LIBRARIES = ["darts", "pytorch-forecasting", "neuralforecast"]


def run_peer(
    python: str, library: str, config: Path, overrides: dict, file: Path, seeds: list[int]
) -> tuple[pd.DataFrame, float]:
    """The seeds' mean forecast of one series' running mean, and the seconds that the peer took."""
    arguments = [f"--config={config}", f"--config={json.dumps(overrides)}", f"--data.path={file}"]
    settings = parse_config(arguments)
    backtest_plan = plan_backtest(settings, Observer())
    panel, spec = backtest_plan.panel, settings.data
    # A peer takes no missing values. Each fold is standardized on its training rows there.
    table = panel.inputs[spec.inputs].astype("float32").ffill().fillna(0)[panel.is_historical]
    folds = backtest_plan.folds[:-1]
    plan = {
        "known": spec.known,
        "observed": spec.past_only[1:],
        "lookback": spec.lookback,
        "horizon": spec.horizon,
        "width": settings.model["init_args"]["d_model"],
        "epochs": settings.trainer["max_epochs"],
        "seeds": seeds,
        # Per fold: the last training, the first and last validation, and the test origins.
        "folds": np.array(
            [[f.train[-1], *f.validation[[0, -1]], *f.test[[0, -1]]] for f in folds]
        ).tolist(),
    }
    script = Path(__file__).resolve().with_name("peer_tft.py")
    with tempfile.TemporaryDirectory() as directory:
        table.rename(columns={spec.target: "y"}).to_parquet(Path(directory, "table.parquet"))
        Path(directory, "plan.json").write_text(json.dumps(plan))
        started = time.perf_counter()
        command = [Path(python).absolute(), script, library]
        process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        if process.returncode:
            raise SystemExit(f"{library} failed:\n{process.stderr[-3000:]}")
        seconds = time.perf_counter() - started
        by_row = np.load(Path(directory, "forecasts.npy"))  # [rows, horizon]
    origins = np.concatenate([fold.test for fold in folds])
    columns = {
        "step": np.tile(np.arange(1, spec.horizon + 1), len(origins)),
        "actual": panel.labels(origins).ravel(),
        "mean": compute_running_mean(by_row[origins]).ravel(),
    }
    return pd.DataFrame(columns), seconds
