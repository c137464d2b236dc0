"""Runs that a release wrote must open in every later one. Never edit or rewrite a stored run."""

import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from pyarrow import parquet

import tsforecast
from tests.helpers import ROOT
from tsforecast.cli.main import main
from tsforecast.utils.formats import FORMAT_VERSION, PARQUET_KEY

ARCHIVES = sorted((ROOT / "tests/stored_runs").glob("format_?.zip"))


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.stem)
def stored(request):
    """`run`, its `prices.csv`, and what `predict` gave with and without the blend of all models."""
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall()


def assert_forecasts_as_stored(source, **options):
    for blend, name in ((False, "main.parquet"), (True, "blend.parquet")):
        expected = pd.read_parquet(name)
        forecast = tsforecast.predict(source, blend=blend, **options)[list(expected)]
        pd.testing.assert_frame_equal(forecast, expected, check_dtype=False, atol=1e-3)


def test_the_current_format_has_a_stored_run():
    assert ARCHIVES[-1].stem == f"format_{FORMAT_VERSION}"


def test_its_checkpoint_forecasts_as_it_did(stored):
    assert_forecasts_as_stored("run/model.ckpt")
    assert_forecasts_as_stored("run/model.ckpt", data="prices.csv")


def test_every_command_opens_it(stored, capsys):
    for command in ("report", "compare", "explain"):
        assert main([command, "run"]) == 0
    assert main(["fit", "--run_dir", "run"]) == 0
    assert "reusing 18 of 18 fits" in capsys.readouterr().out


def test_a_newer_run_is_refused(stored, capsys):
    for name in ("run.json", "details/facts.json"):
        path = Path("run", name)
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    table = parquet.read_table("run/forecasts.parquet")
    assert int(table.schema.metadata[PARQUET_KEY]) <= FORMAT_VERSION
    parquet.write_table(table.replace_schema_metadata({PARQUET_KEY: "99"}), "table.parquet")
    for command in ("fit --run_dir run", "report run", "compare table.parquet"):
        assert main(command.split()) == 2
        assert "Upgrade tsforecast" in capsys.readouterr().err


def test_an_interrupted_run_of_every_model_family_resumes_to_the_same_forecasts(capsys):
    """`expected.parquet` is the table of the same run in that release, uninterrupted."""
    with zipfile.ZipFile(ROOT / "tests/stored_runs/format_1_interrupted.zip") as archive:
        archive.extractall()
    assert main(["fit", "--run_dir", "run"]) == 0
    assert capsys.readouterr().out.count("Continuing") == 5
    resumed, expected = (pd.read_parquet(n) for n in ("run/forecasts.parquet", "expected.parquet"))
    pd.testing.assert_frame_equal(resumed, expected, atol=1e-3)
