from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.preprocessing import StandardScaler

from tests.helpers import QUANTILES, RETAIL_ROLES, make_first_fold, make_retail_panel, make_series
from tsforecast.data.preprocessing.preprocessor import UNSEEN_CATEGORY
from tsforecast.data.windows import panel_windows as windows
from tsforecast.utils import devices


def test_a_batch_equals_plain_slices_scaled_by_training_rows():
    table = make_retail_panel()
    data = make_first_fold(table, **RETAIL_ROLES)
    panel = data.encoded.panel
    selected = data.validation[np.random.default_rng(0).permutation(len(data.validation))[:20]]
    inputs = selected.inputs()
    last_training_time = panel.times[data.fold.train_rows].max()
    for position, origin in enumerate(selected.origins):
        series_rows = table[table["shop"] == panel.series[origin]].set_index("date")
        series_rows = series_rows[["sales", "visits", "discount"]]
        scaled = StandardScaler().fit(series_rows[:last_training_time]).transform(series_rows)
        row = series_rows.index.get_loc(panel.times[origin])
        past, future = inputs.past.windows().reals, inputs.future.windows().reals
        np.testing.assert_allclose(past[position], scaled[row - 11 : row + 1], atol=1e-5)
        np.testing.assert_allclose(future[position], scaled[row + 1 : row + 4, 2:], atol=1e-5)
        np.testing.assert_allclose(selected.labels()[position], scaled[row + 1 : row + 4, 0])
        weekdays = inputs.future.windows().codes[position, :, 0] - 1
        np.testing.assert_array_equal(weekdays, series_rows.index[row + 1 : row + 4].day_of_week)


def test_the_future_holds_known_inputs_only_and_test_windows_have_no_labels():
    data = make_first_fold(make_retail_panel(), **RETAIL_ROLES)
    assert data.encoded.layout.future.names == ["discount", "day_of_week"]
    assert data.test[:1].inputs().future.values.reals.shape == (3, 1)
    assert not hasattr(data.test, "labels")


def test_overlapping_windows_share_their_rows():
    past = make_first_fold(make_retail_panel(), **RETAIL_ROLES).train[:8].inputs().past
    assert past.lookup.shape == (8, 12)
    assert len(past.values.reals) == 12 + 7


@pytest.mark.parametrize(
    ("aggregate", "expected"),
    [("none", [11, 12, 13]), ("mean", [11, 11.5, 12]), ("sum", [11, 23, 36])],
)
def test_labels_convert_back_to_target_units(aggregate, expected):
    data = make_first_fold(make_series(np.arange(100.0)), horizon=3, aggregate=aggregate).encoded
    origins = np.array([10])
    np.testing.assert_allclose(data.panel.labels(origins)[0], expected)
    restored = data.to_target_units(origins, data.labels(origins)[..., None])
    np.testing.assert_allclose(restored[0, :, 0], expected)


def test_an_epoch_yields_each_window_once_in_runs():
    data = make_first_fold(make_retail_panel(), **RETAIL_ROLES)
    loader = data.train_dataloader()
    first, second = ([batch.origins for batch in loader] for _ in range(2))
    assert len(first) == len(loader)
    np.testing.assert_array_equal(np.sort(np.concatenate(first)), data.fold.train)
    assert (np.diff(first[0]) == 1).mean() > 0.7
    assert not np.array_equal(first[0], second[0])


def test_a_category_first_seen_after_training_gets_the_unseen_code():
    table = make_series(np.arange(100.0), kind=["b"] * 40 + ["c"] * 50 + ["a"] * 10)
    data = make_first_fold(table, observed=["kind"])
    assert data.encoded.preprocessor.vocabulary == {"kind": ["b", "c"]}
    assert data.test[-1:].inputs().past.windows().codes[0, -1, 0] == UNSEEN_CATEGORY


def test_missing_values_are_counted_forward_filled_and_never_labels():
    values = np.arange(100.0)
    values[20] = np.nan
    data = make_first_fold(make_series(values))
    assert "1 in 'y'" in data.encoded.panel.findings[0]
    history = data.encoded.target_history(np.array([21]), 3)[0]
    assert history[0] == history[1] < history[2]
    assert np.isnan(data.encoded.labels(np.array([19]))).tolist() == [[True, False]]


