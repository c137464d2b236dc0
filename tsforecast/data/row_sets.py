"""Sets of rows, kept as runs so that their size does not grow with the number of rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class RowSet:
    """The rows starts[i] <= row < stops[i]. Runs are sorted, and none is empty."""

    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def where(cls, mask: np.ndarray) -> Self:
        """Create the set of rows in which `mask` is True."""
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
        return cls(edges[::2], edges[1::2])

    @classmethod
    def between(cls, starts: np.ndarray, stops: np.ndarray) -> Self:
        """Create a set from the ranges `starts` to `stops`, dropping the empty ones."""
        is_nonempty = stops > starts
        return cls(starts[is_nonempty], stops[is_nonempty])

    def __len__(self) -> int:
        return int((self.stops - self.starts).sum())

    def rows(self) -> np.ndarray:
        """Return the sorted row indices."""
        lengths = self.stops - self.starts
        rows = np.arange(len(self), dtype=np.int32)  # enough for MAX_ROWS
        rows += (self.stops - lengths.cumsum()).astype(np.int32).repeat(lengths)
        return rows

    def slices(self) -> list[slice]:
        """Return one slice per run."""
        return list(map(slice, self.starts.tolist(), self.stops.tolist()))

    def mask(self, size: int) -> np.ndarray:
        """Return a boolean array of length `size` that is True for the rows in the set."""
        edges = np.column_stack([self.starts, self.stops]).ravel()
        lengths = np.diff(edges, prepend=0, append=size)
        return (np.arange(len(lengths)) % 2 == 1).repeat(lengths)


def series_starts(series: pd.Categorical) -> np.ndarray:
    """Return the first row of each of the sorted `series`, followed by the row count."""
    codes = np.arange(len(series.categories) + 1, dtype=series.codes.dtype)
    return np.searchsorted(series.codes, codes)
