"""The commands as Python functions, with DataFrames in and out."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tsforecast.backtest.preparation import plan_backtest
from tsforecast.backtest.runner import Result, run_backtest
from tsforecast.config.python_objects import Config, parse_python_configs
from tsforecast.data.io.frames import TableLike, convert_to_source
from tsforecast.evaluation.explanation import Explanation
from tsforecast.evaluation.metrics import LossName
from tsforecast.evaluation.saved_run import SavedRun
from tsforecast.inference.predictor import Predictor
from tsforecast.inference.stored_model import StoredModel
from tsforecast.interpretation import explaining
from tsforecast.interpretation.fold_models import FoldModels
from tsforecast.observer import Observer
from tsforecast.report import comparison, page
from tsforecast.tuning.search import Tuned, run_search


def fit(*configs: Config, data: TableLike | None = None) -> Result:
    """Run or resume a backtest, as `tsforecast fit` does.

    Args:
        configs: YAML files or dictionaries. A later one overrides an earlier one.
        data: A file, or a pandas, polars or Arrow table, instead of `data.path`.
    """
    settings, source = parse_python_configs(configs, data)
    return run_backtest(settings, Observer(), source)


def check(*configs: Config, data: TableLike | None = None) -> pd.DataFrame:
    """Validate everything that `fit` validates, without training.

    Args:
        *configs: See `fit`.
        data: See `fit`.

    Returns:
        The table as read, with the derived target, features and side columns.
    """
    tables, (settings, source) = [], parse_python_configs(configs, data)
    plan = plan_backtest(settings, Observer(), source, lambda raw: tables.append(raw.as_frame()))
    return plan.join_derived_columns(tables[0])


def load(run: Result | str | Path, allow: Collection[str] = ()) -> Predictor:
    """Load a model once, for any number of forecasts.

    Args:
        run: What `fit` returned, a run directory, its model.ckpt, or a network's checkpoint.
        allow: Class paths outside tsforecast that the checkpoint may import.
    """
    return Predictor(StoredModel.load(_get_path(run), _get_allowed(run, allow)))


def tune(
    *configs: Config, data: TableLike | None = None, output: str | Path | None = None
) -> Tuned:
    """Search hyperparameters and write a config, as `tsforecast tune` does.

    Args:
        *configs: See `fit`.
        data: See `fit`.
        output: The config file to write. By default one in the search's directory.
    """
    path = None if output is None else Path(output)
    settings, source = parse_python_configs(configs, data)
    return run_search(settings, Observer(), source, path)


def predict(
    run: Result | str | Path,
    data: TableLike | None = None,
    future: TableLike | None = None,
    allow: Collection[str] = (),
    side: Sequence[TableLike] = (),
    blend: bool = False,
    **sampling: Any,
) -> pd.DataFrame:
    """Forecast past the end of the data, as `tsforecast predict` does.

    Args:
        run: What `fit` returned, a run directory, or its model.ckpt.
        data: The history to forecast from. By default the rows that the model was trained on.
        future: The known inputs over the horizon.
        allow: Class paths outside tsforecast that the checkpoint may import.
        side: With `data`, each side table, in the config's order.
        blend: Forecast with the run's blend, instead of its main model.
        sampling: For a diffusion model: `sampler`, `steps` and `samples`.
    """
    return load(run, allow).predict(data, future, side, blend, **sampling)


def sample(
    run: Result | str | Path,
    data: TableLike | None = None,
    future: TableLike | None = None,
    allow: Collection[str] = (),
    side: Sequence[TableLike] = (),
    samples: int = 100,
    seed: int = 0,
    **sampling: Any,
) -> pd.DataFrame:
    """Sample scenario paths from a diffusion model, as `tsforecast sample` does.

    Args:
        run: See `predict`.
        data: The history to forecast from. By default the training data.
        future: The known inputs over the horizon.
        allow: Class paths outside tsforecast that the run may import.
        side: With `data`, each side table, in the config's order.
        samples: The number of paths per series.
        seed: The random seed.
        **sampling: `sampler` and `steps`.
    """
    return load(run, allow).sample(data, future, side, samples, seed, **sampling)


def compare(
    *sources: Result | TableLike, loss: LossName | None = None, steps: list[int] | None = None
) -> pd.DataFrame:
    """Rank runs and forecast tables on their common origins, as `tsforecast compare` does.

    Args:
        sources: What `fit` returned, run directories, and forecast tables as DataFrames or files.
        loss: The loss to rank by. By default the runs' loss if they agree, or else squared error.
        steps: The steps to score and test. By default all that they have in common.
    """
    converted = (s if isinstance(s, Result) else convert_to_source(s, "sources") for s in sources)
    paths_and_tables = [
        source if isinstance(source, pd.DataFrame) else _get_path(source) for source in converted
    ]
    return comparison.compare(paths_and_tables, Observer().log_warning, loss, steps)


def explain(
    run: Result | str | Path, allow: Collection[str] = (), origins: int | None = None
) -> Explanation:
    """Compute input importance on the test set, as `tsforecast explain` does. Writes nothing.

    Args:
        run: What `fit` returned, or a run directory.
        allow: Class paths outside tsforecast that the run may import.
        origins: The maximum number of test origins to permute inputs on. By default 5,000.
    """
    return explaining.explain(FoldModels.load(_get_path(run), _get_allowed(run, allow)), origins)


def write_report(run: Result | str | Path) -> Path:
    """Rewrite the report.html of `run`, as `tsforecast report` does, and return its path."""
    return page.write_report(SavedRun.load(_get_path(run)))


def _get_path(run: Result | str | Path) -> Path:
    return run.path if isinstance(run, Result) else Path(run)


def _get_allowed(run: Result | str | Path, allow: Collection[str]) -> list[str]:
    """Extend `allow` by a Result's code paths, which the caller has already executed."""
    return [*allow, *(run.code_paths if isinstance(run, Result) else [])]
