"""Selection and locking of a run's directory."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tsforecast.config.run_config import RunConfig
from tsforecast.errors import UserError, format_list
from tsforecast.migrations import migrate_run_record
from tsforecast.storage.continuation import ParentRun
from tsforecast.storage.identity import drop_unrecorded_keys, find_differences
from tsforecast.utils.files import PARTIAL_SUFFIX, write_text
from tsforecast.utils.formats import FORMAT_VERSION, check_format
from tsforecast.version import VERSION

RECORD, CONFIG, MODEL = "run.json", "config.yaml", "model.ckpt"
_LOCK = ".lock"
_EPOCHS_KEY = "trainer.max_epochs"


@dataclass
class RunDirectory:
    """A run's directory, and the content of its `run.json`."""

    path: Path
    record: dict[str, Any]

    @property
    def is_finished(self) -> bool:
        """Whether the run has completed."""
        return self.record["finished_in"] is not None

    @property
    def parent(self) -> ParentRun | None:
        """The run that this one continues, if any."""
        return ParentRun.from_record(self.record, self.path)

    def needs_output(self, name: str) -> bool:
        """Return whether the file `name` must be written. A finished run's files are kept."""
        return not (self.is_finished and (self.path / name).exists())

    def finish(self, precision: str) -> None:
        """Record that the run has finished in `precision`, unless it had already."""
        if not self.is_finished:
            self.record["finished_in"] = precision
            self.save()

    def save(self) -> None:
        """Write the record to `run.json`."""
        write_text(self.path / RECORD, json.dumps(self.record, indent=2))


@contextmanager
def open_run(settings: RunConfig, identity: dict[str, Any]) -> Iterator[RunDirectory]:
    """Lock and yield the directory of the run with `identity`, or a new one for `settings`."""
    path, parent = _select_directory(settings, identity), None
    if (path / RECORD).is_file() and (parent := _find_parent(path, settings, identity)):
        path = _select_child_directory(parent, settings, identity)
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / _LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"Another fit is running in '{path}'. Wait for it, or stop it.") from None
    try:
        if (path / RECORD).exists():
            run = RunDirectory(path, _read_record(path))
            _validate_same_run(run, settings, identity)
        else:
            record: dict[str, Any] = {"format_version": FORMAT_VERSION, "tsforecast": VERSION}
            record |= {"parent": parent and parent.to_record(path)}
            run = RunDirectory(path, record | {"finished_in": None, "identity": identity})
            run.save()
        if not (path / CONFIG).exists():
            write_text(path / CONFIG, settings.to_yaml())
        yield run
    finally:
        lock.release()


def find_run_directory(checkpoint: Path) -> Path:
    """Return the run directory that contains `checkpoint`."""
    if checkpoint.is_file():
        for directory in checkpoint.parents:
            if (directory / RECORD).is_file():
                return directory
    raise UserError(
        f"--ckpt_path '{checkpoint}' is not a file inside a run directory. It resumes the run "
        "that holds it; to forecast from a model.ckpt, use `tsforecast predict`."
    )


def _select_directory(settings: RunConfig, identity: dict[str, Any]) -> Path:
    if settings.ckpt_path:
        return find_run_directory(Path(settings.ckpt_path))
    if settings.run_dir:
        path = Path(settings.run_dir).expanduser()
        is_occupied = path.is_file() or any(
            entry.name not in (_LOCK, RECORD + PARTIAL_SUFFIX) for entry in path.glob("*")
        )
        if is_occupied and not (path / RECORD).is_file():
            raise UserError(f"'{path}' holds files that are not a run. Choose another --run_dir.")
        return path

    configs = settings.config_files
    root = Path(settings.trainer["default_root_dir"] or ".") / "lightning_logs"
    parent = root / (configs[0].stem if configs else "default")
    # A run's stored config.yaml selects that run, even if its directory was moved.
    for path in [*(file.parent for file in configs), *_list_versions(parent)]:
        if not (path / RECORD).is_file():
            continue
        record = _read_record(path)
        is_candidate = not record.get("parent") or path in (file.parent for file in configs)
        if is_candidate and not _find_conflict(record, settings, identity):
            return path
    return _get_next_version(parent)


def _list_versions(directory: Path) -> list[Path]:
    """Return the version directories, newest first."""
    names = (re.fullmatch(r"version_(\d+)", entry.name) for entry in directory.glob("*"))
    numbers = sorted((int(name[1]) for name in names if name), reverse=True)
    return [directory / f"version_{number}" for number in numbers]


def _get_next_version(directory: Path) -> Path:
    numbers = (int(path.name.removeprefix("version_")) for path in _list_versions(directory))
    return directory / f"version_{next(numbers, -1) + 1}"


def _find_parent(path: Path, settings: RunConfig, identity: dict[str, Any]) -> ParentRun | None:
    """The run in `path`, if it is finished and the config only raises its `max_epochs`."""
    record = _read_record(path)
    stored = record["identity"]
    differences = find_differences(stored, drop_unrecorded_keys(identity, stored), settings)
    if settings.fresh or record["finished_in"] is None or set(differences) != {_EPOCHS_KEY}:
        return None
    max_epochs = stored.get(_EPOCHS_KEY, settings.trainer_defaults["max_epochs"])
    is_longer = 0 <= (max_epochs or 0) < (settings.trainer["max_epochs"] or 0)
    return ParentRun(path, max_epochs or 0) if is_longer else None


def _select_child_directory(
    parent: ParentRun, settings: RunConfig, identity: dict[str, Any]
) -> Path:
    """The version beside `parent` that continues it with these settings, or else a new one."""
    directory = (
        parent.path.resolve().parent if parent.path.name in ("", "..") else parent.path.parent
    )
    for path in _list_versions(directory):
        record = _read_record(path) if (path / RECORD).is_file() else {}
        if record.get("parent") == parent.to_record(path) and not _find_conflict(
            record, settings, identity
        ):
            return path
    return _get_next_version(directory)


def _find_conflict(
    record: dict[str, Any], settings: RunConfig, identity: dict[str, Any]
) -> str | None:
    """Return the reason why a stored run cannot be resumed, or None."""
    if settings.fresh:
        return "a run already, and --fresh overwrites nothing"
    if keys := find_differences(record["identity"], identity, settings):
        return f"a different run, which differs in {format_list(keys, 12)}"
    if record["finished_in"] not in (None, settings.precision):
        return f"a run finished with trainer.precision {record['finished_in']}"
    return None


def _validate_same_run(run: RunDirectory, settings: RunConfig, identity: dict[str, Any]) -> None:
    if conflict := _find_conflict(
        run.record, settings, drop_unrecorded_keys(identity, run.record["identity"])
    ):
        raise UserError(f"'{run.path}' holds {conflict}. Choose another --run_dir.")


def _read_record(directory: Path) -> dict[str, Any]:
    path = directory / RECORD
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"'{path}' is damaged. Restore it, or move that run elsewhere.") from error
    check_format(record, path)
    return migrate_run_record(record)
