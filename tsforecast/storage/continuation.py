"""Training a finished run further, as a new version that starts from its weights."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tsforecast.errors import UserError


@dataclass(frozen=True)
class ParentRun:
    """The finished run that another continues.

    Attributes:
        path: Its directory.
        max_epochs: Its `trainer.max_epochs`.
    """

    path: Path
    max_epochs: int

    @classmethod
    def from_record(cls, record: dict[str, Any], run: Path) -> Self | None:
        """Read it from the `record` of the run in the directory `run`, which may have none."""
        if not (stored := record.get("parent")):
            return None
        return cls(run / stored["path"], stored["max_epochs"])

    def to_record(self, run: Path) -> dict[str, Any]:
        """Return the entry for the record of `run`. The two directories can be moved together."""
        return {"path": os.path.relpath(self.path, run), "max_epochs": self.max_epochs}

    def get_result_path(self, relative_path: Path) -> Path:
        """Return the file at `relative_path`, which must exist."""
        path = self.path / relative_path
        if not path.is_file():
            raise UserError(
                f"This run continues '{self.path}', but there is no '{path}'. Restore that run."
            )
        return path
