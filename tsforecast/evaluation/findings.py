"""Text descriptions of one model's diagnostics."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tsforecast.evaluation.diagnostics import compute_spread, find_breaks, is_collapsed
from tsforecast.evaluation.model_comparison import SIGNIFICANCE
from tsforecast.evaluation.scores import Scorecard
from tsforecast.evaluation.significance import apply_holm_correction, is_testable
from tsforecast.evaluation.verdict import format_steps

_FLAT_SPREAD_RATIO = 0.15  # of the outcome's spread
_TRAILING_MOVE_RATIO = 0.25  # of the outcome's move from the last value
_MIN_SLOPE_COST = 0.005  # a share of the outcome's variance that a wrong slope adds to the error


class Finding(NamedTuple):
    """One diagnostic message, with the topic that it is listed under."""

    topic: str
    text: str
    is_warning: bool = False


def read_diagnostics(scorecard: Scorecard, model: str) -> list[Finding]:
    """Describe the slope, spread, lag and stability of the forecasts of `model` in `scorecard`."""
    model_scores = scorecard.scores[scorecard.scores["model"] == model].set_index("step")
    return [
        *_describe_reaction(model_scores, model),
        *_describe_spread(scorecard, model_scores, model),
        *_describe_trailing(model_scores, model),
        *_describe_breaks(scorecard, model),
    ]


def _format_range(values: pd.Series, format_spec: str = ".2f") -> str:
    low, high = format(values.min(), format_spec), format(values.max(), format_spec)
    return low if low == high else f"{low} to {high}"


def _describe_reaction(model_scores: pd.DataFrame, model: str) -> list[Finding]:
    model_scores = model_scores.dropna(subset="mz_p")
    slope = model_scores["mz_slope"]
    cost = ((slope - 1) * model_scores["spread_ratio"]) ** 2
    is_miscalibrated = (apply_holm_correction(model_scores["mz_p"].to_numpy()) < SIGNIFICANCE) & (
        cost > _MIN_SLOPE_COST
    )
    findings = [
        Finding(
            "Reaction",
            f"{model} {fault} at {format_steps(slope.index[is_affected])}: when its forecast moves "
            f"by 1, the outcome moves by {_format_range(slope[is_affected])}.",
            is_warning=True,
        )
        for fault, is_affected in (
            ("over-reacts", is_miscalibrated & (slope < 1)),
            ("under-reacts", is_miscalibrated & (slope > 1)),
        )
        if is_affected.any()
    ]
    if findings or model_scores.empty or model_scores["spread_ratio"].max() < _FLAT_SPREAD_RATIO:
        return findings
    text = (
        f"No clear over- or under-reaction: when the forecast moves by 1, the outcome moves by "
        f"{_format_range(slope)} (standard error {_format_range(model_scores['mz_slope_error'])})."
    )
    return [Finding("Reaction", text)]


def _describe_spread(scorecard: Scorecard, model_scores: pd.DataFrame, model: str) -> list[Finding]:
    backtest = scorecard.backtest
    model_scores = model_scores.dropna(subset="spread_ratio")
    if model_scores.empty:
        return []
    best_correlation = scorecard.scores.groupby("step")["correlation"].max()
    if "last" in backtest.rows:
        best_correlation = np.fmax(
            best_correlation, compute_spread(backtest, backtest.rows["last"])["correlation"]
        )
    ratio = model_scores["spread_ratio"]
    collapsed = [
        step
        for step in model_scores.index
        if is_collapsed(
            ratio[step],
            best_correlation[step],
            len(backtest.get_origins(step)) / backtest.reach(step),
        )
    ]
    if collapsed:
        text = (
            f"{model} has collapsed toward the mean at {format_steps(collapsed)}: it varies "
            f"{_format_range(ratio[collapsed], '.0%')} as much as the outcome, though a "
            f"correlation of {_format_range(best_correlation[collapsed])} is within reach."
        )
        return [Finding("Spread", text, is_warning=True)]
    text = f"The forecast varies {_format_range(ratio, '.0%')} as much as the outcome. "
    if ratio.max() < _FLAT_SPREAD_RATIO:
        text += "It is nearly flat, and rightly so: no model here finds a clear signal."
    else:
        text += (
            "That is no collapse: a good forecast shrinks until this share equals its correlation "
            f"with the outcome, here {_format_range(model_scores['correlation'])}."
        )
    return [Finding("Spread", text)]


def _describe_trailing(model_scores: pd.DataFrame, model: str) -> list[Finding]:
    if "move_from_last" not in model_scores or model_scores["move_from_last"].isna().all():
        return []
    moves = model_scores["move_from_last"]
    trailing = moves[moves < _TRAILING_MOVE_RATIO]
    if trailing.empty:
        text = (
            "It does more than repeat the last value: it leaves that by "
            f"{_format_range(moves, '.0%')} as much as the outcome does."
        )
        return [Finding("Trailing", text)]
    text = (
        f"{model} only trails the last value at {format_steps(trailing.index)}: it leaves that by "
        f"{_format_range(trailing, '.0%')} as much as the outcome does. Its curve fits by lagging."
    )
    return [Finding("Trailing", text, is_warning=True)]


def _describe_breaks(scorecard: Scorecard, model: str) -> list[Finding]:
    step = scorecard.backtest.steps[0]
    backtest = scorecard.backtest.at_steps([step])
    if not is_testable(len(backtest.get_origins(step)), backtest.reach(step)):
        return []
    findings = [
        Finding(
            "Stability",
            f"The {detected_break.measure} of {model} at step {step} shifts from "
            f"{detected_break.before:.3g} to {detected_break.after:.3g} around "
            f"{format_origin(detected_break.time)}.",
            is_warning=True,
        )
        for detected_break in find_breaks(backtest, model)
    ]
    no_break_text = f"No break was found in the mean or the size of the errors at step {step}."
    return findings or [Finding("Stability", no_break_text)]


def format_origin(time: object) -> str:
    """Format `time` as text, omitting a time of day of midnight."""
    is_date = isinstance(time, np.datetime64 | pd.Timestamp)
    return str(pd.Timestamp(time)).removesuffix(" 00:00:00") if is_date else str(time)
