"""The report's charts."""

import numpy as np
import pandas as pd

from tsforecast.evaluation.backtest import Backtest
from tsforecast.evaluation.diagnostics import by_decile
from tsforecast.evaluation.explanation import REGIME_THRESHOLD, Explanation
from tsforecast.evaluation.metrics import interval, is_covered, quantile_levels, with_raw_quantiles
from tsforecast.evaluation.saved_run import SavedRun
from tsforecast.evaluation.trading import BUY_AND_HOLD, compute_wealth
from tsforecast.evaluation.verdict import reference_baseline
from tsforecast.report.chart import Chart, with_breaks
from tsforecast.report.columns import HEADINGS

_MAX_ORIGINS = 365
_MIN_CURVE_POINTS = 10
_COLOR_COUNT = 8
_CLOSE_LOSS_RATIO, _MAX_LOSS_RATIO = 1.25, 1.5  # times the reference's loss


class Charts:
    """Builds the charts of `run`. A method returns None if the run has too little data for it."""

    def __init__(self, run: SavedRun) -> None:
        self.run, self.scorecard, self.model = run, run.scorecard, run.metadata.model
        self.metric = run.metadata.evaluation.metric
        self.loss_name = HEADINGS[self.metric]
        models = run.backtest.models
        self.colors = {m: f"c{1 + (i - 1) % (_COLOR_COUNT - 1)}" for i, m in enumerate(models)}
        self.colors |= {self.model: "c0", BUY_AND_HOLD: "ink"}
        self.band = float(np.ptp(quantile_levels(run.backtest.values[self.model, None])))
        losses = self.scorecard.scores.pivot(index="step", columns="model", values=self.metric)
        self.losses = losses[models]
        self.reference_baseline = reference_baseline(self.scorecard.scores, self.model)

    def plot_loss_by_step(self) -> Chart | None:
        """Plot the loss per step, relative to the reference baseline if there is one."""
        if len(self.losses) < 2:
            return None
        if self.reference_baseline is None:
            chart = Chart(f"{self.loss_name} by step", x_label="step")
            return chart.add("line", self.losses.index, self.losses[self.model], self.model)
        chart = Chart(
            f"{self.loss_name} by step, against {self.reference_baseline}", x_label="step"
        )
        return self._add_relative_losses(chart, self.losses, self.losses.index)

    def plot_loss_by_fold(self) -> Chart | None:
        """Plot the loss per fold, relative to the reference baseline if there is one."""
        losses = self.scorecard.metrics("fold")[self.metric].unstack("model")
        if len(losses) < 2:
            return None
        sizes = np.array([self.run.metadata.folds[fold]["windows"] for fold in losses.index])
        is_growing = (np.diff(sizes) > 0.01 * sizes[:-1]).all()
        x, label = (sizes, "windows to learn from") if is_growing else (losses.index, "fold")
        if self.reference_baseline is None:
            chart = Chart(f"{self.loss_name} by fold", x_label=label)
            return chart.add("line", x, losses[self.model], self.model)
        chart = Chart(f"{self.loss_name} by fold, against {self.reference_baseline}", x_label=label)
        return self._add_relative_losses(chart, losses, x)

    def _add_relative_losses(
        self, chart: Chart, losses: pd.DataFrame, x: np.ndarray | pd.Index
    ) -> Chart:
        ratios = losses.div(losses[self.reference_baseline], axis=0).drop(
            columns=self.reference_baseline
        )
        limit = _MAX_LOSS_RATIO * max(1, ratios[self.model].median())
        omitted = [m for m in ratios if ratios[m].median() > limit]
        chart.is_percent, chart.level = True, 0
        chart.caption = "Lower is better." + f" Far above the chart: {', '.join(omitted)}." * bool(
            omitted
        )
        for model in ratios.columns.drop(omitted):
            chart.add("line", x, ratios[model] - 1, model, self.colors[model])
        return chart

    def plot_forecast(self, rows: pd.DataFrame, title: str) -> Chart:
        """Plot one series' `rows` under `title`: one step over time, or all steps of one origin."""
        shown = with_breaks(rows.tail(_MAX_ORIGINS))
        caption = f"The last {_MAX_ORIGINS} of {len(rows):,} origins." * (len(rows) > _MAX_ORIGINS)
        chart = Chart(title, caption)
        chart.add("band", shown["time"], interval(shown), f"{self.band:.0%} interval")
        chart.add("line", shown["time"], shown["actual"], "outcome", "ink")
        return chart.add("line", shown["time"], shown["mean"], f"{self.model}, mean")

    def plot_lead_over_time(self, step: int) -> Chart | None:
        """Plot the cumulative loss differential at `step` against the closest baselines."""
        origins = self.scorecard.backtest.get_origins(step)
        if self.reference_baseline is None or len(origins) < _MIN_CURVE_POINTS:
            return None
        losses = {
            model: sums[step] for model, sums in self.scorecard.model_comparison.by_origin.items()
        }
        ratios = (
            self.losses.loc[step, self.run.metadata.baselines] / self.losses.loc[step, self.model]
        )
        chart = Chart(
            f"Cumulative lead of {self.model} in {self.loss_name}",
            "Rising means winning. A steady climb is worth more than one jump.",
            level=0,
        )
        for baseline in dict.fromkeys(
            [self.reference_baseline, *ratios.index[ratios < _CLOSE_LOSS_RATIO]]
        ):
            lead = np.cumsum(losses[baseline] - losses[self.model])
            chart.add("line", origins, lead, f"over {baseline}", self.colors[baseline])
        return chart

    def plot_deciles(self, backtest: Backtest) -> Chart | None:
        """Plot the mean outcome against the mean forecast per decile of a one-step `backtest`."""
        if len(backtest.rows) < 3 * _MIN_CURVE_POINTS:
            return None
        means = by_decile(backtest, self.model)
        caption = "Flatter than the dashed line means over-reaction; steeper, under-reaction."
        x_label = "forecast" if backtest.series_count == 1 else "forecast, less its mean"
        chart = Chart("Outcome against forecast, by decile", caption, x_label)
        chart.add("guide", means["mean"], means["mean"], "ideal", "ink")
        return chart.add("line", means["mean"], means["actual"], "mean outcome")

    def plot_errors_over_time(self, backtest: Backtest) -> Chart | None:
        """Plot the rolling mean error and absolute error of a one-step `backtest`."""
        table = backtest.table(self.model)
        errors = table["actual"] - table["mean"]
        curves = {"absolute error": (errors.abs(), "c0"), "outcome less forecast": (errors, "c1")}
        return _add_rolling_means(Chart("Errors over time", level=0), backtest, curves)

    def plot_coverage_over_time(self, backtest: Backtest) -> Chart | None:
        """Plot the rolling interval coverage of a one-step `backtest`."""
        table = backtest.table(self.model)
        curves = {"as served": (is_covered(table), "c0")}
        if self.run.metadata.evaluation.calibrate:
            curves = {"uncalibrated": (is_covered(with_raw_quantiles(table)), "faint")} | curves
        title = f"Coverage over time, step {backtest.steps[0]}"
        return _add_rolling_means(Chart(title, is_percent=True, level=self.band), backtest, curves)

    def plot_coverage_by_step(self) -> Chart | None:
        """Plot the interval coverage per step."""
        model_scores = self.scorecard.scores[self.scorecard.scores["model"] == self.model]
        if len(model_scores) < 2:
            return None
        caption = f"The share of outcomes inside the {self.band:.0%} interval."
        chart = Chart("Coverage by step", caption, "step", is_percent=True, level=self.band)
        if "raw_coverage" in model_scores:
            chart.add(
                "line", model_scores["step"], model_scores["raw_coverage"], "uncalibrated", "faint"
            )
        return chart.add("line", model_scores["step"], model_scores["coverage"], "as served")

    def plot_growth(self, returns: pd.DataFrame) -> Chart:
        """Plot the compounded `returns` of each strategy."""
        chart = Chart("Growth of one unit, after costs", level=1)
        for name, wealth in compute_wealth(returns).items():
            chart.add("line", wealth.index, wealth, name, self.colors[name])
        return chart

    def plot_attention(self, explanation: Explanation) -> Chart:
        """Plot the mean attention per lag in `explanation`, at the first and the last step."""
        caption = "Mean weight on each row; 0 is the origin."
        chart = Chart("Attention by lag", caption, "rows from the origin", is_percent=True, level=0)
        steps = explanation.attention["step"]
        for step, color in {steps.max(): "c1", 1: "c0"}.items():
            rows = explanation.attention[steps == step]
            chart.add("line", -rows["lag"], rows["attention"], f"step {step}", color)
        return chart

    def plot_regimes(self, explanation: Explanation) -> Chart | None:
        """Plot the regime distance in `explanation` over time."""
        regimes = explanation.regimes[explanation.regimes["is_trained"]]
        distance = regimes.groupby("origin")["distance"].max()
        if len(distance) < _MIN_CURVE_POINTS:
            return None
        caption = f"{explanation.regime_summary} Each fold has its own model."
        if regimes["series"].nunique() > 1:
            caption += " The line is the largest over series."
        rows = with_breaks(distance.rename_axis("time").reset_index())
        chart = Chart("Regime distance", caption, level=REGIME_THRESHOLD)
        return chart.add("line", rows["time"], rows["distance"])


def _add_rolling_means(
    chart: Chart, backtest: Backtest, curves: dict[str, tuple[pd.Series, str]]
) -> Chart | None:
    origins = backtest.rows["origin"]
    window = origins.nunique() // 8
    if window < 3:
        return None
    chart.caption = f"Moving means of {window:,} origins."
    for label, (values, color) in curves.items():
        means = values.groupby(origins).mean().rolling(window).mean().dropna()
        chart.add("line", means.index, means, label, color)
    return chart
