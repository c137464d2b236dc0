"""Seconds and peak memory of each command, and seconds of its Python function.

python benchmarks/commands.py [--series 1 200]

The data is random daily bars, 1,000 per series, and `fit` takes 20 steps in each of its 3 fits, so
that the overhead around training is visible.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

CONFIG = Path(__file__).resolve().parents[1] / "configs/tft_crypto.yaml"
ROW_COUNT = 1000
SHORT_RUN = {
    "data": {"path": "bars.csv", "series": "series"},
    "seeds": [0],
    "walk_forward": {"folds": 2, "test_start": "2022-06-01"},
    "trainer": {"max_steps": 20},
}


def make_bars(series_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    walks = rng.normal(0, 0.005, (series_count, ROW_COUNT * 8)).cumsum(1)
    prices = (100 * np.exp(walks)).round(4).reshape(-1, 8)
    keys = pd.MultiIndex.from_product(
        [range(series_count), pd.date_range("2020-01-01", periods=ROW_COUNT)]
    )
    return keys.to_frame(index=False, name=["series", "date"]).assign(
        open=prices[:, 0],
        high=prices.max(1),
        low=prices.min(1),
        close=prices[:, -1],
        volume=rng.uniform(1, 9, len(keys)),
    )


def time_command(arguments: str) -> str:
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "tsforecast", *arguments.split()], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"tsforecast {arguments} failed")
    return f"{time.perf_counter() - started:6.1f} s {usage.ru_maxrss / 1024:6.0f} MB"


def measure_commands(series_count: int) -> None:
    make_bars(series_count).to_csv("bars.csv", index=False)
    Path("brief.yaml").write_text(yaml.safe_dump(SHORT_RUN))
    config_options = f"--config {CONFIG} --config brief.yaml"
    for arguments in [
        "--help",
        f"check {config_options}",
        f"fit {config_options} --run_dir run",
        "predict run --data bars.csv --output next.csv",
        "explain run",
        "report run",
        "compare run",
    ]:
        print(
            f"{series_count:5} series  {arguments.split()[0]:8} {time_command(arguments)}",
            flush=True,
        )


def measure_functions(series_count: int) -> None:
    import tsforecast  # only now, so that the commands do not start as copies of a large process

    table = make_bars(series_count)
    for name, call in {
        "check": lambda: tsforecast.check(CONFIG, SHORT_RUN, data=table),
        "fit": lambda: tsforecast.fit(CONFIG, SHORT_RUN, {"run_dir": "python"}, data=table),
        "predict": lambda: tsforecast.predict("python", data=table),
    }.items():
        getattr(tsforecast, name)  # imports
        started = time.perf_counter()
        call()
        print(
            f"{series_count:5} series  {name + '()':9}{time.perf_counter() - started:6.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, nargs="+", default=[1, 200])
    sizes = parser.parse_args().series
    logging.getLogger("tsforecast").setLevel(logging.ERROR)
    for interface in (measure_commands, measure_functions):
        for count in sizes:
            with tempfile.TemporaryDirectory() as directory, chdir(directory):
                interface(count)
