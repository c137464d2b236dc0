"""Imports a command's module without paying for garbage collection of the libraries' objects."""

import gc
import sys
from importlib import import_module
from types import ModuleType


class _FreezeBeforeTriton:
    """An import hook. If triton's objects are frozen, nanobind reports them as leaks at exit."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "triton":
            _freeze_objects()


def import_frozen(name: str) -> ModuleType:
    """Import the module `name`, and exempt what it loads from later garbage collections.

    Collections over the libraries' objects take about a second at import, and again at exit.
    """
    hook = _FreezeBeforeTriton()
    sys.meta_path.insert(0, hook)
    gc.disable()
    try:
        module = import_module(name)
        _freeze_objects()
        return module
    finally:
        gc.enable()
        sys.meta_path.remove(hook)


def _freeze_objects() -> None:
    if "triton" not in sys.modules:
        gc.freeze()
