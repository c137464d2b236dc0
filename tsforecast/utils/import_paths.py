"""Import paths for the functions and classes that Python passes instead of config strings."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

import cloudpickle  # type: ignore[import-untyped]


def hash_object(value: object) -> str:
    """Hash `value`, with the code and the captured variables of what cannot be imported."""
    return hashlib.sha256(cloudpickle.dumps(value)).hexdigest()


def register_import_path(definition: Callable[..., Any]) -> str:
    """Return a path that imports `definition`.

    A lambda, a partial or a local definition has none, so it is added to `__main__` under a name
    that changes with its content.
    """
    with suppress(AttributeError, ImportError, ValueError):
        path = f"{definition.__module__}.{definition.__qualname__}"
        if resolve_name(path) is definition:
            return path
    name = f"_tsforecast_{hash_object(definition)[:16]}"
    if isinstance(definition, type):  # the parser derives a class's path from the class itself
        attributes = {"__module__": "__main__", "__qualname__": name}
        definition = type(definition)(definition.__name__, (definition,), attributes)
    vars(sys.modules["__main__"]).setdefault(name, definition)
    return f"__main__.{name}"
