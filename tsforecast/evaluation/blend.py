"""A weighted average of models, with weights from the errors known at each origin."""

import numpy as np
from scipy.special import softmax

from tsforecast.errors import UserError, format_list
from tsforecast.evaluation.calibration import Schedule

BLEND = "blend"


def validate_blend_members(members: list[str] | None, models: list[str]) -> None:
    """Raise a UserError unless `members` is None or names two or more distinct `models`."""
    if members is None:
        return
    if BLEND in models:
        raise UserError(f"A model is named {BLEND}, as evaluation.blend is. Rename its class.")
    if len(set(members)) < max(2, len(members)) or not set(members) <= set(models):
        raise UserError(
            f"evaluation.blend is {members}. List two or more different ones of this config's "
            f"models: {format_list(models, 20)}."
        )


def blend_weights(schedule: Schedule, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights at each origin, shaped like `means`, and those after all outcomes.

    A weight is proportional to SSE ** -sqrt(n), where SSE is the member's squared error so far over
    all series and n is the number of independent origins so far. The weights start equal and
    concentrate as n grows.

    Args:
        schedule: The origins and the times at which their outcomes become known.
        means: The members' forecasts, [members, origins, horizon].
    """
    member_count, _, horizon = means.shape
    errors, origin_counts = np.zeros((member_count, horizon)), np.zeros(horizon)
    steps = np.arange(1, horizon + 1)
    weights, current = np.empty_like(means), np.full((member_count, horizon), 1 / member_count)
    for origin, step, due_origins in schedule.turns():
        squares = (means[:, origin, step] - schedule.actual[origin, step]) ** 2
        np.add.at(errors.T, step, squares.T)
        origin_counts[step] += 1  # once per time, however many series
        current = softmax(
            -np.sqrt(origin_counts / steps) * np.log(errors.clip(np.finfo(float).tiny)), 0
        )
        weights[:, due_origins] = current[:, None]
    return weights, current


def mix(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Average `values` [members, origins, horizon, any] over the members with `weights`."""
    return (values * weights[..., None]).sum(axis=0)
