"""The verdict in words."""

from collections.abc import Sequence
from itertools import groupby

import pandas as pd

from tsforecast.errors import format_list
from tsforecast.evaluation.blend import BLEND
from tsforecast.evaluation.metrics import METRIC_OF_LOSS
from tsforecast.evaluation.model_comparison import ALIKE_IN_MEAN, BEATS, SIGNIFICANCE
from tsforecast.evaluation.suspicion import SUSPECTED_LEAK, Suspicion

_MIN_NOTABLE_R2 = 0.1  # an R² above this counts as learning, even if it is not significant
_REASONS = {
    "too few origins": "There are too few test origins to test {steps}.",
    "alike": "At {steps}, {model} gives almost the same forecasts as {baseline}, so neither wins.",
    "comes in spells": "At {steps} the gap to {baseline} has a low p, but does not hold over time.",
    "seeds disagree": "At {steps} the test against {baseline} is clear, but most seeds disagree.",
}


def describe_verdict(scores: pd.DataFrame, model: str, caveats: Sequence[str] = ()) -> list[str]:
    """Return the headline on `model` from `scores`, the `caveats`, then the other qualifiers."""
    model_scores = scores[scores["model"] == model]
    if model_scores["verdict"].isna().all():
        return ["No verdict, because there are no baselines.", *caveats]
    sentences = [_format_headline(model_scores, model), *caveats]
    for reason, text in _REASONS.items():
        rows = model_scores[model_scores["reason"] == reason]
        if len(rows):
            baseline = " or ".join(rows["strongest_baseline"].unique())
            sentences.append(
                text.format(steps=format_steps(rows["step"]), model=model, baseline=baseline)
            )
    is_suspected = (
        "suspected_inputs" in model_scores and model_scores["suspected_inputs"].notna().any()
    )
    if (
        model_scores["dm_p"].notna().any()
        and not is_suspected
        and _has_learned_nothing(model_scores)
    ):
        sentences.append(
            f"As far as this test can tell, {model} learned nothing: at no step does it beat a "
            "constant forecast."
        )
    elif (model_scores["reason"] == "alike").any():
        sentences += _describe_next_strongest(model_scores, reference_baseline(scores, model))
    if model != BLEND and len(blend := scores[scores["model"] == BLEND]):
        sentences.append(_format_headline(blend, BLEND))
    return sentences


def describe_suspicions(suspicions: Sequence[Suspicion]) -> list[str]:
    """State the evidence, consequence and remedy of `suspicions` as one verdict qualifier."""
    if not suspicions:
        return []
    evidence = dict.fromkeys(f"'{item.column}' {item.evidence}" for item in suspicions)
    columns = ", ".join(dict.fromkeys(item.column for item in suspicions))
    models = format_list(sorted({model for item in suspicions for model in item.models}), 20)
    return [
        f"Suspected leak: {'; '.join(evidence)}. Any win of {models} is withheld. Remove or delay "
        f"the input or, if each value was known at its row's time, list it in data.vouch: "
        f"[{columns}]."
    ]


def describe_untested_series(untested: Sequence[str], tested_count: int) -> list[str]:
    """Name the `untested` series, next to the `tested_count`, as one verdict qualifier."""
    if not untested:
        return []
    return [
        f"Only {tested_count:,} of {tested_count + len(untested):,} series were tested. Not "
        f"tested: {format_list(untested, 20)}, with no labeled origin in the test period. Set an "
        "earlier walk_forward.test_start, or fit them separately."
    ]


def reference_baseline(scores: pd.DataFrame, model: str) -> str | None:
    """Find the baseline in `scores` with the lowest mean loss; those equal to `model` rank last."""
    losses = scores.pivot(
        index="step", columns="model", values=METRIC_OF_LOSS[scores["loss"].iloc[0]]
    )
    names = [name for name in losses if f"verdict_vs_{name}" in scores and name != model]
    is_equivalent = (losses[names].div(losses[model], axis=0) - 1).abs().max() < ALIKE_IN_MEAN
    order = pd.DataFrame({"is_equivalent": is_equivalent, "loss": losses[names].mean()})
    return next(iter(order.sort_values(["is_equivalent", "loss"]).index), None)


def _format_headline(model_scores: pd.DataFrame, model: str) -> str:
    is_withheld = model_scores["reason"] == SUSPECTED_LEAK
    verdicts = model_scores["verdict"].mask(
        is_withheld, model_scores["verdict"] + f" ({SUSPECTED_LEAK})"
    )
    parts = [
        f"{verdict} against {baseline} at {format_steps(rows['step'])}"
        for (verdict, baseline), rows in model_scores.groupby(
            [verdicts, "strongest_baseline"], sort=False
        )
    ]
    return f"Verdict on {model}, against each step's strongest baseline: {'; '.join(parts)}."


def _describe_next_strongest(model_scores: pd.DataFrame, rival: str | None) -> list[str]:
    if rival is None or rival in set(model_scores["strongest_baseline"]):
        return []
    parts = [
        f"{verdict} at {format_steps(rows['step'])}"
        for verdict, rows in model_scores.groupby(f"verdict_vs_{rival}", sort=False)
    ]
    return [f"Against {rival}, the next strongest: {'; '.join(parts)}."]


def _has_learned_nothing(model_scores: pd.DataFrame) -> bool:
    """Whether the model beats no constant baseline or, without one, not the training mean."""
    if "r2" in model_scores and model_scores["r2"].max() > _MIN_NOTABLE_R2:
        return False
    constant = model_scores.filter(items=["verdict_vs_mean", "verdict_vs_majority"]).dropna(axis=1)
    if len(constant.columns):
        return not (constant == BEATS).any(axis=None)
    if "r2" not in model_scores or model_scores["loss"].iloc[0] != "squared":
        return False
    return not ((model_scores["r2"] > 0) & (model_scores["r2_p_holm"] < SIGNIFICANCE)).any()


def format_steps(steps: pd.Series | list[int]) -> str:
    """Format `steps` as ranges: [1, 2, 3, 7] -> 'steps 1-3, 7'."""
    runs = [
        [step for _, step in run] for _, run in groupby(enumerate(steps), lambda x: x[1] - x[0])
    ]
    spans = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"step{'s' * (len(steps) > 1)} {spans}"
