import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tsforecast
from tests.helpers import SAMPLE, bars, make_first_fold, make_panel, make_quick_config, make_series
from tsforecast import UserError
from tsforecast.data.features.registry import CALENDAR, FEATURES

pytestmark = pytest.mark.usefixtures("disable_figures")

KNOWN = [*CALENDAR, *(name for name, feature in FEATURES.items() if feature.known_ahead)]
OBSERVED = [
    name.replace("_N", "_5")
    for name, feature in FEATURES.items()
    if not feature.known_ahead and set(feature.prices) <= set(bars())
]
EVERY_FEATURE = {"target": "log_volatility", "known": KNOWN, "observed": OBSERVED, "horizon": 10}
WHOLE = make_panel(bars(), **EVERY_FEATURE).inputs

PROFILE = "seasonal_profile"


@given(st.integers(20, 280))
def test_no_feature_changes_when_later_rows_are_cut_off(rows):
    cut = make_panel(bars()[:rows], **EVERY_FEATURE).inputs
    pd.testing.assert_frame_equal(cut[OBSERVED][:rows], WHOLE[OBSERVED][:rows])
    # Known inputs must be right over the whole horizon past the cut.
    pd.testing.assert_frame_equal(cut[KNOWN].astype(float), WHOLE[KNOWN][: rows + 10].astype(float))


def test_volatility_and_returns_follow_their_formulas():
    table = bars()
    bar = table.iloc[7]
    variance = 0.5 * math.log(bar.high / bar.low) ** 2
    variance -= (2 * math.log(2) - 1) * math.log(bar.close / bar.open) ** 2
    assert WHOLE["log_volatility"][7] == pytest.approx(0.5 * math.log(variance))
    assert WHOLE["log_return"][7] == pytest.approx(math.log(bar.close / table.close[6]))
    assert WHOLE["log_return_5"][7] == pytest.approx(math.log(bar.close / table.close[2]))


def test_returns_use_the_adjusted_close():
    table = bars().assign(**{"Adj Close": 1.01 ** np.arange(300)})
    assert make_panel(table, target="log_return").target[5] == pytest.approx(math.log(1.01))


def test_a_series_without_an_adjusted_close_uses_its_close():
    table = pd.concat([bars().assign(id="a", adj_close=1.0), bars().assign(id="b")])
    returns = make_panel(table, series="id", target="log_return").target.reshape(2, -1)
    np.testing.assert_allclose(returns[:, 1:300], [np.zeros(299), WHOLE["log_return"][1:300]])


def test_the_seasonal_profile_finds_a_weekend_dip():
    table = make_series(np.zeros(400))
    table["y"] = -0.7 * (table["date"].dt.day_of_week == 6)
    panel = make_panel(table, known=[PROFILE], horizon=7)
    is_sunday = pd.DatetimeIndex(panel.times[-7:]).day_of_week == 6
    np.testing.assert_allclose(
        panel.inputs[PROFILE][-7:], np.where(is_sunday, -0.6, 0.1), rtol=0.08
    )


def test_the_seasonal_profile_of_noise_is_shrunk_away():
    panel = make_panel(make_series(np.random.default_rng(0).normal(size=3000)), known=[PROFILE])
    assert panel.inputs[PROFILE].std() < 0.4 / 37**0.5  # a plain mean would have 1 / 37**0.5


def test_a_season_that_begins_after_training_is_followed():
    table = make_series(0.1 * np.random.default_rng(0).normal(size=1000))
    table["y"] -= ((table["date"].dt.day_of_week >= 5) - 2 / 7) * (table.index > 600)
    data = {"target": "y", "known": [PROFILE], "lookback": 14, "horizon": 1}
    rows = tsforecast.fit(make_quick_config("Ridge", data), data=table).forecasts[-50:]
    assert ((rows["actual"] - rows["mean"]) ** 2).mean() < 0.02  # the dip's variance is 0.2


def test_a_column_named_like_the_seasonal_profile_is_an_ordinary_input():
    y, x = np.random.default_rng(0).normal(size=(2, 120))
    y[-1] = np.nan
    means = []
    for name in ("x", PROFILE):
        data = {"target": "y", "known": [name], "lookback": 5, "horizon": 1}
        run = tsforecast.fit(
            make_quick_config("Ridge", data), data=make_series(y, **{name: 50 + 9 * x})
        )
        means.append([*run.forecasts["mean"], *tsforecast.predict(run)["mean"]])
    np.testing.assert_allclose(*means)


def test_so_is_a_users_feature_of_that_name():
    custom_feature = {"features": {PROFILE: "numpy.ravel"}, "known": [PROFILE]}
    assert not make_first_fold(
        make_series(np.arange(60.0)), **custom_feature
    ).encoded.layout.target_offsets


def test_the_samples_blemishes_are_named_and_masked():
    panel = make_panel(SAMPLE, **EVERY_FEATURE)
    findings = " ".join(panel.findings)
    assert "12 after 2019-03-19" in findings
    assert "wild high or low, masked: 2017-04-15" in findings
    rows = panel.inputs.set_index(panel.times)
    assert rows["log_volatility"][["2017-04-15", "2018-08-12"]].isna().all()
    assert np.isfinite(rows["log_return"]["2017-04-15"])
    assert np.isnan(rows["log_return"]["2019-04-01"])
    spans = panel.times[panel.origins + 10] - panel.times[panel.origins]
    assert (spans == np.timedelta64(10, "D")).all()


@pytest.mark.parametrize("name", ["log_return", "log_volatility", "target_trend_7"])
def test_an_observed_feature_cannot_be_called_known(name):
    with pytest.raises(UserError, match=name):
        make_panel(bars(), target="close", known=[name])


def test_no_feature_depends_on_the_units_of_price_or_volume():
    table = bars()
    table[["open", "high", "low", "close"]] *= 1000
    table["volume"] /= 50
    rescaled = make_panel(table, **EVERY_FEATURE).inputs
    pd.testing.assert_frame_equal(rescaled[OBSERVED], WHOLE[OBSERVED], atol=1e-8)
    assert WHOLE[OBSERVED][50:300].notna().all(axis=None)


def test_indicators_follow_their_definitions():
    table = bars()
    close, moves = table["close"], table["close"].diff()

    def wilder(values):
        return values.ewm(alpha=1 / 5, adjust=False).mean()

    true_range = np.maximum(table["high"], close.shift()) - np.minimum(table["low"], close.shift())
    macd = close.ewm(span=12).mean() - close.ewm(span=26).mean()
    signed_volume = np.sign(moves) * table["volume"]
    expected = {
        "rsi_5": wilder(moves.clip(lower=0)) / wilder(moves.abs()) - 0.5,
        "true_range": true_range / close,
        "atr_5": wilder(true_range) / close,
        "macd": macd / close,
        "macd_histogram": (macd - macd.ewm(span=9).mean()) / close,
        "obv_5": signed_volume.rolling(5).sum() / table["volume"].rolling(5).sum(),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(WHOLE[name][250:300], values[250:], atol=1e-7, err_msg=name)
