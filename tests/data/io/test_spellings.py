"""Padding, Unicode forms and letter case do not split a series, a category or a column."""

from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd
import pytest

from tests.data.io.test_directories import count_rows, write_files
from tests.helpers import bars, make_panel, make_series
from tsforecast import UserError
from tsforecast.data.io.spellings import match_labels
from tsforecast.data.spec import DataSpec, SideTable
from tsforecast.data.table import read_table

NAME = "São Paulo"
DECOMPOSED = normalize("NFD", NAME)
VARIANTS = [NAME, f" {NAME}", f"{NAME}\xa0", NAME.replace(" ", "\xa0"), DECOMPOSED, NAME.upper()]


def read_with_target(source, **spec):
    return read_table(source, DataSpec(**{"target": "y"} | spec))


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_excel", None])
def test_spelling_variants_of_an_id_and_a_category_are_merged(writer):
    source = make_series(np.arange(6.0), id=VARIANTS, city=VARIANTS)
    if writer:
        path = "table." + writer.removeprefix("to_").replace("excel", "xlsx")
        getattr(source, writer)(path, index=False)
        source = path
    table = read_with_target(source, series="id", observed=["city"])
    assert table.series.tolist() == table.columns["city"].tolist() == [NAME] * 6
    assert [f"'{NAME.upper()}' as '{NAME}'" in text for text in table.findings] == [True, True]


def test_null_padding_and_full_width_letters_do_not_split_a_series():
    source = make_series([1.0, 2, 3], id=["AB", "AB\0\0", "\uff21\uff22"])
    assert read_with_target(source, series="id").series.tolist() == ["AB"] * 3


def test_a_blank_id_is_rejected():
    with pytest.raises(UserError, match="no id in data row 2"):
        read_with_target(make_series([1.0, 2], id=["a", "\xa0"]), series="id")


def test_file_names_and_headers_are_composed():
    write_files({DECOMPOSED: make_series([1.0, 2]).rename(columns={"y": DECOMPOSED})})
    table = read_with_target("files", target=NAME)
    assert (table.series[0], table.columns[NAME].tolist()) == (NAME, [1, 2])


def test_ids_that_differ_in_case_at_the_same_times_stay_separate():
    source = pd.concat([make_series([1.0, 2], id=name) for name in ("BCpC", "BCPC")])
    table = read_with_target(source, series="id", static=["id"])
    assert table.series.tolist() == table.columns["id"].tolist() == ["BCPC"] * 2 + ["BCpC"] * 2


@pytest.mark.parametrize(
    ("categories", "expected"),
    [
        ("Yes No Yes yes no", "Yes No Yes Yes No"),
        ("Yes No TRUE n y", "Yes No Yes No Yes"),
        ("A B A a b", "A B A A B"),
        ("A a A a B", "A a A a B"),
    ],
)
def test_a_category_keeps_its_earliest_spelling(categories, expected):
    newest_first = make_series(np.arange(5.0), x=categories.split())[::-1]
    table = read_with_target(newest_first, observed=["x"])
    assert table.columns["x"].tolist() == expected.split()
    assert len(table.findings) == 1


def test_the_files_of_a_directory_share_headers_and_categories():
    first = make_series([1.0, 2], promo=["Yes", "No"], Visits=[3, 4])
    write_files({"a": first, "b": first.assign(promo=["yes", "no"]).rename(columns=str.upper)})
    table = read_with_target("files", known=["promo"], features={"f": "module.f"})
    assert table.columns.to_dict("list") == {
        "y": [1, 2, 1, 2],
        "promo": ["Yes", "No", "Yes", "No"],
        "Visits": [3, 4, 3, 4],
    }


@pytest.mark.parametrize("respell", [str.title, str.upper, " {}\xa0".format])
def test_every_role_matches_a_header_in_another_spelling(respell):
    source = make_series([1.0, 2], shop="a", size=3, price=[4, 5], visits=[6, 7])
    source = source.rename(columns={"date": "day"})
    roles = {"time": "day", "series": "shop", "static": ["size"], "known": ["price"]}
    roles |= {"observed": ["visits", "rate"], "side": [SideTable(["rate"], 0, "side.csv")]}
    make_series([1, 2], rate=[8, 9]).rename(columns=respell).to_csv("side.csv", index=False)
    table = read_with_target(source.rename(columns=respell), **roles)
    assert table.columns.iloc[1].to_dict() == {
        "y": 2,
        "visits": 7,
        "rate": 9,
        "price": 5,
        "size": 3,
    }
    assert table.series.tolist() == ["a", "a"]


def test_an_exact_header_wins_and_an_ambiguous_one_is_rejected():
    Path("table.csv").write_text("date,Sales,sales\n2020-01-01,1,2\n2020-01-02,1,2\n")
    for name, expected in (("Sales", 1), ("sales", 2)):
        assert read_with_target("table.csv", target=name).columns[name][0] == expected
    with pytest.raises(UserError, match=r"no column 'SALES', and 'Sales', 'sales'"):
        read_with_target("table.csv", target="SALES")


def test_a_derived_input_is_not_replaced_by_a_header_in_another_case():
    source = bars(30).assign(Month="x", Log_Return=9.0)
    inputs = make_panel(source, target="log_return", known=["month"]).inputs
    assert inputs["month"][0] == "1"
    assert inputs["log_return"][1] == pytest.approx(np.log(source["close"]).diff()[1])


def test_a_trained_model_finds_its_columns_and_series_in_another_spelling():
    source = make_series([1.0, 2], Month=["x", "z"], id="north")
    spec = DataSpec(target="Y", series="ID", known=["month"])
    columns = read_table(source, spec, {"Y": False, "month": True}).columns
    assert columns.to_dict("list") == {"Y": [1, 2], "month": ["x", "z"]}
    assert count_rows(source, spec, ["North "]) == {"North ": 2}


def test_categories_take_a_stored_spelling_only_if_the_match_is_unique():
    categories = pd.Categorical([NAME, "yes", "ab", "new", "c"])
    stored = [DECOMPOSED, "Yes ", "AB", "Ab", "c", "C"]
    assert match_labels(categories, stored).tolist() == [DECOMPOSED, "Yes ", "ab", "new", "c"]
