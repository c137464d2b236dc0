"""Tensor files: written atomically, and read without running any code."""

import pickle
from pathlib import Path
from typing import Any, override

import torch
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch.plugins.io import TorchCheckpointIO

from tsforecast.errors import UserError
from tsforecast.utils.files import atomic_write


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    """Write `content` to `path` atomically."""
    with atomic_write(path) as stream:
        try:
            torch.save(content, stream)
        except RuntimeError as error:  # torch wraps the OSError of a full disk
            raise error.__context__ or error from None


def load_tensors(path: Path) -> dict[str, Any]:
    """Load `path` onto the CPU with `weights_only`. Raise UserError if it is damaged."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, IndexError, KeyError, pickle.UnpicklingError) as error:
        raise UserError(
            f"'{path}' is damaged, or is not a tsforecast file. Restore it from a copy, or delete "
            "it and run `tsforecast fit` again."
        ) from error


class AtomicCheckpointIO(TorchCheckpointIO):
    """Saves atomically. Lightning's move from the temporary directory can leave an empty file."""

    def __init__(self, checkpoint: dict[str, Any]) -> None:
        self.checkpoint = checkpoint  # already loaded, possibly on another machine

    @override
    def load_checkpoint(self, *_: Any, **__: Any) -> dict[str, Any]:
        return self.checkpoint

    @override
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        save_tensors(Path(path), move_data_to_device(checkpoint, "cpu"))
