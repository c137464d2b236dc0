"""Files that each hold one period of a series, such as BTC-2025-01.csv and BTC-2025-02.csv."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from tsforecast.data.io.footers import MONTH_NAMES
from tsforecast.data.io.spellings import find_spellings, fold_text, normalize_text
from tsforecast.data.timeindex.parsing import format_location
from tsforecast.errors import UserError, format_list

_SEPARATOR = "[-_. ]"
_YEAR = r"(?:FY)?(?P<year>(?:19|20)\d\d)"
_NEXT_DATE = r"[-_ ](?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d"  # the end of a range, and no time
_DAY_AND_TIME = rf"(?P=mark)[0-3]\d(?:(?!{_NEXT_DATE})[-_ T]?[0-2]\d(?:[-_.:]?[0-5]\d){{0,2}})?"
_YEAR_AND_SUBPERIOD = (
    rf"{_YEAR}(?P<mark>{_SEPARATOR}?)"
    rf"(?:[QH][1-4]|[WM]\d\d?|(?:0?[1-9]|1[0-2]|{MONTH_NAMES})(?:{_DAY_AND_TIME})?)(?![a-z])"
)
_CHUNK = rf"(?<![a-z])(?:part|chunk|page){_SEPARATOR}?\d+"
# Up to this share of a file's rows, an overlap with other values is a conflict within one series.
_MAX_BOUNDARY_SHARE = 0.1
_MIN_NUMBERED_MONTHS = 3  # fewer files may have their months' numbers as ids by chance


@dataclass(frozen=True, eq=False)
class Partition:
    """One file of a directory. `series` is None unless its cells hold the series ids."""

    path: Path
    times: np.ndarray
    cells: pd.DataFrame
    series: pd.Categorical | None

    @cached_property
    def name(self) -> str:
        """The file name without its extensions."""
        return get_file_stem(self.path)

    @cached_property
    def prefix(self) -> str:
        """The name without the period that the rows cover."""
        return strip_period(self.name, self.times)


def get_file_stem(path: Path) -> str:
    """Return the normalized name of `path`, without its format and compression extensions."""
    return normalize_text(re.sub(r"\.\w+(\.(gz|bz2|xz|zip))?$", "", path.name, flags=re.I))


def strip_period(name: str, times: np.ndarray) -> str:
    """Remove a chunk number, and any period that agrees with `times`, from a file's `name`."""
    stripped = re.sub(_CHUNK, "\0", name, flags=re.I)
    if times.dtype.kind == "M":
        stripped = _mask_dates(stripped, pd.Timestamp(times.min()), pd.Timestamp(times.max()))
    if stripped == name:
        return name
    stripped = re.sub(rf"\0{_SEPARATOR}*(?:to{_SEPARATOR}*)?(?=\0)|[(\[](?=\0)", "", stripped)
    return re.sub(rf"\0[)\]]?{_SEPARATOR}*", "", stripped).strip("-_. ")


def assign_series(
    partitions: list[Partition], default_name: str, trained_series: Collection[str]
) -> tuple[list[str], dict[int, np.ndarray], list[str]]:
    """Name the series of each file, and find the rows that consecutive files repeat.

    Args:
        partitions: The files of the directory.
        default_name: The name of the series if all files form one, as for a single file.
        trained_series: A trained model's series. They keep their names whichever files are given.

    Returns:
        The name for each partition, the repeated rows by partition index, and findings.
    """
    names = [partition.name for partition in partitions]
    trained_names = find_spellings(names, trained_series)
    has_subdirectories = len({partition.path.parent for partition in partitions}) > 1
    prefixes = [
        p.prefix or (strip_period(p.path.parent.name, p.times) if has_subdirectories else "")
        for p in partitions
    ]
    without_months = [_strip_month_number(partition) for partition in partitions]
    if len(partitions) >= _MIN_NUMBERED_MONTHS and all(without_months):
        prefixes = without_months
    groups = defaultdict(list)
    for index, prefix in enumerate(prefixes):
        if not trained_names[names[index]]:
            groups[fold_text(prefix)].append(index)

    repeated_rows: dict[int, np.ndarray] = {}
    consecutive = {}
    for indices in groups.values():
        if all(prefixes[index] == names[index] for index in indices):
            continue
        indices.sort(key=lambda i: (partitions[i].times.min(), partitions[i].times.max()))
        if (repeats := _find_repeated_rows([partitions[i] for i in indices])) is not None:
            repeated_rows |= {indices[position]: rows for position, rows in repeats.items()}
            if all(partitions[index].series is None for index in indices):
                consecutive[prefixes[indices[0]] or default_name] = indices

    findings, joined = [], []
    has_partitions = any(len(indices) > 1 for indices in consecutive.values())
    trained_prefixes = find_spellings(consecutive, trained_series)
    for prefix, indices in consecutive.items():
        name, is_trained = prefix, bool(trained_prefixes[prefix])
        if len(indices) == len(partitions) and not is_trained:
            name, is_trained = default_name, default_name in trained_series
        if has_partitions or is_trained:
            for index in indices:
                names[index] = name
        if len(indices) > 1:
            first, last = (partitions[indices[end]].path.name for end in (0, -1))
            suffix = "" if name == default_name else f" as '{name}'"
            joined.append(f"{len(indices):,} files from '{first}' to '{last}'{suffix}")
    if joined:
        findings.append(
            f"Files of consecutive periods are joined in one series: {format_list(joined)}."
        )
    if repeated_rows:
        row_count = sum(len(rows) for rows in repeated_rows.values())
        files = format_list(f"'{partitions[index].path.name}'" for index in repeated_rows)
        findings.append(f"Dropped {row_count:,} row(s) that repeat an earlier file's, in {files}.")
    return names, repeated_rows, findings


