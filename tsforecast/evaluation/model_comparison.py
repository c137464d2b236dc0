"""Pairwise tests between models, and the Model Confidence Set."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from tsforecast.evaluation.backtest import Backtest
from tsforecast.evaluation.significance import (
    apply_holm_correction,
    compute_confidence_set,
    compute_steadiness_p,
    is_testable,
    run_diebold_mariano_test,
    run_one_sided_test,
)
from tsforecast.evaluation.suspicion import SUSPECTED_LEAK

BEATS, WORSE, INCONCLUSIVE = "BEATS", "WORSE", "INCONCLUSIVE"
SIGNIFICANCE = 0.05
CONFIDENCE_SET_SIZE = 0.1
_STEADINESS_LEVEL = 0.025  # corrected over baselines only: persistence is common to all steps
# Two forecasts are equivalent if their mean and per-row losses differ by less than these
# fractions. A true signal with so small an effect could lower a squared error by only 0.1%.
ALIKE_IN_MEAN, _ROW_LOSS_TOLERANCE = 0.005, 0.05
_ROUNDING_TOLERANCE = 1e-4  # of a loss
_MAX_CONFIDENCE_SETS = 24


class ModelComparison:
    """Compares models by their `losses`, which have one value per row of `backtest`."""

    def __init__(self, backtest: Backtest, losses: Mapping[str, pd.Series]) -> None:
        self.backtest, self.losses = backtest, losses
        self.by_origin = {model: backtest.by_origin(loss) for model, loss in losses.items()}
        self._exact = _find_exact_steps(backtest, list(losses))

    def is_equivalent(self, model: str, rival: str) -> dict[int, bool]:
        """Return per step whether the forecasts of `model` and `baseline` are practically equal.

        The significance test is scale-invariant, so it could otherwise find a winner in rounding
        error.
        """
        differences = self.backtest.by_origin((self.losses[model] - self.losses[rival]).abs())
        result, both_exact = {}, self._exact[model] & self._exact[rival]
        for step, distances in differences.items():
            model_loss, baseline_loss = (
                self.by_origin[model][step].sum(),
                self.by_origin[rival][step].sum(),
            )
            max_loss = max(model_loss, baseline_loss)
            result[step] = step in both_exact or bool(
                abs(model_loss - baseline_loss) <= ALIKE_IN_MEAN * max_loss
                and distances.sum() <= _ROW_LOSS_TOLERANCE * max_loss
            )
        return result

    def compare_models(
        self,
        model: str,
        baselines: list[str],
        seed_losses: pd.DataFrame,
        suspected: Collection[str] = (),
    ) -> pd.DataFrame:
        """Test a model against baselines, and return one row per step and baseline.

        Args:
            model: The model to test.
            baselines: The models to test it against.
            seed_losses: The model's summed loss, [steps, seeds].
            suspected: The models that read a suspected leak, and so can win no test.
        """
        tests = pd.DataFrame([row for rival in baselines for row in self._run_tests(model, rival)])
        tests["dm_p_holm"] = apply_holm_correction(tests["dm_p"].to_numpy())
        by_step = tests.groupby("step")["steadiness_p"]
        tests["steadiness_p"] = by_step.transform(lambda p: apply_holm_correction(p.to_numpy()))
        seed_differences = (
            seed_losses.reindex(tests["step"]).to_numpy() - tests[["rival_loss"]].to_numpy()
        )
        disagrees = np.sign(seed_differences) != np.sign(tests[["dm_statistic"]].to_numpy())
        winner = tests["rival"].mask(tests["dm_statistic"] < 0, model)
        inconclusive_reasons = {
            "too few origins": tests["dm_p"].isna(),
            "alike": tests["is_equivalent"],
            "not significant": tests["dm_p_holm"] >= SIGNIFICANCE,
            "comes in spells": tests["steadiness_p"] >= _STEADINESS_LEVEL,
            "seeds disagree": disagrees.sum(axis=1) > seed_losses.shape[1] / 2,
            SUSPECTED_LEAK: winner.isin(suspected),
        }
        tests["reason"] = np.select(
            list(inconclusive_reasons.values()), list(inconclusive_reasons), "significant"
        )
        outcome = np.where(tests["dm_statistic"] < 0, BEATS, WORSE)
        tests["verdict"] = np.where(tests["reason"] == "significant", outcome, INCONCLUSIVE)
        return tests.drop(columns="is_equivalent")

    def _run_tests(self, model: str, rival: str) -> list[dict[str, object]]:
        backtest, rows = self.backtest, []
        clark_west = backtest.by_origin(self._compute_clark_west_terms(model, rival))
        for step, is_equivalent in self.is_equivalent(model, rival).items():
            model_loss, baseline_loss = self.by_origin[model][step], self.by_origin[rival][step]
            statistic, p = run_diebold_mariano_test(
                model_loss - baseline_loss, backtest.reach(step)
            )
            cw_p = run_one_sided_test(clark_west[step], backtest.reach(step)).p
            steadiness_p = _compute_steadiness_p(model_loss, baseline_loss, backtest.reach(step))
            if is_equivalent and not np.isnan(p):
                statistic, p, steadiness_p, cw_p = 0.0, 1.0, 1.0, np.nan
            test = {"dm_statistic": statistic, "dm_p": p}
            test |= {"steadiness_p": steadiness_p, "clark_west_p": cw_p}
            keys = {"step": step, "rival": rival, "rival_loss": baseline_loss.sum()}
            rows.append(keys | test | {"is_equivalent": is_equivalent})
        return rows

    def _compute_clark_west_terms(self, model: str, nested: str) -> pd.Series:
        """Return the squared error reduction, adjusted for the larger model's estimation noise."""
        actual = self.backtest.rows["actual"]
        large, small = (self.backtest.values[name, None]["mean"] for name in (model, nested))
        return (actual - small) ** 2 - (actual - large) ** 2 + (small - large) ** 2

    def confidence_sets(self) -> pd.Series:
        """Compute MCS p-values by model and step.

        Equivalent models enter as one, and the steps of a long horizon are subsampled.
        """
        models, steps = list(self.losses), self.backtest.steps
        equivalence = {
            (a, b): self.is_equivalent(a, b) for i, a in enumerate(models) for b in models[:i]
        }
        p: dict[tuple[str, int], float] = {}
        for step in subsample_steps(steps, _MAX_CONFIDENCE_SETS):
            representatives: dict[str, str] = {}
            for model in models:
                equivalents = (
                    other for other in representatives.values() if equivalence[model, other][step]
                )
                representatives[model] = next(equivalents, model)
            losses = pd.DataFrame(
                {name: self.by_origin[name][step] for name in representatives.values()}
            )
            p_values = compute_confidence_set(losses, self.backtest.reach(step))
            p |= {(model, step): p_values[name] for model, name in representatives.items()}
        return pd.Series(p).rename_axis(["model", "step"])


