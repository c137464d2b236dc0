"""Recall: among random values one is marked, and the model must output that one.

Prints the mean squared error by length. Always answering 0 scores 1.
"""

import argparse
import logging

import numpy as np
import pandas as pd
from studies import make_model_config

import tsforecast

SEQUENCE_COUNT, EPOCHS = 3000, 15


def make_sequences(length: int) -> pd.DataFrame:
    """Concatenate the sequences into one series. The target exists only on the row after each."""
    rng = np.random.default_rng(length)
    values = rng.normal(size=(SEQUENCE_COUNT, length))
    is_marked = np.arange(length) == rng.integers(length, size=(SEQUENCE_COUNT, 1))
    answers = np.full(values.shape, np.nan)
    answers[1:, 0] = values[is_marked][:-1]
    columns = {"value": values, "mark": is_marked.astype(float), "answer": answers}
    return pd.DataFrame({name: x.ravel() for name, x in columns.items()}).rename_axis("step")


def compute_mse(name: str, length: int, linear_path: bool, seeds: list[int]) -> float:
    config = {
        "model": make_model_config(name, linear_path=linear_path, patience=EPOCHS),
        "baselines": [],
        "seeds": seeds,
        "data": {
            "target": "answer",
            "observed": ["value", "mark"],
            "lookback": length,
            "horizon": 1,
            "batch_size": 32,
        },
        "walk_forward": {"folds": 1, "test_start": int(0.85 * SEQUENCE_COUNT * length)},
        "trainer": {"max_epochs": EPOCHS},
    }
    rows = tsforecast.fit(config, data=make_sequences(length)).forecasts.dropna(subset="seed")
    return ((rows["actual"] - rows["mean"]) ** 2).mean()  # of single seeds, not their ensemble


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[20, 100, 400])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    logging.getLogger("tsforecast").setLevel(logging.ERROR)  # missing targets are intended
    for length in args.lengths:
        for name in ("Transformer", "LSTM"):
            on, off = (
                compute_mse(name, length, has_path, args.seeds) for has_path in (True, False)
            )
            print(f"length {length:3} {name:11} path on {on:.4f}  off {off:.4f}", flush=True)
