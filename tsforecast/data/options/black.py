"""Black's formula for European options on a forward, without discounting, and its inverse."""

import numpy as np
from scipy.special import ndtr

_SQRT_TWO_PI = np.sqrt(2 * np.pi)
# A fixed count, so that no quote's result depends on how fast the others converge.
_NEWTON_STEPS = 8


def compute_implied_volatility(
    price: np.ndarray,
    forward: np.ndarray,
    strike: np.ndarray,
    years: np.ndarray,
    is_call: np.ndarray,
) -> np.ndarray:
    """Compute the annual volatility that gives each price, or NaN where none does.

    Args:
        price: The option prices.
        forward: The forward prices of the underlying.
        strike: The strike prices.
        years: The times to expiry, in years.
        is_call: True for a call and false for a put.
    """
    with np.errstate(all="ignore"):
        intrinsic = np.maximum(np.where(is_call, forward - strike, strike - forward), 0)
        # By parity and symmetry, any option's time value is an out-of-the-money call's price.
        target = (price - intrinsic) / np.minimum(forward, strike)
        target = np.where((target > 0) & (target < 1), target, np.nan)
        distance = np.abs(np.log(strike / forward))
        # The log price is concave in the deviation, so from a lower bound Newton cannot overshoot.
        scaled = target * np.exp(-distance / 2)
        deviation = np.maximum(_SQRT_TWO_PI * scaled, distance / np.sqrt(-2 * np.log(scaled)))
        for _ in range(_NEWTON_STEPS):
            value, vega = _compute_call_and_vega(distance, deviation)
            deviation += np.log(target / value) * value / vega
        return deviation / np.sqrt(years)


def _compute_call_and_vega(
    log_strike: np.ndarray, deviation: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A call on a forward of 1. The deviation is the volatility times the root of the years."""
    d1 = deviation / 2 - log_strike / deviation
    value = ndtr(d1) - np.exp(log_strike) * ndtr(d1 - deviation)
    return value, np.exp(-(d1**2) / 2) / _SQRT_TWO_PI
