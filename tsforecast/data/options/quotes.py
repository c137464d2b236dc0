"""A vendor's option chain as one row of numbers per quote."""

import re

import numpy as np
import pandas as pd

from tsforecast.data.io.cells import holds_numbers, to_labels, to_numbers
from tsforecast.data.timeindex.parsing import parse_times
from tsforecast.errors import UserError, format_list

# Where a table has several spellings of a field, the earliest here wins.
_SPELLINGS = {
    "expiry": ("expiration", "expiry", "expirationdate", "expirydate", "expiredate", "exdate"),
    "strike": ("strike", "strikeprice"),
    "type": ("optiontype", "right", "callput", "putcall", "cpflag", "type"),
    "bid": ("bid", "bidprice", "bestbid"),
    "ask": ("ask", "askprice", "bestask", "offer", "bestoffer"),
    "price": ("mid", "midprice", "mark", "markprice", "last", "lastprice", "lastsale", "price"),
    "iv": ("impliedvolatility", "impliedvol", "implvolatility", "iv", "markiv"),
    "volume": ("volume", "tradevolume", "totalvolume"),
    "spot": ("underlyingprice", "underlyinglast", "spot", "spotprice", "stockprice", "underlying"),
    "symbol": ("underlyingsymbol", "underlying", "ticker", "root", "symbol"),
}
_PER_SIDE_FIELDS = ("bid", "ask", "price", "iv", "volume")
_CALL_NAMES, _PUT_NAMES = ("call{}", "c{}", "{}"), ("put{}", "p{}", "{}1")
_IS_CALL = {"c": 1.0, "call": 1.0, "calls": 1.0, "p": 0.0, "put": 0.0, "puts": 0.0}
_WEEKLY_ROOTS = {"SPXW": "SPX", "NDXP": "NDX", "RUTW": "RUT", "VIXW": "VIX"}
_MARKET_CLOSE = np.timedelta64(16, "h")
_DAY = np.timedelta64(1, "D")


def read_quotes(
    raw_frame: pd.DataFrame,
    snapshot_indices: np.ndarray,
    snapshot_times: np.ndarray,
    time_format: str | None,
    decimal: str | None,
) -> pd.DataFrame:
    """Parse one row of numbers per quote, with NaN for the fields that the table lacks.

    Args:
        raw_frame: The quotes as read, with unparsed cells.
        snapshot_indices: Each row's index into `snapshot_times`.
        snapshot_times: The distinct quote times, in ascending order.
        time_format: The strptime format of the quote times, which is also tried for expiries.
        decimal: The decimal mark for otherwise ambiguous commas.
    """
    columns = _find_columns(raw_frame)
    if "type" in columns:
        is_call = to_labels(raw_frame[columns["type"]]).map(
            lambda label: _IS_CALL.get(label.strip().lower(), np.nan), na_action="ignore"
        )
        sides = [(columns, is_call.astype("float64"))]
    else:
        sides = [
            (_find_columns(raw_frame, _CALL_NAMES), 1.0),
            (_find_columns(raw_frame, _PUT_NAMES), 0.0),
        ]
    for side, _ in sides:
        _validate_columns(side, raw_frame)
    if "symbol" in columns:
        _validate_single_underlying(raw_frame[columns["symbol"]])
    days = _compute_days_to_expiry(
        raw_frame[columns["expiry"]], snapshot_indices, snapshot_times, time_format
    )
    contracts = pd.DataFrame({"snapshot": snapshot_indices, "days": days})
    fields = ("strike", "spot", *_PER_SIDE_FIELDS)
    tables = [
        contracts.assign(
            is_call=is_call,
            **{
                key: to_numbers(raw_frame[side[key]], fallback=decimal) if key in side else np.nan
                for key in fields
            },
        )
        for side, is_call in sides
    ]
    return pd.concat(tables, ignore_index=True)


