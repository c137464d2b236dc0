"""Helpers shared by the training tests."""

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests import helpers
from tests.helpers import make_model_config

NETWORKS = ["TFT", "Transformer", "LSTM", "DLinear", "Diffusion"]


def make_retail_panel(rows=160, seed=0):
    """Scale all series alike, so that each affects the loss and a few steps suffice to learn."""
    table = helpers.make_retail_panel(rows, seed=seed)
    return table.assign(sales=table["sales"] / 10 ** (table["size"] - 1))


def make_deterministic_config(name):
    """Return a small network without dropout, so that training methods differ only by rounding."""
    options = {} if name == "DLinear" else {"d_model": 8, "dropout": 0.0}
    if name == "Diffusion":
        options |= {"samples": 8, "steps": 4, "decoder_layers": 1, "learning_rate": 0.03}
    return make_model_config(name, linear_path=False, **options)


def read_scalar_events(run, job_name, tag):
    events = EventAccumulator(str(run / "fits" / job_name)).Reload().Scalars(tag)
    return [(event.step, event.value) for event in events]
