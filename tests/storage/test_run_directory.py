import importlib
import json
import sys
from functools import reduce
from operator import getitem
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import torch
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tsforecast
from tests.helpers import make_model_config, make_quick_config, select_ensemble_rows
from tests.training.studies import make_retail_panel
from tsforecast import UserError
from tsforecast.storage.tensor_files import load_tensors
from tsforecast.utils.files import atomic_write

USER_MODEL = """
import numpy as np
from tsforecast.models import PointForecaster

class Constant(PointForecaster):
    def mean(self, windows):
        return np.full((len(windows), windows.layout.horizon), {value})
"""


def run_fit(*overrides, data=None):
    return tsforecast.fit(
        make_quick_config("Mean"), *overrides, data=make_retail_panel() if data is None else data
    )


def snapshot_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


def test_a_finished_run_is_reused_untouched_wherever_it_runs():
    first = run_fit()
    before = snapshot_files(first.path)
    second = run_fit(
        {"trainer": {"accelerator": "auto", "log_every_n_steps": 3}}, data=make_retail_panel()[::-1]
    )
    assert second.path == first.path == Path("lightning_logs/default/version_0")
    assert second.scores.equals(first.scores)
    assert snapshot_files(first.path) == before


def test_other_settings_other_data_and_fresh_start_the_next_version():
    runs = [
        run_fit(),
        run_fit({"data": {"horizon": 2}}),
        run_fit(data=make_retail_panel(seed=1)),
        run_fit({"fresh": True}),
        run_fit(),
    ]
    assert [run.path.name[-1] for run in runs] == ["0", "1", "2", "3", "3"]


def test_editing_a_user_model_starts_the_next_version_and_loading_it_needs_allow():
    for version, value in enumerate(["0.0", "1.25"]):
        Path("mine.py").write_text(USER_MODEL.format(value=value))
        sys.modules.pop("mine", None)
        importlib.invalidate_caches()
        run = run_fit({"model": make_model_config("mine.Constant"), "data": {"known": []}})
        assert run.path.name == f"version_{version}"
    with pytest.raises(UserError, match=r"--allow mine\.Constant"):
        tsforecast.predict(run.path)
    assert set(tsforecast.predict(run.path, allow=["mine.Constant"])["model"]) == {"constant"}
    assert set(tsforecast.predict(run)["model"]) == {"constant"}  # a Result needs no `allow`


def test_an_edit_to_an_imported_module_needs_a_reload_and_is_another_run(monkeypatch, caplog):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("levels.py").write_text("LEVEL = 0.5")
    Path("outer.py").write_text("from levels import LEVEL" + USER_MODEL.format(value="LEVEL"))
    importlib.invalidate_caches()
    config = {"model": make_model_config("outer.Constant"), "data": {"known": []}}
    first = run_fit(config)
    tsforecast.predict(first, allow=["outer.Constant"])
    assert "has changed" not in caplog.text

    Path("levels.py").write_text("LEVEL = 1.5")
    tsforecast.predict(first, allow=["outer.Constant"])  # which still runs the code of the fit
    assert "has changed" not in caplog.text
    with pytest.raises(UserError, match="reload on levels"):
        run_fit(config)
    for name in ("levels", "outer"):
        importlib.reload(sys.modules[name])
    assert (run_fit(config).forecasts["mean"] > first.forecasts["mean"]).all()
    with pytest.raises(UserError, match=r"outer\.Constant has changed since the fit"):
        tsforecast.predict(first, allow=["outer.Constant"])


def test_a_notebook_class_hash_covers_everything_that_it_references(monkeypatch):
    cell = "import functools\n@functools.cache\ndef level(): return LEVEL\n"
    cell += USER_MODEL.format(value="level()")

    def run_cell(level, text=cell, **changes):
        monkeypatch.setitem(sys.modules, "notebook", notebook := ModuleType("notebook"))
        exec(f"LEVEL = {level}\n{text}", vars(notebook))
        return run_fit(
            {"model": make_model_config("notebook.Constant"), "data": {"known": []}} | changes
        )

    edited = cell.replace("return LEVEL", "return -LEVEL")
    runs = run_cell(0.5), run_cell(1.5), run_cell(1.5, edited), run_cell(0.5, "# moved\n" + cell)
    assert [run.path.name[-1] for run in runs] == ["0", "1", "2", "0"]
    with pytest.raises(UserError, match="differs in the code behind"):
        run_cell(1.5, run_dir=runs[0].path)

    record = json.loads((runs[0].path / "run.json").read_text())
    del record["identity"]["the code behind notebook.Constant"]  # as 0.1.0 wrote it
    (runs[0].path / "run.json").write_text(json.dumps(record))
    assert run_cell(0.5, run_dir=runs[0].path).forecasts.equals(runs[0].forecasts)


