"""A run that is killed, moved and resumed equals one that was left alone."""

import json
import os
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest
import yaml
from lightning.pytorch import Callback

import tsforecast
from tests.helpers import RETAIL_ROLES, ROOT, make_model_config, make_quick_config
from tests.training.processes import fork_command
from tests.training.studies import make_retail_panel, read_scalar_events
from tsforecast.cli.main import main
from tsforecast.storage.tensor_files import load_tensors

ALLOW = ["--allow", f"{__name__}.Saboteur"]


class Saboteur(Callback):
    """Signals its own process at a planned point. The plan is no part of the run's settings."""

    fits = 0

    def on_fit_start(self, trainer, pl_module):
        Saboteur.fits += 1

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.strike([Saboteur.fits, trainer.current_epoch, batch_idx])

    def on_train_end(self, trainer, pl_module):
        self.strike([Saboteur.fits, "end"])

    def strike(self, point):
        plan = json.loads(os.environ.get("SABOTAGE", "{}"))
        if plan.get("at") == point:
            os.kill(os.getpid(), plan["signal"])


def write_study(directory, max_epochs=60):
    directory.mkdir(exist_ok=True)
    make_retail_panel().to_csv(directory / "shops.csv", index=False)
    trainer = {"max_epochs": max_epochs, "accelerator": "cpu", "log_every_n_steps": 1}
    trainer["callbacks"] = [{"class_path": f"{__name__}.Saboteur"}]
    model = make_model_config("TFT", d_model=8, linear_path=False, learning_rate=0.1, patience=2)
    data = RETAIL_ROLES | {"path": "shops.csv"}
    config = make_quick_config(
        model, data, seeds=[3, 6], trainer=trainer, baselines=[make_model_config("HAR")]
    )
    (directory / "study.yaml").write_text(yaml.safe_dump(config))


def killed_fit(number, at):
    """The command's exit code, output and errors."""
    plan, name = json.dumps({"signal": number, "at": at}), f"{number}{at}"
    Saboteur.fits = 0
    with fork_command(name, ["fit", "--config", "study.yaml"], SABOTAGE=plan) as process:
        process.join()
    return process.exitcode, Path(f"{name}.out").read_text(), Path(f"{name}.err").read_text()


def test_a_run_killed_in_every_way_and_moved_resumes_bit_for_bit(tmp_path, monkeypatch, capsys):
    run = Path("lightning_logs/study/version_0")
    whole, broken, moved = (tmp_path / name for name in ("whole", "broken", "moved"))
    write_study(whole)
    monkeypatch.chdir(whole)
    tsforecast.fit("study.yaml")
    stopped = load_tensors(run / "fits/tft/fold0_seed6/result.pt")
    assert 0 < stopped["best_epoch"] == stopped["epochs"] - 2 < 58

    write_study(broken)
    monkeypatch.chdir(broken)
    for number, at, code in [
        (signal.SIGKILL, [1, 2, 1], -9),  # within the first fit's third epoch
        (signal.SIGTERM, [2, 1, 1], 143),  # within the second fit
        (signal.SIGKILL, [1, "end"], -9),  # once that one has stopped early
        (signal.SIGINT, [2, 1, 0], 130),  # within the final model
    ]:
        exit_code, output, errors = killed_fit(number, at)
        assert exit_code == code, errors
        assert errors == ("" if code < 0 else "Stopped. Run the same command to resume.\n")
    assert "Continuing tft/fold0_seed6" in output

    shutil.move(broken / run, moved)
    shutil.move(broken / "shops.csv", tmp_path / "renamed.csv")
    monkeypatch.chdir(tmp_path)
    assert main(["fit", "--run_dir", "moved", "--data.path", "renamed.csv", *ALLOW]) == 0
    output = capsys.readouterr().out
    assert "reusing 3 of 5 fits" in output
    assert "Continuing tft/final_seed3 after epoch 1" in output

    assert pd.read_parquet(moved / "forecasts.parquet").equals(
        pd.read_parquet(whole / run / "forecasts.parquet")
    )
    future = make_retail_panel(163).query("date > '2020-06-08'")
    assert tsforecast.predict(moved, future=future).equals(
        tsforecast.predict(whole / run, future=future)
    )
    for fit in ("tft/fold0_seed3", "tft/fold0_seed6", "tft/final_seed3"):
        for tag in ("train_loss", "val_loss", "learning_rate"):
            assert (
                read_scalar_events(moved, fit, tag)
                == read_scalar_events(whole / run, fit, tag)
                != []
            )