def _strip_month_number(partition: Partition) -> str:
    """The name without a last number that is its rows' month, or "" if it has none."""
    if partition.times.dtype.kind != "M" or partition.prefix != partition.name:
        return ""
    months = np.unique(partition.times.astype("datetime64[M]").astype(int))
    match = re.fullmatch(rf"(.+?)[-_. (]+0?{months[0] % 12 + 1}\)?", partition.name)
    return match[1] if match and len(months) == 1 else ""


def _mask_dates(name: str, first: pd.Timestamp, last: pd.Timestamp) -> str:
    """Replace each period in `name` with a null character."""
    # A week may start in the previous year, and an export may be named for the day after it.
    years = range((first - pd.Timedelta(days=7)).year, (last + pd.Timedelta(days=31)).year + 1)

    def mask_matches(pattern: str, text: str) -> str:
        def replace_match(match: re.Match[str]) -> str:
            year = match.groupdict().get("year")
            return "\0" if year is None or int(year) in years else match[0]

        return re.sub(rf"(?<!\d)(?:{pattern})(?!\d)", replace_match, text, flags=re.I)

    if (masked := mask_matches(_YEAR_AND_SUBPERIOD, name)) != name:
        return masked
    # In other positions a number may be an id, so it must be the exact period of the rows.
    middle, day_count = first + (last - first) / 2, (last - first).days
    date_formats = []
    if day_count <= 1:
        date_formats += ["%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%y-%m-%d"]
    if day_count <= 35:
        date_formats += ["%m-%Y", "%y-%m", "%b-%y", "%b", "^%m$"]
    month = rf"(?<![a-z]){MONTH_NAMES.split('|')[middle.month - 1]}(?![a-z])"
    patterns = [middle.strftime(date_format.replace("%b", "@")) for date_format in date_formats]
    patterns = [text.replace("-", f"{_SEPARATOR}?").replace("@", month) for text in patterns]
    for date_format in ("%d-%m-%Y", "%m-%d-%Y"):
        patterns.insert(
            0, f"{first:{date_format}}-(?:to-)?{last:{date_format}}".replace("-", f"{_SEPARATOR}?")
        )
    if day_count <= 95:
        patterns.append(rf"(?<![a-z])Q{middle.quarter}")
    return mask_matches("|".join([*patterns, _YEAR]), name)


def _find_repeated_rows(partitions: list[Partition]) -> dict[int, np.ndarray] | None:
    """Find rows that repeat an earlier partition's. Return None for parallel series."""
    starts = np.array([partition.times.min() for partition in partitions])
    ends = np.maximum.accumulate([partition.times.max() for partition in partitions])
    if len(partitions) > 1 and starts[0] == starts[-1] and ends[0] == ends[-1]:
        return None
    repeated_rows = {}
    for index, partition in enumerate(partitions[1:], 1):
        rows = np.flatnonzero(partition.times <= ends[index - 1])
        if not len(rows):
            continue
        has_ids = partition.series is not None
        if has_ids and len(rows) > len(partition.times) / 2:
            return None  # split by series, not by period
        earlier = partitions[np.searchsorted(ends, starts[index]) : index]
        previous = pd.concat(_index_rows(p, p.times >= starts[index]) for p in earlier)
        current = _index_rows(partition, rows)
        is_equal = _compare_rows(current, previous[~previous.index.duplicated()])
        if not is_equal.all() and not has_ids:
            shortest = min(len(partition.times), len(earlier[-1].times))
            if len(rows) > max(1, _MAX_BOUNDARY_SHARE * shortest):
                return None
            is_conflict = ~is_equal & current.index.isin(previous.index)
            if is_conflict.any():
                time = format_location("series", partition.times[rows[is_conflict.argmax()]])
                raise UserError(
                    f"'{earlier[-1].path}' and '{partition.path}' are periods of one series, but "
                    f"have different values for {time}. Remove the outdated row or, if they are "
                    "separate series, remove the period from their names."
                )
        if is_equal.any():
            repeated_rows[index] = rows[is_equal]
    return repeated_rows


def _index_rows(partition: Partition, rows: np.ndarray) -> pd.DataFrame:
    times = partition.times[rows]
    series = [""] * len(times) if partition.series is None else np.asarray(partition.series[rows])
    return partition.cells.iloc[rows].set_axis(pd.MultiIndex.from_arrays([series, times]))


def _compare_rows(current: pd.DataFrame, previous: pd.DataFrame) -> np.ndarray:
    """Whether `previous` has each row of `current`, with equal text or numbers."""
    is_equal = current.index.isin(previous.index)
    for name in current.columns.intersection(previous.columns):
        texts = [c.astype("string").fillna("") for c in (current[name], previous[name])]
        texts[1] = texts[1].reindex(current.index, fill_value="")
        left, right = (pd.to_numeric(text, errors="coerce").astype(float) for text in texts)
        is_equal &= ((texts[0] == texts[1]) | (left == right)).to_numpy(bool)
    return is_equal
