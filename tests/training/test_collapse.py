import numpy as np
import pandas as pd
import pytest
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger

from tests.helpers import make_first_fold, make_series
from tsforecast.models import DLinear
from tsforecast.models.neural.callbacks import EarlyStoppingWithRestore
from tsforecast.training.callbacks.collapse import CollapseMonitor
from tsforecast.training.trainer import silence_lightning

NOISE = np.random.default_rng(0).normal(size=1200)
PERSISTENT = np.convolve(NOISE, 0.8 ** np.arange(30))[:1200]


@pytest.mark.parametrize(
    ("values", "linear_path", "has_collapsed"),
    [(PERSISTENT, False, True), (PERSISTENT, True, False), (NOISE, False, False)],
)
def test_a_flat_forecast_is_a_collapse_only_where_there_is_a_signal(
    values, linear_path, has_collapsed
):
    data, logger = make_first_fold(make_series(values)), CSVLogger("logs")
    stopper = EarlyStoppingWithRestore(patience=1, margin=0)
    stopper.best_epoch = 1  # only `Trainer.fit` updates it
    monitor = CollapseMonitor(stopper)
    model = DLinear(linear_path=linear_path)
    model.fit(data.history)
    with silence_lightning():
        trainer = Trainer(
            accelerator="cpu",
            callbacks=[stopper, monitor],
            logger=logger,
            enable_progress_bar=False,
        )
        trainer.validate(model, data, verbose=False)
    assert bool(monitor.problems) == has_collapsed

    forecast, labels = model.forecast(data.validation).mean[:, 0], data.validation.labels()[:, 0]
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv")["val_spread_ratio"].dropna().item()
    assert logged == pytest.approx(forecast.std() / labels.std(), abs=1e-4)
