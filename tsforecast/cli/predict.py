"""`tsforecast predict`"""

import sys
from pathlib import Path
from typing import Any

from tsforecast.cli.output import output_table, validate_output_path
from tsforecast.cli.terminal import Terminal
from tsforecast.inference.prediction import predict_past_end
from tsforecast.inference.stored_model import StoredModel


def execute(
    run: Path,
    data: Path | None,
    future: Path | None,
    output: Path | None,
    allow: list[str],
    side: list[Path],
    blend: bool,
    **sampling: Any,
) -> None:
    """Forecast past the end of the data, and write or print the forecasts.

    Args:
        run: A run directory or a checkpoint.
        data: The history to forecast from. By default the training data.
        future: The known inputs over the horizon.
        output: The file to write, if any.
        allow: Class paths outside tsforecast that the run may import.
        side: With `data`, each side table, in the config's order.
        blend: Whether to forecast with the run's blend.
        **sampling: Overrides of a diffusion model's sampling settings.
    """
    validate_output_path(output, inputs=[data, future, *side])
    terminal = Terminal(sys.stderr)
    model = StoredModel.load(run, allow).with_side_tables(side)
    forecasts = predict_past_end(model, data, future, terminal, blend, **sampling)
    terminal.log_info(f"Forecast by {forecasts['model'].iloc[0]}: {model.panel.spec.label}.")
    output_table(forecasts, output, terminal)
