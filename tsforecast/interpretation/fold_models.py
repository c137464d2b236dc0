"""The main model of every fold with its data, stored so that `explain` needs only the run."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from tsforecast.config.components import build_model
from tsforecast.data.folds import Fold
from tsforecast.data.panel import Panel
from tsforecast.data.preprocessing.preprocessor import Preprocessor
from tsforecast.data.row_sets import RowSet
from tsforecast.data.serialization import (
    pack_panel,
    pack_preprocessor,
    unpack_panel,
    unpack_preprocessor,
)
from tsforecast.errors import UserError
from tsforecast.migrations import migrate_fold_data
from tsforecast.models import Forecaster
from tsforecast.storage.allowlist import validate_imports
from tsforecast.storage.tensor_files import load_tensors, save_tensors
from tsforecast.training.job import FitJob, Results, read_results
from tsforecast.utils.formats import FORMAT_VERSION, check_format, require_run_file

FOLD_DATA = "details/folds.pt"


class Member(NamedTuple):
    """One seed's model in a fold's ensemble."""

    model: Forecaster
    is_trained: bool  # False for a network that kept its initial weights


@dataclass(frozen=True, eq=False)
class FoldModels:
    """The main model's fit jobs in every test fold, with the panel they were fitted on."""

    panel: Panel
    quantiles: list[float]
    fits: list[FitJob]  # of the main model, in the test folds
    untrained: list[FitJob]
    preprocessors: dict[Fold, Preprocessor] = field(default_factory=dict)  # loaded or cached

    @classmethod
    def of(cls, panel: Panel, quantiles: list[float], results: Results) -> Self:
        """Collect the main model's jobs from `results`, for `panel` and the levels `quantiles`."""
        fits = [fit for fit in results if fit.is_main]
        untrained = [fit for fit in fits if results[fit].get("best_epoch") == 0]
        return cls(panel, quantiles, fits, untrained)

    @property
    def folds(self) -> list[Fold]:
        """The test folds, in job order."""
        return list(dict.fromkeys(fit.fold for fit in self.fits))

    def load_fold(self, fold: Fold, max_seeds: int | None) -> tuple[Preprocessor, list[Member]]:
        """Return the preprocessor of `fold`, and up to `max_seeds` models, trained ones first."""
        preprocessor = self._get_preprocessor(fold)
        fits = sorted((fit for fit in self.fits if fit.fold is fold), key=self.untrained.count)
        layout, members = preprocessor.layout(self.panel, self.quantiles), []
        for fit in fits[:max_seeds]:
            model = build_model(fit.config)
            model.load(layout, fit.load_result()["state"])
            members.append(Member(model, fit not in self.untrained))
        return preprocessor, members

    def save(self, run: Path) -> None:
        """Write the panel, folds and preprocessors to the run directory `run`."""
        first = self.fits[0]
        content = {
            "format_version": FORMAT_VERSION,
            "name": first.name,
            "model": first.config,
            "seeds": [fit.seed for fit in self.fits if fit.fold is first.fold],
            "quantiles": self.quantiles,
            "panel": pack_panel(self.panel),
            "folds": [_pack_fold(fold) for fold in self.folds],
            "encodings": [pack_preprocessor(self._get_preprocessor(fold)) for fold in self.folds],
        }
        save_tensors(run / FOLD_DATA, content)

    @classmethod
    def load(cls, run: Path, allowed: Collection[str] = ()) -> Self:
        """Load from the run directory `run`, importing only built-in models and `allowed`."""
        path = run / FOLD_DATA
        require_run_file(path)
        content = load_tensors(path)
        check_format(content, path)
        content = migrate_fold_data(content)
        validate_imports(path, [content["model"]], [], allowed)
        panel = unpack_panel(content["panel"])
        folds = [_unpack_fold(packed, panel) for packed in content["folds"]]
        fits = [
            FitJob(
                name=content["name"],
                config=content["model"],
                is_main=True,
                fold=fold,
                seed=seed,
                run=run,
            )
            for fold in folds
            for seed in content["seeds"]
        ]
        for fit in (fit for fit in fits if not fit.is_done):
            raise UserError(f"'{fit.directory}' has no result. `tsforecast fit` trains it again.")
        models = cls.of(panel, content["quantiles"], read_results(fits))
        for fold, packed in zip(folds, content["encodings"] or [], strict=False):
            models.preprocessors[fold] = unpack_preprocessor(packed)
        return models

    def _get_preprocessor(self, fold: Fold) -> Preprocessor:
        if fold not in self.preprocessors:
            self.preprocessors[fold] = Preprocessor.fit(self.panel, fold.train_rows)
        return self.preprocessors[fold]


def _pack_fold(fold: Fold) -> dict[str, Any]:
    parts = {
        name: torch.tensor(np.stack([rows.starts, rows.stops])) for name, rows in fold.parts.items()
    }
    return {"index": fold.index, "parts": parts}


def _unpack_fold(packed: dict[str, Any], panel: Panel) -> Fold:
    parts = {name: RowSet(*bounds.numpy()) for name, bounds in packed["parts"].items()}
    return Fold(packed["index"], parts, len(panel.times))
