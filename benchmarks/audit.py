"""The leakage audit's false alarms on real columns, and its detection of injected leaks.

    python benchmarks/audit.py --data DIR

DIR holds the files that `load_cases` names, and price files under crypto/ and exports/.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tsforecast.data.building import build_panel
from tsforecast.data.features.registry import FEATURES
from tsforecast.data.io.raw_table import read_raw_table
from tsforecast.data.leakage.audit import Audit
from tsforecast.data.panel import Panel
from tsforecast.data.spec import DataSpec
from tsforecast.data.table import read_table
from tsforecast.errors import UserError, format_list

HORIZON = 5
OHLCV = ["open", "high", "low", "close", "volume"]
INDICATORS = [
    name.replace("_N", "_14")
    for name, feature in FEATURES.items()
    if set(feature.prices) <= set(OHLCV)
]


class Case(NamedTuple):
    name: str
    frame: pd.DataFrame  # series, time, then numbers
    target: str  # for injected leaks; for false alarms, each observed column is the target once
    known: list[str]


def load_cases(directory: Path) -> Iterator[Case]:
    def load_case(path: Path | str, target: str, known: str = "$^", **spec_options: object) -> Case:
        frame = read_raw_table(directory / path, DataSpec(target=target, **spec_options)).as_frame()
        numbers = frame.select_dtypes("float")
        frame = frame[["series", "time", *numbers.loc[:, numbers.nunique() > 1]]]
        return Case(Path(path).name, frame, target, list(frame.filter(regex=known)))

    prices = [
        *directory.glob("crypto/*.csv"),
        directory / "crypto/coins",
        *directory.glob("exports/*"),
    ]
    for path in sorted(prices):
        yield load_case(path, "NASDAQ100" if "fred" in path.name else "close")
    calendar = "_day|friday|new_year|christmas|games|_cup|beer_|music_"
    stallion = f"{calendar}|price_regular|discount_in_percent"
    yield load_case("panels/stallion.parquet", "volume", stallion, series=["agency", "sku"])
    yield load_case("panels/m5_sales_exog_small.csv", "y", "price|event", series="unique_id")
    yield load_case(
        "panels/electricity-short-with-ex-vars.csv", "y", "Exog|day_", series="unique_id"
    )
    yield load_case("panels/ETTh1.csv", "OT")
    yield load_case("panels/exchange_rate.txt.gz", "column0", time="row_number")
    yield load_case("realized/rvsp500.csv", "rv")
    yield load_case("realized/indices_rv_wide.csv", "SPX")
    yield load_case("realized/sp500_returns_rv_macro.csv", "return")
    yield load_case("realized/spy_realized_kernel.csv", "SPY_RK")
    yield load_case("side/vix-daily.csv", "close")
    yield load_case("side/fear_greed.csv", "fng")
    yield load_case("side/sf_fed_news_sentiment.csv", "News Sentiment")


def build_audit(frame: pd.DataFrame, target: str, **roles: object) -> tuple[Audit, Panel]:
    spec = DataSpec(time="time", target=target, horizon=HORIZON, calendar="none", **roles)
    table = read_table(frame, spec)
    return Audit(table), build_panel(table, spec)


def add_indicators(frame: pd.DataFrame) -> pd.DataFrame:
    """Technical indicators as columns of the file, as a user might have computed them."""
    _, panel = build_audit(frame, "close", observed=INDICATORS)
    columns = panel.inputs[INDICATORS].assign(series=panel.series, time=panel.times)
    return frame.merge(columns.dropna(axis=1, how="all"), on=["series", "time"])


def find_false_alarms(case: Case) -> Iterator[dict]:
    frame, targets = case.frame, [name for name in case.frame.columns[2:] if name not in case.known]
    if set(OHLCV) <= set(frame):
        frame = add_indicators(frame)
        targets += [name for name in ("log_return", "log_volatility") if name in frame]
    for target in targets:
        observed = [name for name in frame.columns[2:] if name not in (target, *case.known)]
        audit, panel = build_audit(frame, target, observed=observed, known=case.known)
        leaks = {leak.column: leak for leak in audit.leaks(panel)}
        suspected = audit.find_suspected_columns(panel)
        for name in observed + case.known:
            result = {"leak": leaks.get(name), "suspicion": suspected.get(name)}
            yield {"file": case.name, "target": target, "column": name} | result


def inject_leaks(case: Case) -> Iterator[dict]:
    frame, rng = case.frame[["series", "time", case.target]], np.random.default_rng(0)
    frame = frame.dropna().reset_index(drop=True)
    values = frame[case.target]
    by_series = values.groupby(frame["series"], observed=True)
    shift = by_series.shift

    def add_noise(column: pd.Series, fraction: float) -> pd.Series:
        return 3 * column * (1 + fraction * rng.normal(size=len(column))) + 7

    def compute_mean(rows: int, center: bool) -> pd.Series:
        return by_series.transform(lambda part: part.rolling(rows, center=center).mean())

    spread = by_series.transform("std") * rng.normal(size=len(values))
    future = {
        "next value": shift(-1),
        "value 20 rows on": shift(-20),
        "next value, rescaled, 1% noise": add_noise(shift(-1), 0.01),
        "next value, noise of 1% of its spread": shift(-1) + 0.01 * spread,
        "next value, rescaled, 10% noise": add_noise(shift(-1), 0.1),
        "logarithm of next value": np.log(shift(-1) - values.min() + 1e-3 * values.std()),
        "next change": shift(-1) - values,
        "next direction": (shift(-1) > (0 if (values < 0).mean() > 0.25 else values)) * 1.0,
        "centered mean of 5": compute_mean(5, center=True),
        "centered mean of 21": compute_mean(21, center=True),
    }
    present = {
        "same value, rescaled, 1% noise": add_noise(values, 0.01),
        "value 1 row back": shift(1),
        f"value {HORIZON - 1} rows back": shift(HORIZON - 1),
        "trailing mean of 5": compute_mean(5, center=False),
        "last change": values - shift(1),
    }
    past = {f"value {lag} rows back": shift(lag) for lag in (HORIZON, 7, 24)}
    for role, leaking, leak_free in (
        ("observed", future, present | past),
        ("known", future | present, past),
    ):
        columns = leaking | leak_free
        audit, panel = build_audit(frame.assign(**columns), case.target, **{role: list(columns)})
        rejected = {leak.column for leak in audit.leaks(panel)}
        for kind in columns:
            result = {"file": case.name, "leaks": kind in leaking, "rejected": kind in rejected}
            yield {"kind": kind, "role": role} | result


def inject_partial_leaks(case: Case) -> Iterator[dict]:
    """A column that is the last value in most rows, and the next value in the others."""
    frame = case.frame[["series", "time", case.target]].dropna().reset_index(drop=True)
    by_series = frame.groupby("series", observed=True)[case.target]
    masks = {
        "next value in the last third": by_series.cumcount() > by_series.transform("size") * 2 / 3
    }
    if by_series.ngroups > 1:
        masks["next value in one series"] = frame["series"] == by_series.nunique().idxmax()
    columns = {
        kind: by_series.shift(1).mask(mask, by_series.shift(-1)) for kind, mask in masks.items()
    }
    audit, panel = build_audit(frame.assign(**columns), case.target, observed=list(columns))
    rejected = {leak.column for leak in audit.leaks(panel)}
    for kind in columns:
        result = {"file": case.name, "leaks": True, "rejected": kind in rejected}
        yield {"kind": kind, "role": "observed"} | result


def inject_fills(case: Case) -> Iterator[dict]:
    """Every fifth value of the target, filled in. A suspicion counts as a rejection."""
    frame = case.frame[["series", "time", case.target]].dropna().reset_index(drop=True)
    by_series = frame.groupby("series", observed=True)[case.target]
    is_knot = (by_series.cumcount() % 5 == 0) | (by_series.cumcount(ascending=False) == 0)
    knots = frame[case.target].where(is_knot).groupby(frame["series"], observed=True)
    means = by_series.transform(lambda values: values.rolling(5).mean()).where(is_knot)
    means = means.groupby(frame["series"], observed=True)
    leaking = {
        "back-filled value": knots.bfill(),
        "back-filled mean": means.bfill(),
        "linear interpolation": knots.transform(lambda values: values.interpolate()),
        "cubic interpolation": knots.transform(lambda values: values.interpolate("cubic")),
    }
    columns = leaking | {
        "forward-filled value": knots.ffill(),
        "forward-filled mean": means.ffill(),
    }
    audit, panel = build_audit(frame.assign(**columns), case.target, observed=list(columns))
    found = {leak.column for leak in audit.leaks(panel)} | set(audit.find_suspected_columns(panel))
    for kind in columns:
        result = {"file": case.name, "leaks": kind in leaking, "rejected": kind in found}
        yield {"kind": kind, "role": "observed"} | result


def whole_sample_score(columns: pd.DataFrame) -> pd.Series:
    return (columns["y"] - columns["y"].mean()) / columns["y"].std()


def centered_mean(columns: pd.DataFrame) -> pd.Series:
    return columns["y"].rolling(5, center=True, min_periods=1).mean()


def next_value(columns: pd.DataFrame) -> pd.Series:
    return columns["y"].shift(-1)


def trailing_mean(columns: pd.DataFrame) -> pd.Series:
    return columns["y"].rolling(5).mean()


def audit_feature_functions(case: Case) -> Iterator[dict]:
    frame = case.frame[["series", "time"]].assign(y=case.frame[case.target])
    for function in (whole_sample_score, centered_mean, next_value, trailing_mean):
        kind = function.__name__
        audit, panel = build_audit(frame, "y", observed=[kind], features={kind: f"__main__.{kind}"})
        result = {"file": case.name, "leaks": function is not trailing_mean, "rejected": False}
        try:
            audit.run(panel)
        except UserError:
            result["rejected"] = True
        yield {"kind": kind, "role": "function"} | result


def detect_overlaps(case: Case) -> Iterator[dict]:
    frame = case.frame[["series", "time", case.target]].dropna()
    by_series = frame.groupby("series", observed=True)[case.target]
    targets = {
        ("as it is", 1): frame[case.target],
        ("deviation of 20 changes", 20): by_series.transform(lambda y: y.diff().rolling(20).std()),
        ("mean of 10", 10): by_series.transform(lambda y: y.rolling(10).mean()),
        ("sum of 5 changes", 5): by_series.diff(5),
    }
    for (kind, window), values in targets.items():
        audit, panel = build_audit(frame.assign(y=values), "y")
        found = audit.run(panel)
        yield {"kind": kind, "file": case.name, "found": found, "correct": found == window}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    cases = list(load_cases(parser.parse_args().data))

    def collect_rows(trial: object) -> pd.DataFrame:
        return pd.DataFrame(row for case in cases for row in trial(case))

    leak_free = collect_rows(find_false_alarms)
    alarms = leak_free.dropna(subset="leak")
    print(f"Rejected {len(alarms)} of {len(leak_free):,} real pairs of target and column:")
    for row in alarms.itertuples():
        print(f"  {row.file}, {row.target}: '{row.column}', {row.leak.reference} {row.leak.lead:+}")
    suspected = leak_free.dropna(subset="suspicion").groupby(["file", "column", "suspicion"]).size()
    print(f"Suspected, with the number of targets:\n{suspected.to_string()}")

    trials = pd.concat(
        map(
            collect_rows,
            (inject_leaks, inject_partial_leaks, inject_fills, audit_feature_functions),
        )
    )
    counts = trials.groupby(["leaks", "role", "kind"], sort=False)["rejected"].agg(["sum", "count"])
    print(counts.rename(columns={"sum": "rejected", "count": "of"}).to_string())
    wrong = trials[trials["leaks"] != trials["rejected"]].drop_duplicates(["kind", "file"])
    for kind, files in wrong.groupby("kind")["file"]:
        print(f"Wrong on {kind}: {format_list(files)}")

    windows = collect_rows(detect_overlaps)
    print(windows.groupby("kind", sort=False)["correct"].agg(["sum", "count"]))
    print(windows[~windows["correct"]].to_string())


if __name__ == "__main__":
    main()
