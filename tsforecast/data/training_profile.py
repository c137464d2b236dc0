"""What a checkpoint records about its training data and code, to check new data against."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch

from tsforecast.data.features.derivation import compute_user_feature
from tsforecast.data.panel import Panel
from tsforecast.data.row_sets import RowSet
from tsforecast.data.spec import DataSpec

_MAX_PROBE_CELLS, _MAX_PROBE_ROWS = 500_000, 5000
_MAX_PROBED_SERIES = 200
_PROBE_END_SHARES = (1.0, 0.93, 0.87, 0.79, 0.71, 0.62)
_CONVERGENCE_TOLERANCE = 0.05  # in standard deviations of the feature


class FeatureProbe(NamedTuple):
    """One series' last rows as a user's function saw them, and what each function returned."""

    columns: pd.DataFrame
    outputs: dict[str, np.ndarray]  # [rows]


@dataclass(frozen=True, eq=False)
class TrainingProfile:
    """Measured on all rows at the end of a fit.

    Attributes:
        max_gaps: Per numeric input, the longest run of empty rows that training was used to.
        blank_categoricals: The categorical inputs that had blank cells.
        series_rows: Each series' number of rows.
        feature_rows: Per user-defined feature, the history that it needs.
        probes: One for the longest series, then shorter ones for others. Empty without
            user-defined features.
        reference_forecasts: See `StoredModel.forecast_stored_rows`. None for built-in models.
    """

    max_gaps: dict[str, int]
    blank_categoricals: list[str]
    series_rows: dict[str, int] = field(default_factory=dict)
    feature_rows: dict[str, int] = field(default_factory=dict)
    probes: list[FeatureProbe] = field(default_factory=list)
    reference_forecasts: np.ndarray | None = None

    @classmethod
    def summarize(cls, panel: Panel) -> Self:
        """The part that the last rows alone can give, as for a checkpoint without a profile."""
        inputs = panel.inputs[panel.spec.columns]
        is_empty = {name: inputs[name].isna().to_numpy() & panel.is_historical for name in inputs}
        return cls(
            {name: _find_max_gap(panel, is_empty[name]) for name in inputs.select_dtypes("float")},
            [name for name in inputs.select_dtypes("category") if is_empty[name].any()],
        )

    @classmethod
    def measure(cls, panel: Panel, is_categorical_by_column: dict[str, bool]) -> Self:
        """`is_categorical_by_column` names the columns that were read from the file."""
        row_counts = panel.count_history_rows(panel.last_rows)
        series_rows = dict(zip(panel.series.categories, row_counts.tolist(), strict=True))
        profile = replace(cls.summarize(panel), series_rows=series_rows)
        if not (names := [name for name in panel.spec.features if name in panel.spec.columns]):
            return profile
        numeric = [name for name, label in is_categorical_by_column.items() if not label]
        row_budget = _MAX_PROBE_CELLS // max(1, len(numeric))

        def build_probe(series_index: int, max_rows: int) -> FeatureProbe:
            start, stop = panel.starts[series_index : series_index + 2].tolist()
            rows = slice(max(start, stop - min(max_rows, _MAX_PROBE_ROWS)), stop)
            columns = panel.inputs.iloc[rows][numeric].set_axis(panel.times[rows])
            outputs = {name: compute_user_feature(name, panel.spec, columns) for name in names}
            return FeatureProbe(columns, outputs)

        longest = int(row_counts.argmax())
        probes = [build_probe(longest, row_budget)]
        feature_rows = {name: _count_required_rows(name, panel.spec, probes[0]) for name in names}
        others = set(np.linspace(0, len(row_counts) - 1, _MAX_PROBED_SERIES, dtype=int).tolist())
        min_rows = max(panel.spec.lookback, *feature_rows.values()) + panel.spec.horizon
        max_rows = max(min_rows, row_budget // len(others))
        probes += [build_probe(index, max_rows) for index in sorted(others - {longest})]
        return replace(profile, feature_rows=feature_rows, probes=probes)

    def to_dict(self) -> dict[str, Any]:
        """Tensors and plain values only."""
        return {
            "max_gaps": self.max_gaps,
            "blank_categoricals": self.blank_categoricals,
            "series_rows": self.series_rows,
            "feature_rows": self.feature_rows,
            "probes": [
                {
                    "times": torch.tensor(columns.index.to_numpy().view("int64")),
                    "time_dtype": str(columns.index.dtype),
                    "columns": {name: torch.tensor(columns[name].to_numpy()) for name in columns},
                    "outputs": {name: torch.tensor(values) for name, values in outputs.items()},
                }
                for columns, outputs in self.probes
            ],
        }

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        """Restore the profile that `to_dict` returned as `content`."""
        probes = []
        for stored in content["probes"]:
            columns, outputs = (
                {name: values.numpy() for name, values in stored[key].items()}
                for key in ("columns", "outputs")
            )
            times = stored["times"].numpy().view(stored["time_dtype"])
            probes.append(FeatureProbe(pd.DataFrame(columns, times), outputs))
        forecasts = content.get("reference_forecasts")
        return cls(
            content["max_gaps"],
            content["blank_categoricals"],
            content["series_rows"],
            content["feature_rows"],
            probes,
            None if forecasts is None else forecasts.numpy(),
        )


def is_non_negative(panel: Panel, known: np.ndarray) -> bool:
    """Whether the target looks as if it cannot be negative, by the `known` rows alone."""
    is_signed = panel.target_kind in ("return", "log_volatility", "log_variance")
    return not is_signed and not (panel.target[known] < 0).any()


def _find_max_gap(panel: Panel, is_empty: np.ndarray) -> int:
    """The second longest run of empty rows after a series' first value: one outage is no habit."""
    runs = RowSet.where(is_empty)
    lengths = np.sort((runs.stops - runs.starts)[~np.isin(runs.starts, panel.starts)])
    return int(lengths[-2]) if len(lengths) > 1 else 0


def _count_required_rows(name: str, spec: DataSpec, probe: FeatureProbe) -> int:
    """The shortest history that reproduces the feature's last window, at several origins."""
    columns, expected = probe.columns, probe.outputs[name]
    finite = expected[np.isfinite(expected)]
    tolerance = _CONVERGENCE_TOLERANCE * finite.std() if len(finite) else 0
    total = len(columns) - spec.horizon

    def is_reproduced(row_count: int, stop: int) -> bool:
        rows = slice(max(0, stop - row_count), stop + spec.horizon)
        try:
            values = compute_user_feature(name, spec, columns.iloc[rows])[: -spec.horizon]
        except Exception:  # a user's function may fail in any way on too few rows
            return False
        compared = min(len(values), max(1, spec.lookback - 1))  # see `Memory.count_required_rows`
        window = values[-compared:], expected[stop - compared : stop]
        return np.allclose(*window, rtol=1e-6, atol=tolerance, equal_nan=True)

    row_count = spec.lookback
    for stop in (max(1, int(share * total)) for share in _PROBE_END_SHARES):
        while row_count < stop and not is_reproduced(row_count, stop):
            row_count += max(1, row_count // 8)
    return min(row_count, total) if row_count > spec.lookback else 0
