"""Format version checks for stored files. See docs/formats.md before raising the version."""

from pathlib import Path

from tsforecast.errors import UserError

FORMAT_VERSION = 2
PARQUET_KEY = b"tsforecast_format_version"


def require_run_file(path: Path, expected: str = "a finished run's directory") -> None:
    """Raise a UserError if `path` is not a file, asking the user to name `expected`."""
    if not path.is_file():
        raise UserError(
            f"There is no '{path}'. Name {expected}; `tsforecast fit` finishes an interrupted run."
        )


def check_format(content: object, path: Path) -> None:
    """Raise a UserError unless `content`, loaded from `path`, has a supported format version."""
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise UserError(f"'{path}' was not written as a tsforecast run or model. Check the path.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"'{path}' has format version {version}, and this tsforecast reads up to "
            f"{FORMAT_VERSION}. Upgrade tsforecast."
        )
