"""Scalers and category encoders, fitted on a fold's training rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tsforecast.data.panel import Panel
from tsforecast.data.row_sets import RowSet
from tsforecast.errors import UserError
from tsforecast.target_kinds import TargetKind
from tsforecast.utils.threads import map_on_threads

UNSEEN_CATEGORY = 0
_ROUNDING_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Group:
    """The variables of one input group: reals first, then categoricals."""

    reals: list[str]
    categoricals: dict[str, int]  # name -> number of codes, the one for unseen values included

    @property
    def names(self) -> list[str]:
        """All variable names, in column order."""
        return [*self.reals, *self.categoricals]


@dataclass(frozen=True)
class InputSchema:
    """The input groups and sizes that a model builds its layers from.

    The target is the first past real. The future variables are the last past ones. `target_offsets`
    are those of them with `Feature.is_target_offset`.
    """

    static: Group
    past: Group
    future: Group
    lookback: int
    horizon: int
    is_aggregated: bool
    quantiles: list[float]
    season: int | None
    target_kind: TargetKind | None
    target_offsets: list[str]


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Standardizes reals per series and static reals over all series, and encodes categories."""

    series: list[str]  # those with enough training rows for a per-series scale
    reals: list[str]
    center: np.ndarray  # [series, reals]
    scale: np.ndarray  # [series, reals]
    vocabulary: dict[str, list[str]]
    # [series]: the target never varied, though another series' did. Only training reads it.
    is_constant: np.ndarray | None = None

    @classmethod
    def fit(cls, panel: Panel, train_rows: np.ndarray, only_target: bool = False) -> Self:
        """Fit the scalers and category vocabularies.

        Args:
            panel: The data.
            train_rows: The mask of training rows.
            only_target: Skip the other reals, which is faster and sufficient for `layout`.
        """
        spec = panel.spec
        categoricals = [name for name in spec.inputs if panel.inputs[name].dtype == "category"]
        reals = [spec.target] if only_target else [n for n in spec.inputs if n not in categoricals]
        count, center, spread = _compute_moments(panel, reals, train_rows)
        has_enough_rows = count[spec.target] >= min(spec.lookback, 10)
        if not has_enough_rows.any():
            raise UserError(
                f"The target '{spec.target}' is almost empty in the training rows. Add "
                "data, or move walk_forward.test_start."
            )
        series_weights = count / count.sum()
        pooled_center = (series_weights * center).sum(min_count=1)
        pooled_spread = np.sqrt(
            (series_weights * (spread**2 + (center - pooled_center) ** 2)).sum()
        )
        # A column that is constant in a series uses the pooled deviation, or else its magnitude.
        scale = _mask_constant(spread, center).fillna(_mask_constant(pooled_spread, pooled_center))
        scale[spec.target] = _mask_constant(spread, center)[spec.target]
        varying_scales = scale[spec.target][has_enough_rows].dropna()
        is_constant = scale[spec.target].isna() & (len(varying_scales) > 0)
        # Scaled by its magnitude, a large constant would magnify the pooled model's errors.
        magnitudes = _compute_magnitude(center)[spec.target].clip(upper=varying_scales.median())
        scale[spec.target] = scale[spec.target].mask(is_constant, magnitudes)
        for name in set(spec.static) & set(reals):
            mean, deviation = center[name].mean(), center[name].std(ddof=0)
            center[name] = mean
            scale[name] = deviation if deviation > _ROUNDING_TOLERANCE * abs(mean) else np.nan
        center = center.fillna(pooled_center)
        # An input without training values is uninformative, so it is encoded as zero.
        scale = scale.fillna(_compute_magnitude(center)).fillna(np.inf)
        center = center.fillna(0.0)
        for name in set(panel.target_offsets) & set(reals):
            center[name], scale[name] = 0.0, scale[spec.target]
        vocabulary = {
            name: sorted(panel.inputs[name].array[train_rows].unique().dropna())
            for name in categoricals
        }
        names = panel.series.categories[has_enough_rows].tolist()
        center, scale = center[has_enough_rows].to_numpy(), scale[has_enough_rows].to_numpy()
        return cls(
            names,
            reals,
            center,
            scale,
            vocabulary,
            is_constant[has_enough_rows].to_numpy(),
        )

    def equals(self, other: "Preprocessor") -> bool:
        """Whether `other` transforms all data in the same way."""
        names = self.series, self.reals, self.vocabulary
        return (
            names == (other.series, other.reals, other.vocabulary)
            and np.array_equal(self.center, other.center)
            and np.array_equal(self.scale, other.scale)
        )

    def layout(self, panel: Panel, quantiles: list[float]) -> InputSchema:
        """Build the input schema for `panel` and the levels `quantiles`."""

        def build_group(names: list[str]) -> Group:
            sizes = {n: len(self.vocabulary[n]) + 1 for n in names if n in self.vocabulary}
            return Group([name for name in names if name not in sizes], sizes)

        spec = panel.spec
        groups = (
            build_group(spec.static),
            build_group(spec.past_only + spec.known),
            build_group(spec.known),
        )
        return InputSchema(
            *groups,
            spec.lookback,
            spec.horizon,
            spec.is_aggregated,
            quantiles,
            panel.frequency.season,
            panel.target_kind,
            [name for name in panel.target_offsets if name in spec.known],
        )

    def get_series_indices(self, panel: Panel) -> np.ndarray:
        """Return the index of each series of `panel` among the trained series, or -1."""
        return pd.Index(self.series).get_indexer(panel.series.categories)

    def get_unseen_series_mask(self, panel: Panel) -> np.ndarray:
        """Return a mask of the series of `panel` that were not trained on."""
        return self.get_series_indices(panel) < 0  # [series] bool

    def scaler(self, panel: Panel, name: str) -> "Scaler":
        """Build the scaler for the real column `name` of `panel`."""
        column, series_indices = self.reals.index(name), self.get_series_indices(panel)
        # A static real has one scale for all series, so any series index gives it.
        is_unseen = (series_indices < 0) & (name not in panel.spec.static)
        unseen = RowSet(panel.starts[:-1][is_unseen], panel.starts[1:][is_unseen]).rows()
        center, scale = self.center[series_indices, column], self.scale[series_indices, column]
        return Scaler(panel, name, center, scale, unseen)

    def encode_category(self, panel: Panel, name: str) -> np.ndarray:
        """Return the codes of the categorical column `name` of `panel`."""
        column = panel.inputs[name].array
        codes = pd.Index(self.vocabulary[name]).get_indexer(column.categories) + 1
        return np.append(codes, UNSEEN_CATEGORY).astype(np.int32)[column.codes]


