"""`plot()` on the tables that the Python functions return."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tsforecast.evaluation.metrics import format_quantile_column, quantile_levels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PLOTTED_SERIES = 4


class _ForecastPlotAccessor(pd.plotting.PlotAccessor):
    """Draws the forecast when called without arguments, and is pandas' accessor otherwise."""

    def __init__(self, table: pd.DataFrame, draw: Callable[[pd.DataFrame], "Figure"]) -> None:
        super().__init__(table)
        self._table, self._draw = table, draw

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*args, **kwargs) if args or kwargs else self._draw(self._table)


def attach_plot(table: pd.DataFrame, draw: Callable[[pd.DataFrame], "Figure"]) -> pd.DataFrame:
    """Make `table.plot()` call `draw`. The table stays a plain DataFrame."""
    vars(table)["plot"] = _ForecastPlotAccessor(table, draw)
    return table


def plot_forecast(table: pd.DataFrame, history: pd.DataFrame | None, label: str) -> "Figure":
    """Draw the forecasts of the first few series, each from one origin.

    Args:
        table: The rows that `predict` returns.
        history: `series`, `time` and `actual` up to the origin, or None.
        label: What the rows forecast.
    """
    from matplotlib import pyplot  # selects a backend, which a command must not do

    names = table["series"].unique()[:MAX_PLOTTED_SERIES]
    size = 9, 0.5 + 2.5 * len(names)
    figure, grid = pyplot.subplots(len(names), squeeze=False, figsize=size, layout="constrained")
    levels = quantile_levels(table)
    for axes, name in zip(grid[:, 0], names, strict=True):
        rows = table[table["series"] == name]
        if history is not None:
            past = history[history["series"] == name]
            axes.plot(past["time"], past["actual"], color="0.25", linewidth=1, label="history")
        lower, upper = (rows[format_quantile_column(level)] for level in (levels[0], levels[-1]))
        axes.fill_between(
            rows["time"], lower, upper, alpha=0.25, label=f"{np.ptp(levels):.0%} interval"
        )
        axes.plot(rows["time"], rows["mean"], marker=".", label=rows["model"].iloc[0])
        axes.set_title(
            label if name == "series" else f"{name}: {label}", loc="left", parse_math=False
        )
        axes.spines[["top", "right"]].set_visible(False)
    grid[0, 0].legend(frameon=False)
    return figure
