"""Ridge regression with one penalty per group of regressors.

Each penalty starts at a default, and changes only if cross-validation shows a clear gain. A few
years of overlapping labels are too little data to tune five penalties freely.
"""

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

_BLOCK_COUNT = 5
_VALIDATED_STEP_COUNT = 3
# A penalty is 10 ** (exponent / 2) per example: from negligible to excluding the group.
_MIN_EXPONENT, _MAX_EXPONENT = -14, 8
# The deviance gain required to change an exponent by 1, and the cap on that requirement.
_COST_PER_MOVE, _MAX_COST = 5, 20


def fit_grouped_ridge(
    shared: Tensor,
    ahead: Tensor,
    labels: Tensor,
    group_sizes: list[int],
    default_penalties: Sequence[float],
) -> tuple[Tensor, Tensor]:
    """Fit one regression per step.

    Args:
        shared: [examples, 1 + sum(group_sizes)] in time order, with the constant first.
        ahead: [examples, horizon, any]: step-specific regressors, which form one more group.
        labels: [examples, horizon], NaN where missing.
        group_sizes: The columns of `shared` in each group.
        default_penalties: Each group's default penalty, relative to the sum of squared errors.

    Returns:
        Coefficients on `shared` and on `ahead`, with one row per step.
    """
    horizon = labels.shape[1]
    sizes = torch.tensor([1, *group_sizes, ahead.shape[2]])
    # Contiguous time blocks, because adjacent examples share rows and labels.
    blocks = [
        _Block(*parts)
        for parts in zip(
            *(x.tensor_split(_BLOCK_COUNT) for x in (shared, ahead, labels)), strict=True
        )
    ]

    def stack_products(step: int) -> Tensor:
        return torch.stack([block.compute_products(step) for block in blocks])

    validated_steps = (
        torch.linspace(0, horizon - 1, _VALIDATED_STEP_COUNT).round().long().unique().tolist()
    )
    start = tuple(
        max(_MIN_EXPONENT, round(2 * math.log10(penalty / len(labels))))
        for penalty in default_penalties
    )
    effective_sample_size = compute_effective_sample_size(len(labels), horizon)
    held_out = torch.stack([stack_products(step) for step in validated_steps])
    exponents = _choose_exponents(held_out, sizes, start, effective_sample_size)
    penalties = _expand_penalties(exponents, sizes)
    coefficients = torch.stack(
        [_solve_ridge(stack_products(step).sum(0), penalties) for step in range(horizon)]
    )
    return coefficients[:, : shared.shape[1]], coefficients[:, shared.shape[1] :]


def compute_effective_sample_size(window_count: int, horizon: int) -> float:
    """Return the effective sample size of `window_count` consecutive windows of this `horizon`.

    The errors of step k overlap k times.
    """
    return 2 * window_count / (horizon + 1)


class _Block:
    def __init__(self, shared: Tensor, ahead: Tensor, labels: Tensor) -> None:
        self.shared, self.ahead, self.labels = shared.double(), ahead, labels
        self.gram = self.shared.T @ self.shared

    def compute_products(self, step: int) -> Tensor:
        """Return Z'Z for Z = [shared, ahead, label], over the examples with a label at `step`."""
        is_missing = self.labels[:, step].isnan()
        step_columns = torch.cat([self.ahead[:, step], self.labels[:, step, None]], dim=1).double()
        step_columns[is_missing] = 0
        cross = self.shared.T @ step_columns
        gram = self.gram - self.shared[is_missing].T @ self.shared[is_missing]
        return torch.cat(
            [torch.cat([gram, cross], 1), torch.cat([cross.T, step_columns.T @ step_columns], 1)]
        )


def _choose_exponents(
    held_out: Tensor, sizes: Tensor, start: tuple[int, ...], effective_sample_size: float
) -> tuple[int, ...]:
    """Coordinate descent on the held-out error. `held_out`: [steps, blocks, Z, Z]."""
    training_products = held_out.sum(1, keepdim=True) - held_out

    @cache
    def compute_cost(exponents: tuple[int, ...]) -> float:
        coefficients = _solve_ridge(training_products, _expand_penalties(exponents, sizes))
        contrast = torch.cat([coefficients, -torch.ones_like(coefficients[..., :1])], -1)[..., None]
        per_step = (contrast.mT @ held_out @ contrast).sum((1, 2, 3))
        deviance = effective_sample_size * float(per_step.clamp_min(1e-12).log().mean())
        moves = (abs(current - initial) for current, initial in zip(exponents, start, strict=True))
        return deviance + sum(min(_COST_PER_MOVE * move, _MAX_COST) for move in moves)

    best = start
    for moves in ((-8, -4, 4), (-4, -2, 2), (-1, 1)):
        for group in sizes[1:].nonzero().flatten().tolist():
            values = [best[group] + move for move in moves]
            trials = [
                (*best[:group], value, *best[group + 1 :])
                for value in values
                if _MIN_EXPONENT <= value <= _MAX_EXPONENT
            ]
            best = min([best, *trials], key=compute_cost)
    return best


def _expand_penalties(exponents: tuple[int, ...], sizes: Tensor) -> Tensor:
    per_group = 10 ** (torch.tensor([2 * _MIN_EXPONENT, *exponents], dtype=torch.float64) / 2)
    return per_group.repeat_interleave(sizes)


def _solve_ridge(products: Tensor, penalties: Tensor) -> Tensor:
    example_count = products[..., 0, :1].clamp_min(1)
    gram = products[..., :-1, :-1].clone()
    gram.diagonal(dim1=-2, dim2=-1).add_(penalties * example_count)
    factor, _ = torch.linalg.cholesky_ex(gram)
    return torch.cholesky_solve(products[..., :-1, -1:], factor)[..., 0]
