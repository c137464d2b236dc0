"""The `data` section as Python passes it: with functions and tables in place of paths."""

from collections.abc import Mapping
from typing import Any

from tsforecast.data.io.frames import convert_to_path
from tsforecast.data.spec import DataSpec, SideTable
from tsforecast.errors import UserError
from tsforecast.utils.import_paths import register_import_path


def replace_objects(section: Mapping[str, Any]) -> dict[str, Any]:
    """Return `section` with an import path for each function, and a path for each side table."""
    values = dict(section)
    if isinstance(values.get("features"), Mapping):
        values["features"] = {
            name: register_import_path(feature) if callable(feature) else feature
            for name, feature in values["features"].items()
        }
    if isinstance(values.get("side"), list):
        values["side"] = [
            {**table, "path": convert_to_path(table["path"], f"data.side[{index}]")}
            if isinstance(table, Mapping) and table.get("path") is not None
            else table
            for index, table in enumerate(values["side"])
        ]
    return values


def build_data_spec(section: Mapping[str, Any] | DataSpec) -> DataSpec:
    """Build the spec of `section`, whose `path` must not be a table."""
    if isinstance(section, DataSpec):
        return section
    values = replace_objects(section)
    try:
        side = [SideTable(**table) for table in values.pop("side", [])]
        return DataSpec(**values, side=side)
    except TypeError as error:
        raise UserError(f"The data settings are invalid: {error}. See docs/data.md.") from error
