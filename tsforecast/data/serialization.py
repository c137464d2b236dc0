"""Panels and scalers as tensors and plain values. The keys are the stored format."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tsforecast.data.panel import Panel
from tsforecast.data.preprocessing.preprocessor import Preprocessor
from tsforecast.data.spec import DataSpec
from tsforecast.data.timeindex.frequency import Frequency
from tsforecast.data.training_profile import TrainingProfile, is_non_negative


def pack_panel(panel: Panel) -> dict[str, Any]:
    """Pack `panel` without its file paths and findings."""

    def pack(column: pd.Series) -> Tensor | tuple[Tensor, list[str]]:
        if isinstance(column.dtype, pd.CategoricalDtype):
            return torch.tensor(column.cat.codes.to_numpy()), column.cat.categories.tolist()
        return torch.tensor(column.to_numpy())

    return {
        "spec": asdict(  # its fields are the config's keys
            replace(panel.spec, end=None).replace_paths(None, [None] * len(panel.spec.side))
        ),
        "rhythm": _pack_frequency(panel.frequency),
        "series": pack(pd.Series(panel.series)),
        "times": torch.tensor(panel.times.astype("int64")),
        "stretch": torch.tensor(panel.segment_id),
        "inputs": {name: pack(panel.inputs[name]) for name in panel.spec.columns},
        "target_offsets": list(panel.target_offsets),
    }


def unpack_panel(packed: dict[str, Any]) -> Panel:
    """Restore the panel that `pack_panel` returned as `packed`."""

    def unpack(column: Tensor | tuple[Tensor, list[str]]) -> np.ndarray | pd.Categorical:
        if isinstance(column, Tensor):
            return column.numpy()
        return pd.Categorical.from_codes(column[0].numpy(), column[1])

    frequency = _unpack_frequency(packed["rhythm"])
    return Panel(
        DataSpec.from_dict(packed["spec"]),
        frequency,
        unpack(packed["series"]),
        packed["times"]
        .numpy()
        .astype("int64" if frequency.unit == "integer" else "datetime64[us]"),
        packed["stretch"].numpy(),
        pd.DataFrame({name: unpack(column) for name, column in packed["inputs"].items()}),
        findings=[],
        target_offsets=packed["target_offsets"],
    )


def pack_preprocessor(preprocessor: Preprocessor) -> dict[str, Any]:
    """Pack the part of `preprocessor` that a forecast needs."""
    return {
        "series": preprocessor.series,
        "reals": preprocessor.reals,
        "center": torch.tensor(preprocessor.center),
        "scale": torch.tensor(preprocessor.scale),
        "vocabulary": preprocessor.vocabulary,
    }


def unpack_preprocessor(packed: dict[str, Any]) -> Preprocessor:
    """Restore the preprocessor that `pack_preprocessor` returned as `packed`."""
    return Preprocessor(
        series=packed["series"],
        reals=packed["reals"],
        center=packed["center"].numpy(),
        scale=packed["scale"].numpy(),
        vocabulary=packed["vocabulary"],
    )


def pack_serving_state(
    panel: Panel,
    preprocessor: Preprocessor,
    is_categorical_by_column: dict[str, bool],
    quantiles: list[float],
    row_count: int,
) -> dict[str, Any]:
    """Pack the part of a checkpoint that describes the data.

    Args:
        panel: All training rows.
        preprocessor: The model's scalers and encoders.
        is_categorical_by_column: See `Dataset`.
        quantiles: The levels that the model forecasts.
        row_count: How many of each series' last rows to keep.
    """
    return {
        "quantiles": quantiles,
        "is_label": is_categorical_by_column,
        "encoding": pack_preprocessor(preprocessor),
        "panel": pack_panel(_select_last_rows(panel, preprocessor, row_count)),
        "is_non_negative": is_non_negative(panel, panel.is_historical),
        "profile": TrainingProfile.measure(panel, is_categorical_by_column).to_dict(),
    }


def _select_last_rows(panel: Panel, preprocessor: Preprocessor, row_count: int) -> Panel:
    # An unseen series is scaled by its whole past.
    is_unseen = preprocessor.get_unseen_series_mask(panel)
    first = np.where(is_unseen, 0, panel.last_rows - row_count + 1)
    recent = np.flatnonzero(np.arange(len(panel.times)) >= first[panel.series_index])
    # The first row kept must carry any older value that would have filled its empty cells.
    carried = np.maximum(first, panel.starts[:-1])
    kept = panel.select(recent)
    for name in panel.inputs.select_dtypes("float"):
        kept.inputs.loc[kept.starts[:-1], name] = panel.filled(name).to_numpy()[carried]
    return kept


def _pack_frequency(frequency: Frequency) -> dict[str, Any]:
    return {
        "unit": frequency.unit,
        "step": frequency.step,
        "phase": frequency.phase,
        "open_slots": frequency.open_slots,
        "calendars": frequency.calendars,
        "anchor": frequency.anchor,
        "month_rules": frequency.month_rules,
        "session_offsets": frequency.session_offsets,
    }


def _unpack_frequency(packed: dict[str, Any]) -> Frequency:
    return Frequency(
        unit=packed["unit"],
        step=packed["step"],
        phase=packed["phase"],
        open_slots=packed["open_slots"],
        calendars=packed["calendars"],
        anchor=packed["anchor"],
        month_rules=packed["month_rules"],
        session_offsets=packed["session_offsets"],
    )
