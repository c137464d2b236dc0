"""polars, Arrow and Series arguments of the Python functions."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tsforecast
from tests.helpers import RETAIL_ROLES, make_quick_config, make_retail_panel, make_series
from tsforecast import UserError
from tsforecast.data.io.frames import convert_to_source
from tsforecast.data.spec import DataSpec
from tsforecast.data.table import read_table


def compute_fingerprint(table, **spec):
    source = convert_to_source(table, "data", "y")
    return read_table(source, DataSpec(**{"target": "y"} | spec)).fingerprint()


def test_arrow_tables_read_like_the_dataframe():
    table = pa.Table.from_pandas(make_retail_panel(20)).combine_chunks()
    for source in (table, table.to_reader(), table.to_batches()[0]):
        assert compute_fingerprint(source, **RETAIL_ROLES) == compute_fingerprint(
            make_retail_panel(20), **RETAIL_ROLES
        )


def test_polars_frames_read_like_the_dataframe():
    pl = pytest.importorskip("polars")
    types = {"date": pl.Date, "shop": pl.Categorical, "region": pl.Enum(["south", "north"])}
    frame = pl.from_pandas(make_retail_panel(20)).cast(types | {"size": pl.Decimal(9, 2)})
    expected = compute_fingerprint(make_retail_panel(20), **RETAIL_ROLES)
    for source in (frame, frame.lazy()):
        assert compute_fingerprint(source, **RETAIL_ROLES) == expected
    with pytest.raises(UserError, match="`data` is of type Series"):
        compute_fingerprint(frame["sales"])


@pytest.mark.parametrize("name", ["y", None])
@pytest.mark.parametrize("time", ["date", None])
def test_a_series_reads_like_the_dataframe(name, time):
    table = make_series(np.arange(9.0))
    dates = pd.DatetimeIndex(table["date"].to_numpy())
    for index in (dates, dates.rename("date"), dates.date, dates.to_period()):
        series = pd.Series(table["y"].to_numpy(), index, name=name)
        assert compute_fingerprint(series, time=time) == compute_fingerprint(table)


@pytest.mark.parametrize("data", [[1.0, 2.0], np.ones((9, 2)), {"y": [1.0]}])
def test_an_unsupported_type_is_named(data):
    with pytest.raises(UserError, match=f"`data` is of type {type(data).__name__}.*polars"):
        tsforecast.check(make_quick_config(), data=data)


def test_fit_and_predict_take_arrow_tables_and_series(disable_plots):
    price, noise = np.random.default_rng(0).uniform(size=(2, 122))
    table = make_series(10 - price + 3 * noise, price=price)
    history, future = table[:120], table[120:].set_index("date")["price"].rename(None)
    roles = {"target": "y", "known": ["price"], "lookback": 5, "horizon": 2}
    run = tsforecast.fit(make_quick_config(data=roles), data=pa.Table.from_pandas(history))
    forecast = tsforecast.predict(run, pa.Table.from_pandas(history), future)
    expected = tsforecast.predict(run, history, table[120:].drop(columns="y"))
    pd.testing.assert_frame_equal(forecast, expected)
