"""OHLCV bars: their columns, their faults, and the quantities derived from them."""

import re
from unicodedata import normalize

import numpy as np
import pandas as pd

OHLC = ("open", "high", "low", "close")
# Without accents, spaces or punctuation, in English, German, French, Spanish, Portuguese, Italian.
_SPELLINGS = {
    "open": "open openprice eroffn eroffnung erster ouv ouverture apertura abertura",
    "high": "high highprice hoch plushaut haut maximo maxima massimo",
    "low": "low lowprice tief plusbas bas minimo minima",
    "close": "close closeprice closelast last zuletzt schluss schlusskurs dernier cloture ultimo "
    "cierre fechamento chiusura",
    "adjusted_close": "adjclose adjustedclose closeadj",
    "volume": "volume vol volumen",
    "rv": "rv realizedvariance realisedvariance",
}
# Real crashes leave wicks of up to about 3 times the body; erroneous ticks leave thousands.
_MAX_WICK_RATIO = 5.0


def price_candidates(field: str, columns: list[str]) -> list[str]:
    """Return the `columns` whose names may denote the price field `field`, such as "close"."""

    def find_matches(*words: str) -> list[str]:
        # Alpha Vantage numbers its columns: '1. open'.
        normalized_names = (
            re.sub(r"^\d\. |[^a-z0-9]", "", normalize("NFD", name.lower())) for name in columns
        )
        return [
            name
            for name, normalized in zip(columns, normalized_names, strict=True)
            if normalized in words
        ]

    matches = find_matches(*_SPELLINGS.get(field, "").split())
    if field == "close" and not matches and price_candidates("high", columns):
        return find_matches("price", "settle")
    if field == "volume" and (not matches or find_matches("tickvol")):
        # 'Volume BTC' and 'Volume USD' move alike; exchanges put the asset's own units first.
        # MetaTrader's own volume column is empty for currencies.
        others = find_matches("tickvol") + [
            name for name in columns if name.lower().startswith("volume")
        ]
        return others[:1] if price_candidates("high", columns) else matches
    return matches


def price_names(columns: list[str], configured: dict[str, str]) -> dict[str, str]:
    """Map each unambiguous price column to its canonical field name.

    Args:
        columns: The column names of the table.
        configured: The value of `data.prices`, which maps fields to columns.
    """
    unassigned = [name for name in columns if name not in configured.values()]
    candidates = {
        field: price_candidates(field, unassigned)
        for field in _SPELLINGS
        if field not in configured
    }
    unambiguous = {names[0]: field for field, names in candidates.items() if len(names) == 1}
    return unambiguous | {name: field for field, name in configured.items()}


def bar_faults(bars: pd.DataFrame) -> dict[str, pd.Series]:
    """Map each kind of fault to a mask of `bars`. Each bar is checked independently."""
    faults = {"a price of zero or less": (bars.filter(items=OHLC) <= 0).any(axis=1)}
    if set(OHLC) <= set(bars):
        body = bars[["open", "close"]]
        wick_ratio = np.maximum(body.min(axis=1) / bars["low"], bars["high"] / body.max(axis=1))
        is_positive = ~faults["a price of zero or less"]
        no_range = is_positive & (bars["high"] <= bars["low"])
        faults["no range"] = no_range
        faults["a wild high or low"] = is_positive & (wick_ratio > _MAX_WICK_RATIO)
        faults["an open or close far outside the range"] = ~no_range & (garman_klass(bars) <= 0)
    if "volume" in bars:
        faults["no volume"] = bars["volume"] <= 0
    if "rv" in bars:
        faults["no realized variance"] = bars["rv"] <= 0
    return faults


def without_faults(bars: pd.DataFrame) -> pd.DataFrame:
    """Set the invalid values of `bars` to NaN, and keep the other values of each bar."""
    clean = bars.where(bars > 0)
    for kind, rows in bar_faults(bars).items():
        if kind not in ("no volume", "no realized variance") and "high" in bars:
            clean.loc[rows, ["high", "low"]] = np.nan
    return clean


def garman_klass(bars: pd.DataFrame) -> pd.Series:
    """Compute the Garman-Klass variance estimate for each of `bars`."""
    prices = np.array([bars[name] for name in OHLC], float)
    log_open, log_high, log_low, log_close = np.log(np.where(prices > 0, prices, np.nan))
    variance = 0.5 * (log_high - log_low) ** 2 - (2 * np.log(2) - 1) * (log_close - log_open) ** 2
    return pd.Series(variance, bars.index)
