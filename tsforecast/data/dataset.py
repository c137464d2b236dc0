"""A table that has been read, audited and split into folds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsforecast.data import messages
from tsforecast.data.building import build_panel
from tsforecast.data.folds import Fold, WalkForward, plan_folds
from tsforecast.data.io.raw_table import RawTable
from tsforecast.data.io.reading import Source
from tsforecast.data.leakage.audit import Audit
from tsforecast.data.panel import Panel
from tsforecast.data.spec import DataSpec
from tsforecast.data.table import read_table
from tsforecast.errors import UserError
from tsforecast.observer import Observer


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    """What every fold and model of a run share.

    Attributes:
        panel: All inputs.
        folds: The test folds, then the final one, which has no test part.
        is_categorical_by_column: The columns that were read from the file, and whether each is
            categorical.
        fingerprint: A hash of the table's content.
        overlap: The number of rows that one target value spans.
        suspected_columns: The inputs that may leak, each with its evidence.
    """

    panel: Panel
    folds: list[Fold]
    is_categorical_by_column: dict[str, bool]
    fingerprint: str
    overlap: int
    suspected_columns: dict[str, str]

    def join_derived_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add the inputs that `table`, a `RawTable` as a frame, lacks.

        Under `data.resample`, each bar gets the values of its day.
        """
        panel = self.panel
        names = [name for name in panel.spec.columns if name not in table]
        names = [
            name
            for name in names
            if name not in self.is_categorical_by_column or name in panel.spec.side_columns
        ]
        keys = pd.MultiIndex.from_arrays([np.asarray(panel.series), panel.times])
        times = table["time"].dt.normalize() if panel.spec.resample else table["time"]
        rows = pd.MultiIndex.from_arrays([np.asarray(table["series"]), times])
        return table.join(panel.inputs[names].set_axis(keys).reindex(rows).set_axis(table.index))


def load_dataset(
    source: Source | None,
    spec: DataSpec,
    walk_forward: WalkForward,
    observer: Observer,
    on_read: Callable[[RawTable], object] = lambda raw_table: None,
) -> Dataset:
    """Read, audit and split a table. A leak raises a UserError.

    Args:
        source: The table, or None for `spec.path`.
        spec: Its columns' roles.
        walk_forward: How to split it.
        observer: Receives the summary and the warnings.
        on_read: Receives the table as read, before any check can fail.
    """
    source = spec.path if source is None else source
    if source is None:
        raise UserError("No data is set. Name a file with --data.path.")
    table = read_table(source, spec, on_read=on_read)
    is_categorical_by_column, fingerprint, audit = (
        table.is_categorical_by_column,
        table.fingerprint(),
        Audit(table),
    )
    panel = build_panel(table, spec, consume=True)
    del table
    messages.describe_data(panel, observer)
    overlap = audit.run(panel)
    folds = plan_folds(panel, walk_forward)
    suspected_columns = audit.find_suspected_columns(panel)
    messages.describe_audit(spec, is_categorical_by_column, overlap, suspected_columns, observer)
    return Dataset(
        panel=panel,
        folds=folds,
        is_categorical_by_column=is_categorical_by_column,
        fingerprint=fingerprint,
        overlap=overlap,
        suspected_columns=suspected_columns,
    )
