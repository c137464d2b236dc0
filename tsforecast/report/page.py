"""`report.html`: one page, with no script and nothing to fetch."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from tsforecast.evaluation.backtest import Backtest
from tsforecast.evaluation.explanation import Explanation
from tsforecast.evaluation.model_comparison import CONFIDENCE_SET_SIZE, subsample_steps
from tsforecast.evaluation.saved_run import EXPLANATION, REPORT, SavedRun
from tsforecast.evaluation.trading import BUY_AND_HOLD, MAX_LEVERAGE
from tsforecast.report.chart import Chart
from tsforecast.report.charts import Charts
from tsforecast.report.columns import HEADINGS, show
from tsforecast.utils.files import write_text
from tsforecast.version import VERSION

_MAX_DETAILED_STEPS, _MAX_GRID_STEPS = 3, 10
_MAX_LISTED_SERIES, _MAX_LISTED_INPUTS = 10, 20
_CHANGE_TOLERANCE = 0.0005  # as the table rounds it
_LEADERBOARD = ["mse", "mae", "mase", "crps", "qlike", "r2", "coverage", "direction_accuracy"]
_LEADERBOARD += ["edge_over_majority", "rank_correlation", "mcs_p"]


def write_report(run: SavedRun) -> Path:
    """Write `report.html` into the directory of `run`, and return its path."""
    write_text(run.path / REPORT, render(run))
    return run.path / REPORT


def render(run: SavedRun) -> str:
    """Render the report of `run` as HTML."""
    scorecard, metadata, charts = run.scorecard, run.metadata, Charts(run)
    steps = subsample_steps(scorecard.backtest.steps, _MAX_DETAILED_STEPS)
    by_step = {step: scorecard.backtest.at_steps([step]) for step in steps}
    series = _compute_series_losses(run, charts)
    explanation = Explanation.load(run.path / EXPLANATION)
    metric = metadata.evaluation.metric
    shown = scorecard.scores.filter(list(dict.fromkeys([metric, *_LEADERBOARD]))).dropna(
        axis=1, how="all"
    )
    template = _create_environment().get_template("report.html")
    return template.render(
        run=run,
        name="/".join(run.path.resolve().parts[-2:]),
        version=VERSION,
        metadata=metadata,
        model=metadata.model,
        metric=metric,
        charts=charts,
        verdict=run.verdict,
        origins=scorecard.backtest.rows["origin"].nunique(),
        model_scores=scorecard.scores[scorecard.scores["model"] == metadata.model]
        .set_index("step")
        .loc[steps],
        grid=_build_verdict_grid(run),
        columns=list(shown),
        leaderboards={step: _build_leaderboard(run, step) for step in steps},
        by_step=by_step,
        forecasts=_build_forecast_charts(run, charts, by_step, series),
        series=_select_extremes(series, _MAX_LISTED_SERIES),
        series_won=(series["change"] < -_CHANGE_TOLERANCE).sum() if "change" in series else None,
        risk=_select_risk_tests(run),
        explanation=explanation,
        inputs=explanation.join_selection_weights()[:_MAX_LISTED_INPUTS] if explanation else None,
        timeline=_build_timeline(metadata.folds),
    )


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("tsforecast.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"show": show, "format_number": _format_number}
    environment.globals |= {
        "HEADINGS": HEADINGS,
        "BUY_AND_HOLD": BUY_AND_HOLD,
        "MAX_LEVERAGE": MAX_LEVERAGE,
        "CONFIDENCE_SET_SIZE": CONFIDENCE_SET_SIZE,
    }
    return environment


def _format_number(value: float, format_spec: str) -> str:
    return "" if pd.isna(value) else format(value, format_spec)


def _build_leaderboard(run: SavedRun, step: int) -> list[dict[str, Any]]:
    scores = run.scorecard.scores
    rows = scores[scores["step"] == step].sort_values(run.metadata.evaluation.metric, kind="stable")
    return rows.to_dict("records")


def _build_verdict_grid(run: SavedRun) -> list[tuple[str, list[dict[str, Any]]]]:
    """Per baseline, strongest first: the main model's test and change in loss at each step."""
    scorecard, model = run.scorecard, run.metadata.model
    if model not in scorecard.tests:
        return []
    tests = scorecard.tests[model]
    tests = tests[tests["step"].isin(subsample_steps(scorecard.backtest.steps, _MAX_GRID_STEPS))]
    model_losses = tests["step"].map(
        {s: losses.sum() for s, losses in scorecard.model_comparison.by_origin[model].items()}
    )
    tests = tests.assign(
        change=model_losses / tests["rival_loss"] - 1,
        is_strongest=tests["rival_loss"] == tests.groupby("step")["rival_loss"].transform("min"),
    )
    order = tests.groupby("rival")["rival_loss"].sum().sort_values().index
    return [(rival, tests[tests["rival"] == rival].to_dict("records")) for rival in order]


