"""Leaks in some series or rows, and columns that were filled from later rows."""

import numpy as np
import pandas as pd
import pytest

from tests.helpers import make_series
from tsforecast import UserError
from tsforecast.data.building import build_panel
from tsforecast.data.leakage.audit import Audit
from tsforecast.data.spec import DataSpec, SideTable
from tsforecast.data.table import read_table


def run_audit(frame, **roles):
    """Raise for a leak, or return the suspected columns."""
    spec = DataSpec(**{"target": "y", "observed": ["x"], "horizon": 3, "calendar": "none"} | roles)
    table = read_table(frame, spec)
    audit, panel = Audit(table), build_panel(table, spec)
    audit.run(panel)
    return audit.find_suspected_columns(panel)


def make_panel(series_count, row_count, leads, transform=lambda values: values, is_walk=False):
    """`x` is independent of `y`, except in the series that `leads` maps to a lead."""
    y, x = np.random.default_rng(0).standard_t(4, size=(2, series_count, row_count))
    if is_walk:
        y, x = 100 + y.cumsum(axis=1), 100 + x.cumsum(axis=1)
    for index, lead in leads.items():
        x[index] = transform(pd.Series(y[index])).shift(-lead)
    index = pd.MultiIndex.from_product(
        [[f"s{i:03}" for i in range(series_count)], pd.date_range("2020", periods=row_count)],
        names=["series", "date"],
    )
    return pd.DataFrame({"y": y.ravel(), "x": x.ravel()}, index).reset_index()


@pytest.mark.parametrize("is_walk", [False, True])
@pytest.mark.parametrize(
    ("shape", "leads", "expected"),
    [
        ((20, 100), dict.fromkeys(range(19), 1), r"\(lead 1\) in 19 series: 's000', 's001'"),
        ((200, 300), {77: 2}, r"\(lead 2\) in 1 series: 's077',"),
        ((5, 400), {1: 1, 3: 90}, r"\(lead 90\) in 2 series: 's001' \(lead 1\), 's003',.* by 90"),
        ((1000, 20), {500: 1}, r"\(lead 1\) in 1 series: 's500',"),
    ],
    ids=["most", "unsampled", "different leads", "short"],
)
def test_leak_in_some_series_is_rejected(shape, leads, expected, is_walk):
    with pytest.raises(UserError, match=f"'x' gives away 'y'.*{expected}"):
        run_audit(make_panel(*shape, leads, is_walk=is_walk))


@pytest.mark.parametrize("is_walk", [False, True])
@pytest.mark.parametrize(
    "transform",
    [
        lambda y: 7 - 3 * (y + 0.01 * y.std() * np.random.default_rng(1).normal(size=len(y))),
        lambda y: np.exp(y / y.std()),
        lambda y: y.diff(),
        lambda y: y.rolling(5).mean(),
        lambda y: ((y if y.min() < 0 else y.diff()) > 0) * 1.0,
    ],
    ids=["noisy", "exponential", "change", "moving average", "direction"],
)
def test_transformed_leak_in_one_series_is_rejected(transform, is_walk):
    with pytest.raises(UserError, match=r"\(lead 2\) in 1 series: 's007',"):
        run_audit(make_panel(30, 400, {7: 2}, transform, is_walk))


def test_known_lag_in_one_series_must_span_the_horizon():
    with pytest.raises(UserError, match=r"\(lead -2\) in 1 series: 's004',.*Delay it by 1 row"):
        run_audit(make_panel(10, 200, {4: -2}), observed=[], known=["x"])
    assert run_audit(make_panel(10, 200, {4: -3}), observed=[], known=["x"]) == {}


@pytest.mark.parametrize("rows", [slice(0, 200), slice(700, 850), slice(1400, None)])
def test_leak_in_part_of_the_time_range_is_rejected(rows):
    frame = make_panel(1, 1500, {})
    frame.loc[rows, "x"] = frame["y"].shift(-1)
    with pytest.raises(UserError, match=r"\(lead 1\), which"):
        run_audit(frame)
    assert run_audit(frame, vouch=["x"]) == {}


@pytest.mark.parametrize("shape", [(3000, 16), (300, 200)])
def test_many_independent_series_raise_no_alarm(shape):
    assert run_audit(make_panel(*shape, {}, is_walk=True)) == {}
    sparse = make_panel(*shape, {})
    sparse[["x", "y"]] = sparse[["x", "y"]].where(sparse[["x", "y"]] > 2, 0).round()
    assert run_audit(sparse) == {}


def test_strong_leading_indicator_is_not_rejected_by_chance_in_one_block():
    frame = make_panel(300, 128, dict.fromkeys(range(300), 1))
    frame["x"] += 0.25 * frame["y"].std() * np.random.default_rng(2).normal(size=len(frame))
    assert run_audit(frame) == {}


