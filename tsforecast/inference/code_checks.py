"""Rejects a forecast if the user's code no longer computes what it did in the fit.

The test is on behavior, so an edit to a comment or to another function changes nothing.
"""

import numpy as np

from tsforecast.data.features.derivation import compute_user_feature
from tsforecast.data.panel import Panel
from tsforecast.errors import UserError, format_list
from tsforecast.inference.history_checks import match_rows
from tsforecast.inference.stored_model import StoredModel
from tsforecast.observer import Observer
from tsforecast.storage.code_hash import compute_code_hash

_REMEDY = "Restore the code, or fit again."


def validate_model_code(model: StoredModel, observer: Observer) -> None:
    """Raise a UserError if a user-defined model now forecasts the stored rows differently."""
    features = model.panel.spec.features.values()
    changed = [path for path in model.code if path not in features and _has_changed(model, path)]
    if not changed:
        return
    message = f"The code of {format_list(changed)} has changed since the fit"
    if model.profile and (expected := model.profile.reference_forecasts) is not None:
        if not np.allclose(model.forecast_stored_rows(), expected, rtol=1e-3, atol=1e-3):
            raise UserError(f"{message}, and gives other forecasts from the same rows. {_REMEDY}")
    elif all(path.startswith("__main__.") for path in changed):
        # A notebook's digest is of bytecode, which also differs between Python versions.
        observer.log_warning(f"{message}, or Python's version has. In the first case, fit again.")
    else:
        raise UserError(f"{message}. {_REMEDY}")


def validate_feature_code(model: StoredModel, panel: Panel) -> None:
    """Raise a UserError if a function of `data.features` now returns other values."""
    spec, probes = panel.spec, model.profile.probes if model.profile else []
    for name, path in spec.features.items():
        if probes and name in probes[0].outputs:
            # The first is always run: a library that the function calls is not in its hash.
            is_unchanged = path in model.code and not _has_changed(model, path)
            selected = probes[:1] if is_unchanged else probes
            expected = np.concatenate([probe.outputs[name] for probe in selected])
            values = np.concatenate([compute_user_feature(name, spec, p.columns) for p in selected])
        elif name in spec.columns and _has_changed(model, path):
            stored_rows, rows = match_rows(model.panel, panel)
            if not len(rows):
                raise UserError(
                    f"The code of {path} has changed since the fit, and the data has none of the "
                    f"model's last training rows to check it on. Add them, restore the code, or "
                    "fit again."
                )
            expected = model.panel.filled(name).to_numpy()[stored_rows]
            values = panel.filled(name).to_numpy()[rows]
        else:
            continue
        finite = np.abs(expected[np.isfinite(expected)])
        tolerance = 1e-9 * np.median(finite) if len(finite) else 0.0
        differs = ~np.isclose(values, expected, rtol=1e-6, atol=tolerance, equal_nan=True)
        if differs.any():
            raise UserError(
                f"The feature '{name}' ({path}) has changed since the fit: it gives "
                f"{values[differs][-1]:.6g} for a training row where it gave "
                f"{expected[differs][-1]:.6g}. {_REMEDY}"
            )


def _has_changed(model: StoredModel, path: str) -> bool:
    return path in model.code and compute_code_hash(path) != model.code[path]
