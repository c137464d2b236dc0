"""The files of a run that can be read without torch, and the results derived from them."""

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from tsforecast.errors import UserError
from tsforecast.evaluation.backtest import Backtest
from tsforecast.evaluation.findings import Finding, read_diagnostics
from tsforecast.evaluation.scores import BREAKDOWNS, Evaluation, Scorecard
from tsforecast.evaluation.suspicion import Suspicion
from tsforecast.evaluation.trading import Trading, backtest_value_at_risk
from tsforecast.evaluation.verdict import (
    describe_suspicions,
    describe_untested_series,
    describe_verdict,
)
from tsforecast.migrations import migrate_metadata
from tsforecast.target_kinds import TargetKind
from tsforecast.utils.files import write_text
from tsforecast.utils.formats import FORMAT_VERSION, check_format, require_run_file

FORECASTS, SCORES, REPORT = "forecasts.parquet", "scores.csv", "report.html"
CONTEXT, METADATA = "details/context.parquet", "details/facts.json"
EXPLANATION = "explanation"


@dataclass(frozen=True)
class RunMetadata:
    """What the forecast table does not say about its run.

    Attributes:
        label: What each step forecasts, in words.
        messages: The log messages of the data checks and fits, each with whether it is a warning.
        folds: Per fold: its `windows` to learn from, and the first and last origin of its `train`,
            `validation` and `test` parts, as text.
        costs: Per model: `fits`, `seconds`, `parameters`, and for a network `epochs`.
        suspicions: The inputs that may leak and are not in `data.vouch`.
        untested_series: The series without a scored forecast.
    """

    model: str
    baselines: list[str]
    label: str
    kind: TargetKind | None
    overlap: int
    evaluation: Evaluation
    folds: list[dict[str, Any]]
    messages: list[tuple[str, bool]] = field(default_factory=list)
    costs: list[dict[str, Any]] = field(default_factory=list)
    suspicions: list[Suspicion] = field(default_factory=list)
    untested_series: list[str] = field(default_factory=list)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Create the metadata from `values`, the output of `to_dict`."""
        return cls(
            model=values["model"],
            baselines=values["baselines"],
            label=values["label"],
            kind=values["kind"],
            overlap=values["overlap"],
            folds=values["folds"],
            messages=values["remarks"],
            costs=values["costs"],
            untested_series=values["untested_series"],
            evaluation=Evaluation(**values["evaluation"]),
            suspicions=[
                Suspicion(item["column"], item["evidence"], item["models"])
                for item in values["suspicions"]
            ],
        )

    def to_dict(self) -> dict[str, Any]:
        """Serialize the metadata. The keys are the stored format; `evaluation` has config keys."""
        return {
            "model": self.model,
            "baselines": self.baselines,
            "label": self.label,
            "kind": self.kind,
            "overlap": self.overlap,
            "folds": self.folds,
            "remarks": self.messages,
            "costs": self.costs,
            "untested_series": self.untested_series,
            "evaluation": asdict(self.evaluation),
            "suspicions": [
                {"column": item.column, "evidence": item.evidence, "models": item.models}
                for item in self.suspicions
            ],
        }

    def has_unsaved_caveats(self, run: Path) -> bool:
        """Whether the metadata stored in `run` lacks these suspicions or untested series."""
        if not (run / METADATA).exists():
            return bool(self.suspicions or self.untested_series)
        stored, current = json.loads((run / METADATA).read_bytes()), self.to_dict()
        return any(stored.get(key, []) != current[key] for key in ("suspicions", "untested_series"))

    def save(self, run: Path) -> None:
        """Write the metadata into the run directory `run`."""
        content = {"format_version": FORMAT_VERSION} | self.to_dict()
        write_text(run / METADATA, json.dumps(content, indent=1))


@dataclass(frozen=True, eq=False)
class SavedRun:
    """A run's metadata and forecasts, with lazily computed results."""

    path: Path
    metadata: RunMetadata
    backtest: Backtest

    @classmethod
    def of(
        cls, path: Path, metadata: RunMetadata, forecasts: pd.DataFrame, context: pd.DataFrame
    ) -> Self:
        """Create the run at `path` from its `metadata`, `forecasts` and `context` in memory."""
        return cls(
            path, metadata, Backtest.from_table(forecasts, context, metadata.kind, metadata.overlap)
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the run directory `path`. Raise a UserError if a file is missing or damaged."""
        for name in (FORECASTS, CONTEXT, METADATA):
            require_run_file(path / name)
        try:
            metadata = json.loads((path / METADATA).read_bytes())
            check_format(metadata, path / METADATA)
            metadata = RunMetadata.from_dict(migrate_metadata(metadata))
            return cls.of(
                path, metadata, *(pd.read_parquet(path / n) for n in (FORECASTS, CONTEXT))
            )
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"One of {FORECASTS}, {CONTEXT} and {METADATA} in '{path}' is damaged. Delete them "
                "and run `tsforecast fit` again, which reuses the fits."
            ) from error

    @cached_property
    def scorecard(self) -> Scorecard:
        """The scores and tests of all models."""
        metadata = self.metadata
        return Scorecard(
            self.backtest, metadata.baselines, metadata.evaluation, metadata.suspicions
        )

    @cached_property
    def verdict(self) -> list[str]:
        """The headline, then its qualifiers."""
        metadata = self.metadata
        caveats = describe_suspicions(metadata.suspicions)
        caveats += describe_untested_series(metadata.untested_series, self.backtest.series_count)
        return describe_verdict(self.scorecard.scores, metadata.model, caveats)

    @cached_property
    def findings(self) -> list[Finding]:
        """The diagnostic messages about the main model."""
        return read_diagnostics(self.scorecard, self.metadata.model)

    @cached_property
    def trading(self) -> Trading | None:
        """The trading simulation, if it applies to the target."""
        return Trading.from_backtest(self.backtest, self.metadata.evaluation.cost_bps)

    @cached_property
    def value_at_risk(self) -> pd.DataFrame | None:
        """The value-at-risk tests, if the target is a return."""
        return backtest_value_at_risk(self.backtest)

    @cached_property
    def details(self) -> dict[str, pd.DataFrame]:
        """The tables beside `scores.csv` that apply to this run."""
        tables = {f"by_{name}": self.scorecard.compute_breakdown(name) for name in BREAKDOWNS}
        tables["trading"] = self.trading.summary if self.trading else None
        tables["value_at_risk"] = self.value_at_risk
        return {name: table for name, table in tables.items() if table is not None and len(table)}
