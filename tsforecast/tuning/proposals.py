"""Sampling of trial parameters with Optuna."""

import warnings
from importlib.util import find_spec
from typing import Any

from tsforecast.errors import UserError

_RANDOM_TRIAL_COUNT = 7  # the default first round, excluding the config's values
_SIGNIFICANT_DIGITS = 3


class TrialSampler:
    """A seeded TPE sampler over `space`, with Optuna's ask-and-tell interface."""

    def __init__(self, space: dict[str, Any], seed: int) -> None:
        if not find_spec("optuna"):
            raise UserError("tune needs Optuna. In the project's directory: pip install '.[tune]'")
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with warnings.catch_warnings(action="ignore"):  # older releases mark it as experimental
            # constant_liar prevents the trials of one round from sampling the same point.
            sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=_RANDOM_TRIAL_COUNT, constant_liar=True
            )
        self.space, self._study = space, optuna.create_study(sampler=sampler)
        self._states = optuna.trial.TrialState
        self._running_trials: dict[int, optuna.Trial] = {}

    def ask(self, number: int) -> dict[str, Any]:
        """Sample the parameters of the trial `number`."""
        trial = self._running_trials[number] = self._study.ask()
        return {key: _suggest_value(trial, key, values) for key, values in self.space.items()}

    def tell(self, number: int, state: str, losses: list[float]) -> None:
        """Report a trial's outcome.

        Args:
            number: The trial's number.
            state: `complete`, `pruned` or `failed`.
            losses: The mean loss up to each fold.
        """
        trial = self._running_trials.pop(number)
        for fold, loss in enumerate(losses):
            trial.report(loss, fold)
        if state == "complete":
            self._study.tell(trial, losses[-1])
        else:  # a failure counts as pruned, because the sampler ignores failed trials
            self._study.tell(trial, state=self._states.PRUNED)


def _suggest_value(trial: Any, key: str, values: Any) -> Any:
    if isinstance(values, list):  # by index, because a choice may itself be a list
        return values[trial.suggest_categorical(key, range(len(values)))]
    low, high, log = values["low"], values["high"], bool(values.get("log"))
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(key, low, high, log=log)
    rounded = float(f"{trial.suggest_float(key, low, high, log=log):.{_SIGNIFICANT_DIGITS}g}")
    return min(max(rounded, low), high)
