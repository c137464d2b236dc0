"""Mixed precision and host synchronization in a step, as far as a CPU can test them."""

from typing import ClassVar

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from torch.utils._python_dispatch import TorchDispatchMode

import tsforecast
from tests.helpers import RETAIL_ROLES, make_model_config, make_quick_config
from tests.training.studies import NETWORKS, make_deterministic_config, make_retail_panel
from tsforecast.models import LSTM

pytestmark = pytest.mark.usefixtures("disable_plots")

HALF_DTYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class Inspector(Callback):
    steps: ClassVar[list] = []

    def on_fit_start(self, trainer, pl_module):
        self.types = set()
        for layer in pl_module.modules():
            layer.register_forward_hook(self.record_dtype)

    def record_dtype(self, layer, inputs, output):
        is_half = torch.is_autocast_enabled("cpu")
        self.types.add(torch.get_autocast_dtype("cpu") if is_half else torch.float32)

    def on_train_batch_end(self, trainer, pl_module, outputs, *_):
        gradients = [weight.grad for weight in pl_module.parameters() if weight.grad is not None]
        norm = float(torch.nn.utils.get_total_norm(gradients))
        self.steps.append((self.types, outputs["loss"].dtype, norm))


class Fused(LSTM):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.5, fused=True)  # steps scale with gradients


class SynchronizationRecorder(Callback, TorchDispatchMode):
    """Records a step's operations, and whether each synchronizes the host with the device."""

    operations: ClassVar[list] = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        synchronizes = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {
            *operation.tags
        }
        if operation is torch.ops.aten.index.Tensor:
            synchronizes = any(index is not None and index.dtype == torch.bool for index in args[1])
        self.operations.append((str(operation), bool(synchronizes)))
        return operation(*args, **kwargs or {})

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if batch_idx == 1:  # includes loading the next batch
            self.__enter__()
        if batch_idx == 2:
            self.__exit__(None, None, None)


def fit_with_callback(callback, *changes, **trainer):
    trainer["callbacks"] = [{"class_path": f"{__name__}.{callback.__name__}"}]
    config = make_quick_config(data=RETAIL_ROLES | {"batch_size": 32, "lookback": 6})
    return tsforecast.fit(config, *changes, {"trainer": trainer}, data=make_retail_panel(100))


@pytest.mark.parametrize("name", NETWORKS)
def test_half_precision_clips_stays_finite_and_scores_within_a_percent(name):
    model = make_deterministic_config(name)
    scores = {}
    for precision in ("32-true", *HALF_DTYPES):
        Inspector.steps.clear()
        run = fit_with_callback(
            Inspector, {"model": model}, precision=precision, gradient_clip_val=0.01
        )
        scores[precision] = run.scores[["mse", "pinball"]].to_numpy()
        types, losses, norms = zip(*Inspector.steps, strict=True)
        assert HALF_DTYPES.get(precision, torch.float32) in types[0]
        assert set(losses) == {torch.float32}
        np.testing.assert_allclose([np.median(norms), np.max(norms)], 0.01, rtol=0.01)
    for precision in HALF_DTYPES:
        assert not np.array_equal(scores[precision], scores["32-true"])
        np.testing.assert_allclose(scores[precision], scores["32-true"], rtol=0.01)


def test_a_fused_optimizer_takes_the_same_clipped_steps_in_any_precision():
    model = make_model_config(f"{__name__}.Fused", d_model=8, dropout=0.0, linear_path=False)
    head_weights = []
    for precision in ("32-true", *HALF_DTYPES):
        run = fit_with_callback(
            Inspector, {"model": model}, precision=precision, gradient_clip_val=0.01
        )
        head_weights.append(
            torch.load(run.path / "fits/fused/fold0_seed0/result.pt")["state"]["head.weight"]
        )
    assert head_weights[0].norm() > 0.005
    for weights in head_weights[1:]:
        assert (weights - head_weights[0]).norm() < 0.05 * head_weights[0].norm()


def test_no_training_step_synchronizes_with_the_device():
    models = {
        "model": make_deterministic_config(NETWORKS[0]),
        "baselines": [*map(make_deterministic_config, NETWORKS[1:])],
    }
    fit_with_callback(SynchronizationRecorder, models, max_epochs=1)
    assert (
        sum("adam" in name for name, _ in SynchronizationRecorder.operations) == len(NETWORKS) + 1
    )
    assert {
        name for name, synchronizes in SynchronizationRecorder.operations if synchronizes
    } == set()
