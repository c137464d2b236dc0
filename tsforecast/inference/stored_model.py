"""`model.ckpt`: all that a forecast needs, and nothing tied to a path or a device."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tsforecast.config.components import ClassConfig, build_model
from tsforecast.data.panel import Panel
from tsforecast.data.preprocessing.preprocessor import InputSchema, Preprocessor
from tsforecast.data.serialization import (
    pack_serving_state,
    unpack_panel,
    unpack_preprocessor,
)
from tsforecast.data.training_profile import TrainingProfile
from tsforecast.data.windows.panel_windows import EncodedPanel, Windows
from tsforecast.errors import UserError
from tsforecast.migrations import migrate_model
from tsforecast.models import Forecaster
from tsforecast.models.neural.network import CHECKPOINT_KEY
from tsforecast.storage.allowlist import validate_imports
from tsforecast.storage.run_directory import MODEL
from tsforecast.storage.tensor_files import load_tensors, save_tensors
from tsforecast.utils.formats import FORMAT_VERSION, check_format, require_run_file
from tsforecast.version import VERSION

_REFERENCE_ORIGINS = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredModel:
    """The content of a `model.ckpt`: weights, scalers, calibration and the last training rows."""

    name: str
    config: ClassConfig
    states: list[dict[str, Tensor]]  # one per seed
    quantiles: list[float]
    is_categorical_by_column: dict[str, bool]  # the columns that were read from the file
    preprocessor: Preprocessor
    panel: Panel  # only its last rows are stored
    is_non_negative: bool
    tracked: list[str]  # the series that the backtest calibrated
    log_scale_factors: dict[str, Tensor]  # [tracked, horizon, quantiles] per served model
    blend: dict[str, dict[str, Any]]  # each member's `model`, `states` and `weights` [horizon]
    code: dict[str, str]  # a digest of each model and feature that is user-defined
    profile: TrainingProfile | None = None  # made on saving, and absent from 0.2.0's checkpoints
    loaded_members: dict[object, list[Forecaster]] = field(default_factory=dict)  # copies share it

    @property
    def layout(self) -> InputSchema:
        """The sizes that the models are built from."""
        return self.preprocessor.layout(self.panel, self.quantiles)

    @cached_property
    def rows_needed(self) -> int:
        """The longest history that any served model reads."""
        return max(model.rows_needed(self.layout) for model in self._unfitted)

    @cached_property
    def _unfitted(self) -> list[Forecaster]:
        configs = [self.config, *(member["model"] for member in self.blend.values())]
        return [build_model(config) for config in configs]

    def get_blend_members(self) -> list[tuple[Self, np.ndarray]]:
        """Each as a model of its own, with its weight per step."""
        if not self.blend:
            raise UserError("This run has no blend. List its models in evaluation.blend, and fit.")
        return [
            (
                replace(self, name=name, config=member["model"], states=member["states"]),
                member["weights"].numpy(),
            )
            for name, member in self.blend.items()
        ]

    def with_side_tables(self, paths: Sequence[str | Path]) -> Self:
        """Return a copy that reads its side tables from `paths`, in the config's order."""
        spec = self.panel.spec
        if not paths:
            return self
        if len(paths) != len(spec.side):
            raise UserError(
                f"This model has {len(spec.side)} side table(s). Pass --side once for each."
            )
        texts = [path if isinstance(path, str) else str(path) for path in paths]
        return replace(self, panel=replace(self.panel, spec=spec.replace_paths(None, [*texts])))

    def members(self, **sampling: Any) -> list[Forecaster]:
        """One model per seed. `sampling` overrides how a diffusion model draws its paths."""
        choices = {key: value for key, value in sampling.items() if value is not None}
        key = self.name, *choices.items()
        if key not in self.loaded_members:
            members = [build_model(self.config) for _ in self.states]
            for member, state in zip(members, self.states, strict=True):
                member.load(self.layout, state)
                if choices:
                    member.configure_sampling(**choices)
            self.loaded_members[key] = members
        return self.loaded_members[key]

    def save(self, path: Path) -> None:
        """Write the checkpoint to `path`, atomically."""
        remembered = (model.filter_warmup_rows for model in self._unfitted)
        row_count = max(self.rows_needed, self.layout.lookback, *remembered)
        state = pack_serving_state(
            self.panel, self.preprocessor, self.is_categorical_by_column, self.quantiles, row_count
        )
        if set(self.code) - set(self.panel.spec.features.values()):  # a user-defined model
            forecasts = replace(self, panel=unpack_panel(state["panel"])).forecast_stored_rows()
            state["profile"]["reference_forecasts"] = torch.tensor(forecasts)
        content = state | {
            "format_version": FORMAT_VERSION,
            "tsforecast": VERSION,
            "name": self.name,
            "model": self.config,
            "states": self.states,
            "tracked": self.tracked,
            "stretches": self.log_scale_factors,
            "blend": self.blend,
            "code": self.code,
        }
        save_tensors(path, content)

    @classmethod
    def load(cls, run: Path, allowed: Collection[str] = ()) -> Self:
        """Open the directory or checkpoint `run`. It may import built-in models and `allowed`."""
        path = run / MODEL if run.is_dir() else run
        require_run_file(path, f"a finished run's directory or its {MODEL}")
        content = load_tensors(path)
        if isinstance(content, dict) and "pytorch-lightning_version" in content:
            content = _convert_lightning_checkpoint(content, path)
        check_format(content, path)
        content = migrate_model(content)
        features = content["panel"]["spec"]["features"].values()
        configs = [content["model"], *(member["model"] for member in content["blend"].values())]
        validate_imports(path, configs, features, allowed)
        panel = unpack_panel(content["panel"])
        return cls(
            name=content["name"],
            config=content["model"],
            states=content["states"],
            quantiles=content["quantiles"],
            is_categorical_by_column=content["is_label"],
            preprocessor=unpack_preprocessor(content["encoding"]),
            panel=panel,
            is_non_negative=content["is_non_negative"],
            tracked=content["tracked"],
            log_scale_factors=content["stretches"],
            blend=content["blend"],
            code={path: digest for path, digest in content["code"].items() if path in allowed},
            profile=content["profile"] and TrainingProfile.from_dict(content["profile"]),
        )

    def forecast_stored_rows(self) -> np.ndarray:
        """The served models' forecasts from the last rows: a fingerprint of their behavior."""
        encoded = EncodedPanel(self.panel, self.preprocessor, self.quantiles)
        is_origin = self.panel.is_historical & ~np.isnan(self.panel.target)
        windows = Windows(encoded, np.flatnonzero(is_origin)[-_REFERENCE_ORIGINS:])
        parts = [part for part, _ in self.get_blend_members()] if self.blend else []
        forecasts = [part.members()[0].forecast(windows) for part in [self, *parts]]
        return np.stack([np.dstack(forecast) for forecast in forecasts])

    @cached_property
    def used_inputs(self) -> list[str]:
        """The columns that any served model reads."""
        unused = set.intersection(*(set(m.get_unused_inputs(self.layout)) for m in self._unfitted))
        return [name for name in self.panel.spec.columns if name not in unused]


def _convert_lightning_checkpoint(checkpoint: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return a Trainer's checkpoint as the content of a `model.ckpt` without calibration."""
    if CHECKPOINT_KEY not in checkpoint:
        raise UserError(
            f"'{path}' is a Lightning checkpoint without the scalers that a forecast needs. If an "
            "earlier release wrote it, finish its run with `tsforecast fit`, and use model.ckpt."
        )
    uncalibrated: dict[str, Any] = {"tracked": [], "stretches": {}, "blend": {}, "code": {}}
    return checkpoint[CHECKPOINT_KEY] | uncalibrated | {"states": [checkpoint["state_dict"]]}
