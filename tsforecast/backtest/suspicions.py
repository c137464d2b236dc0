"""Which models each suspected leak affects, and which input gives a model implausible skill."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from tsforecast.backtest.preparation import BacktestPlan
from tsforecast.data.panel import Panel
from tsforecast.data.prices.bars import price_candidates
from tsforecast.errors import format_list
from tsforecast.evaluation.backtest import Backtest
from tsforecast.evaluation.blend import BLEND
from tsforecast.evaluation.market_skill import ExcessSkill, compute_returns, find_excess_skill
from tsforecast.evaluation.suspicion import Suspicion
from tsforecast.interpretation.fold_models import FoldModels
from tsforecast.interpretation.permutation import compute_permutation_errors, sample_origins
from tsforecast.training.job import Results

_MAX_CORRELATED_ORIGINS, _MAX_PERMUTED_ORIGINS = 20_000, 1000
_MAX_LAGS = 64
_MAX_AUTOCORRELATION = 0.05
_MIN_SKILL_SHARE = 0.7  # of the model's correlation, for one input to account for it
_MIN_IMPORTANCE_SHARE = 1 / 3  # of the highest permutation importance


def collect_suspicions(
    plan: BacktestPlan,
    backtest: Backtest,
    results: Results,
    quantiles: list[float],
    blend: list[str],
) -> list[Suspicion]:
    """Return the audit's suspicions, then the unvouched sources of implausible skill on returns.

    Args:
        plan: The dataset and the validated models.
        backtest: The forecasts and outcomes.
        results: The result of each job.
        quantiles: The quantile levels.
        blend: The names of the blend's members.
    """
    spec, evidence = plan.panel.spec, dict(plan.suspected_columns)
    used = {model: _list_used_columns(plan, model) for model in plan.configs}
    used |= {BLEND: [column for member in blend for column in used[member]]} if blend else {}
    affected = {name: [model for model in used if name in used[model]] for name in evidence}

    is_price = _is_market_price(plan.panel)
    for model in plan.configs if is_price or _is_market_return(plan) else ():
        skill = find_excess_skill(backtest, model, is_price, spec.is_aggregated)
        if skill is None:
            continue
        jobs = [job for job in results if job.name == model]
        models = FoldModels(plan.panel, quantiles, jobs, [])
        for name in _find_sources(models, used[model], skill, is_price):
            if name not in spec.vouch:
                evidence.setdefault(name, _describe_skill(model, skill))
                # Every model reads the target, but only some derive such skill from it.
                readers = [other for other in used if name in used[other]]
                blended = [model, *[BLEND] * (model in blend)]
                affected.setdefault(name, []).extend(blended if name == spec.target else readers)
    return [
        Suspicion(name, evidence[name], sorted(set(readers)))
        for name, readers in affected.items()
        if readers
    ]


def _list_used_columns(plan: BacktestPlan, name: str) -> list[str]:
    model = plan.unfitted[name]
    unused = model.get_unused_inputs(plan.schema)
    inputs = [column for column in plan.panel.spec.inputs if column not in unused]
    return list(dict.fromkeys([*inputs, *model.get_extra_columns()]))


def _is_market_price(panel: Panel) -> bool:
    """Only a close qualifies: the last close does predict the next open, high and low."""
    spec = panel.spec
    is_close = any(
        spec.prices.get(field) == spec.target or price_candidates(field, [spec.target])
        for field in ("close", "adjusted_close")
    )
    is_named = re.search(r"(?<![a-z])(price|px|settle|mid|nav)(?![a-z])", spec.target.lower())
    return panel.target_kind is None and (is_close or bool(is_named and _is_random_walk(panel)))


def _is_random_walk(panel: Panel) -> bool:
    """Whether the target's returns lack the autocorrelation that a power price's have, say."""
    if not np.nanmin(panel.target) > 0:
        return False
    rows = slice(-_MAX_CORRELATED_ORIGINS, None)
    returns = np.log(pd.Series(panel.target[rows])).groupby(panel.series_index[rows]).diff().rank()
    lags = {1, 2, 3, panel.frequency.season or 1}
    limit = _MAX_AUTOCORRELATION + 3 / np.sqrt(max(1, returns.count()))
    return returns.nunique() > 2 and all(abs(returns.autocorr(lag)) < limit for lag in lags)


def _is_market_return(plan: BacktestPlan) -> bool:
    """By `data.target_kind`, or else by the name of a target that takes both signs."""
    panel = plan.panel
    if panel.target_kind is not None:
        return panel.target_kind == "return"
    is_named = re.search(
        r"(?<![a-z])((log)?ret(urns?)?|pct_change)(?![a-z])", panel.spec.target.lower()
    )
    return bool(is_named and plan.overlap == 1 and np.nanmin(panel.target) < 0)


def _describe_skill(model: str, skill: ExcessSkill) -> str:
    scope = f" in series {format_list(skill.series)}" if skill.series else ""
    return (
        f"gives the forecasts of {model} a correlation of {skill.correlation:.2f} with the return "
        f"at step {skill.step}{scope}, while markets allow {skill.bound:.2f} at most"
    )


def _find_sources(
    models: FoldModels, columns: list[str], skill: ExcessSkill, is_price: bool
) -> list[str]:
    """The inputs that correlate with the return, or else those that matter when permuted."""
    panel = models.panel
    test = np.sort(np.concatenate([fold.test for fold in models.folds]))
    origins = _select_origins(panel, test, skill, _MAX_CORRELATED_ORIGINS)
    terms = skill.step if panel.spec.aggregate == "sum" else 1
    last = pd.Series(panel.filled(panel.spec.target).to_numpy()[origins] * terms)
    returns = compute_returns(pd.Series(panel.labels(origins)[:, skill.step - 1]), last, is_price)
    ranks = returns.groupby(panel.series_index[origins]).rank(pct=True)
    correlations = pd.Series(
        {name: max(_correlate_lags(panel, name, origins, ranks, is_price)) for name in columns}
    )
    error = np.sqrt(skill.step / len(np.unique(panel.times[origins])))
    sources = correlations.index[correlations > skill.bound + 3 * error].tolist()
    if correlations.max() >= _MIN_SKILL_SHARE * skill.correlation:
        return list(dict.fromkeys([correlations.idxmax(), *sources]))

    importance = _compute_importance(models, skill).filter(columns)
    if is_price and len(importance) > 1:  # every forecast of a price depends on the last price
        importance = importance.drop(panel.spec.target)
    is_important = importance >= min(importance.max(), _MIN_IMPORTANCE_SHARE * importance.max())
    important = importance.index[is_important].tolist()
    # With another important input, the target's history only separates its past from its future.
    others = [name for name in important if name != panel.spec.target]
    return list(dict.fromkeys([*(others or important), *sources]))


def _select_origins(panel: Panel, test: np.ndarray, skill: ExcessSkill, count: int) -> np.ndarray:
    if skill.series:
        test = test[panel.series[test].isin(skill.series)]
    return sample_origins(panel, test, count)


def _correlate_lags(
    panel: Panel, name: str, origins: np.ndarray, return_ranks: pd.Series, is_price: bool
) -> Iterator[float]:
    """The absolute rank correlation of the return with each row of an input's window."""
    spec, series = panel.spec, panel.series_index
    rows = np.flatnonzero(np.isin(series, series[origins]))
    column = panel.inputs[name].iloc[rows]
    values = column.cat.codes if isinstance(column.dtype, pd.CategoricalDtype) else column
    transforms = [values, values.groupby(series[rows]).diff()]
    if is_price:
        transforms.append(values / panel.target[rows])
    outcome = (return_ranks - return_ranks.mean()).fillna(0).to_numpy()  # [origins]
    positions, first_rows = rows.searchsorted(origins), rows.searchsorted(panel.starts[:-1])
    max_lead = spec.horizon if name in spec.known else 0
    for transform in transforms:
        ranks = transform.groupby(series[rows]).rank(pct=True).fillna(0.5).to_numpy()
        for lead in range(1 - min(spec.lookback, _MAX_LAGS), max_lead + 1):
            lagged = ranks[np.maximum(positions + lead, first_rows[series[origins]])]
            norm = np.linalg.norm(lagged - lagged.mean()) * np.linalg.norm(outcome)
            yield float(abs(lagged @ outcome) / norm) if norm > 1e-9 else 0.0


def _compute_importance(models: FoldModels, skill: ExcessSkill) -> pd.Series:
    """Return, per input, the increase in the summed squared error when it is permuted."""
    panel, increases = models.panel, []
    for fold in models.folds:
        origins = _select_origins(panel, fold.test, skill, _MAX_PERMUTED_ORIGINS)
        if len(origins):
            preprocessor, (member,) = models.load_fold(fold, 1)
            error, permuted = compute_permutation_errors(
                [member.model], panel, preprocessor, models.quantiles, fold.test, origins
            )
            increases.append(permuted - error)
    return pd.DataFrame(increases).sum()
