import numpy as np
import pandas as pd
import pytest

from tests.helpers import bars, make_panel
from tsforecast import UserError

NAMES = ["rv", "rv_down", "rv_up", "open", "high", "low", "close", "volume"]


def make_hourly_bars(hours, start="2024-01-01"):
    return bars(hours).assign(date=pd.date_range(start, periods=hours, freq="h"))


def resample_to_days(table, **spec):
    panel = make_panel(table, resample="daily", target="rv", observed=NAMES[1:], **spec)
    return panel.inputs.set_index(panel.times)[panel.is_historical], " ".join(panel.findings)


def test_a_day_aggregates_only_its_bars():
    table = make_hourly_bars(24 * 4)
    day = table[24:48]
    log_returns = np.diff(np.log([day["open"].iloc[0], *day["close"]]))
    variances = [
        (part**2).sum()
        for part in (log_returns, log_returns[log_returns < 0], log_returns[log_returns > 0])
    ]
    prices = [day["open"].iloc[0], day["high"].max(), day["low"].min(), day["close"].iloc[-1]]
    expected = [*variances, *prices, day["volume"].sum()]
    np.testing.assert_allclose(resample_to_days(table[::-1])[0].loc["2024-01-02"], expected)


@pytest.mark.parametrize("hours_of_last_day", [1, 23])
def test_unfinished_days_at_either_end_are_dropped_and_reported(hours_of_last_day):
    days, findings = resample_to_days(
        make_hourly_bars(18 + 24 * 4 + hours_of_last_day, "2024-01-01 06:00")
    )
    assert days.index.day.tolist() == [2, 3, 4, 5]
    assert "left out: 2024-01-01, 2024-01-06." in findings


def test_series_are_resampled_independently():
    one = make_hourly_bars(24 * 4)
    both = pd.concat([one.assign(id="a"), one.assign(id="b", volume=1.0)])
    days, _ = resample_to_days(both, series="id")
    np.testing.assert_allclose(days[:4], resample_to_days(one)[0])
    assert days["volume"][4:].tolist() == [24] * 4


def test_a_day_without_prices_has_no_variance_of_zero():
    table = make_hourly_bars(24 * 6)
    table.loc[48:71, ["open", "high", "low", "close"]] = np.nan
    days, findings = resample_to_days(table)
    assert (days["rv"] > 0).all()
    assert "Missing rows: 1 after 2024-01-02" in findings


@pytest.mark.parametrize(
    ("table", "message"), [(bars(30), "several bars a day"), (make_hourly_bars(5), "no whole day")]
)
def test_data_that_cannot_be_resampled_is_rejected(table, message):
    with pytest.raises(UserError, match=message):
        resample_to_days(table)