def _find_exact_steps(backtest: Backtest, models: list[str]) -> dict[str, set[int]]:
    """Return per model the steps at which all errors are rounding errors, as on a constant."""
    actual = backtest.rows["actual"]
    spread = actual.groupby(backtest.rows["series"], observed=True).transform("std", ddof=0)
    rounding, exact = 1e-6 * spread + 1e-12 * actual.abs(), {}
    for model in models:
        has_error = (backtest.values[model, None]["mean"] - actual).abs() > rounding
        exact[model] = set(backtest.steps) - set(backtest.rows["step"][has_error].unique())
    return exact


def _compute_steadiness_p(model_loss: np.ndarray, baseline_loss: np.ndarray, reach: int) -> float:
    """Test steadiness from the first to the last origin at which the two losses differ."""
    if not is_testable(len(model_loss), reach):
        return np.nan
    differs = np.flatnonzero(
        np.abs(model_loss - baseline_loss) > _ROUNDING_TOLERANCE * model_loss.mean()
    )
    span = slice(differs[0], differs[-1] + 1) if len(differs) else slice(0)
    return (
        compute_steadiness_p((model_loss - baseline_loss)[span], reach)
        if is_testable(len(model_loss[span]), reach)
        else 1.0
    )


def subsample_steps(steps: list[int], max_count: int) -> list[int]:
    """Select up to `max_count` evenly spaced `steps`, including the first and the last."""
    indices = np.linspace(0, len(steps) - 1, min(max_count, len(steps))).astype(int)
    return [steps[index] for index in indices]