def test_a_short_series_never_reads_rows_of_the_adjacent_series():
    long_series, short_series = (
        make_series(np.arange(100.0), id="a"),
        make_series(np.ones(9), "2020-04-01", id="b"),
    )
    data = make_first_fold(pd.concat([long_series, short_series]), series="id")
    first_row = data.encoded.panel.starts[1:2]
    assert first_row[0] in data.fold.test
    assert not data.encoded.target_history(first_row, 5).any()


def flatten_tensors(inputs):
    if isinstance(inputs, torch.Tensor):
        return [inputs]
    return [leaf for part in inputs for leaf in flatten_tensors(part)]


@pytest.mark.parametrize(("memory", "storage_device"), [(10**9, "meta"), (30_000, "cpu")])
def test_a_panel_too_large_for_the_device_stays_on_the_host(monkeypatch, memory, storage_device):
    # The panel takes 10 kB. Tensors on the meta device have shapes but no values.
    monkeypatch.setattr(devices, "get_total_memory", lambda device: memory)
    data, sent = make_first_fold(make_retail_panel(), **RETAIL_ROLES), []

    def send(tensor, device):
        sent.append(tensor)
        return devices.send(tensor, device)

    expected = flatten_tensors(data.train[:8].inputs())
    monkeypatch.setattr(windows, "send", send)
    batch = flatten_tensors(data.train[:8].inputs("meta"))
    assert [(t.shape, t.dtype, t.is_meta) for t in batch] == [
        (t.shape, t.dtype, True) for t in expected
    ]
    reals = [tensor for tensor in sent if tensor.is_floating_point()]
    assert {tensor.device.type for tensor in reals} == {storage_device}
    if storage_device == "cpu":
        assert all(any(map(t.equal, reals)) for t in expected if t.is_floating_point())


def test_blocks_of_series_and_float32_change_no_value(monkeypatch):
    table = make_retail_panel(count=5).astype({"sales": "float32", "visits": "float32"})
    table.loc[::7, "visits"] = np.nan
    expected = make_first_fold(
        table.astype({"sales": float, "visits": float}), **RETAIL_ROLES
    ).history
    monkeypatch.setattr("tsforecast.data.panel._ROWS_PER_BLOCK", 200)
    actual = make_first_fold(table, **RETAIL_ROLES).history
    torch.testing.assert_close(flatten_tensors(actual.inputs()), flatten_tensors(expected.inputs()))
    np.testing.assert_allclose(actual.labels(), expected.labels())


@pytest.mark.parametrize("name", ["sales", "visits", "weather", "discount", "size", "region"])
def test_changing_one_input_equals_encoding_the_changed_panel(name):
    data = make_first_fold(make_retail_panel(), **RETAIL_ROLES)
    encoded, origins = data.encoded, data.fold.history
    before = flatten_tensors(data.history.inputs())
    values = encoded.panel.inputs[name].values[np.roll(np.arange(len(encoded.panel.times)), 200)]
    panel = replace(encoded.panel, inputs=encoded.panel.inputs.assign(**{name: values}))
    expected = windows.LabeledWindows(
        windows.EncodedPanel(panel, encoded.preprocessor, QUANTILES), origins
    )
    actual = windows.LabeledWindows(encoded.with_input(name, values), origins)
    torch.testing.assert_close(
        flatten_tensors(actual.inputs()), flatten_tensors(expected.inputs()), rtol=0, atol=0
    )
    np.testing.assert_array_equal(actual.labels(), expected.labels())
    assert not all(map(torch.equal, flatten_tensors(actual.inputs()), before))
    assert all(map(torch.equal, flatten_tensors(data.history.inputs()), before))


def test_an_input_that_begins_after_training_is_held_at_zero():
    late = np.where(np.arange(100) < 70, np.nan, 5.0)
    data = make_first_fold(make_series(np.arange(100.0), x=late), observed=["x"])
    assert (data.test.inputs().past.values.reals[:, 1] == 0).all()
