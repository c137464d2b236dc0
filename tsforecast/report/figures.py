"""Figures of forecasts and of scenario paths."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from tsforecast.evaluation.metrics import interval, quantile_levels
from tsforecast.report.chart import with_breaks

_MAX_ORIGINS = 400
_MAX_DRAWN_PATHS = 12
_BLUE = "#1f6fb2"


def plot_forecasts(table: pd.DataFrame, target: str) -> Figure:
    """Plot one model's `table` of `target` forecasts: the first series' first and last step."""
    rows = table[table["series"] == table["series"].iloc[0]]
    title = f"{rows['model'].iloc[0]}: {target}"
    if table["series"].nunique() > 1:
        title += f" of {rows['series'].iloc[0]}"
    if rows["origin"].nunique() == 1:
        panels = {"all steps": rows}
    else:
        steps = sorted({1, rows["step"].max()})
        panels = {f"step {step}": rows[rows["step"] == step].tail(_MAX_ORIGINS) for step in steps}
    figure = Figure(figsize=(9, 0.9 + 2.2 * len(panels)), dpi=90)
    figure.subplots_adjust(left=0.09, right=0.98, top=0.89, bottom=0.1, hspace=0.12)
    all_axes = figure.subplots(len(panels), 1, sharex=True, squeeze=False)[:, 0]
    for axes, (label, panel) in zip(all_axes, panels.items(), strict=True):
        draw_forecast(axes, panel)
        axes.set_ylabel(label)
    all_axes[0].set_title(title, loc="left", parse_math=False)
    all_axes[0].legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=3, frameon=False)
    return figure


def draw_forecast(axes: Axes, rows: pd.DataFrame) -> None:
    """Draw the interval, mean and outcome of `rows` on `axes`."""
    rows = with_breaks(rows)
    levels = quantile_levels(rows)
    lower, upper = interval(rows)
    band = f"{levels[-1] - levels[0]:.0%} interval"
    axes.fill_between(rows["time"], lower, upper, color=_BLUE, alpha=0.2, lw=0, label=band)
    axes.plot(rows["time"], rows["mean"], color=_BLUE, lw=1.4, label="mean")
    axes.plot(rows["time"], rows["actual"], color="black", lw=0.9, label="outcome")
    _format_axes(axes, rows["time"].to_numpy())


class Fan(NamedTuple):
    """Sampled paths from one origin, with the history before it."""

    title: str
    past_times: np.ndarray
    past: np.ndarray
    times: np.ndarray
    paths: np.ndarray  # [samples, horizon]
    actual: np.ndarray | None = None


def plot_fans(fans: list[Fan], label: str) -> Figure:
    """Plot each of `fans` on separate axes, with the target's `label` in the title."""
    figure = Figure(figsize=(9, 0.6 + 2.7 * len(fans)), dpi=90)
    margin = 0.45 / figure.get_figheight()
    figure.subplots_adjust(left=0.09, right=0.98, top=1 - margin, bottom=margin, hspace=0.45)
    for axes, fan in zip(figure.subplots(len(fans), 1, squeeze=False)[:, 0], fans, strict=True):
        axes.plot(fan.past_times, fan.past, color="black", lw=0.9)
        for coverage, opacity in ((0.9, 0.15), (0.5, 0.3)):
            lower, upper = np.quantile(fan.paths, [0.5 - coverage / 2, 0.5 + coverage / 2], axis=0)
            axes.fill_between(
                fan.times, lower, upper, color=_BLUE, alpha=opacity, lw=0, label=f"{coverage:.0%}"
            )
        marker = "o" if len(fan.times) == 1 else None
        axes.plot(
            fan.times,
            fan.paths[:_MAX_DRAWN_PATHS].T,
            color=_BLUE,
            alpha=0.35,
            lw=0.5,
            marker=marker,
        )
        axes.plot(fan.times, np.median(fan.paths, axis=0), color=_BLUE, lw=1.8, label="median")
        if fan.actual is not None:
            axes.plot(fan.times, fan.actual, "k.--", lw=0.9, label="outcome")
        axes.set_title(f"{fan.title}: {label}", loc="left", fontsize=10, parse_math=False)
        _format_axes(axes, fan.times)
    figure.axes[0].legend(loc="upper left", ncols=4, frameon=False)
    return figure


def plot_trajectory(stages: list[np.ndarray]) -> Figure:
    """Plot a few paths [samples, horizon] at up to five of the denoising `stages`."""
    shown = sorted(set(np.linspace(0, len(stages) - 1, 5).round().astype(int)))
    figure = Figure(figsize=(10, 2.6), dpi=90)
    figure.subplots_adjust(left=0.05, right=0.99, top=0.87, bottom=0.18, wspace=0.08)
    for axes, stage in zip(figure.subplots(1, len(shown), sharey=True), shown, strict=True):
        steps = np.arange(1, stages[stage].shape[1] + 1)
        axes.plot(steps, stages[stage][:_MAX_DRAWN_PATHS].T, ".-", lw=0.8, ms=2)
        axes.set(title=f"guess {stage + 1} of {len(stages)}", xlabel="step")
        axes.locator_params("x", integer=True, nbins=5)
        axes.title.set_fontsize(10)
        _format_axes(axes, steps)
    return figure


def _format_axes(axes: Axes, times: np.ndarray) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    if times.dtype.kind == "M":
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