def _find_columns(raw_frame: pd.DataFrame, patterns: tuple[str, ...] = ("{}",)) -> dict[str, str]:
    """The column of each field. The patterns name one side of a row that holds a call and a put."""
    names = {re.sub("[^a-z0-9]", "", name.lower()): name for name in raw_frame}
    underlying_column = names.get("underlying")
    columns = {}
    for field, spellings in _SPELLINGS.items():
        forms = patterns if field in _PER_SIDE_FIELDS else ("{}",)
        keys = [form.format(spelling) for spelling in spellings for form in forms]
        if matches := [names[key] for key in keys if key in names]:
            columns[field] = matches[0]
    if underlying_column:  # vendors use this name for the price and for the symbol
        mismatched_field = (
            "symbol" if holds_numbers(raw_frame[underlying_column].head(1000)) else "spot"
        )
        if columns[mismatched_field] == underlying_column:
            del columns[mismatched_field]
    return columns


def _validate_columns(columns: dict[str, str], raw_frame: pd.DataFrame) -> None:
    found = set(columns)
    has_prices = {"bid", "ask"} <= found or "price" in found
    has_values = has_prices or "iv" in found
    requirements = {
        "expiry": ("'expiration'", "expiry" in found),
        "strike": ("'strike'", "strike" in found),
        # Without a type column, calls and puts must each have columns of their own.
        "option type": ("'option_type' that holds call or put", "type" in found or has_values),
        "price": ("'mid' or 'iv', or the pair 'bid' and 'ask'", has_values),
        "underlying price": ("'underlying_price'", has_prices or "spot" in found),
    }
    for field, (remedy, is_met) in requirements.items():
        if not is_met:
            raise UserError(
                f"The option chain has no {field} column among {format_list(raw_frame, 12)}. "
                f"Add or rename one, so that there is a column {remedy}."
            )


def _validate_single_underlying(symbols: pd.Series) -> None:
    # A contract's symbol, such as AAPL240119C00150000, starts with its underlying's.
    roots = symbols.dropna().drop_duplicates().astype(str).str.upper()
    roots = roots.str.replace(r"([A-Z])[-_ ]*\d.*", r"\1", regex=True).replace(_WEEKLY_ROOTS)
    if roots.nunique() > 1:
        raise UserError(
            f"Column '{symbols.name}' mixes options on {format_list(roots.unique())}. Keep the "
            "rows of one underlying, or remove the column if these are names for the same one."
        )


def _compute_days_to_expiry(
    column: pd.Series,
    snapshot_indices: np.ndarray,
    snapshot_times: np.ndarray,
    time_format: str | None,
) -> np.ndarray:
    distinct = column.dropna().drop_duplicates()
    if distinct.empty:
        raise UserError(f"Column '{column.name}' is empty. Fill in each option's expiry date.")
    try:
        expiries = parse_times(distinct, time_format)
    except UserError:
        if time_format is None:
            raise
        # Hourly quotes often come with expiries that are plain dates.
        date_format = re.sub(r"[ T]*%[HI].*", "", time_format)
        expiries = parse_times(distinct, date_format if date_format != time_format else None)
    if expiries.dtype.kind != "M" or snapshot_times.dtype.kind != "M":
        raise UserError(
            f"The quote times and the expiries in column '{column.name}' must both be dates. "
            "Write them like 2024-01-19."
        )
    expiries = np.where(_is_midnight(expiries), expiries + _MARKET_CLOSE, expiries)
    # Midnight marks a daily snapshot, unless it follows another by less than a day.
    is_daily = _is_midnight(snapshot_times) & np.append(True, np.diff(snapshot_times) >= _DAY)
    quote_times = np.where(is_daily, snapshot_times + _MARKET_CLOSE, snapshot_times)
    expiry = pd.Series(expiries, pd.Index(distinct)).reindex(column).to_numpy()
    return (expiry - quote_times[snapshot_indices]) / _DAY


def _is_midnight(times: np.ndarray) -> np.ndarray:
    return times == times.astype("datetime64[D]")