class Scaler:
    """The scaling of one real input. An unseen series uses its expanding mean and deviation.

    Args:
        panel: The data.
        name: The column.
        center: The center of each series.
        scale: The scale of each series.
        unseen: The row indices of the unseen series.
    """

    def __init__(
        self,
        panel: Panel,
        name: str,
        center: np.ndarray,
        scale: np.ndarray,
        unseen: np.ndarray,
    ) -> None:
        self._panel, self._name, self._values = panel, name, panel.inputs[name].to_numpy()
        self._center, self._scale, self._unseen = center, scale, unseen
        if len(unseen):
            series = panel.series_index[unseen]
            is_offset = name in panel.target_offsets
            unseen_values = pd.Series((panel.target if is_offset else self._values)[unseen])
            mean = unseen_values.groupby(series).expanding().mean()
            deviation = unseen_values.groupby(series).expanding().std(ddof=0)
            expanding_scale = _mask_constant(deviation, mean).fillna(_compute_magnitude(mean))
            if is_offset:  # it is read a horizon ahead, so its scale must lag by a horizon
                mean = mean * 0
                expanding_scale = expanding_scale.groupby(series).shift(panel.spec.horizon)
            self._expanding_center, self._expanding_scale = (
                mean.to_numpy(),
                expanding_scale.to_numpy(),
            )

    def at(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the center and the scale of `rows`."""
        series = self._panel.series_index[rows]
        center, scale = self._center[series], self._scale[series]
        if len(self._unseen):
            keys = rows.astype(self._unseen.dtype)
            index = np.searchsorted(self._unseen, keys).clip(max=len(self._unseen) - 1)
            is_unseen = self._unseen[index] == rows
            center[is_unseen] = self._expanding_center[index[is_unseen]]
            scale[is_unseen] = self._expanding_scale[index[is_unseen]]
        return center, scale

    def encode(self, rows: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """Standardize `rows`, or `values` at those rows. A missing value gets the training mean."""
        center, scale = self.at(rows)
        return np.nan_to_num(((self._values[rows] if values is None else values) - center) / scale)

    def encode_block(self, series: slice, rows: slice, sizes: np.ndarray) -> np.ndarray:
        """Standardize whole series quickly. `correct_block` must then fix the remaining rows.

        Args:
            series: The range of series.
            rows: The range of their rows.
            sizes: The row count of each series.
        """
        values = self._values[rows] - self._center[series].repeat(sizes)
        values *= (1 / self._scale[series]).repeat(sizes)
        return values

    def correct_block(self, encoded: np.ndarray) -> None:
        """Write the unseen series into `encoded`, and forward-fill missing values."""
        encoded[self._unseen] = self.encode(self._unseen)
        rows, fillers = self._panel.fillers(self._name)
        encoded[rows] = self.encode(rows, fillers)


def _compute_moments(panel: Panel, names: list[str], row_mask: np.ndarray) -> list[pd.DataFrame]:
    """Return the count, mean and deviation of the rows in `row_mask`: each [series, names]."""
    arrays = [panel.inputs[name].to_numpy() for name in names]
    moments = np.full((3, len(panel.last_rows), len(names)), np.nan)

    def measure_block(block: tuple[slice, slice]) -> None:
        series, rows = block
        offsets = panel.starts[series] - rows.start
        sizes = np.add.reduceat(row_mask[rows], offsets, dtype=np.int64)
        selected_rows = np.flatnonzero(row_mask[rows])
        for column, array in enumerate(arrays):
            values, counts = array[rows].take(selected_rows), sizes
            if (is_missing := np.isnan(values)).any():
                counts = np.add.reduceat(
                    row_mask[rows] & ~np.isnan(array[rows]), offsets, dtype=int
                )
                values = values[~is_missing]
            has_values, block_moments = counts > 0, moments[:, series, column]
            block_moments[0] = counts
            block_moments[1:, has_values] = _compute_mean_and_deviation(values, counts[has_values])

    map_on_threads(measure_block, panel.blocks())
    return [pd.DataFrame(part, columns=names) for part in moments]


def _compute_mean_and_deviation(
    values: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and deviation of consecutive groups of `values` with sizes `counts`."""
    offsets, values = counts.cumsum() - counts, values.astype(np.float64)
    mean = np.add.reduceat(values, offsets) / counts
    values -= mean.repeat(counts)
    values *= values
    return mean, np.sqrt(np.add.reduceat(values, offsets) / counts)


def _mask_constant(deviation: pd.DataFrame, center: pd.DataFrame) -> pd.DataFrame:
    """Return `deviation`, with NaN where it is only rounding error."""
    return deviation.where(deviation > _ROUNDING_TOLERANCE * center.abs())


def _compute_magnitude(center: pd.DataFrame) -> pd.DataFrame:
    """Return a fallback scale for a constant column."""
    return center.abs().where(center != 0, 1.0)
