"""Accuracy out of sample: the shipped configs, their ablations, and the peers' TFTs.

python benchmarks/accuracy.py --data DIR --peers peers-env/bin/python [PART...]

DIR holds the files that docs/accuracy.md lists. Runs are kept, so a second call resumes.
"""

import argparse
import logging
import shutil
import tempfile
from functools import cache
from pathlib import Path

import pandas as pd
import yaml
from peer_study import LIBRARIES, run_peer
from studies import CONFIGS, make_model_config

import tsforecast

STEPS = [1, 5, 10]
COINS = ["BTC-USD", "ETH-USD"]
PROTOCOL = {"walk_forward": {"folds": 4, "gap": 10, "test_start": "2021-01-01"}}
ONE_ASSET, POOLED = CONFIGS / "tft_btc.yaml", CONFIGS / "tft_crypto.yaml"


def compute_mse(forecasts: pd.DataFrame) -> pd.Series:
    """The mean squared error at three steps."""
    rows = forecasts[forecasts["step"].isin(STEPS)]
    return ((rows["actual"] - rows["mean"]) ** 2).groupby(rows["step"]).mean()


def select_ensemble_rows(run, name: str) -> pd.DataFrame:
    return run.forecasts[(run.forecasts["model"] == name) & run.forecasts["seed"].isna()]


def fit_one_asset(data: Path, coin: str, *overrides: dict):
    return tsforecast.fit(ONE_ASSET, PROTOCOL, *overrides, data=data / f"crypto/{coin}.csv")


@cache
def compute_har_mse(data: Path, coin: str) -> pd.Series:
    return compute_mse(
        select_ensemble_rows(
            fit_one_asset(data, coin, {"model": make_model_config("HAR"), "baselines": []}), "har"
        )
    )


def print_ratios(data: Path, title: str, by_coin: list[pd.DataFrame]) -> None:
    ratios = (
        compute_mse(rows) / compute_har_mse(data, coin)
        for coin, rows in zip(COINS, by_coin, strict=True)
    )
    cells = (" / ".join(f"{ratio:.3f}" for ratio in coin) for coin in ratios)
    print(f"{title:44} {'   '.join(cells)}", flush=True)


def run_one_asset(data: Path) -> None:
    runs = [fit_one_asset(data, coin) for coin in COINS]
    for coin, run in zip(COINS, runs, strict=True):
        print(f"{coin}: HAR's MSE {compute_har_mse(data, coin).round(4).tolist()}. {run.verdict}")
    for name in ("ridge", "tft"):
        print_ratios(data, f"{name}, one asset", [select_ensemble_rows(run, name) for run in runs])
    single_seed_rows = [run.forecasts.query("model == 'tft'").dropna(subset="seed") for run in runs]
    print_ratios(data, "tft, one asset, single seeds", single_seed_rows)


def run_pooled(data: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        for file in [*data.glob("crypto/*-USD.csv"), *data.glob("crypto/coins/*.csv")]:
            shutil.copy(file, directory)
        run = tsforecast.fit(POOLED, PROTOCOL, data=directory)
    print(run.verdict)
    for name in ("ridge", "tft"):
        rows = select_ensemble_rows(run, name)
        print_ratios(data, f"{name}, pooled", [rows[rows["series"] == coin] for coin in COINS])


def run_ablations(data: Path) -> None:
    observed = yaml.safe_load((CONFIGS / "shared/btc_volatility.yaml").read_text())["observed"]

    def select_observed(*prefixes: str) -> list[str]:
        return [name for name in observed if name.startswith(prefixes)]

    inputs: dict[str, list[str]] = {"known": [], "observed": []}
    for title, role, names in [
        ("ridge on the target alone", "known", []),
        ("+ weekday", "known", ["day_of_week"]),
        ("+ seasonal profile", "known", ["seasonal_profile"]),
        ("+ level-free trends of the target", "observed", select_observed("target_trend")),
        (
            "+ returns, distances, volume",
            "observed",
            select_observed("scaled", "distance", "relative"),
        ),
        ("+ trend strength", "observed", select_observed("trend_strength")),
        ("+ drawdown, move over range", "observed", select_observed("drawdown", "move")),
    ]:
        inputs[role] = inputs[role] + names
        config = {"model": make_model_config("Ridge"), "baselines": [], "data": inputs}
        print_ratios(
            data,
            title,
            [select_ensemble_rows(fit_one_asset(data, coin, config), "ridge") for coin in COINS],
        )
    for title, changes in [
        ("tft, one seed, no linear path", {"linear_path": False}),
        ("tft, one seed, no weight averaging", {"averaging": 0}),
    ]:
        config = {
            "model": make_model_config("TFT", patience=None, **changes),
            "baselines": [],
            "seeds": [0],
        }
        print_ratios(
            data,
            title,
            [select_ensemble_rows(fit_one_asset(data, coin, config), "tft") for coin in COINS],
        )


def run_peers(data: Path, python: str) -> None:
    for library in LIBRARIES:
        tables = [
            run_peer(python, library, ONE_ASSET, PROTOCOL, data / f"crypto/{coin}.csv", [0])[0]
            for coin in COINS
        ]
        print_ratios(data, f"{library} TFT", tables)


def run_elsewhere(data: Path) -> None:
    """Run the default settings on non-crypto data. Each loss is the mean over all steps."""
    run = tsforecast.fit(CONFIGS / "tft_stallion.yaml", data=data / "panels/stallion.parquet")
    print("Stallion", run.scores.groupby("model")["mae"].mean().round(1).to_dict(), flush=True)
    ids = {"series": "unique_id", "static": ["unique_id"], "target": "y"}
    prices = pd.read_csv(data / "panels/electricity-short-with-ex-vars.csv")
    for title, source, spec in [
        (
            "M5",
            data / "panels/m5_sales_exog_small.csv",
            ids | {"known": ["sell_price", "day_of_week"], "horizon": 14},
        ),
        (
            "Electricity",
            prices[prices["unique_id"].isin(["BE", "FR"])],  # the two that share their dates
            ids | {"known": ["Exogenous1", "Exogenous2", "hour", "day_of_week"], "horizon": 24},
        ),
        (
            "30 indices",
            data / "realized/indices_rv_wide.csv",
            {"wide": True, "target": "log_realized_volatility", "static": ["series"]}
            | {"known": ["day_of_week"], "lookback": 30, "aggregate": "mean"},
        ),
    ]:
        config = {"model": make_model_config("TFT"), "data": spec, "walk_forward": {"folds": 2}}
        run = tsforecast.fit(
            config,
            {"baselines": [make_model_config("HAR"), make_model_config("Ridge")]},
            data=source,
        )
        rows = run.forecasts[run.forecasts["seed"].isna()]
        losses = ((rows["actual"] - rows["mean"]) ** 2).groupby([rows["model"], rows["fold"]])
        losses = losses.mean().unstack()
        print(f"{title}: minimum forecast {rows.filter(regex='^(mean|q)').min(axis=None):.3g}")
        print((losses / losses.loc["ridge"]).round(3).to_string(), flush=True)


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("run_"): part
        for part in (run_one_asset, run_pooled, run_ablations, run_elsewhere)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peers", help="the Python that has the peers installed")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}, peers (default: all)")
    args = parser.parse_args()
    if args.peers:
        parts["peers"] = lambda data: run_peers(data, args.peers)
    logging.getLogger("tsforecast").setLevel(logging.ERROR)
    print(f"MSE over HAR's at steps {STEPS}, for {' and '.join(COINS)}")
    for name in args.parts or parts:
        print(f"\n== {name}")
        parts[name](args.data)
