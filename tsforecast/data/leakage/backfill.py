"""Recognizing a column whose repeated values were filled backward from a later row.

A forward fill repeats values too. The difference is in the timing: a back-filled value tells what
happens during its run of equal rows, and a forward-filled one what happened before.
"""

import numpy as np
import pandas as pd

_MIN_RUNS = 12
_MIN_COVERAGE = 0.2  # of a series' rows; a price repeats occasionally without being filled
_MIN_CORRELATION, _MIN_Z = 0.6, 5
_MIN_COPY_CORRELATION, _MIN_COPY_Z = 0.95, 8
_MIN_DISTINCT_VALUES = 32  # or half the runs; calendar columns have fewer


class Runs:
    """The runs of two or more equal `values` within each of `series` (both [rows])."""

    def __init__(self, values: np.ndarray, series: np.ndarray) -> None:
        self._row_values, self._row_series = values, series
        is_repeat = (values[1:] == values[:-1]) & (series[1:] == series[:-1])
        edges = np.diff(is_repeat.astype(np.int8), prepend=0, append=0)
        first, last = np.flatnonzero(edges > 0), np.flatnonzero(edges < 0)  # [runs]
        row_counts = np.bincount(series, np.isfinite(values))
        covered = np.bincount(series[first], last - first + 1, len(row_counts))
        is_filled = (covered >= _MIN_COVERAGE * row_counts)[series[first]]
        self.first, self.last = first[is_filled], last[is_filled]
        self.values, self.series = values[self.first], series[self.first]
        self.lengths = self.last - self.first + 1

    @property
    def is_testable(self) -> bool:
        """Whether there are enough runs for a significance test."""
        return len(self.first) >= _MIN_RUNS

    @property
    def is_continuous(self) -> bool:
        """False for a flag or a calendar column, which may legitimately predict seasonality."""
        return len(np.unique(self.values)) >= min(_MIN_DISTINCT_VALUES, len(self.values) / 2)

    def find_copies(self, reference: np.ndarray) -> np.ndarray:
        """Find the series whose runs hold the last value, change, sum or mean of `reference`.

        Such a value fixes the run's last row once its other rows are given. A real driver, such as
        a price that is set for a week, does not explain that row's noise.
        """
        totals = np.nancumsum(reference)
        others = totals[self.last - 1] - totals[self.first] + reference[self.first]
        given = [others, reference[self.last - 1], self._take(reference, self.first - 1)]
        found = []
        for values in (self.values, self.values * self.lengths):
            columns = np.column_stack([*given, self.lengths, values, reference[self.last]])
            correlation, z = _correlate_by_series(columns, self.series)
            found.append((correlation >= _MIN_COPY_CORRELATION) & (z >= _MIN_COPY_Z))
        return self._select_series(np.any(found, axis=0))

    def find_previews(self, level: np.ndarray) -> np.ndarray:
        """Find the series whose runs correlate with the change of `level` only during the run."""
        first, last, lengths = self.first, self.last, self.lengths
        spans = ((first, last), (first - lengths, first), (last + 1, last + lengths))
        changes = [self._take(level, stop) - self._take(level, start) for start, stop in spans]
        jumps = self.values - self._take(self._row_values, first - 1)
        frame = pd.DataFrame(np.column_stack([self.values, jumps, *changes]))
        ranks = frame.groupby(self.series).rank(pct=True).to_numpy()  # [runs, 5]
        found = []
        for signal in (0, 1):
            (during, z), (before, _), (after, _) = (
                _correlate_by_series(ranks[:, [signal, change]], self.series)
                for change in (2, 3, 4)
            )
            is_strong = (during >= _MIN_CORRELATION) & (z >= _MIN_Z)
            found.append(is_strong & (during > 1.5 * np.maximum(before, after)))
        return self._select_series(np.any(found, axis=0))

    def find_unfilled_ends(self) -> np.ndarray:
        """Find the series that are filled from their first row, but empty after their last run.

        A forward fill leaves the opposite end empty.
        """
        values, series = self._row_values, self._row_series
        codes, starts, sizes = np.unique(series, return_index=True, return_counts=True)
        empty_counts = np.add.reduceat(np.isnan(values), starts, dtype=int)
        runs = pd.DataFrame({"length": self.lengths, "last": self.last}).groupby(self.series)
        longest, last = runs.max().reindex(codes).to_numpy().T
        counts, covered = runs["length"].agg(["size", "sum"]).reindex(codes).to_numpy().T
        is_stepwise = (counts >= _MIN_RUNS) & (covered >= 0.95 * (sizes - empty_counts))
        is_empty_only_at_end = empty_counts == starts + sizes - 1 - last
        # One empty row is also what a live last row or a shift leaves.
        is_partial_run = (empty_counts > 1) & (empty_counts < longest)
        return codes[is_stepwise & is_empty_only_at_end & is_partial_run]

    def _take(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """One row per run; NaN if it lies outside the run's series."""
        clipped = rows.clip(0, len(values) - 1)
        is_inside = (clipped == rows) & (self._row_series[clipped] == self.series)
        return np.where(is_inside, values[clipped], np.nan)

    def _select_series(self, is_found: np.ndarray) -> np.ndarray:
        codes = np.unique(self.series)
        return codes if is_found[-1] else codes[is_found[:-1]]


def _correlate_by_series(columns: np.ndarray, series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The absolute partial correlation of the last two `columns` given the others, and its z.

    Both have an item for each distinct code in the sorted `series`, and a last one for all.
    """
    _, starts, groups = np.unique(series, return_index=True, return_inverse=True)
    is_complete = np.isfinite(columns).all(axis=1, keepdims=True)
    counts = np.add.reduceat(is_complete[:, 0], starts, dtype=int)
    columns = np.where(is_complete, columns, 0)
    means = np.add.reduceat(columns, starts) / counts.clip(1)[:, None]
    centered = (columns - means[groups]) * is_complete
    norms = np.sqrt(np.add.reduceat(centered**2, starts))
    scaled = centered / np.where(norms > 1e-9 * np.abs(means), norms, np.inf)[groups]
    moments = np.add.reduceat(scaled[:, :, None] * scaled[:, None, :], starts)  # [series, k, k]
    pooled = np.tensordot(counts, moments, 1) / max(counts.sum(), 1)
    moments = np.concatenate([moments, pooled[None]])
    counts = np.append(counts, (counts - 1).clip(0).sum() + 1)

    cross, pair = moments[:, :-2, -2:], moments[:, -2:, -2:]
    if cross.size:
        pair = pair - cross.mT @ np.linalg.pinv(moments[:, :-2, :-2], 1e-12, True) @ cross
    variances = pair.diagonal(axis1=1, axis2=2)
    is_defined = (variances > 1e-9).all(axis=1) & (counts >= _MIN_RUNS)
    correlation = np.abs(pair[:, 0, 1]) / np.sqrt(np.where(is_defined, variances.prod(1), np.inf))
    degrees_of_freedom = (counts - columns.shape[1] - 1).clip(0)
    return correlation, np.arctanh(correlation.clip(max=1 - 1e-12)) * np.sqrt(degrees_of_freedom)
