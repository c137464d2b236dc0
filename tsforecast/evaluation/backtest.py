"""A forecast table split into the rows that all models share and each model's values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from tsforecast.errors import UserError
from tsforecast.evaluation.metrics import RAW, format_quantile_column, quantile_levels
from tsforecast.target_kinds import TargetKind

KEYS = ["series", "origin", "step"]


@dataclass(frozen=True, eq=False)
class Backtest:
    """The forecasts of all models on the same rows. Only rows with an outcome are kept.

    Attributes:
        rows: `fold, series, origin, step, time, actual`, and whatever context there is: `last`,
            `naive_error`, `training_mean`, `usually_up` and `next_return`.
        values: The mean and quantiles of each (model, seed). Seed None is the scored ensemble.
        overlap: The number of rows that one target value spans.
    """

    rows: pd.DataFrame
    values: dict[tuple[str, int | None], pd.DataFrame]
    kind: TargetKind | None = None
    overlap: int = 1

    @classmethod
    def from_table(
        cls,
        forecasts: pd.DataFrame,
        context: pd.DataFrame | None = None,
        kind: TargetKind | None = None,
        overlap: int = 1,
    ) -> Self:
        """Split a forecast table by model and seed.

        Args:
            forecasts: The table. Every model must have the same rows in the same order.
            context: Further columns for those rows, in the same order.
            kind: What the target measures.
            overlap: The number of rows that one target value spans.
        """
        quantiles = [format_quantile_column(level) for level in quantile_levels(forecasts)]
        raw = [RAW + name for name in quantiles]
        columns = [name for name in ["mean", *quantiles, *raw] if name in forecasts]
        groups = forecasts.groupby(["model", "seed"], observed=True, sort=False, dropna=False)
        parts = {
            (str(model), None if pd.isna(seed) else int(seed)): part.reset_index(drop=True)
            for (model, seed), part in groups
        }
        rows = next(iter(parts.values())).filter(["fold", *KEYS, "time", "actual"])
        for part in [*parts.values(), *([] if context is None else [context])]:
            if not part[KEYS].equals(rows[KEYS]):
                raise UserError(
                    "The models' forecasts are not of the same rows. Restore the run's files, or "
                    "use `tsforecast compare`, which takes the rows in common."
                )
        if context is not None:
            rows = rows.join(context.drop(columns=KEYS))
        if "fold" not in rows:
            rows["fold"] = 0
        values = {key: part[columns] for key, part in parts.items()}
        return cls(rows, values, kind, overlap).select(rows["actual"].notna())

    @property
    def models(self) -> list[str]:
        """The model names."""
        return [model for model, seed in self.values if seed is None]

    @cached_property
    def steps(self) -> list[int]:
        """The sorted distinct steps."""
        return sorted(self.rows["step"].unique().tolist())

    @cached_property
    def series_count(self) -> int:
        """The number of distinct series."""
        return self.rows["series"].nunique()

    def table(self, model: str, seed: int | None = None) -> pd.DataFrame:
        """Return `rows` joined with the forecasts of `model` and `seed`."""
        return pd.concat([self.rows, self.values[model, seed]], axis=1)

    def select(self, is_kept: pd.Series) -> Self:
        """Return a backtest of the rows in which `is_kept` is True."""
        if is_kept.all():
            return self
        rows = self.rows[is_kept].reset_index(drop=True)
        values = {key: part[is_kept].reset_index(drop=True) for key, part in self.values.items()}
        return type(self)(rows, values, self.kind, self.overlap)

    def at_steps(self, steps: list[int] | None) -> Self:
        """Return a backtest of the given `steps`, or of all if there are none."""
        return self.select(self.rows["step"].isin(steps)) if steps else self

    def reach(self, step: int) -> int:
        """Return the number of consecutive origins whose errors at `step` share an innovation."""
        return step + self.overlap - 1

    def get_origins(self, step: int) -> np.ndarray:
        """Return the origin times at `step`, in the order of `by_origin`."""
        times, _, counts = self._grid
        return times[counts[self.steps.index(step)] > 0]

    def by_origin(self, values: pd.Series | np.ndarray) -> dict[int, np.ndarray]:
        """Sum `values` per step and origin, so that correlated series count as one observation."""
        _, cells, counts = self._grid
        sums = np.bincount(cells, np.nan_to_num(values), counts.size).reshape(counts.shape)
        return {step: sums[i][counts[i] > 0] for i, step in enumerate(self.steps)}

    def compute_ranks(self, values: pd.Series) -> np.ndarray:
        """Rank `values` among the series of each origin and step, and subtract the mean rank."""
        _, cells, counts = self._grid
        return values.groupby(cells).rank().to_numpy() - (counts.ravel()[cells] + 1) / 2

    @cached_property
    def outcome_ranks(self) -> np.ndarray:
        """The centered cross-sectional ranks of the outcomes."""
        return self.compute_ranks(self.rows["actual"])

    def centred(self, values: pd.Series, by_fold: bool = False) -> np.ndarray:
        """Subtract the mean per step and series, or per step if the series have too few origins.

        Args:
            values: One value per row.
            by_fold: Use a separate mean for each fold.
        """
        groups = self._groups_by_fold if by_fold else self._groups
        numbers = values.to_numpy(float)
        return numbers - (np.bincount(groups, numbers) / np.bincount(groups))[groups]

    @cached_property
    def _groups(self) -> np.ndarray:
        return self._number_groups(["step"])

    @cached_property
    def _groups_by_fold(self) -> np.ndarray:
        return self._number_groups(["step", "fold"])

    def _number_groups(self, keys: list[str]) -> np.ndarray:
        groups = self.rows.groupby([*keys, "series"], observed=True)
        if len(self.rows) < 3 * groups.ngroups:
            groups = self.rows.groupby(keys)
        return groups.ngroup().to_numpy()

    @cached_property
    def _grid(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The origins, each row's cell in [steps, origins], and the rows in each cell."""
        origin, times = pd.factorize(self.rows["origin"].to_numpy(), sort=True)
        cells = np.searchsorted(self.steps, self.rows["step"]) * len(times) + origin
        shape = len(self.steps), len(times)
        return times, cells, np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
