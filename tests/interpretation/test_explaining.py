import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import tsforecast
from tests.helpers import (
    RETAIL_ROLES,
    make_model_config,
    make_quick_config,
    make_retail_panel,
    make_series,
    select_ensemble_rows,
)
from tsforecast import UserError
from tsforecast.cli.main import main
from tsforecast.data.windows.panel_windows import EncodedPanel, Windows
from tsforecast.evaluation.explanation import Explanation
from tsforecast.interpretation.fold_models import FoldModels
from tsforecast.interpretation.permutation import compute_permutation_errors, sample_origins
from tsforecast.interpretation.tft_weights import compute_tft_weights


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A TFT without a linear path, fitted from a DataFrame."""
    model = make_model_config("TFT", d_model=8, linear_path=False, learning_rate=0.03)
    overrides = {"run_dir": tmp_path_factory.mktemp("run"), "walk_forward": {"folds": 2}}
    return tsforecast.fit(
        make_quick_config(model, **overrides),
        {"trainer": {"max_epochs": 5}},
        data=make_retail_panel(),
    )


@pytest.mark.parametrize(("model", "order"), [("TFT", 1), ("Ridge", -1)])
def test_one_signal_among_forty_noise_columns_is_named_first(model, order):
    columns = np.random.default_rng(0).normal(size=(42, 500))
    inputs = {f"Vol. {number}": column for number, column in enumerate(columns[:41])}
    table = make_series(np.roll(inputs["Vol. 7"], 1) + columns[41], **inputs)
    data = {"target": "y", "observed": list(inputs)[::order], "lookback": 4, "horizon": 2}
    run = tsforecast.fit(make_quick_config(model, data), {"trainer": {"max_epochs": 1}}, data=table)
    explanation = Explanation.load(run.path / "explanation") or tsforecast.explain(run)
    assert explanation.importance["input"][0] == "Vol. 7"
    assert explanation.importance["error_increase"][1] < 0.05
    assert explanation.headline.startswith("The model leaned most on Vol. 7")


def test_the_command_works_from_a_moved_directory_and_covers_the_whole_test_set(run, capsys):
    shutil.copytree(run.path, "moved")
    assert main(["explain", "moved", "--output", "inputs.csv"]) == 0
    assert "network alone" in capsys.readouterr().out
    assert "discount" in set(pd.read_csv("inputs.csv")["input"][:2])

    explanation = Explanation.load(Path("moved/explanation"))
    weights = explanation.weights
    assert len(weights) == len(select_ensemble_rows(run.forecasts)) / RETAIL_ROLES["horizon"]
    for group in ("static", "past", "future"):
        np.testing.assert_allclose(weights.filter(like=f"{group}:").sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(
        explanation.attention.groupby("step")["attention"].sum(), 1, rtol=1e-5
    )
    assert explanation.attention.query("step == 1")["lag"].tolist() == list(range(11, -2, -1))


def test_the_stored_models_are_those_of_the_backtest(run):
    models = FoldModels.load(run.path)
    fold = models.folds[1]
    preprocessor, members = models.load_fold(fold, None)
    error, _ = compute_permutation_errors(
        [members[0].model], models.panel, preprocessor, models.quantiles, fold.test, fold.test
    )
    rows = select_ensemble_rows(run.forecasts).query("fold == 1")
    assert error == pytest.approx(((rows["actual"] - rows["mean"]) ** 2).sum(), rel=1e-4)


def test_a_series_weights_are_the_same_alone_and_follow_the_papers_formula(run):
    models = FoldModels.load(run.path)
    panel, test = models.panel, models.folds[0].test
    preprocessor, [(network, _)] = models.load_fold(models.folds[0], None)
    data, series_origins = (
        EncodedPanel(panel, preprocessor, models.quantiles),
        test[panel.series[test] == "shop1"],
    )
    together, alone = (
        compute_tft_weights([network], data, rows).by_origin for rows in (test, series_origins)
    )
    together = together.query("series == 'shop1'").reset_index(drop=True)
    pd.testing.assert_frame_equal(together, alone, atol=1e-3)

    with torch.no_grad():
        attention = (
            network.explain(Windows(data, series_origins).inputs()).attention.double().numpy()
        )
    overlaps = np.einsum("osp,sp->os", np.sqrt(attention), np.sqrt(attention.mean(axis=0)))
    np.testing.assert_allclose(alone["distance"], np.sqrt(1 - overlaps).mean(axis=1), atol=1e-3)
    assert alone["distance"].min() > 2e-3


def test_a_sample_has_the_requested_size(run):
    models = FoldModels.load(run.path)
    test = models.folds[0].test
    sample = sample_origins(models.panel, test, 40)
    assert len(np.intersect1d(sample, test)) == len(sample) == 40


def test_a_network_that_kept_its_initial_weights_shows_no_weights_as_findings():
    model = make_model_config("TFT", d_model=4, learning_rate=30.0)
    run = tsforecast.fit(
        make_quick_config(model), {"trainer": {"max_epochs": 1}}, data=make_retail_panel(count=1)
    )
    page = (run.path / "report.html").read_text()
    assert "mean nothing" in page and "Attention by lag" not in page


def test_a_run_imports_no_class_outside_the_allowlist(run):
    shutil.copytree(run.path, "run")
    Path("planted.py").write_text("open('ran', 'w')")
    content = torch.load("run/details/folds.pt")
    torch.save(content | {"model": {"class_path": "planted.Model"}}, "run/details/folds.pt")
    with pytest.raises(UserError, match=r"--allow planted\.Model"):
        tsforecast.explain("run")
    assert not Path("ran").exists()
