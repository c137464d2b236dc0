import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import tsforecast
from tests.helpers import RETAIL_ROLES, bars, make_quick_config, make_retail_panel
from tsforecast import UserError

pytestmark = pytest.mark.usefixtures("disable_figures")

WHOLE = make_retail_panel(163)
PAST, FUTURE = WHOLE[WHOLE["date"] <= "2020-06-08"], WHOLE[WHOLE["date"] > "2020-06-08"]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """A model.ckpt whose run is gone."""
    directory = tmp_path_factory.mktemp("model")
    run = tsforecast.fit(
        make_quick_config("TFT", RETAIL_ROLES, run_dir=directory / "run"), data=PAST
    )
    shutil.move(run.path / "model.ckpt", directory)
    shutil.rmtree(run.path)
    return directory / "model.ckpt"


def test_the_checkpoint_alone_the_whole_file_and_one_window_agree(checkpoint):
    alone = tsforecast.predict(checkpoint, future=FUTURE)
    assert alone["time"].tolist() == FUTURE["date"].tolist()
    for data in (PAST, PAST.groupby("shop").tail(12)):
        pd.testing.assert_frame_equal(tsforecast.predict(checkpoint, data, FUTURE), alone)


def test_known_inputs_may_stand_in_the_files_last_rows(checkpoint):
    data = pd.concat([PAST, FUTURE[["shop", "date", "discount"]]])
    expected = tsforecast.predict(checkpoint, future=FUTURE)
    pd.testing.assert_frame_equal(tsforecast.predict(checkpoint, data), expected)


def test_a_planned_discount_moves_the_forecast(checkpoint):
    none, full = (tsforecast.predict(checkpoint, future=FUTURE.assign(discount=x)) for x in (0, 1))
    np.testing.assert_allclose((full["mean"] - none["mean"])[:3], 2, atol=0.4)


def test_missing_known_inputs_are_named_with_their_dates(checkpoint):
    with pytest.raises(UserError, match=r"discount have no value for 2020-06-11 in 'shop2'\."):
        tsforecast.predict(checkpoint, future=FUTURE[:-1])


def test_a_plans_unknown_series_and_wrong_units_are_named(checkpoint, caplog):
    with pytest.raises(UserError, match="no value"):
        tsforecast.predict(checkpoint, future=FUTURE.replace({"shop": {"shop2": "shp2"}}))
    assert "so unused: shp2. Did you mean 'shop2'?" in caplog.text
    assert "outside the horizon" not in caplog.text
    assert "units" not in caplog.text
    tsforecast.predict(checkpoint, future=FUTURE.assign(discount=50))
    assert "Check its units" in caplog.text


def test_a_plan_may_bring_a_new_label_but_no_other_spelling(caplog):
    table = WHOLE.assign(promo=np.where(WHOLE["discount"] > 0.5, "Yes", "No"))
    config = make_quick_config("Ridge", RETAIL_ROLES | {"known": ["promo"]})
    run = tsforecast.fit(config, data=table.loc[PAST.index])
    expected = tsforecast.predict(run, future=FUTURE.assign(promo="Yes"))
    assert tsforecast.predict(run, future=FUTURE.assign(promo=" yes")).equals(expected)
    for label in (1, True):
        with pytest.raises(UserError, match="training knows No, Yes"):
            tsforecast.predict(run, future=FUTURE.assign(promo=label))
    tsforecast.predict(run, future=FUTURE.assign(promo="Clearance"))
    assert "never saw these values of 'promo': Clearance" in caplog.text


def test_new_and_short_series_are_forecast_on_their_own_scale_and_flagged(checkpoint, caplog):
    table = WHOLE[WHOLE["shop"] == "shop0"]
    table = pd.concat([table.assign(shop="big", sales=1e4 * table["sales"]), table[-8:]])
    is_past = table["date"] <= "2020-06-08"
    means = (
        tsforecast.predict(checkpoint, table[is_past], table[~is_past])
        .groupby("series")["mean"]
        .mean()
    )
    np.testing.assert_allclose(means[["big", "shop0"]], [11e4, 11], rtol=0.15)
    assert "own scale: big" in caplog.text
    assert "padded with their first: shop0" in caplog.text


def test_data_in_another_rhythm_is_refused(checkpoint):
    with pytest.raises(UserError, match="should come daily"):
        tsforecast.predict(checkpoint, PAST[PAST["date"].dt.day_of_week == 0], FUTURE)


def test_stored_rows_carry_long_features_and_a_bad_bar_at_their_edge():
    table = bars()
    table.loc[[295, 299], "low"] = 1e-3
    data = {"observed": ["target_trend_125"], "known": ["seasonal_profile"], "lookback": 5}
    run = tsforecast.fit(make_quick_config("Ridge", data), data=table)
    pd.testing.assert_frame_equal(tsforecast.predict(run), tsforecast.predict(run, table))


def test_data_end_does_not_cut_off_newer_rows():
    run = tsforecast.fit(
        make_quick_config("HAR", {"end": "2020-09-01", "lookback": 5}), data=bars()
    )
    assert set(tsforecast.predict(run, bars())["origin"]) == {bars()["date"].max()}


def test_damaged_and_newer_checkpoints_are_refused(checkpoint):
    Path("cut.ckpt").write_bytes(checkpoint.read_bytes()[:5000])
    torch.save(torch.load(checkpoint) | {"format_version": 99}, "newer.ckpt")
    with pytest.raises(UserError, match="damaged"):
        tsforecast.predict("cut.ckpt")
    with pytest.raises(UserError, match="Upgrade tsforecast"):
        tsforecast.predict("newer.ckpt")
