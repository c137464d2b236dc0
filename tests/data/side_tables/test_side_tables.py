from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.data.test_options import PUT_CALL, SLOPE, chains
from tests.helpers import ROOT, bars, make_panel, make_series
from tsforecast import UserError
from tsforecast.cli.main import main
from tsforecast.data.spec import SideTable

DAYS = make_series(np.arange(20.0), "2024-03-01")


def joined(side, table=DAYS, spec=None, **settings):
    """The joined columns, by time."""
    side.to_csv("side.csv", index=False)
    settings = SideTable(**{"path": "side.csv", "columns": ["x"], "delay": 0} | settings)
    panel = make_panel(table, side=[settings], observed=settings.names, **spec or {})
    columns = pd.DataFrame({name: panel.filled(name) for name in settings.names})
    return columns.set_index(panel.times)[panel.is_historical]


def test_a_value_for_day_10_published_on_day_12_is_unseen_on_day_11():
    side = pd.DataFrame({"date": DAYS["date"], "x": DAYS["date"].dt.day})
    assert joined(side, delay=2)["x"]["2024-03-11":"2024-03-12"].tolist() == [9, 10]


def test_plain_steps_take_a_delay_in_steps():
    table = pd.DataFrame({"step": range(9), "y": 1.0})
    assert joined(table.assign(x=range(9)), table, delay=3)["x"].loc[5] == 2


def test_a_stale_value_is_not_carried_on():
    side = pd.DataFrame({"date": ["2024-03-02", "2024-03-15"], "x": [1, 2]})
    values = joined(side, delay=1, max_age=3)["x"].dropna()
    assert values.index.day.tolist() == [3, 4, 5, 6, 16, 17, 18, 19]


@pytest.mark.parametrize(("freq", "published"), [("MS", "2024-02-10"), ("QS", "2024-04-10")])
def test_a_figure_dated_by_its_periods_start_waits_for_its_end(freq, published):
    side = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=4, freq=freq), "x": range(4)})
    values = joined(side, make_series(np.arange(200.0), "2024-01-01"), delay=10)["x"]
    assert values.first_valid_index() == pd.Timestamp(published)


def test_a_quarterly_column_of_a_monthly_table_waits_for_the_quarters_end():
    side = make_series(np.arange(7.0), "2024-01-01", "MS").rename(columns={"y": "jobs"})
    side["gdp"] = side["jobs"][::3]
    values = joined(side, make_series(np.arange(200.0), "2024-01-01"), columns=["jobs", "gdp"])
    assert values.notna().idxmax().astype(str).tolist() == ["2024-01-31", "2024-03-31"]


def test_an_hourly_row_sees_a_daily_value_only_once_its_day_is_over():
    side = pd.DataFrame({"date": DAYS["date"], "x": DAYS["date"].dt.day})
    values = joined(side, make_series(np.arange(96.0), "2024-03-01", "h"))["x"]
    assert values["2024-03-02 23:00":"2024-03-03 00:00"].tolist() == [1, 2]


def test_each_series_gets_its_own_values():
    table = pd.concat([DAYS.assign(id="a"), DAYS.assign(id="b")])
    side = table.assign(x=np.arange(40)).rename(columns={"id": "coin"})
    values = joined(side[::-1], table, {"series": "id"}, series="coin")["x"]
    assert values.tolist() == list(range(40))


@pytest.mark.parametrize(("cutoff", "delay", "hour"), [("12h", 0, 12), ("12h", "15min", 11)])
def test_hourly_option_quotes_count_up_to_the_cutoff(cutoff, delay, hour):
    times = pd.date_range("2024-03-04 10:00", periods=4, freq="h")
    times = times.append(times + pd.Timedelta(days=1))
    levels = pd.Series(np.linspace(0.15, 0.36, 8), times)
    quotes = chains(times, levels.to_numpy(), (25, 35, 85, 100)).drop(columns="iv")
    names = ["atm_iv", "term_slope", "put_call_ratio"]
    values = joined(quotes, options=True, columns=names, cutoff=cutoff, delay=delay)
    assert values[:"2024-03-03"].isna().all(axis=None)
    for day in ("2024-03-04", "2024-03-05"):
        expected = [levels[f"{day} {hour}:00"], SLOPE, PUT_CALL]
        np.testing.assert_allclose(values.loc[day], expected, atol=1e-3)


def test_a_cutoff_at_the_end_of_the_day_shows_nothing_of_the_next():
    side = pd.DataFrame({"date": DAYS["date"], "x": DAYS["date"].dt.day})
    assert joined(side, cutoff="24h")["x"]["2024-03-11"] == 11


@pytest.mark.parametrize(
    ("side", "settings", "words"),
    [
        (DAYS.assign(x=1), {"cutoff": "16"}, "cutoff is '16'.*time of day"),
        (DAYS.assign(x=1), {"delay": -1}, "delay is '-1'"),
        (DAYS.assign(x=1), {"delay": "soon"}, "delay is 'soon'"),
        (DAYS.assign(x=1), {"delay": "1.5"}, "delay is '1.5'"),
        (DAYS.assign(xx=1), {}, "side.csv.*no column 'x'"),
        (pd.concat([DAYS, DAYS]).assign(x=1), {}, "repeats 2024-03-01"),
        (pd.DataFrame({"step": [1, 2], "x": 1}), {}, "both be dates"),
        (make_series([1, 2], "1999-01-01", x=1), {}, "'x' reaches no row"),
    ],
)
def test_mistakes(side, settings, words):
    with pytest.raises(UserError, match=words):
        joined(side, **settings)


def test_the_shipped_config_fits_and_predicts_from_its_side_tables(capsys):
    Path("data").mkdir()
    prices, random = bars(200), np.random.default_rng(0)
    prices.to_csv("data/btc_usd_daily.csv", index=False)
    sides = ["data/fear_greed.csv", "data/vix-daily.csv", "data/option_quotes.csv"]
    mood = prices[["date"]].assign(fng=random.integers(100, size=200))
    mood.to_csv(sides[0], index=False)
    weekdays = pd.bdate_range("2020-01-01", periods=150)
    vix = pd.DataFrame({"DATE": weekdays, "CLOSE": random.uniform(10, 30, 150)})
    vix.to_csv(sides[1], index=False)
    moments = pd.date_range("2020-01-01 20:00", periods=50, freq="4D")
    with np.errstate(invalid="ignore"):  # expired options have no price
        quotes = chains(moments, random.uniform(0.3, 0.6, 50), range(20, 310, 40))
    quotes[quotes["strike"] % 5 == 0].to_csv(sides[2], index=False)

    config = f"--config={ROOT}/configs/tft_side_tables.yaml"
    brief = ["--baselines=[]", "--walk_forward.folds=1", "--data.lookback=10", "--run_dir=run"]
    assert main(["fit", config, *brief, "--model=tsforecast.models.Ridge"]) == 0
    assert "3 side table(s) (--side)" in " ".join(capsys.readouterr().out.split())

    def forecast(*options):
        assert main(["predict", "run", *options, "--output=forecast.csv"]) == 0
        return pd.read_csv("forecast.csv")["mean"]

    assert main(["predict", "run", "--data=data/btc_usd_daily.csv"]) == 2
    assert "--side" in capsys.readouterr().err
    stored = forecast()
    given = ["--data=data/btc_usd_daily.csv", *(f"--side={path}" for path in sides)]
    np.testing.assert_allclose(forecast(*given), stored)
    mood.assign(fng=100 - mood["fng"]).to_csv(sides[0], index=False)
    assert not np.allclose(forecast(*given), stored, rtol=1e-9)
