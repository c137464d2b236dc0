"""Option chains reduced to four inputs per snapshot."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from tsforecast.data.options.black import compute_implied_volatility
from tsforecast.data.options.quotes import read_quotes

_NEAR_DAYS, _FAR_DAYS, _YEAR_DAYS = 30, 90, 365
# Near expiry, a weekend or an error of one hour in the expiry time dominates the volatility.
_MIN_DAYS = 5
_MIN_TERM_RATIO = 1.5
_MAX_ASK_BID_RATIO = 3
_PARITY_STRIKES = 5
_PERCENT_THRESHOLD = 3
# Vendors write 0 or 0.00001 where their own solver failed.
_PLAUSIBLE_IV = (0.005, 10)
_WING_DELTA = 0.25


def summarise_chains(
    raw_frame: pd.DataFrame,
    times: np.ndarray,
    time_format: str | None = None,
    decimal: str | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """Compute four measures per quote time, from only that time's quotes, and list findings.

    - `atm_iv`: the annual implied volatility, as a fraction, at the forward and 30 days out.
    - `skew`: the volatility of the 25-delta put minus that of the 25-delta call, 30 days out.
      Deltas are taken at the expiry's at-the-money volatility.
    - `term_slope`: the at-the-money volatility at 90 days minus that at 30. Where the expiries
      do not span those, it is measured over the nearest range they cover, if its ends differ
      by a factor of 1.5 or more, and scaled in log time to a tripling.
    - `put_call_ratio`: put volume over call volume, across all strikes and expiries.

    A quote's volatility is the given one, read as percent if the snapshot's median is above 3,
    or else Black's from the mid price, without discounting. The forward comes from put-call
    parity at the five strikes nearest the money, or else is the underlying price. Each strike
    uses its out-of-the-money side if it has one, and expiries under 5 days away are left out.
    Interpolation is linear: in log strike, then in time (of total variance, for the level).
    Without an expiry on each side of 30 days, the nearest is used. An expiry with no time of
    day ends at 16:00, and a daily snapshot with none is taken at 16:00.

    Args:
        raw_frame: The quotes as read, with unparsed cells.
        times: The quote time of each row.
        time_format: The strptime format of the quote times, which is also tried for expiries.
        decimal: The decimal mark for otherwise ambiguous commas.
    """
    findings: list[str] = []
    snapshot_indices, snapshot_times = pd.factorize(times, sort=True)
    quotes = read_quotes(raw_frame, snapshot_indices, snapshot_times, time_format, decimal)
    contract_faults = {
        "a type that is neither call nor put": quotes["is_call"].isna(),
        "no expiry": quotes["days"].isna(),
        "no strike above zero": ~(quotes["strike"] > 0),
        "a negative volume": quotes["volume"] < 0,
    }
    quotes = _drop_faulty_quotes(quotes, contract_faults, "every measure", findings)
    summary = _compute_surface_measures(
        _summarize_expiries(_build_smiles(quotes, findings), findings), findings
    )
    summary = summary.reindex(range(len(snapshot_times)))
    summary["put_call_ratio"] = _compute_put_call_ratio(quotes)
    _append_count_finding(
        findings, summary["atm_iv"].isna(), "Option snapshots with no at-the-money volatility"
    )
    return summary.set_axis(pd.DatetimeIndex(snapshot_times)), findings


def _compute_put_call_ratio(quotes: pd.DataFrame) -> pd.Series:
    puts, calls = (
        quotes[quotes["is_call"] == side].groupby("snapshot")["volume"].sum(min_count=1)
        for side in (0, 1)
    )
    return puts / calls.where(calls > 0)


def _build_smiles(quotes: pd.DataFrame, findings: list[str]) -> pd.DataFrame:
    """One volatility for each snapshot, expiry and strike, in that order."""
    bid, ask = quotes["bid"], quotes["ask"]
    price = ((bid + ask) / 2).fillna(quotes["price"])
    quotes = quotes.assign(
        price=price.where(price > 0), iv=_clean_vendor_volatility(quotes, findings)
    )
    scope = "the volatilities"
    quote_faults = {
        f"under {_MIN_DAYS} days to expiry": quotes["days"] < _MIN_DAYS,
        "a bid or ask of zero or less": (bid <= 0) | (ask <= 0),
        "a bid above the ask": bid > ask,
        f"an ask over {_MAX_ASK_BID_RATIO} times the bid": ask > _MAX_ASK_BID_RATIO * bid,
        "no price or volatility": quotes["price"].isna() & quotes["iv"].isna(),
    }
    quotes = _drop_faulty_quotes(quotes, quote_faults, scope, findings)
    quotes["chain"] = quotes.groupby(["snapshot", "days"]).ngroup()
    quotes["forward"] = quotes["chain"].map(_estimate_forwards(quotes))
    unknown = quotes.loc[quotes["iv"].isna(), ["price", "forward", "strike", "days", "is_call"]]
    price, forward, strike, days, is_call = unknown.to_numpy().T
    quotes.loc[unknown.index, "iv"] = compute_implied_volatility(
        price, forward, strike, days / _YEAR_DAYS, is_call
    )
    model_faults = {
        "no call-put pair or underlying price to give a forward": ~(quotes["forward"] > 0),
        "a price that no plausible volatility gives": ~quotes["iv"].between(*_PLAUSIBLE_IV),
    }
    quotes = _drop_faulty_quotes(quotes, model_faults, scope, findings)
    repeats = quotes.duplicated(["chain", "strike", "is_call"])
    _append_count_finding(
        findings, repeats, "Option quotes that repeat a contract (averaged, volumes added)"
    )

    quotes["moneyness"] = np.log(quotes["strike"] / quotes["forward"])
    is_out_of_the_money = (quotes["moneyness"] >= 0) == (quotes["is_call"] == 1)
    quotes["outside_iv"] = quotes["iv"].where(is_out_of_the_money)
    columns = {"snapshot": "first", "days": "first", "moneyness": "first"}
    smiles = quotes.groupby(["chain", "strike"]).agg(columns | {"iv": "mean", "outside_iv": "mean"})
    return smiles.assign(iv=smiles.pop("outside_iv").fillna(smiles["iv"])).droplevel("strike")


def _clean_vendor_volatility(quotes: pd.DataFrame, findings: list[str]) -> pd.Series:
    vendor_iv = quotes["iv"].where(quotes["iv"] > _PLAUSIBLE_IV[0])
    in_percent = vendor_iv.groupby(quotes["snapshot"]).median() > _PERCENT_THRESHOLD
    _append_count_finding(
        findings, in_percent, "Option snapshots whose volatilities were read as percent"
    )
    vendor_iv = vendor_iv.mask(
        quotes["snapshot"].isin(in_percent.index[in_percent]), vendor_iv / 100
    )
    is_plausible = vendor_iv.between(*_PLAUSIBLE_IV)
    ignored = quotes["iv"].notna() & ~is_plausible
    _append_count_finding(
        findings, ignored, "Option quotes whose given volatility was ignored as implausible"
    )
    return vendor_iv.where(is_plausible)


def _estimate_forwards(quotes: pd.DataFrame) -> pd.Series:
    """The forward of each chain, which is one expiry in one snapshot."""
    calls, puts = (
        quotes[quotes["is_call"] == side].groupby(["chain", "strike"])["price"].mean()
        for side in (1, 0)
    )
    gaps = (calls - puts).dropna().rename("gap").reset_index()
    nearest = gaps[gaps["gap"].abs().groupby(gaps["chain"]).rank("first") <= _PARITY_STRIKES]
    by_parity = (nearest["strike"] + nearest["gap"]).groupby(nearest["chain"]).median()
    spot = quotes["spot"].where(quotes["spot"] > 0).groupby(quotes["chain"]).median()
    return by_parity.reindex(spot.index).fillna(spot)


def _summarize_expiries(smiles: pd.DataFrame, findings: list[str]) -> pd.DataFrame:
    """The level and the skew of each expiry, indexed by snapshot."""
    expiries = smiles.groupby("chain")[["snapshot", "days"]].first()
    moneyness, iv = smiles["moneyness"], smiles["iv"]
    expiries["level"] = _interpolate(moneyness, iv, pd.Series(0.0, expiries.index))
    deviation = expiries["level"] * np.sqrt(expiries["days"] / _YEAR_DAYS)
    put, call = (
        _interpolate(moneyness, iv, deviation**2 / 2 + ndtri(share) * deviation)
        for share in (_WING_DELTA, 1 - _WING_DELTA)
    )
    expiries["skew"] = put - call
    one_sided = expiries["level"].isna()
    _append_count_finding(
        findings, one_sided, "Option expiries left out for no strikes around the forward"
    )
    narrow = expiries["skew"].isna() & ~one_sided
    _append_count_finding(
        findings, narrow, "Option expiries left out of the skew for no strikes out to 25 delta"
    )
    return expiries[~one_sided].set_index("snapshot")


def _compute_surface_measures(expiries: pd.DataFrame, findings: list[str]) -> pd.DataFrame:
    days, skewed = expiries["days"], expiries.dropna()

    def interpolate_level(horizon: pd.Series) -> pd.Series:
        return np.sqrt(_interpolate(days, expiries["level"] ** 2 * days, horizon) / horizon)

    near_days = _clip_to_expiry_range(days, _NEAR_DAYS)
    _append_count_finding(
        findings,
        near_days != _NEAR_DAYS,
        f"Option snapshots with no expiry on one side of {_NEAR_DAYS} days (the nearest stands in)",
    )
    full_ratio = _FAR_DAYS / _NEAR_DAYS
    near = _clip_to_expiry_range(days, _clip_to_expiry_range(days, _FAR_DAYS) / full_ratio)
    far = _clip_to_expiry_range(days, near * full_ratio)
    span = np.log(far / near).where(far / near >= _MIN_TERM_RATIO) / np.log(full_ratio)
    skew_days = _clip_to_expiry_range(skewed["days"], _NEAR_DAYS)
    return pd.DataFrame(
        {
            "atm_iv": interpolate_level(near_days),
            "skew": _interpolate(skewed["days"], skewed["skew"], skew_days),
            "term_slope": (interpolate_level(far) - interpolate_level(near)) / span,
        }
    )


def _clip_to_expiry_range(days: pd.Series, requested_days: float | pd.Series) -> pd.Series:
    """For each snapshot, the horizon nearest to `requested_days` that lies within its expiries."""
    snapshots = days.groupby(level=0)
    return np.minimum(np.maximum(snapshots.min(), requested_days), snapshots.max())


def _interpolate(x: pd.Series, y: pd.Series, query_x: pd.Series) -> pd.Series:
    """A curve's value for each index label, within which x must rise. NaN beyond its ends."""
    points = pd.DataFrame({"offset": x.to_numpy() - query_x.reindex(x.index).to_numpy(), "y": y})
    left = points[points["offset"] <= 0].groupby(level=0).last().reindex(query_x.index)
    right = points[points["offset"] >= 0].groupby(level=0).first().reindex(query_x.index)
    weight = (left["offset"] / (left["offset"] - right["offset"])).fillna(0)
    return left["y"] + weight * (right["y"] - left["y"])


def _drop_faulty_quotes(
    quotes: pd.DataFrame, faults: dict[str, pd.Series], scope: str, findings: list[str]
) -> pd.DataFrame:
    """Drop the faulty quotes, and count each under its first fault."""
    is_kept = pd.Series(True, quotes.index)
    for fault, rows in faults.items():
        _append_count_finding(
            findings, rows & is_kept, f"Option quotes left out of {scope} for {fault}"
        )
        is_kept &= ~rows
    return quotes[is_kept].copy()


def _append_count_finding(findings: list[str], mask: pd.Series, description: str) -> None:
    if count := mask.sum():
        findings.append(f"{description}: {count:,}.")
