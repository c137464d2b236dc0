import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn import metrics

import tsforecast
from tests.helpers import make_model_config, make_quick_config, make_retail_panel, make_series
from tsforecast.evaluation.backtest import Backtest
from tsforecast.evaluation.metrics import crps, quantile_crps
from tsforecast.evaluation.scores import Evaluation, Scorecard

pytestmark = pytest.mark.usefixtures("disable_figures")

ACTUAL, NOISE = np.random.default_rng(0).normal(size=(2, 300))


def rows(model, mean, seed=None, series="a", actual=ACTUAL):
    keys = {"model": model, "seed": pd.array([seed] * 300, "Int64"), "series": series, "step": 1}
    values = {
        "actual": actual,
        "mean": mean,
        "q0.1": mean - 1,
        "q0.5": mean + 0.1,
        "q0.9": mean + 1,
    }
    return pd.DataFrame(keys | {"origin": np.arange(300)} | values)


def score(table, baselines, settings, kind=None):
    return Scorecard(Backtest.from_table(table, kind=kind), baselines, settings).scores


def test_no_model_wins_by_rounding_error_on_a_constant():
    actual = np.full(300, 0.3)
    table = pd.concat([rows("one", actual, actual=actual), rows("other", 0.1 + 0.2, actual=actual)])
    assert set(score(table, ["other"], Evaluation())["reason"].dropna()) == {"alike"}


def scored(*parts, baselines=("good", "poor"), loss="squared"):
    table = pd.concat(parts, ignore_index=True)
    return score(table, list(baselines), Evaluation(loss)).set_index("model")


GOOD, POOR = rows("good", ACTUAL + NOISE), rows("poor", ACTUAL + 3 * NOISE)


def test_metrics_match_scikit_learn_and_skip_unknown_outcomes():
    table = rows("net", NOISE, actual=np.where(np.arange(300) < 20, np.nan, ACTUAL))
    model_scores, table = scored(table, baselines=[]).loc["net"], table[20:]
    pinballs = [
        metrics.mean_pinball_loss(table.actual, table[f"q{a}"], alpha=a) for a in (0.1, 0.5, 0.9)
    ]
    assert model_scores["n"] == 280
    assert model_scores["mse"] == pytest.approx(
        metrics.mean_squared_error(table.actual, table["mean"])
    )
    assert model_scores["mae"] == pytest.approx(
        metrics.mean_absolute_error(table.actual, table["q0.5"])
    )
    assert model_scores["pinball"] == pytest.approx(np.mean(pinballs))
    assert model_scores["coverage"] == pytest.approx(np.mean(np.abs(ACTUAL - NOISE)[20:] <= 1))
    assert model_scores["verdict"] is None


@pytest.mark.parametrize("loss", ["squared", "absolute", "pinball"])
@pytest.mark.parametrize(("noise", "verdict"), [(0.5, "BEATS"), (1, "INCONCLUSIVE"), (2, "WORSE")])
def test_the_headline_is_against_the_strongest_baseline(noise, verdict, loss):
    model_scores = scored(rows("net", ACTUAL + noise * NOISE[::-1]), GOOD, POOR, loss=loss).loc[
        "net"
    ]
    assert (model_scores["strongest_baseline"], model_scores["verdict"]) == ("good", verdict)
    assert model_scores["verdict_vs_poor"] == "BEATS"


def test_a_win_that_most_seeds_contradict_is_inconclusive():
    seeds = [rows("net", ACTUAL + size * NOISE, seed) for seed, size in enumerate([2, -2, 0.3])]
    model_scores = scored(rows("net", ACTUAL + 0.1 * NOISE), *seeds, GOOD, POOR).loc["net"]
    assert model_scores["dm_p_holm"] < 0.001
    assert model_scores["verdict"] == "INCONCLUSIVE"


def test_copies_of_a_series_add_no_evidence():
    tables = [rows("net", ACTUAL + 0.95 * NOISE[::-1]), GOOD, POOR]
    copies = [table.assign(series=name) for table in tables for name in "abcdefgh"]
    assert scored(*copies).loc["net", "dm_p"] == pytest.approx(scored(*tables).loc["net", "dm_p"])


