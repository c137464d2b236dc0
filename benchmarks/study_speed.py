"""The whole backtest, 4 folds × 4 seeds, against the same backtest scripted in a peer.

python benchmarks/study_speed.py --peers peers-env/bin/python

Ours also fits the baselines and the final model, scores, and writes the report. The peer only
trains and forecasts, from inputs that we have already derived.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from accuracy import ONE_ASSET, compute_mse
from peer_study import LIBRARIES, run_peer

SAMPLE = Path(__file__).parents[1] / "data/btc_usd_daily.csv"


def run_tsforecast(file: Path) -> tuple[pd.DataFrame, float]:
    with tempfile.TemporaryDirectory() as run:
        options = [f"--config={ONE_ASSET}", f"--data.path={file}", f"--run_dir={run}"]
        started = time.perf_counter()
        command = [sys.executable, "-m", "tsforecast", "fit", *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
        table = pd.read_parquet(Path(run, "forecasts.parquet"))
    return table[(table["model"] == "tft") & table["seed"].isna()], seconds


def print_result(name: str, forecasts: pd.DataFrame, seconds: float) -> None:
    print(
        f"{name:20} {seconds:6.0f} s   MSE {compute_mse(forecasts).round(4).tolist()}", flush=True
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python that has the peers installed")
    parser.add_argument("--library", choices=LIBRARIES, default="darts")
    parser.add_argument("--file", type=Path, default=SAMPLE)
    args = parser.parse_args()
    print_result("tsforecast", *run_tsforecast(args.file))
    print_result(
        args.library, *run_peer(args.peers, args.library, ONE_ASSET, {}, args.file, [0, 1, 7, 42])
    )