def test_an_unfinished_run_may_change_precision_and_a_finished_one_may_not(
    tmp_path, monkeypatch, caplog
):
    write_study(tmp_path, max_epochs=2)
    interrupted(monkeypatch, [2, 1, 0], "study.yaml")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert (
        tsforecast.fit("study.yaml", {"trainer": {"precision": "bf16-mixed"}}).path.name
        == "version_0"
    )
    assert "1 in 32-true, 1 in bf16-mixed" in caplog.text
    assert tsforecast.fit("study.yaml").path.name == "version_1"


def interrupted(monkeypatch, at, *configs):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Saboteur, "fits", 0)
        patch.setenv("SABOTAGE", json.dumps({"signal": signal.SIGINT, "at": at}))
        tsforecast.fit(*configs)


def write_diffusion_study(directory, **trainer):
    write_study(directory)
    config = yaml.safe_load((directory / "study.yaml").read_text())
    sizes = {"d_model": 8, "dropout": 0.1, "samples": 4, "steps": 2, "decoder_layers": 1}
    config |= {"model": make_model_config("Diffusion", linear_path=False, **sizes), "seeds": [0]}
    config["data"]["batch_size"] = 32
    config["trainer"] |= {"max_epochs": 2, "log_every_n_steps": 3} | trainer
    (directory / "study.yaml").write_text(yaml.safe_dump(config))


@pytest.mark.usefixtures("disable_plots")
@pytest.mark.parametrize(
    "trainer", [{}, {"accumulate_grad_batches": 2, "val_check_interval": 4, "max_steps": 6}]
)
def test_a_checkpoint_inside_an_epoch_resumes_bit_for_bit(tmp_path, monkeypatch, caplog, trainer):
    caplog.set_level("INFO", "tsforecast")
    write_diffusion_study(tmp_path, **trainer)
    whole = tsforecast.fit("study.yaml", {"run_dir": "whole"})
    for at in ([1, 0, 2], [1, 0, 4], [1, 1, 0], [1, 1, 2]):
        interrupted(monkeypatch, at, "study.yaml", {"run_dir": "broken", "checkpoint_seconds": 0})
    (checkpoint,) = Path("broken").rglob("last.ckpt")
    assert b"broken" not in checkpoint.read_bytes()
    resumed = tsforecast.fit("study.yaml", {"run_dir": "broken"})

    assert "after batch 2 of epoch 1" in caplog.text
    assert "after batch 2 of epoch 2" in caplog.text
    assert resumed.forecasts.equals(whole.forecasts)
    for tag in ("train_loss", "val_loss", "learning_rate"):
        curves = [
            read_scalar_events(run.path, "diffusion/fold0_seed0", tag) for run in (resumed, whole)
        ]
        assert curves[0] == curves[1] != []


def test_the_gb10_overlay_continues_a_moved_run(tmp_path, monkeypatch, capsys):
    write_diffusion_study(tmp_path)
    interrupted(monkeypatch, [1, 1, 1], "study.yaml", {"run_dir": "run"})
    shutil.move("run", "moved")
    assert main(["fit", "--config=moved/config.yaml", f"--config={ROOT}/configs/gb10.yaml"]) == 0
    assert "Continuing diffusion/fold0_seed0 after epoch 1" in capsys.readouterr().out
    result = load_tensors(Path("moved/fits/diffusion/fold0_seed0/result.pt"))
    assert result["precision"] == "bf16-mixed"