def test_a_run_dir_with_other_content_is_rejected():
    before = snapshot_files(run_fit({"run_dir": "run"}).path)
    with pytest.raises(UserError, match=r"differs in data\.lookback, seeds"):
        run_fit({"run_dir": "run", "seeds": [5], "data": {"lookback": 9}})
    with pytest.raises(UserError, match="--fresh overwrites nothing"):
        run_fit({"run_dir": "run", "fresh": True})
    with pytest.raises(UserError, match="not a run"):
        run_fit({"run_dir": "run/fits"})
    with FileLock("run/.lock"), pytest.raises(UserError, match="Another fit is running"):
        run_fit({"run_dir": "run"})
    assert snapshot_files(Path("run")) == before


def remove_from_identity(run_directory, *key_paths):
    """Make the run look as if a release without these config keys had stored it."""
    record = json.loads((run_directory / "run.json").read_text())
    for *parents, key in key_paths:
        del reduce(getitem, parents, record["identity"])[key]
    (run_directory / "run.json").write_text(json.dumps(record))


def test_a_config_key_that_a_stored_run_lacks_counts_as_its_default():
    days = make_retail_panel()[["date"]].drop_duplicates()
    days.assign(x=np.random.default_rng(0).normal(size=len(days))).to_csv("side.csv", index=False)
    side = {"path": "side.csv", "columns": ["x"], "delay": 1}
    config = {
        "model": make_model_config("Ridge"),
        "baselines": [make_model_config("HAR")],
        "data": {"side": [side], "observed": ["x"]},
    }
    run_directory = run_fit(config).path
    identity = json.loads((run_directory / "run.json").read_text())["identity"]
    remove_from_identity(
        run_directory,
        ["seeds"],
        ["data.run_length"],
        ["data.side", 0, "cutoff"],
        ["baselines", 0, "init_args"],
        *([key] for key in identity if key.startswith("model.init_args.")),
    )
    assert run_fit(config).path == run_directory
    with_dated_by = {"data": {"side": [side | {"dated_by": "instant"}]}}
    assert run_fit(config, with_dated_by, {"run_dir": run_directory}).path == run_directory
    for key, change in {
        "seeds": {"seeds": [3]},
        "data.run_length": {"data": {"run_length": 2}},
        "data.side": {"data": {"side": [side | {"cutoff": "1h"}]}},
        "trainer.min_epochs": {"trainer": {"min_epochs": 1}},
    }.items():
        with pytest.raises(UserError, match=rf"differs in {key}\."):
            run_fit(config, change, {"run_dir": run_directory})


def test_a_failed_write_leaves_the_old_file():
    path = Path("file")
    path.write_text("old")
    with pytest.raises(OSError, match="full"), atomic_write(path) as stream:
        stream.write(b"half")
        raise OSError("full")
    assert {file.name: file.read_text() for file in Path().iterdir()} == {"file": "old"}


def test_a_run_writes_forecasts_scores_checkpoint_and_events():
    model = make_model_config("TFT", d_model=8, linear_path=False, learning_rate=0.05, patience=2)
    config = {"model": model, "baselines": [make_model_config("HAR")], "seeds": [0, 1]}
    run = run_fit(config, {"walk_forward": {"folds": 2}, "trainer": {"max_epochs": 25}})

    table = pd.read_parquet(run.path / "forecasts.parquet")
    assert ", ".join(table) == (
        "model, seed, fold, series, origin, step, time, actual, mean, q0.1, q0.5, q0.9, "
        "raw_q0.1, raw_q0.5, raw_q0.9"
    )
    keys = ["fold", "series", "origin", "step"]
    tft, har = (
        select_ensemble_rows(table).query(f"model == '{name}'").set_index(keys)
        for name in ("tft", "har")
    )
    assert tft.index.equals(har.index)
    seeds = table.dropna(subset="seed").groupby(keys)["mean"]
    assert (seeds.nunique() == 2).all()
    pd.testing.assert_series_equal(seeds.mean(), tft["mean"])
    assert len(pd.read_csv(run.path / "scores.csv")) == 2 * 3
    assert torch.load(run.path / "model.ckpt", weights_only=True)["format_version"] == 2

    for fold, seed in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        directory = run.path / f"fits/tft/fold{fold}_seed{seed}"
        events = EventAccumulator(str(directory)).Reload()
        assert events.Tags()["images"] == ["test/forecast"] * (seed == 0)
        assert {"train_loss", "val_mse", "learning_rate", "windows_per_second"} <= {
            *events.Tags()["scalars"]
        }
        job_rows = table[(table["fold"] == fold) & (table["seed"] == seed)]
        assert events.Scalars("test/mse")[0].value == pytest.approx(
            ((job_rows["actual"] - job_rows["mean"]) ** 2).mean()
        )
        # A stopper shared between fits would have exhausted its patience.
        result, losses = (
            load_tensors(directory / "result.pt"),
            [e.value for e in events.Scalars("val_loss")],
        )
        assert result["best_epoch"] == losses.index(min(losses)) + 1
        assert result["epochs"] == len(losses) == min(25, result["best_epoch"] + 2)
