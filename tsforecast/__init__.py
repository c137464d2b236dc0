"""Walk-forward forecasting with a verdict against strong baselines."""

import os
from typing import TYPE_CHECKING, Any

from tsforecast.errors import UserError
from tsforecast.version import VERSION

if TYPE_CHECKING:
    from tsforecast.api import (
        check,
        compare,
        explain,
        fit,
        load,
        predict,
        sample,
        tune,
        write_report,
    )
    from tsforecast.data.datamodule import ForecastDataModule

# From torch 2.14, some products of the TFT's backward pass go to a Triton kernel on CUDA, which
# fails without gcc and Python.h. torch reads this variable when it is imported.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")

__version__ = VERSION
__all__ = [
    "ForecastDataModule",
    "UserError",
    "check",
    "compare",
    "explain",
    "fit",
    "load",
    "predict",
    "sample",
    "tune",
    "write_report",
]


def __getattr__(name: str) -> Any:
    # On first use, because importing torch takes seconds and `tsforecast --help` must not wait.
    if name == "ForecastDataModule":
        from tsforecast.data.datamodule import ForecastDataModule

        return ForecastDataModule
    if name in __all__:
        from tsforecast import api

        return getattr(api, name)
    raise AttributeError(f"module 'tsforecast' has no attribute '{name}'")
