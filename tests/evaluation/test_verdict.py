import numpy as np
import pytest

import tsforecast
from benchmarks.false_wins import Scenario, compute_win_rates
from tests.evaluation.tables import card_of, wander
from tests.helpers import make_model_config, make_quick_config, make_series
from tsforecast.evaluation.significance import run_diebold_mariano_test
from tsforecast.evaluation.verdict import describe_verdict

pytestmark = pytest.mark.usefixtures("disable_figures")

NOISE, SIGNAL, OTHER = np.random.default_rng(0).normal(size=(3, 1200))
IS_LAST_FOLD = np.arange(1200) >= 900


def own_row(actual, means):
    return card_of(actual, means).scores.iloc[0]


def test_false_wins_are_rare_where_the_plain_test_gives_many():
    verdict, plain = compute_win_rates(
        Scenario(1000, 3, persistence=0.98, is_heavy_tailed=True), runs=40
    )
    assert verdict <= 0.05 < 0.12 < plain


def test_a_planted_gain_is_found():
    assert compute_win_rates(Scenario(600, gain=0.15), runs=15)[0] > 0.9


@pytest.mark.parametrize("nudge", [1e-7, 1e-2])
def test_a_copy_of_the_baseline_wins_nothing_by_a_nudge_in_one_fold(nudge):
    actual = NOISE + 0.5 * IS_LAST_FOLD
    means = {"net": nudge * IS_LAST_FOLD, "ridge": 0.0, "poor": OTHER}
    assert run_diebold_mariano_test((actual - means["net"]) ** 2 - actual**2, 1).p < 1e-6
    scores = card_of(actual, means).scores
    assert scores["verdict"][0] == "INCONCLUSIVE"
    assert scores["mcs_p"].tolist() == [1, 1, 0]
    assert "almost the same forecasts as ridge" in describe_verdict(scores, "net")[1]
    assert (
        describe_verdict(scores, "net")[2] == "Against poor, the next strongest: BEATS at step 1."
    )


def test_a_real_gain_in_one_fold_is_a_win():
    signal = SIGNAL * IS_LAST_FOLD
    assert own_row(NOISE + signal, {"net": signal, "ridge": 0.0})["verdict"] == "BEATS"


def test_a_gain_of_a_third_of_a_percent_is_a_win_given_enough_data():
    noise, signal = np.random.default_rng(1).normal(size=(2, 100, 300))
    scores = card_of(noise + 0.06 * signal, {"net": 0.06 * signal, "ridge": 0.0}).scores
    assert scores["mse"][0] / scores["mse"][1] > 0.995
    assert scores["verdict"][0] == "BEATS"


def test_a_lead_that_swells_and_fades_but_never_turns_is_a_win():
    level = wander(np.random.default_rng(2), 0.99, 1200)
    assert own_row(level + 0.5 * NOISE, {"net": level, "mean": 0.0})["verdict"] == "BEATS"


def test_one_great_spell_among_losses_is_no_win():
    error = np.where(np.arange(1200) < 100, 3.0, 0.0)
    row = own_row(NOISE, {"net": 0.3 * OTHER, "ridge": error})
    assert row["dm_p_holm"] < 0.001 and row["dm_statistic"] < 0
    assert (row["verdict"], row["reason"]) == ("INCONCLUSIVE", "comes in spells")


def test_clark_west_sees_a_nested_gain_that_estimation_noise_hides():
    actual, large = NOISE + 0.3 * SIGNAL, 0.3 * (SIGNAL + OTHER)
    row = own_row(actual, {"large": large, "small": 0.0})
    terms = 2 * actual * large  # their adjusted loss difference, for a forecast of zero
    assert row["clark_west_p"] == pytest.approx(run_diebold_mariano_test(terms, 1).p / 2)
    assert row["clark_west_p"] < 0.001
    assert row["verdict"] == "INCONCLUSIVE"


@pytest.mark.parametrize("baseline", ["Mean", "LastValue"])
def test_on_noise_the_run_says_that_it_learned_nothing_but_not_on_a_tiny_sine(baseline):
    config = make_quick_config("Ridge", {"target": "y", "lookback": 20, "horizon": 2})
    config["baselines"] = [make_model_config(baseline)]
    assert "learned nothing" in tsforecast.fit(config, data=make_series(NOISE[:400])).verdict
    sine = tsforecast.fit(config, data=make_series(1e-4 * np.sin(np.arange(400) / 3)))
    assert "BEATS" in sine.verdict and "learned nothing" not in sine.verdict


def test_a_rolling_target_gives_no_skill_beyond_its_window():
    table = make_series(np.random.default_rng(3).normal(size=2500))
    table["y"] = table["y"].rolling(20).std()
    config = make_quick_config("LastValue", {"target": "y", "lookback": 5, "horizon": 22})
    config |= {"model": make_model_config("HAR"), "baselines": [make_model_config("Mean")]}
    run = tsforecast.fit(config | {"evaluation": {"steps": [1, 20, 21, 22]}}, data=table[19:])
    verdicts = run.scores.query("model == 'har'")["verdict"].tolist()
    assert verdicts[0] == "BEATS" and "BEATS" not in verdicts[1:]
    assert "steps under 20 are partly known" in (run.path / "report.html").read_text()
