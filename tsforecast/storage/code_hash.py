"""Hashes of user-defined models and features, so that changed code reuses no stored job."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from dis import get_instructions
from functools import partial
from importlib.util import resolve_name as absolute_name
from numbers import Number
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import joblib  # type: ignore[import-untyped]
import numpy as np
import pandas as pd
from torch import Tensor

from tsforecast.errors import UserError

_LIBRARIES = {"tsforecast", "torch", "lightning", "builtins", "abc"}
_NON_USER_PACKAGES = _LIBRARIES | sys.stdlib_module_names
_source_cache: dict[ModuleType, tuple[object, bytes]] = {}
_WRAPPER_ATTRIBUTES = "__wrapped__", "fget", "func", "args", "keywords"
_DATA_TYPES = Number | str | bytes | date | timedelta | np.ndarray | pd.Series | pd.DataFrame


def compute_source_hash(class_path: str) -> str | None:
    """Hash the files that define the function, or the class and its bases, at `class_path`."""
    sources = b"".join(
        _get_imported_source(module) for module in _find_modules(class_path) if _get_file(module)
    )
    return hashlib.sha256(sources).hexdigest() if sources else None


def compute_code_hash(class_path: str) -> str | None:
    """Hash the source of `class_path`, the user modules that it imports, and its notebook cells."""
    parts = [
        _get_imported_source(p) if isinstance(p, ModuleType) else p
        for p in _collect_hash_inputs(class_path)
    ]
    return joblib.hash(parts) if parts else None


def validate_code_is_current(class_path: str) -> None:
    """Raise UserError if a module that `class_path` depends on has changed since its import."""
    for module in (
        part for part in _collect_hash_inputs(class_path) if isinstance(part, ModuleType)
    ):
        if _get_imported_source(module) != _read_source(module) and module.__name__ != "__main__":
            raise UserError(
                f"'{module.__file__}' has changed since it was imported. Restart Python, or call "
                f"importlib.reload on {module.__name__}."
            )


def _collect_hash_inputs(class_path: str) -> Iterator[str | ModuleType]:
    modules = _find_modules(class_path)
    notebook_modules = {module.__name__ for module in modules if not _get_file(module)}
    return _walk_hash_inputs(
        [*modules, resolve_name(class_path)] if notebook_modules else modules,
        notebook_modules,
        set(),
    )


def _find_modules(class_path: str) -> list[ModuleType]:
    try:
        definition = resolve_name(class_path)
    except (ImportError, AttributeError, ValueError):  # reported where it is instantiated
        return []
    bases = inspect.getmro(definition) if isinstance(definition, type) else [definition]
    modules = [module for base in bases if (module := inspect.getmodule(base))]
    return [module for module in modules if module.__name__.split(".")[0] not in _LIBRARIES]


def _get_imported_source(module: ModuleType) -> bytes:
    """Return the cached source: Python runs the imported code even if the file has changed."""
    if (
        module not in _source_cache or _source_cache[module][0] is not module.__spec__
    ):  # new on a reload
        _source_cache[module] = module.__spec__, _read_source(module)
    return _source_cache[module][1]


def _read_source(module: ModuleType) -> bytes:
    return Path(str(module.__file__)).read_bytes().replace(b"\r\n", b"\n")


def _find_imports(module: ModuleType) -> Iterator[ModuleType]:
    """Yield top-level imports only, as those inside a function may not have run."""
    for node in ast.parse(_get_imported_source(module)).body:
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = absolute_name("." * node.level + (node.module or ""), module.__package__)
            names = [base, *(f"{base}.{alias.name}" for alias in node.names)]
        else:
            continue
        yield from (sys.modules[name] for name in names if name in sys.modules)


def _is_user_defined(module: ModuleType) -> bool:
    """Exclude installed libraries, which may differ between the machines that resume a run."""
    path = _get_file(module)
    if not path or path.suffix != ".py" or module.__name__.split(".")[0] in _NON_USER_PACKAGES:
        return False
    return not {"site-packages", "dist-packages"} & set(path.parts)


def _get_file(module: ModuleType) -> Path | None:
    path = Path(getattr(module, "__file__", None) or "")
    return path if path.is_file() else None


def _walk_hash_inputs(
    value: Any, notebook_modules: set[str], seen: set[int]
) -> Iterator[str | ModuleType]:
    """Traverse `value`, because its pickle would include the cell number and the kernel's ID."""
    children: list[Any] = []
    if id(value) in seen:
        return
    if isinstance(value, ModuleType):
        seen.add(id(value))
        if _is_user_defined(value):
            yield value
            children = [*_find_imports(value)]
    elif isinstance(value, type | FunctionType):
        seen.add(id(value))
        is_in_notebook = value.__module__ in notebook_modules
        children = (
            _get_contents(value) if is_in_notebook else [value.__name__, inspect.getmodule(value)]
        )
    elif isinstance(value, CodeType):
        children = [value.co_code, value.co_names, value.co_consts]
    elif isinstance(value, property | partial) or hasattr(value, "__wrapped__"):
        children = [getattr(value, name, None) for name in _WRAPPER_ATTRIBUTES]
    elif isinstance(value, dict):
        children = [*value.items()]
    elif isinstance(value, list | tuple | set | frozenset):
        children = sorted(value, key=str) if isinstance(value, set | frozenset) else [*value]
    elif isinstance(value, _DATA_TYPES):
        yield joblib.hash(value)
    elif isinstance(value, Tensor):
        children = [value.numpy(force=True)]
    elif isinstance(value, SimpleNamespace) or type(value).__module__ in notebook_modules:
        seen.add(id(value))
        children = [type(value), getattr(value, "__dict__", None)]
    else:
        yield str(getattr(value, "__name__", type(value).__name__))
    for part in children:
        yield from _walk_hash_inputs(part, notebook_modules, seen)


def _get_contents(value: type | FunctionType) -> list[Any]:
    if isinstance(value, type):
        members = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("__")}
        return [value.__bases__, members]
    referenced = [value.__globals__.get(name) for name in _find_global_names(value.__code__)]
    with suppress(ValueError):  # a variable that is not assigned yet
        referenced += [cell.cell_contents for cell in value.__closure__ or ()]
    return [value.__code__, value.__defaults__, value.__kwdefaults__, referenced]


def _find_global_names(code: CodeType) -> Iterator[str]:
    """Yield the global names that `code` reads, including in nested functions."""
    yield from (
        instruction.argval
        for instruction in get_instructions(code)
        if instruction.opname == "LOAD_GLOBAL"
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _find_global_names(constant)
