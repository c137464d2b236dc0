"""Suspected leaks, which withhold a model's wins until `data.vouch` lists the column."""

from collections.abc import Iterable
from dataclasses import dataclass

SUSPECTED_LEAK = "suspected leak"  # the `reason` of a withheld verdict


@dataclass(frozen=True)
class Suspicion:
    """An input that may hold future values.

    Attributes:
        column: The input's name.
        evidence: A predicate that follows the name in a sentence, such as "looks interpolated".
        models: The models that read the column.
    """

    column: str
    evidence: str
    models: list[str]


def get_suspected_columns(suspicions: Iterable[Suspicion], model: str) -> list[str]:
    """Return the distinct columns in `suspicions` that `model` reads."""
    return list(dict.fromkeys(item.column for item in suspicions if model in item.models))
