"""Needs a CUDA GPU. benchmarks/gpu.py runs these, and then times it."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

import tsforecast
from tests.helpers import ROOT, make_model_config, make_quick_config
from tests.training.studies import NETWORKS, make_deterministic_config, make_retail_panel

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class ForbidSynchronization(Callback):
    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        assert batch.labels.is_cuda
        is_checked_step = trainer.current_epoch == 1 and batch_idx == 0
        torch.cuda.set_sync_debug_mode("error" if is_checked_step else "default")

    def on_exception(self, trainer, pl_module, exception):
        torch.cuda.set_sync_debug_mode("default")


class Interrupt(Callback):
    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        if os.environ.get("INTERRUPT") and (trainer.current_epoch, batch_idx) == (1, 1):
            raise KeyboardInterrupt


def run_fit(model, *changes, callback=None, **trainer):
    trainer = {"accelerator": "cuda"} | trainer
    if callback:
        trainer["callbacks"] = [{"class_path": f"{__name__}.{callback.__name__}"}]
    config = make_quick_config(model, fresh=not any("run_dir" in change for change in changes))
    return tsforecast.fit(config, {"trainer": trainer}, *changes, data=make_retail_panel())


def assert_close(one, other):
    np.testing.assert_allclose(one.scores["mse"], other.scores["mse"], rtol=0.01)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("has_graphs", [False, True])
def test_no_step_synchronizes_and_half_precision_scores_within_a_percent(name, has_graphs):
    model = make_model_config(name, linear_path=False)
    full, *half_runs = (
        run_fit(
            model, {"cuda_graphs": has_graphs}, callback=ForbidSynchronization, precision=precision
        )
        for precision in ("32-true", "bf16-mixed", "16-mixed")
    )
    for half in half_runs:
        assert_close(half, full)


@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_moved_run_resumes_on_another_device(monkeypatch, first, second):
    model, overrides = make_deterministic_config("TFT"), {"run_dir": "run", "checkpoint_seconds": 0}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("INTERRUPT", "1")
        run_fit(model, overrides, callback=Interrupt, accelerator=first)
    (checkpoint,) = Path("run").rglob("last.ckpt")
    assert b"cuda" not in checkpoint.read_bytes()
    shutil.move("run", "moved")
    resumed = run_fit(model, {"run_dir": "moved"}, callback=Interrupt, accelerator=second)
    assert_close(resumed, run_fit(model))


@pytest.mark.parametrize("name", NETWORKS[:-1])  # diffusion draws other noise for padding windows
def test_graphs_change_no_forecast(name):
    replayed, launched = (
        run_fit(
            make_deterministic_config(name), {"cuda_graphs": is_on}, accumulate_grad_batches=2
        ).forecasts["mean"]
        for is_on in (True, False)
    )
    np.testing.assert_allclose(replayed, launched, rtol=1e-3)


def test_workers_share_the_gpus():
    one, two = (
        run_fit(make_deterministic_config("TFT"), {"seeds": [0, 1], "workers": n}) for n in (1, 2)
    )
    assert_close(one, two)


def test_compiling_changes_no_score():
    assert_close(
        run_fit(make_deterministic_config("Transformer"), {"compile": True}),
        run_fit(make_deterministic_config("Transformer")),
    )


def test_the_gb10_overlay_caps_the_memory():
    try:
        tsforecast.fit(
            make_quick_config(make_deterministic_config("LSTM")),
            ROOT / "configs/gb10.yaml",
            data=make_retail_panel(),
        )
        assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(0.6)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_learn_as_one():
    assert_close(
        run_fit(make_deterministic_config("TFT"), devices=2),
        run_fit(make_deterministic_config("TFT")),
    )
