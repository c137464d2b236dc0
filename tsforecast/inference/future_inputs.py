"""The known inputs over the horizon, which a user supplies for a forecast or a what-if."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tsforecast.data.building import set_known_ahead
from tsforecast.data.io.raw_table import read_raw_table
from tsforecast.data.io.reading import Source
from tsforecast.data.io.spellings import match_labels
from tsforecast.data.known_inputs import validate_known_inputs
from tsforecast.data.panel import Panel
from tsforecast.data.preprocessing.preprocessor import Preprocessor
from tsforecast.data.timeindex.parsing import format_location
from tsforecast.data.training_profile import TrainingProfile
from tsforecast.errors import UserError, format_list, format_suggestion
from tsforecast.inference.stored_model import StoredModel
from tsforecast.observer import Observer

_BOOLEAN_SPELLINGS = {"0", "1", "false", "true", "no", "yes", "n", "y"}
_MAX_DEVIATIONS = 50  # a flag that is set on one day in five years reaches 43


def add_future(
    panel: Panel,
    future: Source,
    is_categorical_by_column: dict[str, bool],
    vocabulary: dict[str, list[str]],
    observer: Observer,
) -> None:
    """Write the known inputs of a table into the rows past the end.

    Args:
        panel: Changed in place.
        future: The table.
        is_categorical_by_column: The known columns, and whether each is categorical.
        vocabulary: Each categorical's values in training.
        observer: Receives warnings about unused rows.
    """
    raw_table = read_raw_table(
        future, replace(panel.spec, wide=False, prices={}), panel.series.categories.tolist()
    )
    given = {
        name: raw_table.parse_column(name, label)
        for name, label in is_categorical_by_column.items()
        if raw_table.has_column(name)
    }
    if not given:
        raise UserError(
            "--future holds none of this model's known columns. "
            + (
                f"It takes {format_list(is_categorical_by_column, 12)}."
                if is_categorical_by_column
                else "It has none; leave it out."
            )
        )
    for name in given.keys() & vocabulary.keys():
        given[name] = pd.Series(match_labels(given[name].array, vocabulary[name]))
    for finding in raw_table.findings:
        observer.log_warning(f"In --future: {finding}")
    series, times = raw_table.series, raw_table.times
    keys = pd.MultiIndex.from_arrays([series, times])
    if keys.has_duplicates:
        row = keys.duplicated().argmax()
        raise UserError(
            f"--future repeats {format_location(series[row], times[row])}. Keep one row."
        )
    used = set_known_ahead(panel, series, times, pd.DataFrame(given))
    is_unknown = ~series.isin(panel.series.categories)
    if is_unknown.any():
        names = series[is_unknown].unique()
        observer.log_warning(
            f"--future has rows of series that the data lacks, so unused: {format_list(names)}."
            + format_suggestion(names[0], panel.series.categories)
        )
    if outside := len(times) - used - is_unknown.sum():
        observer.log_warning(f"{outside:,} row(s) of --future are outside the horizon, so unused.")


def validate_future_inputs(
    model: StoredModel, panel: Panel, origins: np.ndarray, names: list[str]
) -> None:
    """Raise a UserError if a known input is missing or misspelled over the horizon.

    Args:
        model: The stored model.
        panel: The data.
        origins: The rows to forecast from.
        names: The known inputs that the user must supply.
    """
    profile, vocabulary = (
        model.profile or TrainingProfile.summarize(model.panel),
        model.preprocessor.vocabulary,
    )
    validate_known_inputs(panel, origins, names, profile.blank_categoricals)
    future_values = panel.inputs.iloc[panel.get_future_rows(origins).ravel()]
    for name in (name for name in names if name in vocabulary):
        _validate_spelling(future_values[name], vocabulary[name])


def warn_of_outliers(
    panel: Panel,
    origins: np.ndarray,
    names: list[str],
    preprocessor: Preprocessor,
    observer: Observer,
) -> None:
    """Warn of known inputs that lie far outside their training range over the horizon.

    Args:
        panel: The data.
        origins: The rows to forecast from.
        names: The known inputs that the user supplied.
        preprocessor: The model's scalers.
        observer: Receives the warnings.
    """
    rows = panel.get_future_rows(origins).ravel()
    for name in (name for name in names if name in preprocessor.reals):
        if np.abs(preprocessor.scaler(panel, name).encode(rows)).max(initial=0) > _MAX_DEVIATIONS:
            observer.log_warning(
                f"Over the horizon '{name}' is over {_MAX_DEVIATIONS} deviations from its training "
                "mean, where the model can only guess. Check its units."
            )


def _validate_spelling(labels: pd.Series, trained: list[str]) -> None:
    """A plan may bring a new label. One that is only spelled otherwise would lose its effect."""
    new = sorted(set(labels) - set(trained))
    folded = {label.casefold() for label in trained}
    if folded <= _BOOLEAN_SPELLINGS:
        folded = _BOOLEAN_SPELLINGS
    if misspelled := [label for label in new if label.casefold() in folded]:
        raise UserError(
            f"Over the horizon '{labels.name}' holds {format_list(misspelled)}, but training "
            f"knows {format_list(trained, 12)}. Write the labels as in training."
        )
