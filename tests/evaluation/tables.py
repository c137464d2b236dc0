"""Made-up forecast tables."""

import numpy as np
import pandas as pd

from tsforecast.evaluation.backtest import KEYS, Backtest
from tsforecast.evaluation.scores import Evaluation, Scorecard


def backtest_of(actual, means, kind=None, step=1, **context):
    """Arrays are [origins] or [series, origins]. Each band is the mean, give or take 1."""
    actual = np.atleast_2d(actual)
    series, origin = np.indices(actual.shape).reshape(2, -1)
    days = np.datetime64("2020-01-01", "us") + origin.astype("timedelta64[D]")
    rows = pd.DataFrame({"series": series, "origin": days, "step": step, "actual": actual.ravel()})

    def flat(values):
        return np.broadcast_to(values, actual.shape).ravel()

    parts = [
        rows.assign(
            model=name,
            seed=np.nan,
            mean=flat(mean),
            **{"q0.1": flat(mean) - 1, "q0.9": flat(mean) + 1},
        )
        for name, mean in means.items()
    ]
    extra = rows[KEYS].assign(**{name: flat(values) for name, values in context.items()})
    return Backtest.from_table(pd.concat(parts), extra, kind)


def card_of(actual, means, **rest):
    """The first model is judged against the others."""
    return Scorecard(backtest_of(actual, means, **rest), list(means)[1:], Evaluation())


def wander(rng, persistence, size):
    """An autoregression of unit variance."""
    values = rng.normal(size=size)
    for row in range(1, size):
        values[row] = persistence * values[row - 1] + np.sqrt(1 - persistence**2) * values[row]
    return values
