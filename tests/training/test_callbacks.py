from types import SimpleNamespace
from typing import ClassVar

import pytest
import torch
from lightning.pytorch import Callback

import tsforecast
from tests.helpers import make_model_config, make_quick_config
from tests.training.studies import make_retail_panel
from tsforecast.models.neural.callbacks import EarlyStoppingWithRestore
from tsforecast.storage.tensor_files import load_tensors


class Spy(Callback):
    instances: ClassVar[list] = []

    def on_fit_start(self, trainer, pl_module):
        self.instances.append(self)
        self.weights, self.trained, self.norms = [], [], []

    def on_validation_epoch_end(self, trainer, pl_module):
        self.weights.append((trainer.global_step, pl_module.head.weight.detach().clone()))

    def on_train_batch_end(self, trainer, pl_module, *_):
        self.trained.append(pl_module.head.weight.detach().clone())
        gradients = [weight.grad for weight in pl_module.parameters() if weight.grad is not None]
        self.norms.append(float(torch.nn.utils.get_total_norm(gradients)))


def test_each_job_has_new_callbacks_clips_gradients_and_keeps_its_best_average():
    model = make_model_config("TFT", d_model=8, linear_path=False, learning_rate=0.05, patience=2)
    trainer = {
        "max_epochs": 40,
        "gradient_clip_val": 0.01,
        "callbacks": [{"class_path": f"{__name__}.Spy"}],
    }
    run = tsforecast.fit(make_quick_config(model, trainer=trainer), data=make_retail_panel())
    backtest, final = Spy.instances
    assert backtest is not final
    assert 0.009 < max(backtest.norms) < 0.0101
    result = load_tensors(run.path / "fits/tft/fold0_seed0/result.pt")
    assert 0 < result["best_epoch"] < result["epochs"]
    steps, validated = backtest.weights[result["best_epoch"]]
    assert torch.equal(result["state"]["head.weight"], validated)

    average = torch.zeros_like(validated)
    for step, weights in enumerate(backtest.trained[:steps], 1):
        decay = min(0.95, step / (step + 9))
        average = decay * average + (1 - decay) * weights
    torch.testing.assert_close(validated, average)


@pytest.mark.parametrize(("min_loss", "expected_epoch"), [(0.96, 0), (0.94, 2)])
def test_training_must_beat_the_initial_loss_by_the_margin(min_loss, expected_epoch):
    stopper = EarlyStoppingWithRestore(patience=2, margin=0.05)
    trainer = SimpleNamespace(global_step=0, should_stop=False, state=SimpleNamespace(fn="fit"))
    for epoch, loss in enumerate([1.0, 0.99, min_loss, 0.98, 0.97]):
        assert not trainer.should_stop
        trainer.sanity_checking, trainer.current_epoch = epoch == 0, max(0, epoch - 1)
        trainer.callback_metrics = {"val_loss": loss}
        stopper.on_validation_end(trainer, torch.nn.Linear(1, 1))
    assert trainer.should_stop
    assert stopper.best_epoch == expected_epoch
