"""How often the verdict calls a win where no model is better, and how often it finds a real one.

    python benchmarks/false_wins.py [--runs 1000]

Each run scores 10 steps of overlapping mean labels, for three series that move together.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import signal

from tsforecast.evaluation.backtest import Backtest
from tsforecast.evaluation.model_comparison import BEATS, SIGNIFICANCE, ModelComparison
from tsforecast.evaluation.significance import apply_holm_correction, run_diebold_mariano_test

HORIZON, SERIES = 10, 3
_SERIES_CORRELATION = 0.8  # the correlation between series
_WARM_UP = 300


@dataclass(frozen=True)
class Scenario:
    """Outcomes are noise, and each forecast is other noise, so that the smaller one is better.

    Attributes:
        persistence: The forecasts' autocorrelation from one origin to the next.
        is_heavy_tailed: Outcomes have Student's t tails with 4 degrees, and stochastic volatility.
        gain: The fraction by which the model's expected squared error is below the baselines'.
        shift: If set, the model is the first baseline, but for this shift in its last quarter.
    """

    origins: int = 1451
    baselines: int = 1
    persistence: float = 0.0
    is_heavy_tailed: bool = False
    gain: float = 0.0
    shift: float | None = None

    def simulate_backtest(self, generator: np.random.Generator) -> Backtest:
        def draw_noise(persistence: float, rows: int, draw=generator.standard_normal) -> np.ndarray:
            shocks = draw(size=(1 + SERIES, rows + _WARM_UP))
            shocks = (
                np.sqrt(_SERIES_CORRELATION) * shocks[0]
                + np.sqrt(1 - _SERIES_CORRELATION) * shocks[1:]
            )
            path = signal.lfilter([np.sqrt(1 - persistence**2)], [1, -persistence], shocks)
            return path[:, _WARM_UP:]

        rows, steps = self.origins + HORIZON - 1, np.arange(1, HORIZON + 1)
        values = draw_noise(0, rows)
        if self.is_heavy_tailed:
            values = draw_noise(0, rows, lambda size: generator.standard_t(4, size) / np.sqrt(2))
            values *= np.exp(0.4 * draw_noise(0.98, rows) - 0.16)
        windows = np.lib.stride_tricks.sliding_window_view(values, HORIZON, axis=1)
        actual = windows.cumsum(axis=-1) / steps  # [series, origins, steps]

        def draw_forecast(variance: float) -> np.ndarray:
            return draw_noise(self.persistence, self.origins)[..., None] * np.sqrt(variance / steps)

        means = {f"baseline{number}": draw_forecast(0.25) for number in range(self.baselines)}
        means["model"] = draw_forecast(0.25 - 1.25 * self.gain)
        if self.shift is not None:
            is_late = np.arange(self.origins)[:, None] >= 0.75 * self.origins
            means["model"] = means["baseline0"] + self.shift * is_late
        series, origin, step = np.indices(actual.shape).reshape(3, -1)
        keys = {"series": series, "origin": origin, "step": step + 1, "actual": actual.ravel()}
        frames = {
            (name, None): pd.DataFrame({"mean": mean.ravel()}) for name, mean in means.items()
        }
        return Backtest(pd.DataFrame(keys), frames)


def compute_win_rates(scenario: Scenario, runs: int) -> tuple[float, float]:
    """Return the fraction of runs with any win: by the verdict, and by DM and Holm alone."""
    generator, wins = np.random.default_rng(0), []
    for _ in range(runs):
        backtest = scenario.simulate_backtest(generator)
        losses = {
            name: (backtest.rows["actual"] - frame["mean"]) ** 2
            for (name, _), frame in backtest.values.items()
        }
        comparison, baselines = ModelComparison(backtest, losses), backtest.models[:-1]
        verdicts = comparison.compare_models("model", baselines, pd.DataFrame())["verdict"]
        model_losses = comparison.by_origin["model"]
        statistics, p = np.transpose(
            [
                run_diebold_mariano_test(model_losses[k] - comparison.by_origin[name][k], k)
                for name in baselines
                for k in model_losses
            ]
        )
        is_dm_win = (apply_holm_correction(p) < SIGNIFICANCE) & (statistics < 0)
        wins.append([(verdicts == BEATS).any(), is_dm_win.any()])
    verdict, dm_only = np.mean(wins, axis=0)
    return verdict, dm_only


SCENARIOS = {
    "No gain": Scenario(),
    "No gain, 4 baselines": Scenario(baselines=4),
    "No gain, 300 origins": Scenario(origins=300),
    "No gain, heavy-tailed, persistence 0.9": Scenario(persistence=0.9, is_heavy_tailed=True),
    "No gain, heavy-tailed, persistence 0.98": Scenario(persistence=0.98, is_heavy_tailed=True),
    "The same, 4 baselines": Scenario(baselines=4, persistence=0.98, is_heavy_tailed=True),
    "The same, 1 baseline, 300 origins": Scenario(
        origins=300, persistence=0.98, is_heavy_tailed=True
    ),
    "The baseline, shifted in one fold": Scenario(
        persistence=0.98, is_heavy_tailed=True, shift=0.001
    ),
    "Gain of 5%": Scenario(gain=0.05),
    "Gain of 10%": Scenario(gain=0.1),
    "Gain of 10%, heavy-tailed, persistence 0.9": Scenario(
        persistence=0.9, is_heavy_tailed=True, gain=0.1
    ),
    "Gain of 15%, heavy-tailed, persistence 0.98": Scenario(
        persistence=0.98, is_heavy_tailed=True, gain=0.15
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    print("| Scenario | Verdict | Diebold-Mariano and Holm alone |\n|---|---|---|")
    for name, scenario in SCENARIOS.items():
        verdict, dm_only = compute_win_rates(scenario, runs)
        print(f"| {name} | {verdict:.1%} | {dm_only:.1%} |", flush=True)


if __name__ == "__main__":
    main()
