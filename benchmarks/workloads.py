"""The synthetic tables and the sizes on which every library is timed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

HEADS, DROPOUT = 4, 0.1
ORIGINS = 2000  # consecutive ones, forecast in one call
QUANTILES = [0.1, 0.5, 0.9]


@dataclass(frozen=True)
class Workload:
    series: int
    rows: int
    observed: list[str]  # besides the target, y
    known: list[str]
    lookback: int
    horizon: int
    width: int = 64
    batch: int = 64

    def make_table(self) -> pd.DataFrame:
        index = pd.MultiIndex.from_product(
            [[f"s{number}" for number in range(self.series)], range(self.rows)], names=["id", "t"]
        )
        columns = ["y", *self.observed, *self.known]
        noise = np.random.default_rng(1).normal(size=(len(index), len(columns)))
        return pd.DataFrame(noise.astype("float32"), index, columns).reset_index()


def _make_names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{number}" for number in range(count)]


WORKLOADS = {
    "btc": Workload(1, 3650, _make_names("observed", 17), _make_names("known", 2), 60, 10),
    "panel": Workload(100, 5000, [], _make_names("known", 3), 168, 24),
    # The sizes of NVIDIA's TFT benchmark.
    "gpu": Workload(100, 5000, [], _make_names("known", 3), 168, 24, width=128, batch=1024),
}
