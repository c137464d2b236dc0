"""Parse raw columns as numbers or categories, in any vendor's or locale's notation."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from tsforecast.data.io.spellings import normalize_text
from tsforecast.errors import UserError

MISSING_VALUE_MARKERS = ["", ".", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none"]
MISSING_VALUE_MARKERS += [
    "#na",
    "<na>",
    "-nan",
    "#n/an/a",
]  # the last is Bloomberg's, without its space
_CURRENCY, _SPACING = "US\\$|R\\$|USD|EUR|GBP|CHF|[$€£¥₹₩]", "['\u2019 \xa0\u202f]"
# Between digits, spacing is valid only before a group of three, and a currency symbol never.
_MALFORMED = rf"\d{_SPACING}*(?:{_CURRENCY}){_SPACING}*\d|\d{_SPACING}+(?:\d\d?|\d{{4,}})(?:\D|$)"
_NUMBER_LIKE = r"\(?[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?[kKMBT%]?\)?"
_MAX_MAGNITUDE = 1e100  # its square, summed over all rows, is still finite
_SUFFIX_EXPONENTS = {"k": "e3", "K": "e3", "M": "e6", "B": "e9", "T": "e12", "%": "e-2"}
_SAMPLE_ROW_COUNT = 1000
_MIN_NUMBERS_TO_ASSUME_TYPO = 3


def holds_numbers(column: pd.Series) -> bool:
    """Return whether `column` is mostly numeric, even if some cells cannot be parsed."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if pd.api.types.is_numeric_dtype(column):
        return True
    text = _clean_number_text(
        column.dropna().iloc[:: max(1, len(column) // _SAMPLE_ROW_COUNT)]
    ).dropna()
    return text.empty or text.str.fullmatch(_NUMBER_LIKE).mean() > 0.5


def decimal_mark(raw_frame: pd.DataFrame) -> str | None:
    """Infer the decimal mark of `raw_frame`, for ambiguous cells such as 1,234."""
    texts = (
        column
        for _, column in raw_frame[:_SAMPLE_ROW_COUNT].select_dtypes(["object", "string"]).items()
    )
    marks = {
        _infer_column_mark(_clean_number_text(column)) for column in texts if holds_numbers(column)
    } - {None}
    return marks.pop() if len(marks) == 1 else None


def to_numbers(
    column: pd.Series, decimal: str | None = None, fallback: str | None = None
) -> pd.Series:
    """Parse a column as floats, with NaN for empty cells.

    Args:
        column: The raw column.
        decimal: The decimal mark to use if the cells do not determine it.
        fallback: Another file's decimal mark. It applies only to ambiguous commas, which are
            otherwise rejected.
    """
    if not pd.api.types.is_numeric_dtype(column) and decimal != ",":
        with suppress(pa.ArrowInvalid):  # plain numbers need none of the slow patterns
            parsed_array = pa.array(column.astype("string")).cast("float64")
            column = pd.Series(np.asarray(parsed_array), column.index, name=column.name)
    if pd.api.types.is_numeric_dtype(column):
        numbers = column if column.dtype in (np.float32, np.float64) else column.astype("float64")
        is_invalid = (
            np.isinf(numbers) if numbers.dtype == np.float32 else numbers.abs() > _MAX_MAGNITUDE
        )
    else:
        text = _clean_number_text(column)
        mark = _infer_column_mark(text) or decimal
        if mark is None and text.str.contains(",").any():
            mark = fallback
        if mark is None:
            _validate_no_ambiguous_comma(column, text)
        numbers = _parse_number_text(text, mark or ".")
        if column.dtype == object:  # a stored 1.125 among text has no thousands mark
            is_float = column.map(lambda cell: isinstance(cell, float))
            numbers[is_float] = column[is_float].astype("float64")
        is_invalid = text.notna() & ~(numbers.abs() <= _MAX_MAGNITUDE)
    if is_invalid.any():
        row = is_invalid.idxmax()
        raise UserError(
            f"Column '{column.name}' holds '{column[row]}' in data row {row + 1}, which is not a "
            f"finite number up to {_MAX_MAGNITUDE:g}. Correct or empty the cell. A categorical "
            "column belongs in data.categorical."
        )
    return numbers


def to_labels(column: pd.Series) -> pd.Series:
    """Convert `column` to text categories, so that 7, 7.0 and ' 7' are one category."""
    categorical = column.astype("category")
    is_used = np.zeros(len(categorical.cat.categories) + 1, bool)  # the last entry is for nulls
    is_used[categorical.array.codes] = True
    text = pd.Index(
        [normalize_text(name) for name in categorical.cat.categories.astype(str)], dtype=str
    )
    text = text.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    codes, names = pd.factorize(text.where(is_used[:-1] & (text != "")), sort=True)
    codes = np.append(codes, -1).astype(categorical.array.codes.dtype)[categorical.array.codes]
    return pd.Series(pd.Categorical.from_codes(codes, names), column.index, name=column.name)


def _clean_number_text(column: pd.Series) -> pd.Series:
    original = column.astype("string")
    text = original.str.replace(f"{_CURRENCY}|{_SPACING}", "", regex=True)
    if not text.equals(original):
        text = text.mask(original.str.contains(_MALFORMED, na=False), original)
    return text.str.replace("\u2212", "-").mask(text.str.lower().isin(MISSING_VALUE_MARKERS))


def _build_number_pattern(thousands: str, decimal: str) -> str:
    """Build a regex for numbers with these marks. It accepts Indian grouping: 12,34,567."""
    integer_part = rf"[1-9]\d{{0,2}}(?:[{thousands}]\d{{2,3}})*[{thousands}]\d{{3}}|\d+"
    digits = rf"(?:(?:{integer_part})(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    magnitude = rf"{digits}(?:[eE][-+]?\d+|[kKMBT%])?".replace(r"\d", "[0-9]")
    return rf"(?:[-+]?{magnitude}|\({magnitude}\))"  # parentheses denote a negative number


def _infer_column_mark(text: pd.Series) -> str | None:
    """Return the decimal mark under which more cells parse, or None if it is ambiguous."""
    point_count, comma_count = (
        text.str.fullmatch(_build_number_pattern(*marks)).sum() for marks in (",.", ".,")
    )
    # A single "1,5" among integers is as likely a typo as a decimal comma.
    is_single_comma = comma_count - point_count == 1 and point_count >= _MIN_NUMBERS_TO_ASSUME_TYPO
    if point_count == comma_count or (is_single_comma and text.str.contains("[.,]").sum() == 1):
        return None
    return "." if point_count > comma_count else ","


def _validate_no_ambiguous_comma(column: pd.Series, text: pd.Series) -> None:
    is_ambiguous = text.str.fullmatch(_build_number_pattern(".", ",")) & text.str.contains(",")
    if is_ambiguous.any():
        row = is_ambiguous.idxmax()
        raise UserError(
            f"Column '{column.name}' holds '{column[row]}' in data row {row + 1}, and nothing "
            "tells whether a comma marks decimals. Set data.decimal to ',' if it does, or to '.'."
        )


def validate_no_ambiguous_point(column: pd.Series) -> None:
    """Reject a value in `column` such as 1.125, whose point may separate thousands.

    This applies to a file with no evident decimal mark, if other files have decimal commas.
    """
    text = _clean_number_text(column)
    if column.dtype == object:  # a stored 1.125 has no thousands mark
        text = text.mask(column.map(lambda cell: isinstance(cell, float)))
    is_ambiguous = text.str.fullmatch(_build_number_pattern(".", ",")) & text.str.contains(
        ".", regex=False
    )
    if is_ambiguous.any() and _infer_column_mark(text) is None:
        row = is_ambiguous.idxmax()
        raise UserError(
            f"Column '{column.name}' holds '{column[row]}' in data row {row + 1}, but other files "
            "have decimal commas. Set data.decimal to '.' if this point marks decimals, or to ','."
        )


def _parse_number_text(text: pd.Series, decimal: str) -> pd.Series:
    thousands = "," if decimal == "." else "."
    text = text.where(text.str.fullmatch(_build_number_pattern(thousands, decimal)).fillna(False))
    text = text.str.replace(thousands, "").str.replace(",", ".").str.replace("(", "-")
    for suffix, exponent in (_SUFFIX_EXPONENTS | {")": ""}).items():
        text = text.str.replace(suffix, exponent)
    return text.astype("Float64").astype("float64")