@pytest.mark.parametrize("kind", ["log_volatility", "log_variance", "variance"])
def test_qlike_turns_a_forecast_into_a_variance(kind):
    power = 0.5 if kind == "log_volatility" else 1
    log_variance, forecast = 0.3 + 0.8 * ACTUAL, np.exp(0.3 + 0.8**2 / 2)
    actual, mean, spread = power * log_variance, power * 0.3, power * 0.8
    if kind == "variance":
        actual, mean = np.exp(log_variance), forecast
    table = rows("net", mean, actual=actual)
    table[["q0.1", "q0.9"]] = mean + spread * norm.ppf([0.1, 0.9])
    ratio = np.exp(log_variance) / forecast
    scores = score(table, [], Evaluation("qlike"), kind)
    assert scores["qlike"].item() == pytest.approx(np.mean(ratio - np.log(ratio) - 1))


def test_direction_is_judged_against_the_majority_of_training_and_not_of_the_test():
    rng = np.random.default_rng(0)
    # Mostly up in training though its mean is negative; mostly down in the test.
    returns = np.concatenate(
        [rng.choice([1, -9], 300, p=[0.7, 0.3]), rng.choice([1, -1], 200, p=[0.2, 0.8])]
    )
    data = {"target": "y", "target_kind": "return", "horizon": 1}
    config = make_quick_config(
        "LastValue",
        data,
        baselines=[make_model_config("Majority")],
        evaluation={"loss": "direction"},
    )
    scores = tsforecast.fit(config, data=make_series(returns)).scores.set_index("model")
    assert scores.loc["majority", "wrong_direction"] == pytest.approx(np.mean(returns[301:] < 0))
    wrong = scores["wrong_direction"]
    assert scores.loc["last_value", "edge_over_majority"] == pytest.approx(
        wrong["majority"] - wrong["last_value"]
    )


def test_crps_matches_the_normal_formula():
    z = np.array([-2.0, 0.3])
    samples = np.tile(norm.ppf((np.arange(2000) + 0.5) / 2000), (2, 1))
    exact = z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5
    np.testing.assert_allclose(crps(samples, z), exact, atol=1e-3)


def test_crps_from_many_quantiles_nears_the_normal_formula():
    levels = np.arange(1, 100) / 100
    table = pd.DataFrame({"actual": ACTUAL} | {f"q{a}": norm.ppf(a) for a in levels})
    exact = ACTUAL * (2 * norm.cdf(ACTUAL) - 1) + 2 * norm.pdf(ACTUAL) - np.pi**-0.5
    assert quantile_crps(table).mean() == pytest.approx(exact.mean(), rel=0.01)


def test_scores_per_series_match_a_count_by_hand_from_the_training_rows():
    table = make_retail_panel()
    config = make_quick_config(walk_forward={"folds": 1, "test_start": "2020-04-20"})
    run = tsforecast.fit(config, data=table)
    model_scores = run.details["by_series"].set_index(["series", "step"]).loc["shop1", 2]
    sales = table[table["shop"] == "shop1"].set_index("date")["sales"]
    test, past = run.forecasts.query("series == 'shop1' and step == 2"), sales[:"2020-04-20"]
    actual, last = test["actual"].to_numpy(), sales[test["origin"]].to_numpy()
    origins = slice(0, len(past) - 3)  # those whose whole horizon is known
    usually_up = (past.diff(2).shift(-2)[origins] > 0).mean() > 0.5
    accuracy = np.mean((test["q0.5"] > last) == (actual > last))
    constant = past.shift(-2)[origins].mean()
    pinball = metrics.mean_pinball_loss(actual, test["q0.9"], alpha=0.9)
    expected = {
        "mase": np.abs(actual - test["q0.5"]).mean() / past.diff().shift(-1)[origins].abs().mean(),
        "q_risk_0.9": 2 * pinball / np.abs(actual).mean(),
        "width": (test["q0.9"] - test["q0.1"]).mean(),
        "raw_coverage": test["actual"].between(test["raw_q0.1"], test["raw_q0.9"]).mean(),
        "direction_accuracy": accuracy,
        "edge_over_majority": accuracy - np.mean((actual > last) == usually_up),
        "r2": 1
        - metrics.mean_squared_error(actual, test["mean"]) / np.mean((actual - constant) ** 2),
    }
    assert model_scores[list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)

    alone = score(run.forecasts.query("series == 'shop1'")[::-1], [], Evaluation())
    assert alone.set_index("step").loc[2, "pinball"] == pytest.approx(model_scores["pinball"])
