"""The shipped configs on real data, each with the linear path on and off.

python benchmarks/studies.py --data DIR [STUDY...]

DIR holds the files that docs/accuracy.md lists. Runs are kept, so a second call resumes.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import tsforecast
from tsforecast.evaluation.metrics import compute_pinball_loss
from tsforecast.models.statistical import realized_garch

CONFIGS = Path(__file__).parents[1] / "configs"


def make_model_config(name: str, **init_args) -> dict:
    return {"class_path": f"tsforecast.models.{name}", "init_args": init_args}


def fit_with_and_without_linear_path(
    name: str, config, *overrides, data=None, **init_args
) -> Iterator[tuple]:
    for is_on in (True, False):
        override = {"model": make_model_config(name, linear_path=is_on, **init_args)}
        run = tsforecast.fit(config, *overrides, override, data=data)
        print(f"\n{name}, linear path {'on' if is_on else 'off'} ({run.path})")
        yield run, run.forecasts[run.forecasts["seed"].isna()]


def print_scores(run, *columns: str, steps=None) -> None:
    scores = run.scores if steps is None else run.scores[run.scores["step"].isin(steps)]
    shown = scores.filter(items=["model", "step", "n", *columns, "dm_p_holm", "verdict"])
    print(shown.to_string(index=False, float_format="%.6g"), flush=True)


def run_sp500_rv(data: Path) -> None:
    config, file = CONFIGS / "transformer_sp500_rv.yaml", data / "realized/rvsp500.csv"
    baselines = {
        "baselines": [
            make_model_config("LastValue"),
            make_model_config("HAR"),
            make_model_config("Ridge"),
        ]
    }
    for name in ("Transformer", "LSTM"):
        for run, ensemble_rows in fit_with_and_without_linear_path(
            name, config, baselines, data=file
        ):
            groups = ensemble_rows.groupby("model", observed=True)
            slopes = {key: np.polyfit(rows["mean"], rows["actual"], 1)[0] for key, rows in groups}
            run.scores["slope"] = run.scores["model"].map(slopes)
            print_scores(run, "rmse", "slope")


def run_variance_race(data: Path) -> None:
    file = data / "realized/sp500_returns_rv_macro.csv"
    for run, _ in fit_with_and_without_linear_path(
        "LSTM", CONFIGS / "variance_race.yaml", data=file
    ):
        print_scores(run, "qlike", "mse")


def run_direction(data: Path) -> None:
    """The protocol's four seeds for Bitcoin with the path on, and one seed for the rest."""
    for coin, is_on in product(("BTC", "ETH"), (True, False)):
        config = {"model": make_model_config("TFT", linear_path=is_on)}
        config |= {} if coin == "BTC" and is_on else {"seeds": [0]}
        file = data / f"crypto/{coin}-USD.csv"
        run = tsforecast.fit(CONFIGS / "tft_btc_direction.yaml", config, data=file)
        print(f"\n{coin}, linear path {'on' if is_on else 'off'} ({run.path})")
        print_scores(run, "wrong_direction", "edge_over_majority")


def run_sp500_returns(data: Path) -> None:
    for run, _ in fit_with_and_without_linear_path("TFT", CONFIGS / "tft_sp500.yaml"):
        print_scores(run, "mse")


def run_btc_sample(data: Path) -> None:
    """Every model on the sample, which needs no download."""
    for name in ("TFT", "Transformer", "LSTM", "DLinear", "Diffusion"):
        for run, _ in fit_with_and_without_linear_path(
            name, CONFIGS / f"{name.lower()}_btc.yaml", {"seeds": [0]}
        ):
            print(
                run.scores.query("model == @name.lower()")
                .set_index("step")
                .loc[[1, 5, 10], "ratio_to_har"]
                .round(2)
                .tolist()
            )
    classics = ["HAR", "HARX", "AsymmetricHAR", "RegimeHAR", "GARCH", "GJR", "RealizedGARCH"]
    classics += ["StochasticVolatility", "SeasonalNaive", "Ridge"]
    run = tsforecast.fit(
        CONFIGS / "lightgbm_btc.yaml", {"baselines": list(map(make_model_config, classics))}
    )
    print(
        run.scores.pivot(index="model", columns="step", values="ratio_to_har")[[1, 5, 10]].round(2)
    )