DATES = pd.bdate_range("2015-01-01", periods=1500)
CLOSE, OTHER = (
    pd.Series(100 * np.exp(0.01 * steps.cumsum()), DATES)
    for steps in np.random.default_rng(3).normal(size=(2, len(DATES)))
)
KNOTS = {
    "weekly": DATES.day_of_week == 2,
    "monthly": np.diff(DATES.month, append=0) != 0,
    "irregular": np.random.default_rng(4).random(len(DATES)) < 0.12,
}


def audit_prices(column, **roles):
    frame = pd.DataFrame({"close": CLOSE, "x": column}).reset_index(names="date")
    return run_audit(frame, **{"target": "log_return"} | roles)


@pytest.mark.parametrize("knots", KNOTS)
@pytest.mark.parametrize(
    ("method", "decimals"),
    [("linear", 15), ("linear", 2), ("time", 3), ("cubic", 6), ("pchip", 15), ("quadratic", 15)],
)
def test_interpolated_column_is_suspected(knots, method, decimals):
    column = OTHER.where(KNOTS[knots]).interpolate(method).round(decimals)
    assert "interpolated" in audit_prices(column)["x"]


@pytest.mark.parametrize("knots", KNOTS)
@pytest.mark.parametrize("target", ["log_return", "close"])
@pytest.mark.parametrize(
    "transform",
    [lambda x: x, lambda x: x.pct_change(), lambda x: x * (OTHER[x.index] / 100) ** 0.5],
    ids=["level", "return", "related level"],
)
def test_only_the_backward_fill_is_suspected(knots, target, transform):
    sparse = transform(CLOSE[KNOTS[knots]]).reindex(DATES).round(4)
    assert "back-filled: its repeated values" in audit_prices(sparse.bfill(), target=target)["x"]
    assert audit_prices(sparse.ffill(), target=target) == {}
    assert audit_prices(sparse.bfill(), target=target, vouch=["x"]) == {}


def test_backward_fill_of_an_unrelated_column_shows_in_its_empty_end():
    sparse = OTHER.where(np.arange(len(DATES)) % 11 == 9)
    assert "empty only after its last value" in audit_prices(sparse.bfill())["x"]


def test_filled_columns_are_found_in_one_series_of_a_panel():
    frame = make_panel(40, 300, {}, is_walk=True)
    is_chosen = frame["series"] == "s011"
    sparse = frame["y"].where(frame.index % 6 == 5)
    for filled in (sparse.bfill(), sparse.interpolate()):
        evidence = run_audit(frame.assign(x=frame["x"].mask(is_chosen, filled)))["x"]
        assert evidence.endswith("in series 's011'")


def test_filled_columns_are_found_in_a_side_table():
    sparse = CLOSE.where(KNOTS["irregular"])
    side = pd.DataFrame({"a": sparse.bfill(), "b": sparse.interpolate(), "c": sparse.ffill()})
    side.to_csv("side.csv", index_label="date")
    tables = [SideTable(["a", "b", "c"], delay=0, path="side.csv")]
    assert set(audit_prices(OTHER, side=tables, observed=["a", "b", "c"])) == {"a", "b"}


def fill_backward(columns):
    return columns["x"].bfill()


def test_function_that_fills_a_rare_gap_backward_is_rejected():
    column = OTHER.mask(np.arange(len(DATES)) == 1001)
    with pytest.raises(UserError, match=f"feature 'f' changes on {DATES[1001].date()}"):
        audit_prices(column, observed=["f"], features={"f": f"{__name__}.fill_backward"})


@pytest.mark.parametrize("window", [20, 200])
def test_rounded_moving_average_over_business_days_is_not_suspected(window):
    assert audit_prices(OTHER.rolling(window).mean().round(2)) == {}


def test_counters_averages_ticks_and_step_drivers_are_not_suspected():
    generator, rows = np.random.default_rng(5), np.arange(1500)
    price = generator.normal(size=150).repeat(10)
    season = np.sin(rows * 2 * np.pi / 365)
    walk = pd.Series(OTHER.to_numpy())
    columns = {
        "price": price,
        "season": season.round(4),
        "stepwise_season": season[::10].repeat(10),
        "trend": rows / 7,
        "countdown": 30 - rows % 30,
        "average": walk.rolling(200).mean().round(2),
        "smoothed": walk.ewm(span=50).mean().ewm(span=50).mean().round(3),
        "smooth": walk.rolling(40).mean().rolling(40).mean().mul(1 + rows / 500).round(2),
        "ticks": (walk * 2).round() / 2 * 0.913,
        "cumulative_count": generator.poisson(20, 1500).cumsum(),
    }
    sales = 10 * season - 3 * price + 0.3 * generator.normal(size=1500)
    assert run_audit(make_series(sales, **columns), observed=list(columns)) == {}
