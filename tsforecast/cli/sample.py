"""`tsforecast sample`"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tsforecast.cli.output import log_file_write, validate_output_path
from tsforecast.cli.terminal import Terminal
from tsforecast.inference.scenarios import Scenarios, build_fan
from tsforecast.inference.stored_model import StoredModel
from tsforecast.report.figures import plot_fans
from tsforecast.utils.files import atomic_write, write_table

_MAX_CHART_SERIES = 4
_MAX_CHART_PARTS = 4  # per series; thousands of paths


def execute(
    run: Path,
    data: Path | None,
    future: Path | None,
    output: Path,
    allow: list[str],
    side: list[Path],
    samples: int,
    seed: int,
    **sampling: Any,
) -> None:
    """Sample scenario paths from a diffusion model, and write them with a fan chart.

    Args:
        run: A run directory or a checkpoint.
        data: The history to forecast from. By default the training data.
        future: The known inputs over the horizon.
        output: The table to write. The chart gets the same name with `.png`.
        allow: Class paths outside tsforecast that the run may import.
        side: With `data`, each side table, in the config's order.
        samples: The number of paths per series.
        seed: The random seed.
        **sampling: Overrides of a diffusion model's sampling settings.
    """
    validate_output_path(output, inputs=[data, future, *side])
    terminal = Terminal(sys.stderr)
    scenarios = Scenarios(
        StoredModel.load(run, allow).with_side_tables(side), data, future, terminal, **sampling
    )
    panel, origins = scenarios.data.panel, scenarios.origins[:_MAX_CHART_SERIES]
    chart_paths: dict[str, list[np.ndarray]] = {name: [] for name in panel.series[origins]}

    def generate_parts() -> Iterator[pd.DataFrame]:
        for part in scenarios.draw(samples, seed):
            series_paths = chart_paths.get(part["series"].iloc[0])
            if series_paths is not None and len(series_paths) < _MAX_CHART_PARTS:
                series_paths.append(part["value"].to_numpy().reshape(-1, panel.spec.horizon))
            yield part

    with log_file_write(output, terminal):
        write_table(output, generate_parts())
    fans = [
        build_fan(panel, origin, np.concatenate(chart_paths[panel.series[origin]]))
        for origin in origins
    ]
    chart = output.with_suffix(".png")
    with log_file_write(chart, terminal), atomic_write(chart) as stream:
        plot_fans(fans, panel.spec.target).savefig(stream, format="png", dpi=130)
    if len(origins) < len(scenarios.origins):
        terminal.log_info(
            f"The chart shows the first {len(origins)} of {len(scenarios.origins):,} series."
        )
