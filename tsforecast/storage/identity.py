"""A run's identity: its settings, its data fingerprint and the hashes of user-defined code."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import yaml

from tsforecast.config.parser import parse_config
from tsforecast.config.run_config import RunConfig
from tsforecast.errors import UserError
from tsforecast.storage.code_hash import compute_code_hash, compute_source_hash
from tsforecast.utils.import_paths import hash_object

# These keys control where a run executes and how it is monitored, not what it computes.
_EXECUTION_KEYS = {
    "run_dir",
    "fresh",
    "ckpt_path",
    "workers",
    "threads",
    "ray_address",
    "gpu_memory",
    "compile",
    "cuda_graphs",
    "checkpoint_seconds",
    "tune",
    "data.path",
    "trainer.accelerator",
    "trainer.default_root_dir",
    "trainer.devices",
    "trainer.enable_checkpointing",
    "trainer.enable_model_summary",
    "trainer.enable_progress_bar",
    "trainer.log_every_n_steps",
    "trainer.logger",
    "trainer.num_nodes",
    "trainer.precision",
    "trainer.profiler",
    "trainer.strategy",
}
_CODE_KEY_PREFIX = "the code behind"


def build_run_identity(settings: RunConfig, fingerprint: str) -> dict[str, Any]:
    """Return the flat identity of a run with `settings`, on data with `fingerprint`."""
    identity = _build_config_identity(settings)
    for class_path in settings.code_paths:
        if digest := compute_source_hash(class_path):
            identity[f"the source of {class_path}"] = digest
        if digest := compute_code_hash(class_path):
            identity[f"{_CODE_KEY_PREFIX} {class_path}"] = digest
    if settings.callbacks:
        identity["the callback instances"] = hash_object(settings.callbacks)
    return identity | {"the data's content": fingerprint}


def drop_unrecorded_keys(identity: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """Return `identity` without the code hashes that `stored` lacks.

    Runs of 0.1.0 have no record of notebook cells or of imported modules.
    """
    return {k: v for k, v in identity.items() if k in stored or not k.startswith(_CODE_KEY_PREFIX)}


def find_differences(
    stored: dict[str, Any], identity: dict[str, Any], settings: RunConfig
) -> list[str]:
    """Return the keys in which `identity`, built from `settings`, differs from `stored`.

    A config key that the stored run lacks, because a later release added it, counts as its default.
    """
    keys = sorted(key for key in stored | identity if stored.get(key) != identity.get(key))
    if changed := [
        key
        for key in keys
        if key in stored and _drop_new_items(identity.get(key), stored[key]) != stored[key]
    ]:
        return changed
    if not keys:
        return []
    # The parser knows every default, those of models' arguments and of list items included.
    config = yaml.safe_dump(_drop_new_keys(settings.to_dict(), stored), sort_keys=False)
    try:
        with_defaults = _build_config_identity(parse_config([f"--config={config}"]))
    except UserError:  # a new key has no default
        return keys
    return [key for key in keys if with_defaults.get(key) != identity.get(key)]


def _build_config_identity(settings: RunConfig) -> dict[str, Any]:
    values = settings.to_dict() | {"trainer": settings.trainer_overrides}
    values["data"] = asdict(settings.data.replace_paths(None, [None] * len(settings.data.side)))
    for table in values["data"]["side"]:
        # The fingerprint shows its effect, so a run from before it was required still resumes.
        del table["dated_by"]
    return {key: value for key, value in _flatten(values) if not _is_execution_key(key)}


def _is_execution_key(key: str) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in _EXECUTION_KEYS)


def _drop_new_keys(
    values: dict[str, Any], stored: dict[str, Any], prefix: str = ""
) -> dict[str, Any]:
    """The part of a config that the flat identity `stored` has keys for."""
    kept = {}
    for key, value in values.items():
        if prefix + key in stored:
            kept[key] = _drop_new_items(value, stored[prefix + key])
        elif isinstance(value, dict) and (part := _drop_new_keys(value, stored, f"{prefix}{key}.")):
            kept[key] = part
    return kept


def _drop_new_items(value: Any, stored: Any) -> Any:
    """`value` without the keys that the dicts inside `stored` lack."""
    if isinstance(value, dict) and isinstance(stored, dict):
        return {key: _drop_new_items(value[key], stored[key]) for key in value if key in stored}
    if isinstance(value, list) and isinstance(stored, list) and len(value) == len(stored):
        return list(map(_drop_new_items, value, stored))
    return value


def _flatten(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
