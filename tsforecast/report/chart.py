"""The geometry of a small SVG chart, which renders about 100 times faster than Matplotlib."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from matplotlib import dates, ticker

_MAX_POINTS, _MAX_DOTS = 800, 30  # in a line
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 22, 10, 24
_UNITS = ((1e9, "B"), (1e6, "M"), (1e3, "k"))
_DATE_FORMATS = ((360, "%Y"), (28, "%b %Y"), (1, "%d %b %Y"), (0, "%d %b %H:%M"))  # by days apart

Shape = Literal["line", "band", "guide"]


class Mark(NamedTuple):
    """One line or band of a chart, in data coordinates."""

    shape: Shape  # a guide is a dashed line
    x: np.ndarray
    y: np.ndarray  # [points]; for a band [2, points]
    label: str
    color: str  # a class of the style sheet

    @property
    def has_dots(self) -> bool:
        """Whether the line has few enough points to mark each."""
        return self.shape == "line" and len(self.x) <= _MAX_DOTS


@dataclass
class Chart:
    """A chart's marks and labels."""

    title: str
    caption: str = ""
    x_label: str = ""
    is_percent: bool = False
    level: float | None = None  # the y value of a horizontal reference line
    marks: list[Mark] = field(default_factory=list)
    has_dates: bool = False
    has_integer_x: bool = False

    def add(self, shape: Shape, x: Any, y: Any, label: str = "", color: str = "c0") -> Self:
        """Add a mark, unless all its values are NaN, and return the chart.

        Args:
            shape: The kind of mark.
            x: Numbers or dates, [points]. Subsampled if there are too many.
            y: [points], or [2, points] for a band.
            label: The legend's text.
            color: A CSS class of the style sheet.
        """
        x, y = np.asarray(x), np.asarray(y, float)
        self.has_dates, self.has_integer_x = x.dtype.kind == "M", x.dtype.kind == "i"
        x = dates.date2num(x) if self.has_dates else x.astype(float)
        kept = np.linspace(0, len(x) - 1, min(len(x), _MAX_POINTS)).astype(int)
        y = np.where(np.isfinite(y), y, np.nan)[..., kept]
        if not np.isnan(y).all():
            self.marks.append(Mark(shape, x[kept], y, label, color))
        return self

    def draw(self, is_wide: bool = False) -> dict[str, Any]:
        """Compute the pixel coordinates for the template, at the full page width if `is_wide`."""
        width, height = (1040, 260) if is_wide else (500, 250)
        right, bottom = width - _RIGHT, height - _BOTTOM - 16 * bool(self.x_label)
        x_limits = _compute_limits([mark.x for mark in self.marks], margin=0.01)
        levels = [] if self.level is None else [np.array([self.level])]
        y_limits = _compute_limits([mark.y for mark in self.marks] + levels, margin=0.06)

        def scale_x(x: Any) -> np.ndarray:
            return np.interp(x, x_limits, (_LEFT, right)).round(1)

        def scale_y(y: Any) -> np.ndarray:
            return np.interp(y, y_limits, (bottom, _TOP)).round(1)

        # Bands lie under the lines, and the main model's line on top.
        marks = [
            {
                "mark": mark,
                "path": _build_path(scale_x(mark.x), scale_y(mark.y)),
                "dots": _list_points(scale_x(mark.x), scale_y(mark.y)) if mark.has_dots else [],
            }
            for mark in sorted(
                self.marks, key=lambda mark: (mark.shape != "band", mark.color == "c0")
            )
        ]
        x_ticks = (
            _compute_date_ticks(x_limits, width)
            if self.has_dates
            else _compute_ticks(x_limits, self.has_integer_x)
        )
        y_ticks = _compute_ticks(y_limits, is_percent=self.is_percent)
        return {
            "width": width,
            "height": height,
            "left": _LEFT,
            "right": right,
            "top": _TOP,
            "bottom": bottom,
            "marks": marks,
            "level": None if self.level is None else scale_y(self.level),
            "x_ticks": [(scale_x(value), text) for value, text in x_ticks],
            "y_ticks": [(scale_y(value), text) for value, text in y_ticks],
        }


def with_breaks(rows: pd.DataFrame) -> pd.DataFrame:
    """Insert an empty row into `rows` at each long gap in `time`, so that no line crosses it."""
    gaps = rows["time"].diff()
    breaks = rows.loc[gaps > 6 * gaps.median(), ["time"]]
    return pd.concat([breaks, rows]).sort_values("time", kind="stable")


def _compute_limits(arrays: list[np.ndarray], margin: float) -> tuple[float, float]:
    low, high = min(map(np.nanmin, arrays)), max(map(np.nanmax, arrays))
    if high - low <= 1e-9 * abs(high):
        return low - (abs(low) / 100 or 1), high + (abs(low) / 100 or 1)
    return low - margin * (high - low), high + margin * (high - low)


def _compute_ticks(
    limits: tuple[float, float], is_integer: bool = False, is_percent: bool = False
) -> list[tuple[float, str]]:
    locator = ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=is_integer, min_n_ticks=1)
    values = np.asarray(locator.tick_values(*limits))
    values[np.abs(values) < 1e-9 * np.ptp(limits)] = 0
    values = values[(limits[0] <= values) & (values <= limits[1])]
    size = max(map(abs, limits))
    unit, suffix = next((pair for pair in _UNITS if size >= 10 * pair[0]), (1.0, ""))
    if is_percent:
        unit, suffix = 0.01, "%"
    return [(value, f"{value / unit:,.5g}{suffix}" if value else "0") for value in values]


def _compute_date_ticks(limits: tuple[float, float], width: int) -> list[tuple[float, str]]:
    locator = dates.AutoDateLocator(minticks=3, maxticks=12)
    values = np.asarray(locator.tick_values(*dates.num2date(limits)))
    spacing = np.diff(values).max(initial=0)
    date_format = next(date_format for days, date_format in _DATE_FORMATS if spacing >= days)
    values = values[(limits[0] <= values) & (values <= limits[1])]
    stride = max(1, -(-len(values) // (width // 95)))
    return [(value, dates.num2date(value).strftime(date_format)) for value in values[::stride]]


def _list_points(x: np.ndarray, y: np.ndarray) -> list[tuple[float, float]]:
    return [(a, b) for a, b in zip(x.tolist(), y.tolist(), strict=True) if not np.isnan(b)]


def _build_path(x: np.ndarray, y: np.ndarray) -> str:
    """Build an SVG path with one subpath per run of values, so that no line crosses a NaN."""
    subpaths = []
    for run in np.split(np.arange(len(x)), np.flatnonzero(np.isnan(np.atleast_2d(y)).any(axis=0))):
        if y.ndim == 1:
            points = _list_points(x[run], y[run])
        else:
            points = _list_points(x[run], y[0, run]) + _list_points(x[run], y[1, run])[::-1]
        if points:
            subpaths.append("M" + " ".join(f"{a:g},{b:g}" for a, b in points))
    return "".join(subpaths)
