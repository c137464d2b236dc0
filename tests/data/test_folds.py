import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import make_panel
from tsforecast import UserError
from tsforecast.data.folds import WalkForward, plan_folds


def steps(*ranges):
    parts = [pd.DataFrame({"id": n, "step": span, "y": 1.0}) for n, span in enumerate(ranges)]
    return pd.concat(parts)


def test_a_label_that_ends_on_the_first_test_origin_is_kept_and_the_next_is_purged():
    panel = make_panel(steps(range(40)), lookback=1, horizon=3)
    fold = plan_folds(panel, WalkForward(folds=1, test_start=20))[0]
    assert fold.history.max() == 17
    assert fold.test.min() == 20


@given(
    horizon=st.integers(1, 6),
    lookback=st.integers(1, 12),
    gap=st.integers(0, 6),
    count=st.integers(1, 5),
    late=st.integers(0, 170),
    scheme=st.sampled_from(["expanding", "rolling"]),
)
def test_no_part_of_a_fold_overlaps_a_later_one(horizon, lookback, gap, count, late, scheme):
    table = steps(range(200), range(late, 190))
    panel = make_panel(table, series="id", lookback=lookback, horizon=horizon)
    *folds, final = plan_folds(panel, WalkForward(count, gap, scheme=scheme))
    time = panel.times
    for fold in folds:
        assert time[fold.train].max() + horizon + gap <= time[fold.validation].min()
        assert time[fold.train_rows].max() + gap <= time[fold.validation].min()
        assert time[fold.history].max() + horizon + gap == time[fold.test].min()
        assert {*fold.train, *fold.validation} <= set(fold.history)
    tested = np.sort(np.concatenate([fold.test for fold in folds]))
    last = np.where(panel.series_index == 0, 199, 189)
    np.testing.assert_array_equal(tested, np.flatnonzero((time >= 120) & (time + horizon <= last)))
    assert time[final.history].max() + horizon == 199


def test_a_rolling_window_keeps_its_size_and_an_expanding_one_grows():
    panel = make_panel(steps(range(200)))

    def sizes(**settings):
        return [len(fold.history) for fold in plan_folds(panel, WalkForward(**settings))]

    assert len(set(sizes(scheme="rolling"))) == 1
    assert set(sizes(scheme="rolling", train_size=50)) == {48}
    assert (np.diff(sizes()) > 0).all()


@pytest.mark.parametrize("settings", [{"test_start": 8}, {"test_start": 500}, {"folds": 90}])
def test_too_few_rows(settings):
    with pytest.raises(UserError, match="Too few rows"):
        plan_folds(make_panel(steps(range(100))), WalkForward(**settings))


@given(
    cells=st.lists(st.sampled_from("vvvv_ "), min_size=30, max_size=60),
    horizon=st.integers(1, 4),
    aggregate=st.sampled_from(["none", "mean"]),
)
def test_origins_have_a_past_an_unbroken_horizon_and_a_label(cells, horizon, aggregate):
    cells = dict(enumerate([*cells, *"v" * 70]))  # a value, an empty cell, or no row
    rows = {step: 1.0 if cell == "v" else np.nan for step, cell in cells.items() if cell != " "}
    table = pd.DataFrame({"step": rows.keys(), "y": rows.values()})
    both = pd.concat([table.assign(id="a"), table.assign(id="b")])
    panel = make_panel(both, series="id", horizon=horizon, aggregate=aggregate)

    def is_origin(step):
        ahead = [cells.get(step + k, " ") for k in range(1, horizon + 1)]
        has_past = any(cells[earlier] == "v" for earlier in range(step + 1))
        return has_past and " " not in ahead and "v" in ahead[: 1 if aggregate == "mean" else None]

    assert panel.times[panel.origins].tolist() == 2 * list(filter(is_origin, rows))
