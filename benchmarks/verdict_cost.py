"""The processor time that follows training: calibration, scores, explanation and report.

    python benchmarks/verdict_cost.py [--series 1000]

It fits briefly, deletes all but the fits, and times the parts of a second `fit`, which reuses them.
Without --series the config is configs/tft_btc.yaml; with it, a synthetic panel and linear models.
"""

import argparse
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import tsforecast
from tsforecast.evaluation.saved_run import EXPLANATION, REPORT, SavedRun
from tsforecast.interpretation.explaining import explain_subsample
from tsforecast.interpretation.fold_models import FoldModels

ROW_COUNT = 500
PANEL = {
    "model": "tsforecast.models.Ridge",
    "baselines": [f"tsforecast.models.{name}" for name in ("LastValue", "Mean", "HAR")],
    "data": {"series": "id", "time": "t", "target": "y", "lookback": 28, "horizon": 10},
}


def make_synthetic_panel(count: int) -> pd.DataFrame:
    series, times = np.indices((count, ROW_COUNT)).reshape(2, -1)
    noise = np.random.default_rng(0).normal(size=count * ROW_COUNT)
    return pd.DataFrame({"id": series, "t": times, "y": lfilter([1], [1, -0.7], noise)})


def time_call(description, function):
    started = time.process_time()
    result = function()
    print(f"{description}: {time.process_time() - started:.2f} s")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int)
    count = parser.parse_args().series
    config, data = (PANEL, make_synthetic_panel(count)) if count else ("configs/tft_btc.yaml", None)
    with TemporaryDirectory() as directory:
        short_run = {"run_dir": directory, "trainer": {"max_steps": 2}}
        run = tsforecast.fit(config, short_run, data=data)
        size = (run.path / REPORT).stat().st_size
        print(f"{len(run.forecasts):,} forecasts; report.html has {size:,} bytes")
        for name in ("details", EXPLANATION):
            shutil.rmtree(run.path / name, ignore_errors=True)
        for name in (REPORT, "scores.csv", "forecasts.parquet"):
            Path(directory, name).unlink()
        time_call("check, which every fit does first", lambda: tsforecast.check(config, data=data))
        time_call("fit, with all fits reused", lambda: tsforecast.fit(config, short_run, data=data))
        time_call("  scores", lambda: SavedRun.load(run.path).scorecard.scores)
        time_call("  scores and report", lambda: tsforecast.write_report(run))
        if not count:
            models = FoldModels.load(run.path)
            time_call("  explanation", lambda: explain_subsample(models))


if __name__ == "__main__":
    main()