def run_etth1(data: Path) -> None:
    """All 7 columns, z-scored on 8,640 rows; 2,880 more validate and the next 2,880 test."""
    wide = pd.read_csv(data / "panels/ETTh1.csv", index_col="date", parse_dates=True)[:14400]
    wide = (wide - wide[:8640].mean()) / wide[:8640].std(ddof=0)
    config = {
        "baselines": [make_model_config("Ridge")],
        "data": {"series": "variable", "target": "value", "lookback": 336, "horizon": 96},
        "walk_forward": {"folds": 1, "test_start": str(wide.index[11519]), "validation": 0.25},
        "trainer": {"max_epochs": 10},
    }
    for run, _ in fit_with_and_without_linear_path(
        "DLinear", config, data=wide.melt(ignore_index=False)
    ):
        print(run.scores.groupby("model")[["n", "mse"]].mean().round(4))


def run_exchange(data: Path) -> None:
    """Five 30-day windows from row 6,071, scored by the quantile approximation of the CRPS."""
    wide = pd.read_csv(data / "panels/exchange_rate.txt.gz", header=None)[: 6071 + 150]
    table = wide.rename_axis("step").melt(var_name="id", value_name="close", ignore_index=False)
    config = {
        "baselines": [make_model_config("LastValue"), make_model_config("Ridge")],
        "quantiles": [level / 10 for level in range(1, 10)],
        "data": {
            "series": "id",
            "target": "close",
            "static": ["id"],
            "lookback": 60,
            "horizon": 30,
            "observed": ["return_deviation_20"],
        },
        "walk_forward": {"folds": 1, "test_start": 6070},
        "trainer": {"max_epochs": 10, "limit_train_batches": 100},
    }
    for _, ensemble_rows in fit_with_and_without_linear_path(
        "Diffusion", config, data=table, samples=100
    ):
        rows = ensemble_rows[(ensemble_rows["origin"] - 6070) % 30 == 0]
        totals = rows.assign(loss=compute_pinball_loss(rows), size=rows["actual"].abs())
        totals = totals.groupby("model", observed=True)[["loss", "size"]].sum()
        print((2 * totals["loss"] / totals["size"]).round(5).to_string())


def run_realized_garch_likelihood(data: Path) -> None:
    """Rows 4 to 1,495, with row 3 as the first lag."""
    returns, measure = (
        100 * pd.read_csv(data / "realized/spy_realized_kernel.csv").to_numpy()[2:1495, :2].T
    )
    estimate = realized_garch.RealizedGARCH().estimate(np.column_stack([returns, np.log(measure)]))
    published = np.array([0.041246, 0.701210, 0.450677, -0.176043, -0.289214])
    for name, dynamics in (("published", published), ("estimated", estimate.parameters[:5])):
        likelihood = realized_garch.compute_log_likelihood(dynamics, returns, np.log(measure))
        print(f"{name}: joint {likelihood.joint:.2f}, returns {likelihood.returns:.2f}")
        print("  omega, beta, gammas, log h0:", dynamics.round(5))
        print("  xi, phi, taus, var(u):", likelihood.measurement.round(5))


STUDIES = {
    study.__name__.removeprefix("run_"): study
    for study in (
        run_sp500_rv,
        run_variance_race,
        run_direction,
        run_sp500_returns,
        run_btc_sample,
        run_etth1,
        run_exchange,
        run_realized_garch_likelihood,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(STUDIES)} (default: all)")
    args = parser.parse_args()
    for study in args.studies or STUDIES:
        print(f"\n== {study}")
        STUDIES[study](args.data)
