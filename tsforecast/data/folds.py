"""Walk-forward folds, cut in calendar time for all series at once."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from tsforecast.data.panel import Panel
from tsforecast.data.row_sets import RowSet
from tsforecast.data.timeindex.parsing import format_time, parse_setting
from tsforecast.errors import UserError

_DEFAULT_TEST_START = 0.6
_MIN_TRAINING_WINDOWS = 10


@dataclass(frozen=True)
class WalkForward:
    """How history is cut into folds.

    Args:
        folds: How many equal parts the test period has. Every model is refitted for each.
        gap: Rows excluded before validation and test origins, in addition to the purge.
        test_start: The first test origin. By default 60% of the way through the data.
        scheme: Whether training keeps all earlier rows or a rolling window.
        train_size: Rows in the rolling window. By default as many as the first fold has.
        validation: The newest fraction of each fold's history, which decides when a network stops.
    """

    folds: int = 4
    gap: int = 0
    test_start: int | str | None = None
    scheme: Literal["expanding", "rolling"] = "expanding"
    train_size: int | None = None
    validation: float = 0.15

    def __post_init__(self) -> None:
        if self.folds < 1:
            raise UserError(f"walk_forward.folds is {self.folds}. Choose 1 or more.")
        if self.gap < 0:
            raise UserError(f"walk_forward.gap is {self.gap}. Choose 0 or more.")
        if not 0 < self.validation < 1:
            raise UserError(
                f"walk_forward.validation is {self.validation}. Choose a fraction between 0 and 1."
            )
        if self.train_size is not None and (self.scheme != "rolling" or self.train_size < 1):
            raise UserError(
                "walk_forward.train_size needs walk_forward.scheme: rolling and a size above 0, "
                f"got train_size={self.train_size} and scheme={self.scheme}."
            )


@dataclass(frozen=True, eq=False)
class Fold:
    """One fold's origins, as sorted panel row indices. Each access allocates a new array."""

    index: int | None  # None for the final fit, which has no test
    parts: dict[str, RowSet]
    panel_rows: int

    @property
    def name(self) -> str:
        """The identifier of the fold: `fold0`, `fold1`, ... or `final`."""
        return "final" if self.index is None else f"fold{self.index}"

    @property
    def history(self) -> np.ndarray:
        """Every origin whose label is known before the test."""
        return self.parts["history"].rows()

    @property
    def train(self) -> np.ndarray:
        """The older part of the history, purged against the validation part."""
        return self.parts["train"].rows()

    @property
    def validation(self) -> np.ndarray:
        """The newest part of the history, used for early stopping."""
        return self.parts["validation"].rows()

    @property
    def test(self) -> np.ndarray:
        """The origins to forecast and score."""
        return self.parts["test"].rows()

    @property
    def train_rows(self) -> np.ndarray:
        """The rows that scalers and encoders may be fitted on: [rows] bool."""
        return self.parts["train_rows"].mask(self.panel_rows)


def plan_folds(panel: Panel, settings: WalkForward) -> list[Fold]:
    """Split `panel` by `settings` into the test folds, then a final fold with all the data."""
    planner = _Planner(panel, settings)
    test_positions = planner.find_test_positions()
    size = settings.train_size or test_positions[0] - settings.gap + 1
    folds = [
        planner.build_fold(index, part[0] - settings.gap, size, test=range(part[0], part[-1] + 1))
        for index, part in enumerate(np.array_split(test_positions, settings.folds))
    ]
    return [*folds, planner.build_fold(None, len(planner.grid) - 1, size, test=range(0))]


