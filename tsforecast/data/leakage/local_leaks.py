"""Finding a copy of the future that is confined to some series, or to a part of the time range.

All series are cut into blocks. One batched cross-correlation screens every block at every lead,
and a regression confirms the few candidates against a threshold that rises as a block shortens.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from tsforecast.data.leakage.transformed_copies import compute_ranks
from tsforecast.data.panel import Panel

BLOCK_LENGTHS = (512, 64)
_MAX_SCREENED_ROWS = 2**18  # per block length, except that every series has a block
_MIN_ROWS, _MIN_CHANGES = 10, 8
_MIN_SCREEN_CORRELATION, _MIN_SCREEN_Z, _SUFFICIENT_CORRELATION = 0.35, 4.5, 0.7
_MAX_FAILED_CANDIDATES = 12
MAX_REPORTED_SERIES = 200
# Of Fisher's z. A block of noise exceeds this margin with a probability of 3e-7.
_STANDARD_ERRORS = 5
_MIN_EXPLAINED, _MIN_EXPLAINED_BY_NOISY_COPY = 0.97, 0.3  # partial R² of the innovation
_MIN_LEVEL_R2, _MIN_NOISY_COPY_ROWS = 0.98, 200
_MIN_PLAN_CORRELATION = 0.3
_MAX_FLAG_VALUES = 10


class LocalLeak(NamedTuple):
    """A series in which the column holds the reference's value `lead` rows later."""

    series: str
    lead: int


@dataclass(frozen=True, eq=False)
class Blocks:
    """Ranges of consecutive rows of one series each."""

    series: np.ndarray  # [blocks], names
    rows: np.ndarray  # [blocks, length], the panel's row numbers
    is_valid: np.ndarray  # [blocks, length], False past the end of a short series

    def gather(self, values: np.ndarray) -> "BlockValues":
        """Extract the blocks from a panel column `values`, with NaN in the invalid rows."""
        return BlockValues(np.where(self.is_valid, values[self.rows], np.nan).astype(np.float64))


