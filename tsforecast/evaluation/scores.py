"""From the forecast table to `scores.csv`, and to the same metrics per fold, seed and series."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from tsforecast.errors import UserError
from tsforecast.evaluation import diagnostics
from tsforecast.evaluation.backtest import Backtest
from tsforecast.evaluation.metrics import (
    METRIC_OF_LOSS,
    LossName,
    compute_row_metrics,
    directions,
    pinball_at,
    quantile_levels,
)
from tsforecast.evaluation.model_comparison import ModelComparison
from tsforecast.evaluation.significance import apply_holm_correction, run_diebold_mariano_test
from tsforecast.evaluation.suspicion import Suspicion, get_suspected_columns
from tsforecast.target_kinds import NEEDS_VOLATILITY, VARIANCE_SCALES, TargetKind

BREAKDOWNS = ("fold", "seed", "series")


@dataclass(frozen=True)
class Evaluation:
    """How forecasts are scored.

    Args:
        loss: The loss that decides the verdict.
        steps: The steps to score and test. By default all; fewer make each test stronger.
        calibrate: Widen or narrow each quantile by how often it has missed so far.
        blend: Names of models, such as [tft, har, ridge], to average by their past errors into
            one more, named blend.
        cost_bps: The trading check's cost, in hundredths of a percent of each amount traded.
    """

    loss: LossName = "squared"
    steps: list[int] | None = None
    calibrate: bool = True
    blend: list[str] | None = None
    cost_bps: float = 10.0

    def check(self, horizon: int, kind: TargetKind | None) -> None:
        """Raise a UserError if a setting is invalid for this `horizon` and target `kind`."""
        if self.steps is not None and not (
            self.steps and 1 <= min(self.steps) <= max(self.steps) <= horizon
        ):
            raise UserError(f"evaluation.steps is {self.steps}. List steps from 1 to {horizon}.")
        if self.loss == "qlike" and kind not in VARIANCE_SCALES:
            raise UserError(f"QLIKE needs {NEEDS_VOLATILITY}.")
        if self.loss == "direction" and kind != "return":
            raise UserError(
                "Direction needs a target of returns. If it is one, set data.target_kind to return."
            )
        if not 0 <= self.cost_bps < np.inf:
            raise UserError(f"evaluation.cost_bps is {self.cost_bps}. Choose 0 or more.")

    @property
    def metric(self) -> str:
        """The score column that holds `loss`."""
        return METRIC_OF_LOSS[self.loss]


class Scorecard:
    """All scores of one backtest. Each row's metrics are computed once.

    Args:
        backtest: The forecasts and outcomes.
        baselines: The models that every other model is tested against.
        settings: The `evaluation` section of the config.
        suspicions: The suspected leaks, which withhold the wins of the models that read them.
    """

    def __init__(
        self,
        backtest: Backtest,
        baselines: list[str],
        settings: Evaluation,
        suspicions: Sequence[Suspicion] = (),
    ) -> None:
        self.backtest = backtest = backtest.at_steps(settings.steps)
        self.baselines, self.settings, self.suspicions = baselines, settings, suspicions
        cells = backtest.rows.groupby(["step", "fold", "series"], observed=True)
        cell, keys = cells.ngroup().to_numpy(), cells.size().index.to_frame(index=False)
        losses, sums, counts = {}, [], []
        for model, seed in backtest.values:
            terms = _compute_terms(backtest.table(model, seed), backtest.kind)
            if seed is None:
                losses[model] = terms[settings.metric]
            labels = keys.assign(model=model, seed=pd.Series(seed, keys.index, "Int64"))
            groups = terms.groupby(cell)
            sums.append(labels.join(groups.sum()))
            counts.append(labels.join(groups.count()))
        self._term_names = list(terms)
        self._sums = pd.concat(sums, ignore_index=True)
        self._counts = pd.concat(counts, ignore_index=True)
        self.model_comparison = ModelComparison(backtest, losses)

    def metrics(self, *keys: str) -> pd.DataFrame:
        """Aggregate the metrics per model and `keys`: any of step, fold, seed and series."""
        is_selected = self._sums["seed"].notna() == ("seed" in keys)
        sums, counts = (
            table[is_selected]
            .groupby(["model", *keys], observed=True, sort=False)[self._term_names]
            .sum()
            for table in (self._sums, self._counts)
        )
        metrics = _derive_metrics(sums / counts)
        metrics.insert(0, "n", counts["mse"])
        return metrics

    def compute_breakdown(self, breakdown: str) -> pd.DataFrame:
        """Aggregate the metrics per model, step and `breakdown`, which is one of BREAKDOWNS."""
        table = self.metrics(breakdown, "step").reset_index()
        return table.sort_values([breakdown, "step"], kind="stable", ignore_index=True)

    @cached_property
    def tests(self) -> dict[str, pd.DataFrame]:
        """For each model with a rival, its tests: one row per step and rival."""
        suspected = {model for suspicion in self.suspicions for model in suspicion.models}
        return {
            model: self.model_comparison.compare_models(
                model, rivals, self._sum_seed_losses(model), suspected
            )
            for model in self.backtest.models
            if (rivals := [name for name in self.baselines if name != model])
        }

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row per model and step: metrics, verdicts against the baselines, diagnostics."""
        backtest, metric = self.backtest, self.settings.metric
        scores = self.metrics("step")
        scores["loss"] = self.settings.loss
        if "har" in backtest.models:
            scores["ratio_to_har"] = scores[metric].div(scores[metric]["har"], level="step")
        by_seed = self.metrics("step", "seed")[metric].groupby(["model", "step"])
        scores["seed_loss_min"], scores["seed_loss_max"] = by_seed.min(), by_seed.max()
        if self.tests:
            verdicts = {
                model: _build_verdict_columns(model, tests) for model, tests in self.tests.items()
            }
            scores = scores.join(pd.concat(verdicts, names=["model", "step"]))
            scores["mcs_p"] = self.model_comparison.confidence_sets()
        else:
            scores["verdict"] = None
        checks = {model: self._compute_diagnostics(model) for model in backtest.models}
        scores = scores.join(pd.concat(checks, names=["model", "step"])).reset_index()
        if self.suspicions:
            scores["suspected_inputs"] = [
                ", ".join(get_suspected_columns(self.suspicions, model)) or None
                for model in scores["model"]
            ]
        return scores

    def _sum_seed_losses(self, model: str) -> pd.DataFrame:
        model_sums = self._sums[self._sums["model"] == model].dropna(subset="seed")
        return model_sums.groupby(["step", "seed"])[self.settings.metric].sum().unstack()

    def _compute_diagnostics(self, model: str) -> pd.DataFrame:
        backtest = self.backtest
        checks = diagnostics.compute_step_diagnostics(backtest, model)
        if "training_mean" in backtest.rows:
            table = backtest.table(model)
            errors = table["actual"] - table["mean"], table["actual"] - table["training_mean"]
            differences = backtest.by_origin(errors[0] ** 2 - errors[1] ** 2)
            p = [
                run_diebold_mariano_test(difference, backtest.reach(step)).p
                for step, difference in differences.items()
            ]
            checks["r2_p_holm"] = apply_holm_correction(np.array(p))
        return checks


