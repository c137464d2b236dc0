"""Data loading and validation, before any job runs."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from tsforecast.backtest import messages
from tsforecast.config.components import ClassConfig, build_model
from tsforecast.config.run_config import RunConfig
from tsforecast.data.dataset import Dataset, load_dataset
from tsforecast.data.io.raw_table import RawTable
from tsforecast.data.io.reading import Source
from tsforecast.data.preprocessing.preprocessor import InputSchema, Preprocessor
from tsforecast.data.spec import DataSpec
from tsforecast.models import Forecaster
from tsforecast.observer import Observer
from tsforecast.storage.code_hash import validate_code_is_current
from tsforecast.training.trainer import build_trainer


@dataclass(frozen=True, eq=False, kw_only=True)
class BacktestPlan(Dataset):
    """A dataset, with the models that have been validated against it."""

    configs: dict[str, ClassConfig]  # the main model, then the baselines
    unfitted: dict[str, Forecaster]
    schema: InputSchema

    @cached_property
    def preprocessor(self) -> Preprocessor:
        """The preprocessor fitted on the final fold's training rows."""
        return Preprocessor.fit(self.panel, self.folds[-1].train_rows)


def plan_backtest(
    settings: RunConfig,
    observer: Observer,
    source: Source | None = None,
    on_read: Callable[[RawTable], object] = lambda raw_table: None,
) -> BacktestPlan:
    """Load the dataset, and validate the models, the trainer and the evaluation against it.

    Args:
        settings: The run's config.
        observer: Receives messages and progress events.
        source: A table or file that replaces `data.path`.
        on_read: Called with the raw table, before it is validated.
    """
    for class_path in settings.code_paths:
        validate_code_is_current(class_path)
    configs = _name_models(settings, observer)
    unfitted = {name: build_model(config) for name, config in configs.items()}
    spec = add_extra_columns(settings.data, *unfitted.values())
    dataset = load_dataset(source, spec, settings.walk_forward, observer, on_read)
    panel, folds = dataset.panel, dataset.folds
    build_trainer(settings)  # rejects a missing GPU before any file is created
    preprocessor = Preprocessor.fit(panel, folds[-1].train_rows, only_target=True)
    schema = preprocessor.layout(panel, settings.quantiles)
    settings.evaluation.check(spec.horizon, panel.target_kind)
    for model in unfitted.values():
        model.check(schema)
    messages.log_test_period(panel, folds, observer)
    messages.log_unused_inputs(unfitted, schema, observer)
    return BacktestPlan(**vars(dataset), configs=configs, unfitted=unfitted, schema=schema)


def _name_models(settings: RunConfig, observer: Observer) -> dict[str, ClassConfig]:
    """Name the main model, then the baselines. A repeated name gets a numeric suffix."""
    models: dict[str, ClassConfig] = {}
    name_counts: Counter[str] = Counter()
    for config in [settings.model, *settings.baselines]:
        name = build_model(config).name
        if any(
            ({"init_args": {}} | other) == ({"init_args": {}} | config) for other in models.values()
        ):
            observer.log_info(f"{name} is listed twice with the same settings, and runs once.")
            continue
        name_counts[name] += 1
        models[name if name_counts[name] == 1 else f"{name}_{name_counts[name]}"] = config
    return models


def add_extra_columns(spec: DataSpec, *models: Forecaster) -> DataSpec:
    """Return `spec` with the extra columns that `models` read."""
    extra = [*spec.extra, *(name for model in models for name in model.get_extra_columns())]
    return replace(spec, extra=list(dict.fromkeys(extra)))