class _Planner:
    """Computes folds. A position is an index into the sorted distinct times of all series."""

    def __init__(self, panel: Panel, settings: WalkForward) -> None:
        self.panel, self.settings = panel, settings
        self.grid = self._get_distinct_times(RowSet(panel.starts[:-1], panel.last_rows + 1))
        self._first_complete = panel.starts[:-1] + panel.spec.lookback - 1  # with a full lookback
        self._complete_positions = self._get_positions(
            self._select_origins(self._first_complete, panel.starts[1:])
        )

    def find_test_positions(self) -> np.ndarray:
        settings = self.settings
        if settings.test_start is None:
            first = int(_DEFAULT_TEST_START * len(self.grid))
        else:
            start = parse_setting(settings.test_start, "walk_forward.test_start", self.grid)
            first = int(np.searchsorted(self.grid, start))
        test_positions = self._get_positions(
            self._select_origins(self._find_first_rows(first), self.panel.starts[1:])
        )
        if len(test_positions) < settings.folds:
            raise self._make_too_few_rows_error(
                f"{len(test_positions)} test origins for {settings.folds} fold(s)"
            )
        return test_positions

    def build_fold(self, index: int | None, cutoff: int, size: int, test: range) -> Fold:
        """Build a fold in which no label of the history ends after `cutoff`."""
        horizon = self.panel.spec.horizon
        oldest = self._find_first_rows(
            cutoff - size + 1 if self.settings.scheme == "rolling" else 0
        )
        oldest_complete = np.maximum(oldest, self._first_complete)
        history_stop = self._find_first_rows(cutoff + 1) - horizon
        split = self._find_validation_start(self._select_origins(oldest_complete, history_stop))
        train_stop = self._find_first_rows(split - self.settings.gap + 1)
        parts = {
            "history": self._select_origins(oldest, history_stop),
            "train": self._select_origins(
                oldest_complete, np.minimum(train_stop - horizon, history_stop)
            ),
            "validation": self._select_origins(
                np.maximum(oldest_complete, self._find_first_rows(split)), history_stop
            ),
            "test": self._select_origins(
                self._find_first_rows(test.start), self._find_first_rows(test.stop)
            ),
            "train_rows": RowSet.between(oldest, train_stop),
        }
        if (count := len(parts["train"])) < _MIN_TRAINING_WINDOWS:
            last = format_time(self.grid[max(cutoff, 0)])
            raise self._make_too_few_rows_error(f"{count} training windows before {last}")
        return Fold(index, parts, len(self.panel.times))

    def _find_validation_start(self, usable: RowSet) -> int:
        if not len(usable):
            return 0
        ends = self.panel.times[usable.starts].min(), self.panel.times[usable.stops - 1].max()
        first, last = np.searchsorted(self._complete_positions, np.searchsorted(self.grid, ends))
        count = max(1, round(self.settings.validation * (last - first + 1)))
        return int(self._complete_positions[last - count + 1])

    def _find_first_rows(self, position: int) -> np.ndarray:
        """Return each series' first row at or after `position`."""
        if position <= 0:
            return self.panel.starts[:-1]
        return self.panel.first_rows_after(self.grid[position - 1])

    def _select_origins(self, first: np.ndarray, stop: np.ndarray) -> RowSet:
        """Select the origins from each series' row `first` up to its row `stop`."""
        runs = self.panel.origin_set
        series = self.panel.series_index[runs.starts]
        return RowSet.between(
            np.maximum(runs.starts, first[series]), np.minimum(runs.stops, stop[series])
        )

    def _get_positions(self, rows: RowSet) -> np.ndarray:
        return np.searchsorted(self.grid, self._get_distinct_times(rows))

    def _get_distinct_times(self, rows: RowSet) -> np.ndarray:
        rows = self._drop_repeated_runs(rows)
        times = self.panel.times[rows.mask(len(self.panel.times))]
        numbers = times.view("int64")  # sorts several times faster
        numbers.sort()
        return times[np.append(True, numbers[1:] != numbers[:-1])[: len(times)]]

    def _drop_repeated_runs(self, rows: RowSet) -> RowSet:
        """Drop the runs whose times equal those of the previous run, as is common in a panel."""
        times = [self.panel.times[run].view("int64") for run in rows.slices()]
        is_new = [True, *(not np.array_equal(*pair) for pair in pairwise(times))][: len(times)]
        return RowSet(rows.starts[is_new], rows.stops[is_new])

    def _make_too_few_rows_error(self, shortage: str) -> UserError:
        spec, grid = self.panel.spec, self.grid
        return UserError(
            f"Too few rows: {len(grid):,} times from {format_time(grid[0])} to "
            f"{format_time(grid[-1])} leave {shortage}, with lookback {spec.lookback}, horizon "
            f"{spec.horizon} and gap {self.settings.gap}. Add data, lower these or "
            "walk_forward.folds, or move walk_forward.test_start."
        )
