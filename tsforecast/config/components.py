"""Objects from `class_path` configs. Each call returns new instances."""

import sys
from argparse import ArgumentError
from collections.abc import Iterator
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningArgumentParser

from tsforecast.config.parse_errors import describe_parse_error
from tsforecast.errors import UserError
from tsforecast.models import Forecaster

type ClassConfig = dict[str, Any]  # class_path and init_args


def build_model(config: ClassConfig) -> Forecaster:
    """Instantiate the model that `config` describes."""
    parser = _build_model_parser()
    try:
        return parser.instantiate(parser.parse_object({"model": deepcopy(config)})).model
    except (ArgumentError, ValueError) as error:
        if isinstance(error.__cause__, UserError):  # raised by the constructor, and wrapped
            raise error.__cause__ from None
        raise UserError(describe_parse_error(str(error), parser)) from error


def instantiate_trainer_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Replace the class configs among a Trainer's `arguments`, such as callbacks, by instances."""
    nested = {key: value for key, value in arguments.items() if any(find_class_paths(value))}
    if not nested:
        return dict(arguments)
    parser = _build_trainer_parser()
    # The parser replaces the items of a list in place, so it gets a copy.
    instances = parser.instantiate(parser.parse_object({"trainer": deepcopy(nested)})).trainer
    return arguments | {key: instances[key] for key in nested}


def find_class_paths(config: object) -> Iterator[str]:
    """Yield every class that `config` names, at any depth."""
    if isinstance(config, dict):
        if "class_path" in config:
            yield str(config["class_path"])
        config = list(config.values())
    if isinstance(config, list | tuple):
        for part in config:
            yield from find_class_paths(part)


def add_working_directory_to_path() -> None:
    """Append the working directory to `sys.path`: user modules import, and shadow no library."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


@cache
def _build_model_parser() -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(Forecaster, "model", required=True, fail_untyped=False)
    return parser


@cache
def _build_trainer_parser() -> ArgumentParser:
    parser = LightningArgumentParser(exit_on_error=False)
    parser.add_lightning_class_args(Trainer, "trainer")
    return parser
