import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import bars, make_panel, make_series
from tsforecast import UserError

PRICES = ["open", "high", "low", "close"]
FEATURES = {"target": "log_return", "observed": ["drawdown_22", "log_volatility"]}


def rescale_prices(table, factor, first=200, last=None, columns=PRICES):
    table = table.copy()
    table.loc[first:last, columns] *= factor
    return table


@given(st.sampled_from([2 / 3, 1 / 2, 1 / 4, 1 / 7, 1 / 20, 10, 100, 1e-3]), st.booleans())
def test_a_split_or_a_bar_in_other_units_changes_no_derived_value(factor, is_single_bar):
    clean = bars()
    panel = make_panel(
        rescale_prices(clean, factor, last=200 if is_single_bar else None), **FEATURES
    )
    pd.testing.assert_frame_equal(panel.inputs, make_panel(clean, **FEATURES).inputs, atol=1e-9)
    assert f"2020-07-19 (×{factor:.4g})" in panel.findings[0]


@pytest.mark.parametrize("factor", [0.5, 0.1, 100])
def test_a_split_is_found_in_closes_alone(factor):
    panel = make_panel(rescale_prices(bars(), factor)[["date", "close"]], target="log_return")
    np.testing.assert_allclose(panel.target[1:300], np.diff(np.log(bars()["close"])), atol=1e-12)


def make_crash(kind):
    table = rescale_prices(bars(), 0.62 if kind == "overnight" else 0.5)
    if kind == "within the bar":
        table.loc[200, ["open", "high"]] *= 2
    elif kind == "overnight, with a wide range":
        table.loc[200, "low"] *= 0.8
    return table


@pytest.mark.parametrize("kind", ["within the bar", "overnight", "overnight, with a wide range"])
def test_a_crash_remains_in_the_target(kind):
    panel = make_panel(make_crash(kind), target="log_return")
    assert panel.target[200] < -0.4
    assert not panel.findings


def test_the_adjustment_can_be_turned_off():
    panel = make_panel(rescale_prices(bars(), 0.5), target="log_return", adjust_splits=False)
    assert panel.target[200] == pytest.approx(np.log(0.5), abs=0.05)


def test_a_split_that_the_adjusted_close_covers_is_no_finding():
    table = rescale_prices(bars().assign(adj_close=bars()["close"]), 0.25)
    assert not make_panel(table, target="log_return").findings
    assert not make_panel(table, target="adj_close").findings


def test_no_window_of_a_price_target_spans_a_split():
    panel = make_panel(rescale_prices(bars(), 0.2), target="close")
    ratios = panel.labels(panel.origins) / panel.target[panel.origins, None]
    assert len(ratios) == 300 - 2 - 2
    assert ratios.min() > 0.8


def test_a_close_in_other_units_than_its_bar_is_masked():
    panel = make_panel(
        rescale_prices(bars(), 100, last=200, columns=["close"]), target="log_return"
    )
    assert np.nanmax(np.abs(panel.target)) < 0.2
    assert "masked: 2020-07-19" in panel.findings[0]


@pytest.mark.parametrize(("name", "kind"), [("rv", None), ("y", "variance"), ("Return", None)])
def test_a_single_column_of_another_measure_is_not_a_price(name, kind):
    table = make_series(np.random.default_rng(0).uniform(1, 2, 50)).rename(columns={"y": name})
    with pytest.raises(UserError, match="GARCH needs 'log_return'"):
        make_panel(table, target=name, target_kind=kind, extra=["log_return"])


@pytest.mark.parametrize(("factor", "last"), [(3, None), (13, None), (1 / 2, 200), (1 / 3, 202)])
def test_reverse_splits_and_stray_bars_are_found_in_closes_alone(factor, last):
    panel = make_panel(
        rescale_prices(bars(), factor, 200, last)[["date", "close"]], target="log_return"
    )
    np.testing.assert_allclose(panel.target[1:300], np.diff(np.log(bars()["close"])), atol=1e-12)
