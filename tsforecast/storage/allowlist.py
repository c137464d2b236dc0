"""Importing a class executes code, so a stored file may name only built-in and allowed ones."""

import re
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

import tsforecast.models
from tsforecast.config.components import add_working_directory_to_path, find_class_paths
from tsforecast.errors import UserError

_SECTIONS = ("data", "walk_forward", "evaluation", "trainer", "tune")
_TRAINER_CLASS_KEYS = ("accelerator", "strategy", "callbacks", "logger", "plugins", "profiler")


def validate_imports(
    path: Path, models: Iterable[object], others: Iterable[str], allowed: Collection[str]
) -> None:
    """Raise UserError unless everything that a stored file would import is built in or allowed.

    Args:
        path: The file, for messages.
        models: Its stored model configs.
        others: Any further import paths that it names.
        allowed: The import paths that the user has allowed.
    """
    required = set(others)
    for model in models:
        # The parser would also take a class's name, a config's text or a file path here.
        if not (isinstance(model, dict) and "class_path" in model):
            raise _build_invalid_file_error(path)
        required |= set(find_class_paths(model))
    built_in = {f"tsforecast.models.{name}" for name in tsforecast.models.__all__}
    if rejected := sorted(required - built_in - set(allowed)):
        raise UserError(
            f"'{path}' needs {rejected[0]}, and importing it runs its code. "
            f"If you trust it, pass --allow {rejected[0]} (in Python, allow=['{rejected[0]}'])."
        )
    for name in sorted(required):
        module, _, attribute = name.rpartition(".")
        if module == "__main__" and not hasattr(sys.modules[module], attribute):
            raise UserError(
                f"'{path}' needs {attribute}, which a script or a notebook defined. Run that "
                "definition in this process first."
            )
    add_working_directory_to_path()


def validate_config_imports(path: Path, allowed: Collection[str]) -> None:
    """Raise UserError if the config at `path` imports anything but built-ins and `allowed`.

    It is for a run's stored config.yaml, which the user did not pass and may never have read.
    """
    try:
        values = yaml.safe_load(path.read_bytes())
        sections = {key: dict(values[key].items()) for key in _SECTIONS}
        models = [values["model"], *values["baselines"]]
        features = list(sections["data"]["features"].values())
    except (yaml.YAMLError, AttributeError, KeyError, TypeError):
        raise _build_invalid_file_error(path) from None
    if "config" in values or any("." in key or "+" in key for key in [*values, *values["trainer"]]):
        raise _build_invalid_file_error(path)
    trainer = [sections["trainer"].get(key) for key in _TRAINER_CLASS_KEYS]
    optimization = [values.get(key) for key in ("optimizer", "lr_scheduler")]
    others = [
        name for name in _find_imports(optimization, path.parent) if not _is_torch_optimizer(name)
    ]
    others += find_class_paths(
        [config.get("init_args") for config in optimization if isinstance(config, dict)]
    )
    validate_imports(
        path, models, [*features, *_find_imports(trainer, path.parent), *others], allowed
    )


def _find_imports(value: Any, directory: Path) -> Iterator[str]:
    """Yield class paths, and any string other than a simple keyword such as `cpu`."""
    if isinstance(value, dict):
        yield str(value.get("class_path"))
    elif isinstance(value, list):
        for part in value:
            yield from _find_imports(part, directory)
    elif isinstance(value, str) and (
        not re.fullmatch(r"[a-z_]+", value) or (directory / value).exists()
    ):
        yield value


def _is_torch_optimizer(path: str) -> bool:
    return bool(
        re.fullmatch(r"(torch\.optim(\.lr_scheduler)?|lightning\.pytorch\.cli)\.[A-Z]\w*", path)
    )


def _build_invalid_file_error(path: Path) -> UserError:
    return UserError(
        f"'{path}' is damaged, or was not written by tsforecast. Restore it from a copy."
    )
