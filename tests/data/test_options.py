import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from tsforecast.data.options.black import compute_implied_volatility
from tsforecast.data.options.chains import summarise_chains
from tsforecast.errors import UserError

DAYS = pd.date_range("2024-03-04 16:00", periods=3)
LEVELS = np.array([0.2, 0.35, 0.15])
TILT, SLOPE, CARRY, PUT_CALL = -0.3, 0.03, 0.05, 1.5
PRICES = ["bid", "ask"]


def compute_black_price(forward, strike, years, volatility, is_call):
    deviation, sign = volatility * np.sqrt(years), np.where(is_call, 1, -1)
    d1 = np.log(forward / strike) / deviation + deviation / 2
    return sign * (forward * norm.cdf(sign * d1) - strike * norm.cdf(sign * (d1 - deviation)))


def chains(times=DAYS, levels=LEVELS, terms=(10, 25, 35, 60, 85, 100), carry=CARRY, rate=0.0):
    """Quotes on a surface that is linear in log strike and in log time."""
    expiries = times[0].normalize() + pd.to_timedelta(terms, unit="D")
    grid = [times, expiries, np.arange(75.0, 131.0), ["call", "put"]]
    names = ["time", "expiration", "strike", "option_type"]
    quotes = pd.MultiIndex.from_product(grid, names=names).to_frame(index=False)
    days = (quotes["expiration"] + pd.Timedelta(hours=16) - quotes["time"]) / pd.Timedelta(days=1)
    years, is_call = days / 365, quotes["option_type"] == "call"
    forward = 100 * np.exp(carry * years)
    level = quotes["time"].map(pd.Series(levels, times)) + SLOPE * np.log(days / 30) / np.log(3)
    iv = level + TILT * np.log(quotes["strike"] / forward)
    price = compute_black_price(forward, quotes["strike"], years, iv, is_call) * np.exp(
        -rate * years
    )
    volume = np.where(is_call, 10, 10 * PUT_CALL)
    return quotes.assign(
        bid=0.99 * price, ask=1.01 * price, iv=iv, volume=volume, underlying_price=100.0
    )


def summarize_quotes(quotes, time_format=None):
    quotes = quotes.reset_index(drop=True)
    times = quotes["time"].to_numpy("datetime64[us]")
    return summarise_chains(quotes.drop(columns="time"), times, time_format)


def assert_expected_measures(summary, levels=LEVELS, tolerance=5e-4):
    skew = -TILT * 2 * norm.ppf(0.75) * levels * np.sqrt(30 / 365)
    np.testing.assert_allclose(summary["atm_iv"], levels, atol=tolerance)
    np.testing.assert_allclose(summary["skew"], skew, atol=tolerance)
    np.testing.assert_allclose(summary["term_slope"], SLOPE, atol=tolerance)


def test_inversion_recovers_the_volatility():
    random = np.random.default_rng(0)
    volatility, years = random.uniform(0.01, 2, 5000), random.uniform(0.01, 3, 5000)
    strike = 100 * np.exp(random.uniform(-4, 4, 5000) * volatility * np.sqrt(years))
    is_call = random.random(5000) < 0.5
    price = compute_black_price(100, strike, years, volatility, is_call)
    actual = compute_implied_volatility(price, 100, strike, years, is_call)
    np.testing.assert_allclose(actual, volatility, rtol=1e-6)


def test_no_volatility_gives_a_price_outside_the_bounds():
    assert np.isnan(
        compute_implied_volatility(np.array([9.0, 10, 100, 150]), 100, 90, 1, True)
    ).all()


@pytest.mark.parametrize(
    "quotes",
    [
        chains(),
        chains().drop(columns=["iv", "underlying_price"]),
        chains().eval("last = (bid + ask) / 2").drop(columns=["iv", *PRICES]),
        chains(carry=0).drop(columns=PRICES),
        chains().eval("iv = 100 * iv"),
        chains().assign(iv=0.0),
        chains().sample(frac=1, random_state=0).astype({"expiration": str, "bid": str}),
        chains().replace({"call": "C", "put": "p"}).rename(columns={"option_type": "[Right]"}),
        chains().rename(columns={"underlying_price": "Underlying"}).eval("Underlying = strike"),
    ],
)
def test_measures_match_the_surface(quotes):
    summary, _ = summarize_quotes(quotes)
    assert list(summary.index) == list(DAYS)
    assert list(summary) == ["atm_iv", "skew", "term_slope", "put_call_ratio"]
    assert_expected_measures(summary)
    np.testing.assert_allclose(summary["put_call_ratio"], PUT_CALL)


def test_interest_moves_the_measures_little():
    assert_expected_measures(
        summarize_quotes(chains(rate=0.05).drop(columns="iv"))[0], tolerance=4e-3
    )


def test_calls_alone_use_the_underlying_price():
    summary, _ = summarize_quotes(chains(carry=0).drop(columns="iv").query("option_type == 'call'"))
    assert_expected_measures(summary)
    assert summary["put_call_ratio"].isna().all()


def test_dates_alone_count_whole_days():
    quotes = chains().drop(columns="iv")
    assert_expected_measures(summarize_quotes(quotes.assign(time=quotes["time"].dt.normalize()))[0])


def test_hourly_snapshots_through_midnight():
    hours, levels = pd.date_range("2024-03-04 20:00", periods=8, freq="h"), np.linspace(0.2, 0.3, 8)
    quotes = chains(hours, levels).drop(columns="iv")
    quotes["expiration"] = quotes["expiration"].dt.strftime("%d/%m/%Y")
    summary, _ = summarize_quotes(quotes, "%d/%m/%Y %H:%M")
    assert list(summary.index) == list(hours)
    assert_expected_measures(summary, levels)