def _compute_series_losses(run: SavedRun, charts: Charts) -> pd.DataFrame:
    """Best first: against the strongest baseline, or else by MASE."""
    metrics = run.scorecard.metrics("series")
    model_metrics = metrics.loc[run.metadata.model]
    table = model_metrics[["n", "coverage", "mase"]].assign(loss=model_metrics[charts.metric])
    if charts.reference_baseline is None:
        return table.sort_values("mase")
    table["rival_loss"] = metrics.loc[charts.reference_baseline, charts.metric]
    table["change"] = (table["loss"] / table["rival_loss"] - 1).fillna(0)
    return table.sort_values("change")


def _select_extremes(table: pd.DataFrame, max_count: int) -> pd.DataFrame:
    return (
        table
        if len(table) <= max_count
        else pd.concat([table[: max_count // 2], table[-max_count // 2 :]])
    )


def _build_forecast_charts(
    run: SavedRun, charts: Charts, by_step: dict[int, Backtest], series: pd.DataFrame
) -> dict[str, list[Chart]]:
    """Build the charts per tab. A panel shows its best, median, worst and a high-loss series."""
    names = series.index
    titles = {names[0]: f"Forecasts of {run.metadata.label}"}
    if len(names) > 4:
        selected = {"best": names[0], "middle": names[len(names) // 2], "worst": names[-1]}
        selected["large loss"] = series["loss"].drop(list(selected.values())).idxmax()
        titles = {name: f"{name} ({role})" for role, name in selected.items()}
    elif len(names) > 1:
        titles = {name: name for name in names}

    def build_charts(backtest: Backtest, last_origin_only: bool = False) -> list[Chart]:
        table, results = backtest.table(run.metadata.model), []
        for name, title in titles.items():
            rows = table[table["series"] == name]
            if last_origin_only:
                rows = rows[rows["origin"] == rows["origin"].max()]
            results.append(charts.plot_forecast(rows, title))
        return results

    backtest = run.scorecard.backtest
    if backtest.rows["origin"].nunique() < min(len(backtest.steps), 10):
        return {"from the last origin": build_charts(backtest, last_origin_only=True)}
    return {f"step {step}": build_charts(step_backtest) for step, step_backtest in by_step.items()}


def _select_risk_tests(run: SavedRun) -> pd.DataFrame | None:
    """Of the main model; in a panel, the series with the lowest p-values."""
    if (tests := run.value_at_risk) is None:
        return None
    model_tests = tests[tests["model"] == run.metadata.model]
    return model_tests.nsmallest(_MAX_LISTED_SERIES, "christoffersen_p").sort_index()


def _build_timeline(folds: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each fold's parts, with their left edge and width in percent."""

    def parse_position(time: str) -> float:
        return float(time) if time.lstrip("-").isdigit() else pd.Timestamp(time).timestamp()

    parts = ("train", "validation", "test")
    bounds = np.array([[list(map(parse_position, fold[part])) for part in parts] for fold in folds])
    bounds = 100 * (bounds - bounds.min()) / np.ptp(bounds)  # [folds, parts, 2]
    return [
        fold
        | {
            "bars": [
                (part, low, high - low)
                for part, (low, high) in zip(parts, fold_bounds, strict=True)
            ]
        }
        for fold, fold_bounds in zip(folds, bounds, strict=True)
    ]
