"""`tsforecast check`, and the tables that it must refuse."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from tests.helpers import (
    RETAIL_ROLES,
    bars,
    make_panel,
    make_quick_config,
    make_retail_panel,
    make_series,
)
from tsforecast import UserError
from tsforecast.cli.main import main
from tsforecast.data import limits
from tsforecast.data.spec import DataSpec


def check(table, data, *options):
    table.to_csv("table.csv", index=False)
    config = make_quick_config(data=data | {"path": "table.csv"})
    Path("config.yaml").write_text(yaml.safe_dump(config))
    return main(["check", "--config=config.yaml", *options])


def test_it_shows_roles_holes_needs_and_folds_and_writes_nothing(capsys):
    assert check(make_retail_panel().drop(range(20, 32)), RETAIL_ROLES) == 0
    printed = " ".join(capsys.readouterr().out.split())
    for words in (
        "468 rows in 3 series, daily, 2020-01-01 to 2020-06-08",
        "12 after 2020-01-20 in 'shop0'",
        "discount for 3 steps ahead (--future)",
        "region static 2 labels column",
        "day_of_week known 7 labels derived",
        "2020-04-06 to",
        "183 origins",
        "revised",
    ):
        assert words in printed
    assert sorted(path.name for path in Path().iterdir()) == ["config.yaml", "table.csv"]


def test_the_table_as_read_is_saved_before_resampling_and_though_a_later_check_fails(capsys):
    table = bars(72).assign(date=pd.date_range("2024-01-01", periods=72, freq="h"))
    assert (
        check(table[::-1].rename(columns=str.upper), {"resample": "daily"}, "--output=x.csv") == 2
    )
    assert "Too few rows" in capsys.readouterr().err
    saved = pd.read_csv("x.csv", parse_dates=["time"])
    assert list(saved) == ["series", "time", "open", "high", "low", "close", "volume"]
    np.testing.assert_array_equal(saved["time"], table["date"])
    np.testing.assert_allclose(saved.iloc[:, 2:], table.iloc[:, 1:])


def test_a_stray_cell_in_an_unused_column_does_not_stop_the_output():
    table = bars().assign(note=["see above", *map(str, range(299))])
    assert check(table, {}, "--output=x.parquet") == 0
    assert pd.read_parquet("x.parquet")["note"][:2].tolist() == ["see above", "0"]


def test_the_output_may_not_replace_the_input(capsys):
    assert check(bars(), {}, "--output=table.csv") == 2
    assert "also an input" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (pd.DataFrame(), "no rows"),
        (make_series([]), "no rows"),
        (make_series([1.0]), "single row"),
        (make_series([1.0, 2.0]), "Too few rows"),
        (make_series([np.nan] * 200), "no value in any row"),
        (make_series([1.0, np.inf] * 100), "'inf' in data row 2"),
        (make_series([1.0, 1e200] * 100), "data row 2"),
        (make_series(["a", "b"] * 100), "'a' in data row 1"),
        (pd.concat([make_series(np.ones(200))] * 2), "repeat a time"),
    ],
)
def test_a_degenerate_table_gets_a_message(table, words, capsys, recwarn):
    assert check(table, {"target": "y"}) == 2
    assert words in capsys.readouterr().err
    table.to_parquet("table.parquet")
    assert main(["check", "--config=config.yaml", "--data.path=table.parquet"]) == 2
    assert words in capsys.readouterr().err
    assert [str(warning.message) for warning in recwarn] == []


def test_constant_and_empty_columns_pass_with_a_word(capsys, recwarn):
    table = make_series(np.ones(200), flat=0.1, blank=np.nan)
    assert check(table, {"target": "y", "observed": ["blank"], "known": ["flat"]}) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "200 in 'blank'" in printed
    assert "The target never changes" in printed
    assert [str(warning.message) for warning in recwarn] == []


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS"])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "feather"])
def test_a_table_past_a_limit_is_refused(monkeypatch, limit, suffix):
    getattr(bars(20), f"to_{suffix}")(f"table.{suffix}")
    monkeypatch.setattr(limits, limit, 5)
    with pytest.raises(UserError, match=r"20 rows and [67] columns\. The limits are"):
        make_panel(f"table.{suffix}")


def test_a_small_file_that_unpacks_past_the_limit_is_refused(monkeypatch):
    make_series(np.ones(1000)).to_csv("table.csv.gz")
    monkeypatch.setattr("tsforecast.data.io.reading.MAX_TEXT_BYTES", 10_000)
    with pytest.raises(UserError, match="Convert it to Parquet"):
        make_panel("table.csv.gz")


@pytest.mark.parametrize(
    "settings",
    [{"lookback": 2049}, {"horizon": 1025}, {"observed": [f"x{n}" for n in range(256)]}],
)
def test_a_window_past_a_limit_is_refused(settings):
    with pytest.raises(UserError, match="Choose"):
        DataSpec(**settings)
