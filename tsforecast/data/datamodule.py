"""One fold of a table, served to a Lightning Trainer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self, override

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from tsforecast.data.dataset import load_dataset
from tsforecast.data.folds import Fold, WalkForward
from tsforecast.data.io.frames import convert_to_source
from tsforecast.data.io.raw_table import get_value_column
from tsforecast.data.io.reading import Source
from tsforecast.data.known_inputs import validate_known_inputs
from tsforecast.data.panel import Panel
from tsforecast.data.preprocessing.preprocessor import Preprocessor
from tsforecast.data.serialization import pack_serving_state
from tsforecast.data.spec import DataSpec
from tsforecast.data.spec_objects import build_data_spec
from tsforecast.data.training_profile import TrainingProfile
from tsforecast.data.windows.loaders import (
    Batch,
    BlockShuffleSampler,
    RankShard,
    SequentialBatchSampler,
    gather_batch,
)
from tsforecast.data.windows.panel_windows import EncodedPanel, LabeledWindows, Windows
from tsforecast.errors import UserError
from tsforecast.observer import Observer


class ForecastDataModule(LightningDataModule):
    """Reads, audits and splits a table in `setup`, and serves one fold's windows.

    `test` scores the fold's test period, and `predict` forecasts past the end of each series.

    Args:
        data: The config's `data` section. Its `path`, its side tables' paths and its features may
            be tables and functions.
        walk_forward: The config's `walk_forward` section.
        quantiles: The levels to forecast.
        fold: The index of the test fold, where -1 is the last. None trains on all rows, and has no
            test period.
    """

    def __init__(
        self,
        data: dict[str, Any] | DataSpec,
        walk_forward: dict[str, Any] | WalkForward | None = None,
        quantiles: Sequence[float] = (0.1, 0.5, 0.9),
        fold: int | None = -1,
    ) -> None:
        super().__init__()
        validate_quantiles(quantiles)
        table = None
        if isinstance(data, dict) and not isinstance(data.get("path"), str | None):
            table, data = data["path"], data | {"path": None}
        self.spec = build_data_spec(data)
        self._source: Source | None = None
        if table is not None:
            self._source = convert_to_source(table, "data.path", get_value_column(self.spec))
        if not isinstance(walk_forward, WalkForward):
            walk_forward = WalkForward(**walk_forward or {})
        self.walk_forward, self.quantiles, self._fold_index = walk_forward, sorted(quantiles), fold
        self._is_set_up = False
        self._serving_state: dict[str, Any] | None = None

    @classmethod
    def from_fold(
        cls,
        panel: Panel,
        fold: Fold,
        quantiles: list[float],
        is_categorical_by_column: dict[str, bool],
    ) -> Self:
        """Build it from data that is already read and audited, as for each job of a backtest.

        Args:
            panel: All inputs.
            fold: The origins to serve.
            quantiles: The levels to forecast.
            is_categorical_by_column: See `Dataset`.
        """
        module = cls(panel.spec, quantiles=quantiles)
        module._select_fold(panel, fold, is_categorical_by_column)
        return module

    @override
    def setup(self, stage: str = "fit") -> None:
        if self._is_set_up:
            return
        model = self.trainer.lightning_module if self.trainer else None
        extra = [*self.spec.extra, *getattr(model, "get_extra_columns", list)()]
        spec = replace(self.spec, extra=list(dict.fromkeys(extra)))
        dataset = load_dataset(self._source, spec, self.walk_forward, Observer())
        *test_folds, fold = dataset.folds
        if self._fold_index is not None:
            if not -len(test_folds) <= self._fold_index < len(test_folds):
                raise UserError(
                    f"fold is {self._fold_index}, but walk_forward.folds is {len(test_folds)}."
                )
            fold = test_folds[self._fold_index]
        self._select_fold(dataset.panel, fold, dataset.is_categorical_by_column)

    def use_preprocessor(self, preprocessor: Preprocessor | None) -> None:
        """Scale with a trained model's `preprocessor`, or for None with this fold's own."""
        preprocessor = preprocessor or self._fold_preprocessor
        if not preprocessor.equals(self.encoded.preprocessor):
            self._encode(self.encoded.panel, preprocessor)

    def get_serving_state(self) -> dict[str, Any]:
        """Return what a checkpoint needs from the data for `tsforecast predict`."""
        if self._serving_state is None:
            encoded = self.encoded
            self._serving_state = pack_serving_state(
                encoded.panel,
                encoded.preprocessor,
                self.is_categorical_by_column,
                self.quantiles,
                self.spec.lookback,
            )
        return self._serving_state

    @override
    def train_dataloader(self) -> BlockShuffleSampler:
        batch_size, run_length = self.spec.batch_size, self.spec.run_length
        return BlockShuffleSampler(self.train, batch_size, run_length, *self._get_rank())

    @override
    def val_dataloader(self) -> SequentialBatchSampler:
        device = self.trainer.strategy.root_device if self.trainer else "cpu"
        return SequentialBatchSampler(self.validation, device, *self._get_rank())

    @override
    def test_dataloader(self) -> "_SingleBatch":
        if not len(self.test):
            raise UserError("With fold=None there is no test period. Choose a fold, such as -1.")
        return _SingleBatch(self.test)

    @override
    def predict_dataloader(self) -> "_SingleBatch":
        panel = self.encoded.panel
        origins = panel.last_rows
        supplied = [name for name in self.spec.known if name in self.is_categorical_by_column]
        blank_categoricals = TrainingProfile.summarize(panel).blank_categoricals
        validate_known_inputs(panel, origins, supplied, blank_categoricals)
        return _SingleBatch(Windows(self.encoded, origins))

    @override
    def transfer_batch_to_device(
        self, batch: Windows | RankShard, device: torch.device, dataloader_idx: int
    ) -> Batch | Windows:
        if isinstance(batch, LabeledWindows | RankShard):
            return gather_batch(batch, device)
        return batch  # a model gathers test windows in chunks, and never sees their labels

    def _select_fold(
        self, panel: Panel, fold: Fold, is_categorical_by_column: dict[str, bool]
    ) -> None:
        self.fold, self.spec, self.is_categorical_by_column, self._is_set_up = (
            fold,
            panel.spec,
            is_categorical_by_column,
            True,
        )
        self._fold_preprocessor = Preprocessor.fit(panel, fold.train_rows)
        self._encode(panel, self._fold_preprocessor)

    def _encode(self, panel: Panel, preprocessor: Preprocessor) -> None:
        self.encoded = EncodedPanel(panel, preprocessor, self.quantiles)
        self.history = LabeledWindows(self.encoded, self.fold.history)
        self.encoded.fit_series_weights(self.history.origins)
        self.train = LabeledWindows(self.encoded, self.fold.train)
        self.validation = LabeledWindows(self.encoded, self.fold.validation)
        self.test = Windows(self.encoded, self.fold.test)
        self._serving_state = None

    def _get_rank(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)


class _SingleBatch:
    """A loader of one batch. Lightning would take a list for several loaders."""

    def __init__(self, windows: Windows) -> None:
        self.windows = windows

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Any:
        return iter([self.windows])


def validate_quantiles(quantiles: Sequence[float]) -> None:
    """Raise a UserError unless `quantiles` are two or more distinct levels."""
    levels = np.sort(quantiles).tolist()
    if len(set(levels)) < max(2, len(levels)) or not 0 < levels[0] <= levels[-1] < 1:
        raise UserError(f"quantiles is {levels}. List two or more different levels within 0 to 1.")
