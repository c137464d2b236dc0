"""The leakage audit: no input may hold what is unknown at the origin."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import override

import numpy as np
import pandas as pd

from tsforecast.data.leakage.filled_columns import find_filled_columns
from tsforecast.data.leakage.local_leaks import (
    BLOCK_LENGTHS,
    MAX_REPORTED_SERIES,
    Blocks,
    BlockValues,
    LocalLeak,
    find_local_leaks,
    split_into_blocks,
)
from tsforecast.data.leakage.recomputation import recompute_on_less, rows_to_recompute
from tsforecast.data.leakage.transformed_copies import (
    StandardizedColumn,
    find_lead,
    find_overlap,
    is_old_copy,
)
from tsforecast.data.panel import Panel
from tsforecast.data.prices.bars import price_candidates
from tsforecast.data.spec import DataSpec
from tsforecast.data.table import Table
from tsforecast.errors import UserError, format_list

AUDIT_LIMITATIONS = (
    "No audit can see values that were revised after their date, series chosen with hindsight, "
    "a column that holds only a little of the future, or settings tuned on the test period."
)
_MAX_COMPARED_ROWS, _MIN_ROWS_PER_SERIES = 20_000, 2000
_PERIODS = {"year": "Y", "quarter": "Q", "month": "M", "week": "W"}
_MIN_PERIODS = 8


@dataclass(frozen=True)
class Leak:
    """A column that holds values of `reference` that are unknown at the origin."""

    column: str
    is_known: bool
    reference: str
    lead: int  # the column's row t holds the reference's row t + lead
    delay: int  # the delay, in rows, that would remove the leak
    series: tuple[LocalLeak, ...] = ()  # the affected series, if the block screen found it

    @override
    def __str__(self) -> str:
        role = "known" if self.is_known else "observed"
        distance = f"{abs(self.lead)} row(s) {'later' if self.lead > 0 else 'earlier'}"
        when = distance if self.lead else "in the same row"
        other_remedy = "list it in data.observed" if self.lead <= 0 else "leave it out"
        return (
            f"Leak: the {role} column '{self.column}' gives away {self.reference} {when} (lead "
            f"{self.lead}){self._describe_series()}, which is not known at the origin. Delay it by "
            f"{self.delay} row(s) or {other_remedy}. If it truly is known in time, list it in "
            "data.vouch."
        )

    def _describe_series(self) -> str:
        if not self.series:
            return ""
        names = (
            f"'{name}'" + f" (lead {lead})" * (lead != self.lead) for name, lead in self.series
        )
        is_truncated = len(self.series) >= MAX_REPORTED_SERIES
        return f" in {'at least ' * is_truncated}{len(self.series)} series: {format_list(names)}"


class Audit:
    """Checks a panel for leaks. Keeps only a sample of `table`, so the rest can be freed."""

    def __init__(self, table: Table) -> None:
        self._first_rows = rows_to_recompute(table)
        self._newest_rows = table.select(_sample_newest_rows(table))

    def run(self, panel: Panel) -> int:
        """Raise a UserError for a leak in `panel`, or return the rows that a target value spans."""
        recompute_on_less(self._first_rows, panel)
        if leak := next(self.leaks(panel), None):
            raise UserError(str(leak))
        return find_overlap(_standardize_target(panel, self._match_sampled_rows(panel)[0]))

    def leaks(self, panel: Panel) -> Iterator[Leak]:
        """Yield at most one leak per audited column of `panel` that is not in `data.vouch`."""
        spec, table = panel.spec, self._newest_rows
        rows, table_rows = self._match_sampled_rows(panel)
        target = _standardize_target(panel, rows)
        outcomes = {f"'{spec.target}'": target}
        if "close" in table.bars:
            close = table.bars["close"].to_numpy()[table_rows]
            returns = target.compute_differences(np.log(np.where(close > 0, close, np.nan)))
            outcomes |= {
                "the close": target.replace_values(close),
                "the return": target.replace_values(returns),
            }
        directions = {
            f"the direction of {name}": column.direction for name, column in outcomes.items()
        }
        candidates = {
            name: target.replace_values(_convert_to_numbers(panel.inputs[name].iloc[rows]))
            for name in self._list_audited_columns(spec)
        }
        observed = {
            f"'{name}'": column for name, column in candidates.items() if name not in spec.known
        }
        screens = _build_screens(panel) if set(candidates) - set(spec.vouch) else []
        for name, candidate in candidates.items():
            if name in spec.vouch:
                continue
            references = outcomes | (observed if name in spec.known else {})
            references |= directions if candidate.has_few_values else {}
            leak = next(_find_column_leaks(name, candidate, references, spec), None)
            if leak is None or len(panel.last_rows) > 1:
                local = _find_local_leak(name, panel, screens)
                # Both may find it, but only the block screen names the series.
                if local and (leak is None or local.reference == leak.reference):
                    leak = local
            if leak:
                yield leak

    def find_suspected_columns(self, panel: Panel) -> dict[str, str]:
        """Map the unvouched columns of `panel` with an unproven leak to the evidence for it."""
        periods, spec = self.find_period_columns(panel), panel.spec
        found = {name: f"changes only when a {period} begins" for name, period in periods.items()}
        names = [name for name in self._list_audited_columns(spec) if name not in spec.vouch]
        return found | (find_filled_columns(panel, names) if names else {})

    def _list_audited_columns(self, spec: DataSpec) -> list[str]:
        """List the columns from files and user functions, except the target and static inputs."""
        return [
            name
            for name in spec.columns
            if (name in self._newest_rows.columns or name in spec.features)
            and name not in (spec.target, *spec.static)
        ]

    def find_period_columns(self, panel: Panel) -> dict[str, str]:
        """Map observed columns of `panel` that change only at period starts to that period.

        A monthly value copied to each day of its month has this pattern, and leaks. One that was
        correctly delayed by a month has it too, so the column is not rejected.
        """
        spec, table = panel.spec, self._newest_rows
        if table.times.dtype.kind != "M":
            return {}
        names = set(self._list_audited_columns(spec)) - {
            *spec.known,
            *spec.vouch,
            *spec.side_columns,
        }
        float_columns = table.columns.select_dtypes("float")
        changes = (
            float_columns[[name for name in float_columns if name in names]]
            .groupby(table.series.codes)
            .diff()
        )
        changes = changes.abs() > 0
        found: dict[str, str] = {}
        for period, code in _PERIODS.items():
            numbers = pd.DatetimeIndex(table.times).to_period(code).asi8
            is_period_start = np.diff(numbers, prepend=numbers[0]) > 0
            if is_period_start.sum() < _MIN_PERIODS or is_period_start.mean() > 0.5:
                continue
            for name, changed in changes.items():
                if changed[is_period_start].mean() > 0.5 and not changed[~is_period_start].any():
                    found.setdefault(name, period)
        return found

    def _match_sampled_rows(self, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
        """Return the sampled rows that `panel` kept, as indices into it and into the sample."""
        table, pairs = self._newest_rows, []
        for series, sample_rows in table.get_series_rows().items():
            if series in panel.series.categories:
                index = panel.series.categories.get_loc(series)
                times = panel.times[panel.starts[index] : panel.last_rows[index] + 1]
                indices = np.searchsorted(times, table.times[sample_rows]).clip(max=len(times) - 1)
                kept = np.flatnonzero(times[indices] == table.times[sample_rows])
                pairs.append([panel.starts[index] + indices[kept], sample_rows.start + kept])
        rows, table_rows = np.concatenate(pairs, axis=1)
        return rows, table_rows


def _sample_newest_rows(table: Table) -> np.ndarray:
    """Return the newest rows of series that are evenly spaced over `table`."""
    series = list(table.get_series_rows().values())
    max_row_count = max(_MIN_ROWS_PER_SERIES, _MAX_COMPARED_ROWS // len(series))
    spans = [range(max(rows.start, rows.stop - max_row_count), rows.stop) for rows in series]
    count = int(_MAX_COMPARED_ROWS / np.mean([len(span) for span in spans]))
    indices = np.unique(np.linspace(0, len(spans) - 1, count).round().astype(int))
    return np.concatenate([spans[index] for index in indices])


def _standardize_target(panel: Panel, rows: np.ndarray) -> StandardizedColumn:
    return StandardizedColumn(
        panel.target[rows], panel.series_index[rows].astype(int), panel.segment_id[rows]
    )


def _find_column_leaks(
    name: str,
    candidate: StandardizedColumn,
    references: dict[str, StandardizedColumn],
    spec: DataSpec,
) -> Iterator[Leak]:
    is_known = name in spec.known
    if is_known and is_old_copy(candidate, references[f"'{spec.target}'"], 1 - spec.horizon):
        return  # though it then also copies a shorter lag among the observed columns
    for reference_name, reference in references.items():
        first_lead = _get_first_forbidden_lead(reference_name, is_known, spec.horizon)
        if (lead := find_lead(candidate, reference, first_lead)) is not None:
            yield Leak(name, is_known, reference_name, lead, lead - first_lead + 1)


def _build_screens(panel: Panel) -> list[tuple[Blocks, dict[str, BlockValues]]]:
    """Return the blocks and the outcomes in them, per block length."""
    screens = []
    longest = np.diff(panel.starts).max() - panel.spec.horizon
    for length in dict.fromkeys(min(length, longest) for length in BLOCK_LENGTHS):
        blocks = split_into_blocks(panel, length)
        outcomes = {f"'{panel.spec.target}'": blocks.gather(panel.target)}
        if panel.returns is not None:
            returns = blocks.gather(panel.returns)
            close = np.exp(np.nancumsum(returns.values, axis=1)) + 0 * returns.values  # keeps NaN
            outcomes |= {"the close": BlockValues(close), "the return": returns}
        screens.append((blocks, outcomes))
    return screens


def _find_local_leak(
    name: str, panel: Panel, screens: list[tuple[Blocks, dict[str, BlockValues]]]
) -> Leak | None:
    """Find a leak in some series or rows. Its `lead` is the maximum, so its `delay` fixes all."""
    is_known, values = name in panel.spec.known, _convert_to_numbers(panel.inputs[name])
    found: dict[str, dict[str, LocalLeak]] = {}  # by reference and series
    for blocks, outcomes in screens:
        column, references = blocks.gather(values), dict(outcomes)
        if column.is_flag.any():
            references |= {f"the direction of {key}": x.direction for key, x in outcomes.items()}
        for label, reference in references.items():
            first_lead = _get_first_forbidden_lead(label, is_known, panel.spec.horizon)
            for local in find_local_leaks(blocks, column, reference, first_lead):
                found.setdefault(label, {}).setdefault(local.series, local)
    if not found:
        return None
    label = max(found, key=lambda key: len(found[key]))
    series = tuple(sorted(found[label].values()))
    lead = max(local.lead for local in series)
    delay = lead - _get_first_forbidden_lead(label, is_known, panel.spec.horizon) + 1
    return Leak(name, is_known, label, lead, delay, series if len(panel.last_rows) > 1 else ())


def _get_first_forbidden_lead(reference: str, is_known: bool, horizon: int) -> int:
    if is_known:  # seen `horizon` rows early, so it may copy nothing newer than that
        return 1 - horizon
    return 2 if price_candidates("open", [reference]) else 1  # a close predicts the next open


def _convert_to_numbers(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.codes.where(column.notna())
    return column.to_numpy()
