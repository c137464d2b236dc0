"""Configs as Python passes them: with models, functions, callbacks and tables as objects."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback

from tsforecast.config.parser import parse_config
from tsforecast.config.run_config import RunConfig
from tsforecast.data.io.frames import InMemoryPath, TableLike, convert_to_source
from tsforecast.data.io.raw_table import get_value_column
from tsforecast.data.io.reading import Source
from tsforecast.data.spec_objects import replace_objects
from tsforecast.models import Forecaster

type Config = str | Path | Mapping[str, Any]


def parse_python_configs(
    configs: Sequence[Config], data: TableLike | None
) -> tuple[RunConfig, Source | None]:
    """Parse `configs`, and return the table that replaces `data.path`, if any.

    Args:
        configs: YAML files or dictionaries. A later one overrides an earlier one.
        data: A table, which overrides those of `configs`.
    """
    extractor = _ObjectExtractor()
    texts = [extractor.convert_config(c) if isinstance(c, Mapping) else str(c) for c in configs]
    path = [f"--data.path={data}"] if isinstance(data, str | Path) else []
    settings = parse_config([f"--config={text}" for text in texts] + path)
    side = [replace(t, path=extractor.side_paths.get(t.path, t.path)) for t in settings.data.side]
    spec = replace(settings.data, side=side)
    if data is None and spec.path is None:
        data = extractor.table
    source = None if data is None else convert_to_source(data, "data", get_value_column(spec))
    return replace(settings, data=spec, callbacks=extractor.callbacks), source


class _ObjectExtractor:
    """Serializes dictionaries for the parser, and retains the objects that cannot be serialized."""

    def __init__(self) -> None:
        self.table: TableLike | None = None
        self.side_paths: dict[str | None, InMemoryPath] = {}
        self.callbacks: list[Callback] = []

    def convert_config(self, config: Mapping[str, Any]) -> str:
        values = dict(config)
        if isinstance(values.get("data"), Mapping):
            values["data"] = self._convert_data(values["data"])
        if isinstance(values.get("trainer"), Mapping) and "callbacks" in values["trainer"]:
            callbacks = values["trainer"]["callbacks"]
            items = (
                callbacks if isinstance(callbacks, list) else [callbacks] * (callbacks is not None)
            )
            self.callbacks = [item for item in items if isinstance(item, Callback)]
            if self.callbacks:
                callback_configs = [item for item in items if not isinstance(item, Callback)]
                values["trainer"] = {**values["trainer"], "callbacks": callback_configs or None}
        if isinstance(values.get("model"), Forecaster):
            # A complete model, which must not inherit the init_args of an earlier config.
            values["model"] = _get_complete_config(values["model"])
        return json.dumps(values, default=_convert_object)

    def _convert_data(self, section: Mapping[str, Any]) -> dict[str, Any]:
        values = replace_objects(section)
        if not isinstance(values.get("path"), str | Path | None):
            self.table, values["path"] = values["path"], None
        for table in values["side"] if isinstance(values.get("side"), list) else []:
            if isinstance(table, Mapping) and isinstance(table.get("path"), InMemoryPath):
                self.side_paths[table["path"]] = table["path"]
        return values


def _get_complete_config(model: Forecaster) -> dict[str, Any]:
    return parse_config(
        [f"--model={json.dumps(model.get_config(), default=_convert_object)}"]
    ).model


def _convert_object(value: object) -> object:
    return value.get_config() if isinstance(value, Forecaster) else str(value)
