"""After any failure, a run gives the correct result or a clear message, and loses no work."""

import multiprocessing
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from filelock import FileLock
from lightning.pytorch import Callback

import tsforecast
from tests.helpers import RETAIL_ROLES, make_model_config, make_quick_config
from tests.training.studies import make_deterministic_config, make_retail_panel
from tsforecast.cli.main import main
from tsforecast.storage.tensor_files import load_tensors, save_tensors

pytestmark = pytest.mark.usefixtures("disable_figures")

FIT = ["fit", "--config", "config.yaml", "--run_dir", "run"]
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forks, to skip the imports")


def write_config(model=None, **overrides):
    make_retail_panel().to_csv("shops.csv", index=False)
    data = RETAIL_ROLES | {"path": "shops.csv"}
    config = make_quick_config(
        model or make_deterministic_config("LSTM"),
        data,
        baselines=[make_model_config("HAR")],
        **overrides,
    )
    Path("config.yaml").write_text(yaml.safe_dump(config))


def start_fork(target):
    process = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(target()))
    process.start()
    return process


def assert_same_result(one, other):
    tables = [pd.read_parquet(Path(run, "forecasts.parquet")) for run in (one, other)]
    assert tables[0].equals(tables[1])
    assert Path(one, "scores.csv").read_text() == Path(other, "scores.csv").read_text()
    future = make_retail_panel(163).query("date > '2020-06-08'")
    assert tsforecast.predict(one, future=future).equals(tsforecast.predict(other, future=future))


@needs_fork
def test_fifty_kills_at_random_moments_change_nothing():
    write_config(seeds=[0, 1], trainer={"max_epochs": 8, "accelerator": "cpu"})
    started = time.monotonic()
    uninterrupted = tsforecast.fit("config.yaml").path
    max_delay = (time.monotonic() - started) / 4  # only so that the kills spread over the run
    kill_count, rng = 0, np.random.default_rng(0)
    while kill_count < 50:
        done = set(Path("run").glob("fits/*/*/result.pt"))
        process = start_fork(lambda: main(FIT))
        process.join(rng.uniform(0, max_delay))
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        assert done <= set(Path("run").glob("fits/*/*/result.pt"))
        kill_count += process.exitcode != 0
        if process.exitcode == 0:
            assert_same_result("run", uninterrupted)
            shutil.rmtree("run")
    assert main(FIT) == 0
    assert_same_result("run", uninterrupted)


@needs_fork
@pytest.mark.parametrize("max_bytes", [300, 5_000, 40_000])
def test_a_failed_write_gets_a_message_and_the_run_resumes(max_bytes, capfd):
    write_config()

    def fit_with_size_limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
        return main(FIT)

    process = start_fork(fit_with_size_limit)
    process.join(60)
    process.kill()
    assert process.exitcode == 2
    assert main(FIT) == 0
    assert_same_result("run", tsforecast.fit("config.yaml").path)


def test_a_second_run_in_one_directory_is_rejected(capsys):
    write_config()
    with FileLock("run/.lock"):
        assert main(FIT) == 2
    assert "Another fit is running" in capsys.readouterr().err


class RewriteData(Callback):
    def on_train_start(self, trainer, pl_module):
        if Path("rewrite").exists():
            make_retail_panel(100).to_csv("shops.csv", index=False)


def test_data_that_changes_midway_is_not_mixed_in(capsys):
    trainer = {"max_epochs": 2, "callbacks": [{"class_path": f"{__name__}.RewriteData"}]}
    write_config(trainer=trainer)
    uninterrupted = tsforecast.fit("config.yaml").path
    Path("rewrite").touch()
    assert main(FIT) == 0
    assert_same_result("run", uninterrupted)
    assert main(FIT) == 2
    assert "differs in the data's content" in capsys.readouterr().err


def test_a_truncated_result_is_named_and_only_it_is_trained_again(capsys):
    write_config()
    assert main(FIT) == 0
    result = Path("run/fits/lstm/fold0_seed0/result.pt")
    result.write_bytes(result.read_bytes()[:1000])
    assert main(FIT) == 2
    assert f"'{result}' is damaged" in capsys.readouterr().err
    result.unlink()
    assert main(FIT) == 0
    assert "reusing 2 of 3 fits" in capsys.readouterr().out


def test_a_network_too_large_for_any_memory_is_named(capsys):
    write_config(make_model_config("LSTM", d_model=10**14))
    assert main(FIT) == 2
    assert "The memory ran out" in capsys.readouterr().err


def test_a_diverging_loss_is_named(capsys):
    write_config(make_model_config("LSTM", learning_rate=1e30))
    assert main(FIT) == 2
    assert "Lower model.init_args.learning_rate" in capsys.readouterr().err
    assert Path("run/fits/har/fold0/result.pt").exists()


@pytest.fixture
def untrusted_module():
    write_config(make_model_config("HAR"))
    assert main(FIT) == 0
    Path("untrusted.py").write_text("open('imported', 'w').close()")
    yield
    assert not Path("imported").exists()


UNTRUSTED = {"class_path": "untrusted.Model"}


@pytest.mark.parametrize("model", [UNTRUSTED, "untrusted.Model", "{class_path: untrusted.Model}"])
def test_an_untrusted_checkpoint_imports_nothing(untrusted_module, model):
    for name, command in (("model.ckpt", "predict"), ("details/folds.pt", "explain")):
        path = Path("run", name)
        save_tensors(path, load_tensors(path) | {"model": model})
        assert main([command, "run"]) == 2


def test_resuming_an_untrusted_run_imports_nothing(untrusted_module):
    path = Path("run/config.yaml")
    config = yaml.safe_load(path.read_text())
    Path("run/more").write_text("class_path: untrusted.Model")
    for change in [
        {"model": "untrusted.Model"},
        {"baselines": [UNTRUSTED]},
        {"trainer.callbacks": [UNTRUSTED]},
        {"trainer": "{callbacks: [untrusted.Model]}"},
        {"trainer": {"callbacks": ["untrusted.Model"]}},
        {"trainer": {"callbacks+": [UNTRUSTED]}},
        {"trainer": {"profiler": "more"}},
        {"data": config["data"] | {"features": {"x": "untrusted.x"}, "observed": ["x"]}},
    ]:
        path.write_text(yaml.safe_dump(config | change))
        assert main(["fit", "--run_dir", "run"]) == 2
