"""A stored model that is loaded once, and forecasts from tables."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from tsforecast.data.io.frames import TableLike, convert_to_path, convert_to_source
from tsforecast.data.io.raw_table import get_value_column
from tsforecast.data.io.reading import Source
from tsforecast.inference.prediction import predict_past_end
from tsforecast.inference.scenarios import Scenarios
from tsforecast.inference.stored_model import StoredModel
from tsforecast.observer import Observer


class Predictor:
    """What `tsforecast.load` returns. No call changes it.

    Args:
        model: The weights, scalers and last training rows.
    """

    def __init__(self, model: StoredModel) -> None:
        self._model = model

    def __repr__(self) -> str:
        panel = self._model.panel
        return (
            f"Predictor(model={self._model.name!r}, target={panel.spec.target!r}, "
            f"horizon={panel.spec.horizon}, series={len(panel.last_rows)})"
        )

    def predict(
        self,
        data: TableLike | None = None,
        future: TableLike | None = None,
        side: Sequence[TableLike] = (),
        blend: bool = False,
        **sampling: Any,
    ) -> pd.DataFrame:
        """Forecast past the end of the data. The result's `plot()` draws the forecast.

        Args:
            data: The history to forecast from. By default the last training rows.
            future: The known inputs over the horizon.
            side: With `data`, each side table, in the config's order.
            blend: Forecast with the run's blend, in place of its main model.
            **sampling: For a diffusion model: `sampler`, `steps` and `samples`.
        """
        model, history, known = self._convert_tables(data, future, side)
        return predict_past_end(model, history, known, Observer(), blend, **sampling)

    def sample(
        self,
        data: TableLike | None = None,
        future: TableLike | None = None,
        side: Sequence[TableLike] = (),
        samples: int = 100,
        seed: int = 0,
        **sampling: Any,
    ) -> pd.DataFrame:
        """Draw scenario paths from a diffusion model.

        Args:
            data: See `predict`.
            future: See `predict`.
            side: See `predict`.
            samples: The number of paths per series.
            seed: Another seed gives other paths.
            **sampling: `sampler` and `steps`.
        """
        scenarios = Scenarios(*self._convert_tables(data, future, side), Observer(), **sampling)
        return pd.concat(scenarios.draw(samples, seed), ignore_index=True)

    def _convert_tables(
        self, data: TableLike | None, future: TableLike | None, side: Sequence[TableLike]
    ) -> tuple[StoredModel, Source | None, Source | None]:
        paths = [convert_to_path(table, f"side[{index}]") for index, table in enumerate(side)]
        model = self._model.with_side_tables(paths)
        spec = model.panel.spec
        known = [name for name in spec.known if name in model.is_categorical_by_column]
        only_column = known[0] if len(known) == 1 else None
        return (
            model,
            None if data is None else convert_to_source(data, "data", get_value_column(spec)),
            None if future is None else convert_to_source(future, "future", only_column),
        )
