"""Column names, series ids and categories that differ only in padding, Unicode form or case."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from unicodedata import normalize

import numpy as np
import pandas as pd

from tsforecast.errors import UserError, format_list

_PADDING = re.compile(r"^[\s\0\u200b\ufeff]+|[\s\0\u200b\ufeff]+$")
_NO_BREAK_SPACES = str.maketrans("\xa0\u202f\u2007", "   ")
_BOOLEANS = dict.fromkeys(["yes", "y", "true", "1"], "yes")
_BOOLEANS |= dict.fromkeys(["no", "n", "false", "0"], "no")


def normalize_text(text: str) -> str:
    """Strip padding from `text`, replace no-break spaces, and compose accents (NFC)."""
    if text.isascii() and "\0" not in text:
        return text.strip()
    return normalize("NFC", _PADDING.sub("", text).translate(_NO_BREAK_SPACES))


def fold_text(text: str) -> str:
    """Return a comparison key for `text` that also ignores letter case and full-width forms."""
    return normalize("NFKC", normalize_text(text)).casefold()


def find_spellings(names: Iterable[str], available: Collection[str]) -> dict[str, list[str]]:
    """Map each of `names` to its matches in `available`: exact, else normalized, else folded."""
    by_folded = defaultdict(list)
    for candidate in available:
        by_folded[fold_text(candidate)].append(candidate)
    spellings = {}
    for name in names:
        folded = by_folded[fold_text(name)]
        normalized = [text for text in folded if normalize_text(text) == normalize_text(name)]
        spellings[name] = [name] if name in folded else normalized or folded
    return spellings


def match_columns(names: Collection[str], columns: Collection[str]) -> dict[str, str]:
    """Map each of `columns` that spells one of `names` differently to that name."""
    unmatched = [column for column in columns if column not in names]
    missing = [name for name in names if name not in columns]
    renames = {}
    for name, matches in find_spellings(missing, unmatched).items():
        if len(matches) > 1:
            raise UserError(
                f"The data has no column '{name}', and {format_list(map(repr, matches))} differ "
                "from it only in letter case or padding. Use the exact name of one of them."
            )
        if matches:
            renames[matches[0]] = name
    return renames


def match_labels(categorical: pd.Categorical, stored: Collection[str]) -> pd.Categorical:
    """Rename the categories of `categorical` to a model's `stored` ones, if they match 1:1."""
    unmatched = set(stored) - set(categorical.categories)
    spellings = find_spellings(set(categorical.categories) - set(stored), unmatched)
    renames = pd.Series({name: found[0] for name, found in spellings.items() if len(found) == 1})
    return categorical.rename_categories(renames.drop_duplicates(keep=False).to_dict())


def unify_categories(
    categorical: pd.Categorical, times: np.ndarray, column: str
) -> tuple[pd.Categorical, list[str]]:
    """Merge categories that differ only in letter case, and the synonyms in a boolean column.

    Single letters such as `A` and `a` may be distinct codes. They are merged only if one spelling
    ends before the other starts.

    Args:
        categorical: The category of each row.
        times: The time of each row.
        column: The column name, for findings.
    """
    keys = categorical.categories.map(fold_text)
    if keys.isin(_BOOLEANS).all():
        keys = keys.map(_BOOLEANS)
    if keys.is_unique:
        return categorical, []
    rows = _select_variant_rows(categorical, keys, times)
    spans = rows.groupby(["key", "code"])["time"].agg(["min", "max"]).sort_values("min")
    overlaps = spans["min"] <= spans.groupby("key")["max"].shift()
    overlapping = spans.index.get_level_values("key")[overlaps]
    distinct = overlapping[keys.unique()[overlapping].str.len() == 1]
    return _merge_variants(categorical, rows, distinct, f"Values of '{column}'")


def unify_series_ids(series: pd.Categorical, times: np.ndarray) -> tuple[pd.Categorical, list[str]]:
    """Merge `series` ids that differ only in letter case, unless they share one of `times`."""
    keys = series.categories.map(fold_text)
    if keys.is_unique:
        return series, []
    rows = _select_variant_rows(series, keys, times).drop_duplicates()
    distinct = rows["key"][rows.duplicated(["key", "time"])].unique()
    return _merge_variants(series, rows, distinct, "Series ids")


def _select_variant_rows(
    categorical: pd.Categorical, keys: pd.Index, times: np.ndarray
) -> pd.DataFrame:
    """The key number, category code and time of each row whose key has several spellings."""
    is_variant = np.append(keys.duplicated(keep=False), False)[categorical.codes]  # [rows]
    codes = categorical.codes[is_variant]
    return pd.DataFrame(
        {"key": keys.factorize()[0][codes], "code": codes, "time": times[is_variant]}
    )


def _merge_variants(
    categorical: pd.Categorical, rows: pd.DataFrame, distinct_keys: Collection[int], subject: str
) -> tuple[pd.Categorical, list[str]]:
    """Keep each key's earliest spelling, so that appending rows does not rename a category."""
    first_times = rows.groupby(["key", "code"])["time"].min().sort_values(kind="stable")
    names = categorical.categories.to_numpy(object, copy=True)
    merged, separate = [], []
    for key, variants in first_times.reset_index().groupby("key")["code"]:
        earliest, *others = names[variants]
        if key in distinct_keys:
            separate.append(" and ".join(map(repr, [earliest, *others])))
        else:
            merged += [f"{other!r} as {earliest!r}" for other in others]
            names[variants] = earliest
    findings = []
    if merged:
        findings.append(f"{subject} with several spellings are merged: {format_list(merged)}.")
    if separate:
        findings.append(
            f"{subject} that differ only in letter case overlap in time, and stay separate: "
            f"{format_list(separate)}."
        )
    codes, categories = pd.factorize(pd.Index(names, dtype=categorical.categories.dtype), sort=True)
    return pd.Categorical.from_codes(np.append(codes, -1)[categorical.codes], categories), findings
