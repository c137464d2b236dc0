import exchange_calendars
import numpy as np
import pandas as pd
import pytest

import tsforecast
from tests.helpers import RETAIL_ROLES, bars, make_quick_config, make_retail_panel, make_series
from tsforecast import UserError
from tsforecast.data.building import build_panel
from tsforecast.data.leakage.audit import Audit
from tsforecast.data.spec import DataSpec
from tsforecast.data.table import read_table

RANDOM = np.random.default_rng(0)
WALK = pd.Series(100 + RANDOM.normal(size=600).cumsum())
NOISE = pd.Series(RANDOM.normal(size=600))


def audit(table, **roles):
    spec = DataSpec(**{"target": "y", "horizon": 5} | roles)
    table = read_table(table, spec)
    return Audit(table).run(build_panel(table, spec))


def disguised(values):
    return 7 - 3 * (values + 0.01 * values.std() * np.random.default_rng(1).normal(size=600))


@pytest.mark.parametrize("role", ["observed", "known"])
@pytest.mark.parametrize("y", [WALK, NOISE], ids=["walk", "noise"])
@pytest.mark.parametrize(
    ("plant", "lead"),
    [
        (lambda y: disguised(y.shift(-1)), 1),
        (lambda y: y.shift(-30), 30),
        (lambda y: np.exp(y / y.std()).shift(-2), 2),
        (lambda y: y.rolling(7, center=True).mean(), 3),
        (lambda y: y.shift(-1) - y, 1),
    ],
    ids=["noisy", "far", "exponential", "centred", "change"],
)
def test_a_column_that_holds_the_future_is_refused_with_its_lead(role, y, plant, lead):
    with pytest.raises(UserError, match=rf"{role} column 'x' gives away 'y'.*\(lead {lead}\)"):
        audit(make_series(y, x=plant(y)), **{role: ["x"]})


@pytest.mark.parametrize("y", [WALK, NOISE], ids=["walk", "noise"])
def test_a_known_lag_must_reach_back_a_whole_horizon(y):
    for lag in (0, 1, 4):
        with pytest.raises(UserError, match=f"'x'.*Delay it by {5 - lag} row"):
            audit(make_series(y, x=y.shift(lag)), known=["x"])
    assert audit(make_series(y, x=y.shift(5), z=y.shift(1)), known=["x"], observed=["z"]) == 1


def test_a_known_column_may_not_be_an_observed_one_in_disguise():
    table = make_series(WALK, visits=NOISE, plan=disguised(NOISE))
    with pytest.raises(UserError, match="'plan' gives away 'visits' in the same row"):
        audit(table, known=["plan"], observed=["visits"])
    assert audit(table, known=["plan"], observed=["visits"], vouch=["plan"]) == 1


@pytest.mark.parametrize("labels", [[0, 1], ["down", "up"]])
def test_tomorrows_direction_is_refused(labels):
    table = bars()
    table["move"] = np.array(labels)[(table["close"].shift(-1) > table["close"]).astype(int)]
    with pytest.raises(UserError, match="'move' gives away the direction of the close 1 row"):
        audit(table, target="log_volatility", observed=["move"])


def test_a_leak_is_found_in_a_panel_of_unlike_series():
    table = make_retail_panel()
    table["x"] = -table.groupby("shop")["sales"].diff(-1)
    with pytest.raises(UserError, match="'x' gives away 'sales' 1 row"):
        audit(table, **RETAIL_ROLES | {"observed": ["x"]})


def test_promotions_trends_and_leading_indicators_pass():
    promotion = np.random.default_rng(2).random(600) < 0.1
    table = make_series(WALK + 50 * promotion, promotion=promotion, trend=np.arange(600))
    assert audit(table, known=["promotion", "trend"]) == 1
    assert audit(make_retail_panel(), **RETAIL_ROLES) == 1


def test_a_close_may_tell_the_next_open():
    table = pd.DataFrame({"step": range(600), "Open": WALK.shift(1), "Close": WALK})
    assert audit(table, target="Open", observed=["Close"]) == 1


def standardised(columns):
    return (columns["y"] - columns["y"].mean()) / columns["y"].std()


def centred(columns):
    return columns["y"].rolling(3, center=True).mean()


def trailing(columns):
    return columns["y"].rolling(3).mean()


def delayed(columns):
    return columns["y"].shift(5)


def with_feature(function, role):
    return audit(
        make_series(WALK), features={"f": f"{__name__}.{function.__name__}"}, **{role: ["f"]}
    )


@pytest.mark.parametrize(
    ("function", "role"), [(standardised, "observed"), (centred, "observed"), (trailing, "known")]
)
def test_a_function_whose_values_change_with_later_rows_is_refused(function, role):
    with pytest.raises(UserError, match=r"feature 'f' changes on 2020-.* when the rows after"):
        with_feature(function, role)


def test_functions_that_look_back_pass():
    assert with_feature(trailing, "observed") == with_feature(delayed, "known") == 1


@pytest.mark.parametrize(
    ("y", "window"),
    [
        (NOISE.rolling(20).std(), 20),
        (NOISE.rolling(2).sum(), 2),
        (WALK.rolling(10).mean(), 10),
        (WALK.diff(5), 5),
        (NOISE + 3 * np.sin(np.arange(600) * 2 * np.pi / 7), 1),
        (NOISE.ewm(span=20).mean(), 1),
    ],
)
def test_the_window_of_a_rolling_target_is_found(y, window):
    assert audit(make_series(y)) == window


def test_a_rolling_target_is_flagged_and_shows_no_skill_past_its_window(caplog):
    values = pd.Series(np.random.default_rng(3).normal(size=1500)).rolling(20).std()
    data = {"target": "y", "lookback": 20, "horizon": 24}
    config = make_quick_config(data=data, baselines=["tsforecast.models.Mean"])
    scores = tsforecast.fit(config, data=make_series(values)).scores
    assert "steps under 20 are partly known already" in caplog.text
    verdicts = scores[scores["model"] == "ridge"].set_index("step")["verdict"]
    assert verdicts[1] == "BEATS"
    assert "BEATS" not in verdicts.loc[20:].tolist()


def test_a_monthly_figure_on_each_day_of_its_month_is_flagged(caplog):
    table = make_series(WALK, x=NOISE)
    table["output"] = table.groupby(table["date"].dt.to_period("M"))["x"].transform("mean")
    table["published"] = table["output"].shift(45)
    data = {"target": "y", "observed": ["x", "output", "published"]}
    tsforecast.check(make_quick_config(data=data), data=table)
    assert "Possible leak: 'output' changes only when a month begins" in caplog.text
    caplog.clear()
    tsforecast.check(make_quick_config(data=data | {"vouch": ["output"]}), data=table)
    assert "leak" not in caplog.text


def test_missing_sessions_that_hide_the_exchange_in_the_first_rows_are_no_leak():
    days = exchange_calendars.get_calendar("XNYS").sessions_in_range("2019-01-02", "2023-12-29")
    table = bars(len(days)).assign(date=days).drop(range(20, 320, 30))
    assert audit(table, target="log_return") == 1
