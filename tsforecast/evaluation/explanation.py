"""The tables that `explain` produces, and their text summaries."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pandas as pd

from tsforecast.errors import format_list
from tsforecast.utils.files import write_table, write_text

REGIME_THRESHOLD = 0.3
_TABLES = ("importance", "selection", "weights", "attention", "regimes")
_NOTES_FILE = "notes.json"
_MIN_ERROR_INCREASE = 0.005  # the smallest relative error increase that is reported


@dataclass(frozen=True, eq=False)
class Explanation:
    """A model's input importance. The last four tables are empty except for the TFT.

    Attributes:
        importance: Per input, most used first: the share by which the whole model's squared error
            rises when the input is shuffled, overall and in its lowest and highest fold.
        notes: How the numbers were computed.
        selection: Per group (static, past, future) and input, percentiles of the selection weight.
        weights: Per series and origin, each selection weight's mean over the window.
        attention: Per step and lag, the mean attention. Lag 0 is the origin, and the horizon has
            negative lags.
        regimes: Per series and origin, the distance of the attention from its usual pattern.
    """

    importance: pd.DataFrame
    notes: list[str]
    selection: pd.DataFrame = field(default_factory=pd.DataFrame)
    weights: pd.DataFrame = field(default_factory=pd.DataFrame)
    attention: pd.DataFrame = field(default_factory=pd.DataFrame)
    regimes: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def headline(self) -> str:
        """One sentence that names the three most important inputs."""
        used = self.importance[self.importance["error_increase"] > _MIN_ERROR_INCREASE][:3]
        if used.empty:
            return f"Shuffling any one input raises the error by under {_MIN_ERROR_INCREASE:.1%}."
        increases = (f"{row.input} ({row.error_increase:+.1%})" for row in used.itertuples())
        return (
            f"The model leaned most on {format_list(increases)}, "
            "by the rise in its error when shuffled."
        )

    @property
    def has_weights(self) -> bool:
        """Whether there are selection weights and attention that training has shaped."""
        return not self.regimes.empty and self.regimes["is_trained"].any()

    @property
    def regime_summary(self) -> str:
        """One sentence on how often the regime distance exceeds REGIME_THRESHOLD."""
        distance = self.regimes.loc[self.regimes["is_trained"], "distance"]
        return (
            f"Attention leaves its usual pattern, by a distance above {REGIME_THRESHOLD}, at "
            f"{(distance > REGIME_THRESHOLD).sum():,} of {len(distance):,} origins; the largest "
            f"distance is {distance.max():.2f}."
        )

    def join_selection_weights(self) -> pd.DataFrame:
        """`importance`, with each input's median selection weight in a column per group."""
        if self.selection.empty:
            return self.importance
        medians = self.selection.pivot(index="input", columns="group", values="p50")
        return self.importance.join(medians.filter(["static", "past", "future"]), on="input")

    def save(self, directory: Path) -> None:
        """Write the tables and the notes to `directory`."""
        for name in _TABLES:
            write_table(directory / f"{name}.parquet", [getattr(self, name)])
        write_text(directory / _NOTES_FILE, json.dumps(self.notes))

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """Read an explanation from `directory`, or return None if it has no complete one."""
        if not (directory / _NOTES_FILE).exists():  # written last
            return None
        tables = {name: pd.read_parquet(directory / f"{name}.parquet") for name in _TABLES}
        return cls(**tables, notes=json.loads((directory / _NOTES_FILE).read_bytes()))