def _compute_terms(table: pd.DataFrame, kind: TargetKind | None) -> pd.DataFrame:
    """Compute each row's metrics, and the terms of the metrics that are ratios of means."""
    terms = {"_size": table["actual"].abs()}
    for level in quantile_levels(table):
        terms[f"q_risk_{np.format_float_positional(level)}"] = 2 * pinball_at(table, level)
    if "training_mean" in table:
        terms["_constant_mse"] = (table["actual"] - table["training_mean"]) ** 2
        terms["_majority_wrong"] = (directions(table, kind)[0] != table["usually_up"]).astype(float)
    return compute_row_metrics(table, kind).assign(**terms)


def _derive_metrics(means: pd.DataFrame) -> pd.DataFrame:
    means.insert(1, "rmse", np.sqrt(means["mse"]))
    for name in means.filter(like="q_risk_"):
        means[name] /= means["_size"].where(means["_size"] > 0)
    if "wrong_direction" in means:
        means["direction_accuracy"] = 1 - means["wrong_direction"]
    if "_constant_mse" in means:
        means["edge_over_majority"] = means["_majority_wrong"] - means["wrong_direction"]
        means["r2"] = 1 - means["mse"] / means["_constant_mse"].where(means["_constant_mse"] > 0)
    return means.filter(regex="^[^_]")


def _build_verdict_columns(model: str, tests: pd.DataFrame) -> pd.DataFrame:
    """Per step: the test against the strongest rival, then the verdict against each."""
    strongest = tests.loc[tests.groupby("step")["rival_loss"].idxmin()].set_index("step")
    strongest["comparison"] = f"{model} against " + strongest["rival"]
    headline = strongest[
        [
            "rival",
            "dm_statistic",
            "dm_p",
            "dm_p_holm",
            "steadiness_p",
            "comparison",
            "verdict",
            "reason",
            "clark_west_p",
        ]
    ]
    by_baseline = tests.pivot(index="step", columns="rival", values=["dm_p_holm", "verdict"])
    by_baseline.columns = [f"{value}_vs_{rival}" for value, rival in by_baseline.columns]
    return headline.rename(columns={"rival": "strongest_baseline"}).join(
        by_baseline.infer_objects()
    )
