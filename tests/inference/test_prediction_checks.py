"""`predict` gives the right forecast, or names why it cannot."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import tsforecast
from tests.helpers import bars, make_quick_config, make_series
from tsforecast import UserError

pytestmark = pytest.mark.usefixtures("disable_plots")

NOISE = np.random.default_rng(0).normal(size=(3, 400))
LEVELS = make_series(100 + NOISE[0] + 3 * np.roll(NOISE[1], 1).clip(-1, 1), x=NOISE[1])
WINDOW = {"target": "y", "lookback": 6, "horizon": 2}


def fit(table, **data):
    return tsforecast.fit(make_quick_config("Ridge", WINDOW | data), data=table)


def remove_profile(run):
    """Make the checkpoint like one of 0.2.0."""
    content = torch.load(run.path / "model.ckpt")
    content["profile"] = None
    torch.save(content, run.path / "model.ckpt")


def write_feature(monkeypatch, body):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("edited.py").write_text(f"def compute(columns):\n    return {body}\n")
    monkeypatch.syspath_prepend(Path.cwd())
    sys.modules.pop("edited", None)
    importlib.invalidate_caches()


@pytest.mark.parametrize("has_profile", [True, False])
def test_edited_feature_code_is_rejected_only_if_its_values_change(monkeypatch, has_profile):
    write_feature(monkeypatch, "columns['x'].clip(-1, 1)")
    run = fit(LEVELS, features={"f": "edited.compute"}, observed=["f"], vouch=["f"])
    if not has_profile:
        remove_profile(run)
    expected = tsforecast.predict(run, LEVELS, allow=["edited.compute"])

    write_feature(monkeypatch, "columns['x'].clip(-1, 1)  # bounded")
    assert tsforecast.predict(run, LEVELS, allow=["edited.compute"]).equals(expected)
    write_feature(monkeypatch, "100 * columns['x'].clip(-1, 1)")
    with pytest.raises(UserError, match=r"'f' \(edited.compute\) has changed since the fit"):
        tsforecast.predict(run, LEVELS, allow=["edited.compute"])
    assert tsforecast.predict(run, allow=["edited.compute"]).equals(expected)


def test_a_user_defined_feature_sets_the_required_history(monkeypatch):
    write_feature(monkeypatch, "columns['x'].rolling(90, min_periods=1).mean()")
    run = fit(LEVELS, features={"f": "edited.compute"}, observed=["f"])
    with pytest.raises(UserError, match=r"has 60 rows without a long gap, but 'f' needs (9|10)\d "):
        tsforecast.predict(run, LEVELS[-60:], allow=["edited.compute"])
    short, whole = (
        tsforecast.predict(run, table, allow=["edited.compute"])
        for table in (LEVELS[-110:], LEVELS)
    )
    pd.testing.assert_frame_equal(short, whole)


@pytest.mark.parametrize("has_profile", [True, False])
def test_slow_features_need_their_history_but_no_more_than_training_had(has_profile):
    run = fit(bars(), target="log_volatility", observed=["drawdown_90", "target_trend_125"])
    if not has_profile:
        remove_profile(run)
    with pytest.raises(
        UserError, match=r"has 40 rows without a long gap, but 'target_trend_125' needs (270|375) "
    ):
        tsforecast.predict(run, bars()[-40:])
    with pytest.raises(UserError, match="has 40 rows without a long gap"):
        tsforecast.predict(run, pd.concat([shift_dates(bars(400, seed=1), -900), bars()[-40:]]))
    pd.testing.assert_frame_equal(tsforecast.predict(run, bars()), tsforecast.predict(run))


def shift_dates(table, days=1000):
    return table.assign(date=table["date"] + pd.Timedelta(days=days))


def test_other_units_are_rejected():
    run = fit(LEVELS, observed=["x"], vouch=["x"])
    later = shift_dates(LEVELS, 400)[:2]
    for table, name in [
        (LEVELS.assign(y=LEVELS["y"] / 2), "y"),
        (LEVELS.assign(y=LEVELS["y"] + 20), "y"),
        (LEVELS.assign(x=LEVELS["x"] * 100), "x"),
        (shift_dates(LEVELS.assign(y=LEVELS["y"] / 10)), "y"),
        (shift_dates(LEVELS.assign(x=LEVELS["x"] / 100)), "x"),
        (shift_dates(LEVELS.assign(x=LEVELS["x"] * 100)), "x"),
        (pd.concat([LEVELS, later.assign(y=later["y"] * 1000)]), "y"),
        (shift_dates(LEVELS.assign(x=LEVELS["x"] + 273)), "x"),
        (pd.concat([LEVELS, shift_dates(LEVELS.assign(y=LEVELS["y"] + 273), 400)[:9]]), "y"),
    ]:
        with pytest.raises(UserError, match=f"'{name}' is about .* other units"):
            tsforecast.predict(run, table)


def test_another_vendor_other_dates_and_a_real_move_are_forecast():
    run = fit(LEVELS, observed=["x"], vouch=["x"])
    expected = tsforecast.predict(run)["mean"]
    for table in (LEVELS.assign(y=LEVELS["y"] * (1 + NOISE[2] / 500)), shift_dates(LEVELS)):
        np.testing.assert_allclose(tsforecast.predict(run, table)["mean"], expected, rtol=0.01)
    later = shift_dates(LEVELS, 400)[:9]
    spike = np.where(later.index == 8, 10, 1)
    moved = pd.concat([LEVELS, later.assign(y=later["y"] * spike, x=later["x"] * 4)])
    assert len(tsforecast.predict(run, moved)) == 2


def test_derived_inputs_are_the_same_in_any_units():
    run = fit(bars(), target="log_volatility", observed=["relative_volume"])
    cents = bars().set_index("date").mul(100).reset_index()
    pd.testing.assert_frame_equal(tsforecast.predict(run, cents), tsforecast.predict(run))


def test_a_split_after_training_is_rejected_for_a_price_target():
    table = bars()
    run = fit(table[:280], target="close")
    table.loc[290:, ["open", "high", "low", "close"]] /= 2
    with pytest.raises(UserError, match="changes its units on 2020-10-17"):
        tsforecast.predict(run, table)


def test_an_input_that_stopped_arriving_is_rejected():
    LEVELS[["date", "x"]].to_csv("side.csv", index=False)
    LEVELS[["date", "x"]][:-25].to_csv("old.csv", index=False)
    side = [{"path": "side.csv", "columns": ["x"], "delay": 0}]
    run = fit(LEVELS[["date", "y"]], observed=["x"], vouch=["x"], side=side)
    with pytest.raises(UserError, match="'x' has had no current value since 2021-01-15"):
        tsforecast.predict(run, LEVELS[["date", "y"]], side=["old.csv"])

    run = fit(LEVELS, observed=["x"], vouch=["x"])
    assert len(tsforecast.predict(run, LEVELS.assign(x=LEVELS["x"][:-2]))) == 2
    with pytest.raises(UserError, match="'x' has had no current value since 2021-01-10"):
        tsforecast.predict(run, LEVELS.assign(x=LEVELS["x"][:-25]))


def test_a_series_that_stopped_long_before_the_others_is_named_and_not_forecast(caplog):
    rows = {"current": 400, "late": 398, "stopped": 350}
    run = fit(pd.concat(LEVELS[:n].assign(id=name) for name, n in rows.items()), series="id")
    assert set(tsforecast.predict(run)["series"]) == {"current", "late"}
    assert "not forecast: stopped (ends 2020-12-15)" in caplog.text


def test_a_blank_category_means_what_it_meant_in_training():
    is_event = NOISE[1] > 1
    is_event[-2:] = False, True
    table = make_series(20 + 10 * is_event + NOISE[0] / 10, event=np.where(is_event, "fair", None))
    table.loc[398:, "y"] = np.nan
    run = fit(table, known=["event"])
    for options in ({}, {"data": table}, {"data": table[:-2], "future": table[-2:]}):
        np.testing.assert_allclose(tsforecast.predict(run, **options)["mean"], [20, 30], atol=0.5)
    with pytest.raises(UserError, match="event have no value"):
        tsforecast.predict(run, table[:-2])

    table["event"] = table["event"].fillna("ordinary")
    run = fit(table, known=["event"])
    with pytest.raises(UserError, match="event have no value for 2021-02-02"):
        tsforecast.predict(run, future=table[-2:].assign(event=[None, "fair"]))


def test_the_newest_files_of_a_directory_keep_their_trained_series(caplog):
    Path("months").mkdir()
    for name, factor in (("north", 1), ("south", 50)):
        for month, rows in LEVELS.groupby(LEVELS["date"].dt.strftime("%Y-%m")):
            rows.assign(y=factor * rows["y"]).to_csv(f"months/{name}-{month}.csv", index=False)
    run = fit("months")
    newest = tsforecast.predict(run, "months/south-2021-*.csv")
    expected = tsforecast.predict(run).query("series == 'south'")
    assert set(newest["series"]) == {"south"}
    np.testing.assert_allclose(newest["mean"], expected["mean"], rtol=1e-6)


def test_a_jump_in_one_series_of_a_panel_is_named_and_the_panel_is_forecast(caplog):
    panel = pd.concat([LEVELS.assign(id=name) for name in "abc"], ignore_index=True)
    run = fit(panel[panel["date"] < "2021-01-20"], series="id")
    panel.loc[390:399, "y"] *= 12
    assert set(tsforecast.predict(run, panel)["series"]) == {"a", "b", "c"}
    assert "'y' in a is about 1" in caplog.text


def test_the_source_of_a_feature_function_is_checked_through_its_values(monkeypatch):
    write_feature(monkeypatch, "columns['x'].rolling(3).mean()")
    run = fit(LEVELS, features={"f": "edited.compute"}, observed=["f"])
    with pytest.raises(UserError, match="'f' is about 100 times"):
        tsforecast.predict(run, LEVELS.assign(x=100 * LEVELS["x"]))
    with pytest.raises(UserError, match="'f' has had no current value"):
        tsforecast.predict(run, LEVELS.assign(x=LEVELS["x"][:-30]))


def test_an_edit_that_changes_a_feature_in_only_one_series_is_rejected(monkeypatch):
    panel = pd.concat([LEVELS.assign(id="a"), LEVELS.assign(id="b", x=100 * LEVELS["x"])])
    write_feature(monkeypatch, "columns['x'].clip(upper=1000)")
    run = fit(panel, series="id", features={"f": "edited.compute"}, observed=["f"], vouch=["f"])
    write_feature(monkeypatch, "columns['x'].clip(upper=10)")
    with pytest.raises(UserError, match="has changed since the fit"):
        tsforecast.predict(run, panel)
