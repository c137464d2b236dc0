"""The `tune` section of a config: the search space and the trial budget."""

from dataclasses import dataclass, field
from typing import Any

from tsforecast.errors import UserError, format_list, format_suggestion
from tsforecast.models import DLinear, Forecaster, LightGBM, Network

DATA_KEYS = ("data.lookback", "data.batch_size", "data.run_length")

_OPTIMIZER = {
    "learning_rate": {"low": 3e-4, "high": 1e-2, "log": True},
    "weight_decay": {"low": 1e-3, "high": 1.0, "log": True},
}
# A model uses the first entry that it is an instance of, without the arguments that it lacks.
_DEFAULT_SPACES: dict[type, dict[str, Any]] = {
    DLinear: _OPTIMIZER
    | {"learning_rate": {"low": 3e-5, "high": 3e-3, "log": True}, "kernel_size": [5, 13, 25]},
    Network: _OPTIMIZER
    | {
        "d_model": [16, 32, 64],
        "dropout": {"low": 0.0, "high": 0.4},
        "layers": [1, 2],
        "encoder_layers": [1, 2],
    },
    LightGBM: {
        "learning_rate": {"low": 0.02, "high": 0.2, "log": True},
        "num_leaves": {"low": 4, "high": 64, "log": True},
        "min_windows_per_leaf": {"low": 5, "high": 200, "log": True},
        "feature_fraction": {"low": 0.2, "high": 1.0},
    },
}


@dataclass(frozen=True)
class Search:
    """What `tsforecast tune` searches. `fit` ignores it.

    Args:
        space: For arguments of the model, data.lookback or data.batch_size, a list of choices or
            a range such as {low: 0.001, high: 0.1, log: true}. Each model has a default space.
        trials: How many settings to try, including those of the config.
        folds: The walk-forward folds, all before the test period, that score a trial.
        seeds: How many of the config's seeds a trial is trained with.
        round_size: The number of trials that are sampled together, and so can run in parallel.
    """

    space: dict[str, Any] = field(default_factory=dict)
    trials: int = 32
    folds: int = 3
    seeds: int = 1
    round_size: int = 8

    def __post_init__(self) -> None:
        for key, minimum in (("trials", 2), ("folds", 1), ("seeds", 1), ("round_size", 1)):
            if getattr(self, key) < minimum:
                raise UserError(f"tune.{key} is {getattr(self, key)}. Choose {minimum} or more.")

    def resolve_space(self, model: Forecaster, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the validated space, keyed by argument name or by one of `DATA_KEYS`.

        Args:
            model: Selects the default space.
            arguments: The model's `init_args`.
        """
        space = {key.removeprefix("model.init_args."): entry for key, entry in self.space.items()}
        if not space:
            default = next((v for k, v in _DEFAULT_SPACES.items() if isinstance(model, k)), {})
            space = {key: entry for key, entry in default.items() if key in arguments}
        valid_keys = [*arguments, *DATA_KEYS]
        if not space:
            raise UserError(
                f"{model.name} has no default search space. Give tune.space some of: "
                f"{format_list(valid_keys, 20)}."
            )
        for key, values in space.items():
            if key not in valid_keys:
                raise UserError(
                    f"tune.space names '{key}'.{format_suggestion(key, valid_keys)} "
                    f"For {model.name} it can search {format_list(valid_keys, 20)}."
                )
            if not (_is_range(values) or (isinstance(values, list) and values)):
                raise UserError(
                    f"tune.space gives {values} for {key}. Give a list of choices, or a range "
                    "such as {low: 0.001, high: 0.1, log: true}, above 0 if it is logarithmic."
                )
            if isinstance(values, dict) and isinstance(arguments.get(key), float):
                # Otherwise {low: 0, high: 1} would be sampled as integers.
                space[key] = values | {bound: float(values[bound]) for bound in ("low", "high")}
        return space


def _is_range(values: object) -> bool:
    if not isinstance(values, dict) or values.keys() - {"log"} != {"low", "high"}:
        return False
    low, high = values["low"], values["high"]
    if not all(type(bound) in (int, float) for bound in (low, high)):
        return False
    return low < high and (low > 0 or not values.get("log"))
