"""A parsed config, as immutable typed values."""

import os
import sys
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import yaml
from lightning.pytorch import Callback

from tsforecast.config.components import ClassConfig, find_class_paths
from tsforecast.config.search_space import Search
from tsforecast.data.folds import WalkForward
from tsforecast.data.io.frames import InMemoryPath
from tsforecast.data.spec import DataSpec
from tsforecast.errors import UserError
from tsforecast.evaluation.scores import Evaluation

_WORKERS_VARIABLE = "TSFORECAST_WORKERS"
_PRECISIONS = {
    "None": "32-true",
    "32": "32-true",
    "32-true": "32-true",
    "bf16": "bf16-mixed",
    "bf16-mixed": "bf16-mixed",
    "16": "16-mixed",
    "16-mixed": "16-mixed",
}
_NOT_CONFIG_KEYS = ("trainer_defaults", "config_files", "callbacks")


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """One field per top-level config key, which `tsforecast fit --help` describes.

    Attributes:
        trainer: Every argument of Lightning's Trainer.
        trainer_defaults: The values that `trainer` has without a config.
        config_files: The files that were parsed.
        callbacks: Instances that Python passed, which each job copies.
    """

    model: ClassConfig
    baselines: list[ClassConfig]
    seeds: list[int]
    quantiles: list[float]
    data: DataSpec
    walk_forward: WalkForward
    evaluation: Evaluation
    trainer: dict[str, Any]
    optimizer: ClassConfig | None
    lr_scheduler: ClassConfig | None
    run_dir: str | None
    fresh: bool
    ckpt_path: str | None
    workers: int | None
    threads: int | None
    ray_address: str | None
    gpu_memory: float | None
    compile: bool
    cuda_graphs: bool
    checkpoint_seconds: float
    tune: Search
    trainer_defaults: dict[str, Any]
    config_files: list[Path]
    callbacks: list[Callback] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.seeds or len(set(self.seeds)) < len(self.seeds) or min(self.seeds) < 0:
            raise UserError(f"seeds is {self.seeds}. List distinct non-negative integers.")
        for key, number in (("workers", self.worker_count), ("threads", self.threads)):
            if number is not None and number < 1:
                raise UserError(f"{key} is {number}. Choose 1 or more.")
        if self.gpu_memory is not None and not 0 < self.gpu_memory <= 1:
            raise UserError(f"gpu_memory is {self.gpu_memory}. Choose a fraction in (0, 1].")
        if self.checkpoint_seconds < 0:
            raise UserError(f"checkpoint_seconds is {self.checkpoint_seconds}. Choose 0 or more.")

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Include the definitions from `__main__`, which another process cannot import."""
        paths = [*self.code_paths, *find_class_paths([self.trainer, *self.optimization.values()])]
        names = [path.split(".")[1] for path in paths if path.startswith("__main__.")]
        return {name: getattr(sys.modules["__main__"], name) for name in names}, vars(self)

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        vars(sys.modules["__main__"]).update(state[0])
        vars(self).update(state[1])

    @property
    def code_paths(self) -> list[str]:
        """The import paths of the models and features, built-in ones included."""
        return [*find_class_paths([self.model, self.baselines]), *self.data.features.values()]

    @property
    def optimization(self) -> dict[str, ClassConfig | None]:
        """The arguments of `Network.set_optimization`."""
        return {"optimizer": self.optimizer, "lr_scheduler": self.lr_scheduler}

    @property
    def precision(self) -> str:
        """`trainer.precision` in its canonical spelling."""
        precision = self.trainer["precision"]
        if str(precision) not in _PRECISIONS:
            raise UserError(
                f"trainer.precision is {precision}. Choose 32-true, bf16-mixed or 16-mixed."
            )
        return _PRECISIONS[str(precision)]

    @property
    def worker_count(self) -> int | None:
        """`workers`, or else the value of TSFORECAST_WORKERS."""
        if self.workers is not None:
            return self.workers
        text = os.environ.get(_WORKERS_VARIABLE, "")
        if text and not (text.isdecimal() and int(text) >= 1):
            raise UserError(f"{_WORKERS_VARIABLE} is {text}. Choose 1 or more.")
        return int(text) if text else None

    @property
    def trainer_overrides(self) -> dict[str, Any]:
        """The trainer values that differ from the defaults, which Lightning's releases add to."""
        return {k: v for k, v in self.trainer.items() if v != self.trainer_defaults.get(k)}

    def override_trainer(self, **arguments: Any) -> Self:
        """Return a copy with these Trainer `arguments`."""
        return replace(self, trainer=self.trainer | arguments)

    def to_dict(self) -> dict[str, Any]:
        """Return the config's keys with plain values. In-memory tables have no path."""
        paths = [None if isinstance(t.path, InMemoryPath) else t.path for t in self.data.side]
        sections = {
            "data": asdict(self.data.replace_paths(self.data.path, paths)),
            "walk_forward": asdict(self.walk_forward),
            "evaluation": asdict(self.evaluation),
            "tune": asdict(self.tune),
        }
        return {k: v for k, v in vars(self).items() if k not in _NOT_CONFIG_KEYS} | sections

    def to_yaml(self) -> str:
        """Return the text of a run's `config.yaml`, which names no run directory."""
        values = {k: v for k, v in self.to_dict().items() if k not in ("fresh", "ckpt_path")}
        return yaml.safe_dump(values | {"run_dir": None}, sort_keys=False, allow_unicode=True)