@pytest.mark.parametrize(("call", "put"), [("{}", "{}_1"), ("call_{}", "put_{}"), ("C_{}", "P_{}")])
def test_calls_and_puts_side_by_side(call, put):
    quotes = chains().set_index(["option_type", "time", "expiration", "strike"])
    quotes = quotes[[*PRICES, "volume"]]
    sides = [quotes.loc["call"].rename(columns=call.format), quotes.loc["put"]]
    summary, _ = summarize_quotes(sides[0].join(sides[1].rename(columns=put.format)).reset_index())
    assert_expected_measures(summary)
    np.testing.assert_allclose(summary["put_call_ratio"], PUT_CALL)


def test_a_single_expiry_is_used_and_gives_no_slope():
    summary, findings = summarize_quotes(chains(terms=[90]).drop(columns="volume"))
    np.testing.assert_allclose(summary["atm_iv"], LEVELS + SLOPE, atol=1e-3)
    assert summary[["term_slope", "put_call_ratio"]].isna().all(axis=None)
    assert any("nearest stands in): 3." in finding for finding in findings)


def test_a_short_term_structure_is_scaled_to_a_tripling():
    summary, _ = summarize_quotes(chains(terms=[20, 40]))
    np.testing.assert_allclose(summary["term_slope"], SLOPE, atol=1e-4)


@pytest.mark.parametrize(
    ("invalid_values", "reason"),
    [
        ({"option_type": "future"}, "neither call nor put"),
        ({"expiration": pd.NaT}, "no expiry"),
        ({"strike": 0}, "no strike"),
        ({"volume": -1}, "negative volume"),
        ({"expiration": pd.Timestamp("2024-03-01")}, "days to expiry"),
        ({"bid": 0}, "zero or less"),
        ({"bid": 50}, "above the ask"),
        ({"ask": 50}, "times the bid"),
        ({"bid": np.nan}, "no price"),
        ({"bid": 500, "ask": 501}, "no plausible volatility"),
    ],
)
def test_invalid_quotes_are_counted_and_do_not_change_the_measures(invalid_values, reason):
    # Deep in the money and near expiry, even a valid price has too little time value to invert.
    quotes = chains(terms=(25, 35, 85, 100)).drop(columns="iv").query("90 <= strike <= 110").copy()
    rows = quotes.query("strike == 100 and option_type == 'put'").index[:4]
    for column, value in invalid_values.items():
        quotes.loc[rows, column] = value
    summary, findings = summarize_quotes(quotes)
    assert_expected_measures(summary)
    assert any(reason in finding and finding.endswith(": 4.") for finding in findings)


@pytest.mark.parametrize("invalid_times", [DAYS[:1], DAYS])
def test_a_snapshot_without_usable_quotes_keeps_its_row(invalid_times):
    quotes = chains()
    quotes.loc[quotes["time"].isin(invalid_times), "bid"] = 0
    summary, findings = summarize_quotes(quotes)
    assert list(summary.index[summary["atm_iv"].isna()]) == list(invalid_times)
    np.testing.assert_allclose(summary["put_call_ratio"], PUT_CALL)
    assert f"Option snapshots with no at-the-money volatility: {len(invalid_times)}." in findings


@pytest.mark.parametrize(("strikes", "missing"), [("> 110", "atm_iv"), ("< 102", "skew")])
def test_smiles_are_not_extrapolated(strikes, missing):
    summary, findings = summarize_quotes(chains().query(f"strike {strikes}"))
    assert summary[missing].isna().all()
    assert any("no strikes" in finding for finding in findings)


@pytest.mark.parametrize("absent", [["iv"], PRICES])
def test_later_snapshots_change_no_earlier_value(absent):
    quotes = chains()
    is_first = quotes["time"] == DAYS[0]
    changed = quotes.copy()
    changed.loc[~is_first, ["iv", "bid", "ask", "underlying_price"]] *= [100, 1.5, 1.5, 1.02]
    changed.loc[~is_first, "time"] += pd.Timedelta(hours=1)
    alone, *others = (
        summarize_quotes(table.drop(columns=absent))[0]
        for table in (quotes[is_first], quotes, changed)
    )
    assert alone.notna().all(axis=None)
    for summary in others:
        pd.testing.assert_frame_equal(summary.iloc[:1], alone, check_exact=True)


@pytest.mark.parametrize(
    ("absent", "field"),
    [
        (["expiration"], "expiry"),
        (["strike"], "strike"),
        (["option_type"], "option type"),
        (["iv", "ask"], "price"),
        (["underlying_price", *PRICES], "underlying price"),
    ],
)
def test_a_missing_column_is_named(absent, field):
    with pytest.raises(UserError, match=f"no {field} column"):
        summarize_quotes(chains().drop(columns=absent))


def test_several_underlyings_are_rejected():
    with pytest.raises(UserError, match="mixes options on SPY, QQQ"):
        summarize_quotes(pd.concat([chains().assign(underlying=name) for name in ("SPY", "QQQ")]))


def test_weekly_roots_and_contract_symbols_name_one_underlying():
    names = ("SPX", "SPXW240419C05000000")
    summary, findings = summarize_quotes(
        pd.concat([chains().assign(symbol=name) for name in names])
    )
    assert_expected_measures(summary)
    assert any("repeat a contract" in finding for finding in findings)