def split_into_blocks(panel: Panel, length: int) -> Blocks:
    """Space blocks of `length` rows over each series, covering it unless `panel` is large."""
    starts, sizes = panel.starts[:-1], panel.last_rows + 1 - panel.starts[:-1]
    length = min(length, int(sizes.max()))
    counts = -(-sizes // length)
    sampled_fraction = min(1, _MAX_SCREENED_ROWS / (counts.sum() * length))
    counts = np.ceil(counts * sampled_fraction).astype(int) * (sizes >= _MIN_ROWS)
    series = np.repeat(np.arange(len(sizes)), counts)
    position = np.arange(len(series)) - (counts.cumsum() - counts)[series]  # 0 is the newest
    offsets = (sizes - length).clip(0)[series] * (1 - position / (counts - 1).clip(1)[series])
    rows = (starts[series] + offsets.astype(int))[:, None] + np.arange(length)
    last_rows = panel.last_rows[series, None]
    names = panel.series.categories.to_numpy()[series]
    return Blocks(names, np.minimum(rows, last_rows), rows <= last_rows)


@dataclass(frozen=True, eq=False)
class BlockValues:
    """A column's values in blocks, with cached statistics."""

    values: np.ndarray  # [blocks, length], NaN where empty

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of finite values per block."""
        return np.isfinite(self.values).sum(axis=1)

    @cached_property
    def changes(self) -> np.ndarray:
        """The first differences within each block."""
        return np.diff(self.values, prepend=np.nan)

    @cached_property
    def is_flag(self) -> np.ndarray:
        """Per block, whether it has few distinct values, each of them repeated."""
        distinct = 1 + (np.diff(np.sort(self.values)) > 0).sum(axis=1)
        return distinct <= np.minimum(_MAX_FLAG_VALUES, self.counts / 2)

    @cached_property
    def direction(self) -> "BlockValues":
        """Whether it rose or, if it takes both signs as a return does, whether it is positive."""
        below, above = (self.values < 0).sum(), (self.values > 0).sum()
        moves = self.values if min(below, above) > (below + above) / 4 else self.changes
        return BlockValues(np.where(np.isnan(moves), np.nan, moves > 0))

    @cached_property
    def spectra(self) -> np.ndarray:
        """The FFT of levels and their first and second differences: [3, blocks, frequencies]."""
        parts = np.stack([self.values, self.changes, np.diff(self.changes, prepend=np.nan)])
        is_present = np.isfinite(parts)
        counts = is_present.sum(axis=-1, keepdims=True).clip(1)
        parts[~is_present] = 0
        parts -= parts.sum(axis=-1, keepdims=True) / counts * is_present
        scale = 2 * np.abs(parts).sum(axis=-1, keepdims=True) / counts
        parts /= np.where(scale > 0, scale, 1)
        bounded = np.tanh(parts.astype(np.float32))  # so that no outlier dominates a block
        bounded /= np.linalg.norm(bounded, axis=-1, keepdims=True).clip(1e-12)
        return fft.rfft(bounded, 2 * self.values.shape[1])


def find_local_leaks(
    blocks: Blocks, column: BlockValues, reference: BlockValues, first_lead: int
) -> list[LocalLeak]:
    """Find the series in `blocks` where row t of `column` holds row t + lead of `reference`.

    Only leads from `first_lead` on count. The result has at most MAX_REPORTED_SERIES items.
    """
    found: dict[str, int] = {}
    failure_count = 0
    for block, leads in _screen_blocks(column, reference, first_lead):
        if blocks.series[block] in found:
            continue
        pair = column.values[block], reference.values[block]
        lead = next((lead for lead in leads if _confirm_lead(*pair, lead, first_lead)), None)
        if lead is None:
            failure_count += 1
        else:
            found[blocks.series[block]] = lead
        if failure_count > _MAX_FAILED_CANDIDATES + len(found) or len(found) >= MAX_REPORTED_SERIES:
            break
    is_minority = len(found) < len(set(blocks.series)) / 2
    if 0 in found.values() and is_minority and _is_plan(column, reference):
        found = {series: lead for series, lead in found.items() if lead}
    return [LocalLeak(*item) for item in found.items()]


def _is_plan(column: BlockValues, reference: BlockValues) -> bool:
    """Whether `column` tracks `reference` in most blocks, as a list price does the price paid.

    Such a column may equal the reference in a few series without being copied from it.
    """
    correlations = fft.irfft(column.spectra[1].conj() * reference.spectra[1])[:, 0]
    return bool(np.median(correlations) >= _MIN_PLAN_CORRELATION)


def _screen_blocks(
    column: BlockValues, reference: BlockValues, first_lead: int
) -> list[tuple[int, list[int]]]:
    """The blocks that correlate at a forbidden lead, likeliest first, each with its leads."""
    length = column.values.shape[1]
    leads = np.arange(-(length // 2), length // 2 + 1)
    forbidden = slice(int(np.searchsorted(leads, first_lead)), None)
    # [3, blocks, leads]: a next change shows in the levels, a copy in the first differences, and
    # a centered mean in the second.
    correlations = np.abs(fft.irfft(column.spectra.conj() * reference.spectra[1])[..., leads])
    best = correlations[..., forbidden].max(axis=-1, initial=0)  # [3, blocks]
    allowed = correlations[..., : forbidden.start].max(axis=-1, initial=0)
    significant = _MIN_SCREEN_Z / np.sqrt(np.minimum(column.counts, reference.counts).clip(1))
    threshold = significant.clip(_MIN_SCREEN_CORRELATION, _SUFFICIENT_CORRELATION)
    is_candidate = best >= np.maximum(threshold, 0.7 * allowed)
    is_candidate &= allowed[1] < np.maximum(best[1], 0.8)  # else it copies a permitted row
    is_candidate &= reference.is_flag | ~column.is_flag  # a promotion is no copy of its sales
    scores = np.where(is_candidate, 2 * best - allowed, 0)
    blocks = np.flatnonzero(is_candidate.any(axis=0))
    blocks = blocks[np.argsort(-scores[:, blocks].max(axis=0))]
    if not len(blocks):
        return []
    best_leads = leads[forbidden][correlations[:, blocks, forbidden].argmax(axis=-1)].T
    return [
        (block, list(dict.fromkeys(candidates[is_candidate[:, block]].tolist())))
        for block, candidates in zip(blocks, best_leads, strict=True)
    ]


def _confirm_lead(column: np.ndarray, reference: np.ndarray, lead: int, first_lead: int) -> bool:
    """Whether the column explains the reference's innovation, in values or else in ranks."""
    outcome = pd.Series(reference).shift(-lead).to_numpy()
    is_paired = np.isfinite(column) & np.isfinite(outcome)
    if min(np.count_nonzero(np.diff(x[is_paired])) for x in (column, outcome)) < _MIN_CHANGES:
        return False  # a few spikes can coincide by chance
    column, outcome = (np.where(is_paired, values, np.nan) for values in (column, outcome))
    explained = _bound_partial_r2(column, outcome, lead)
    if explained >= _MIN_EXPLAINED:
        return True
    if explained >= _MIN_EXPLAINED_BY_NOISY_COPY and is_paired.sum() >= _MIN_NOISY_COPY_ROWS:
        permitted = pd.Series(reference).shift(1 - first_lead).to_numpy()
        error = 1 - _compute_r2(column, outcome)
        if error < min(1 - _MIN_LEVEL_R2, (1 - _compute_r2(column, permitted)) / 3):
            return True
    return _bound_partial_r2(compute_ranks(column), compute_ranks(outcome), lead) >= _MIN_EXPLAINED


def _bound_partial_r2(column: np.ndarray, outcome: np.ndarray, lead: int) -> float:
    """A lower confidence bound of their R², given earlier rows of both."""
    lags = max(1, min(max(8, 2 * lead + 3), int(np.isfinite(outcome).sum()) // 8))
    past = sliding_window_view(outcome, lags)[:-1]  # [rows, lags]
    data = np.column_stack([past, column[lags - 1 : -1], column[lags:], outcome[lags:]])
    # A repeated row adds no evidence, except in a flag, whose other rows are all reversals.
    is_repeat = (data[:, -1] == data[:, -4]) & (data[:, -2] == data[:, -3])
    is_repeat &= len(np.unique(outcome[np.isfinite(outcome)])) > 2
    data = data[np.isfinite(data).all(axis=1) & ~is_repeat]
    degrees_of_freedom = len(data) - lags - 4
    if degrees_of_freedom < 3:
        return 0.0
    data -= data.mean(axis=0)
    data /= np.linalg.norm(data, axis=0).clip(1e-300)
    given, pair = data[:, :-2], data[:, -2:]
    residuals = (pair - given @ np.linalg.lstsq(given, pair)[0]).T  # [2, rows]
    if ((residuals**2).sum(axis=1) < 1e-10).any():
        return 0.0  # one of them is deterministic
    r2 = _compute_r2(*residuals)
    if _compute_r2(*map(compute_ranks, residuals)) < r2 / 2:
        return 0.0  # the fit rests on a few outliers
    z = np.arctanh(np.sqrt(min(r2, 1 - 1e-15))) - _STANDARD_ERRORS / np.sqrt(degrees_of_freedom)
    return float(np.tanh(max(z, 0)) ** 2)


def _compute_r2(first: np.ndarray, second: np.ndarray) -> float:
    is_paired = np.isfinite(first) & np.isfinite(second)
    if not is_paired.any():
        return 0.0
    first, second = (values[is_paired] - values[is_paired].mean() for values in (first, second))
    variances = (first @ first) * (second @ second)
    return float((first @ second) ** 2 / variances) if variances > 0 else 0.0
