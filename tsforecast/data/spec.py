"""The `data` section of a config."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

from tsforecast.data.limits import MAX_HORIZON, MAX_INPUTS, MAX_LOOKBACK
from tsforecast.errors import UserError
from tsforecast.target_kinds import TargetKind

PriceField = Literal["open", "high", "low", "close", "adjusted_close", "volume", "rv"]


@dataclass(frozen=True)
class SideTable:
    """Another table, whose columns join the data as observed inputs.

    Args:
        columns: Its columns to join, or a mapping from new names to them.
        delay: From a value's time to its publication: days, steps, or a span such as 36h.
        path: Its file.
        max_age: How long after publication a value remains valid. By default three of its own
            intervals, and at least 5 days.
        cutoff: The time of day, such as 16h, up to which a daily row sees intraday values.
        options: It holds option quotes, which give atm_iv, skew, term_slope and put_call_ratio.
        time: Its time column.
        time_format: A strptime format for its dates.
        series: Its id column or columns. Without them, every series gets the same values.
        dated_by: What a timestamp marks: the start of the period that its value covers, the end
            of that period, or the instant of observation or publication. Required where the
            timestamps leave this open and the answer changes the join.
    """

    columns: list[str] | dict[str, str]
    delay: int | str
    path: str | None = None
    max_age: int | str | None = None
    cutoff: str = "0h"
    options: bool = False
    time: str | None = None
    time_format: str | None = None
    series: str | list[str] | None = None
    dated_by: Literal["period_start", "period_end", "instant"] | None = None

    @property
    def names(self) -> list[str]:
        """The names of the joined columns in the data."""
        return list(self.columns)

    @property
    def sources(self) -> list[str]:
        """The names of the joined columns in the side table."""
        return list(self.columns.values()) if isinstance(self.columns, dict) else self.columns


class StoredSideTable(SideTable):
    """A trained model's side table, whose settings the user can no longer change."""


@dataclass(frozen=True)
class DataSpec:
    """Which table to read, each column's role, and the shape of a window.

    Args:
        path: A file, or a glob or directory with a file per series or period.
        time: The time column. Detected automatically where there is one clear candidate.
            row_number counts the rows of a table without one.
        time_format: A strptime format such as %d/%m/%Y, for dates that can be read in two ways.
        series: The id column or columns of a panel.
        wide: Each column is a series.
        decimal: The decimal mark, for numbers such as 1,234 that can be read in two ways.
        prices: The column of a price, where its name does not tell: {close: Settle}.
        calendar: The exchange whose sessions the rows follow, such as XNYS; auto; or none.
        resample: Turn intraday bars into daily ones, with the columns rv, rv_down and rv_up.
        side: Other tables to join.
        features: Inputs from your own functions: {name: module.function}.
        vouch: Columns that the leakage audit should not check.
        target: The column to forecast, or a feature derived from prices.
        target_kind: What the target measures, which variance models, QLIKE and direction need to
            know. A derived target declares it.
        static: Inputs that never change within a series.
        known: Inputs that are known over the whole horizon.
        observed: Inputs that stop at the origin. The target is always one.
        categorical: Inputs whose numbers are categories. Text is categorical without this.
        extra: Numeric columns that are not inputs, but that a model reads by name. Those that the
            config's models name are added automatically.
        start: Exclude rows before this time.
        end: Exclude rows after this time.
        lookback: Rows that a forecast sees, up to and including its origin.
        horizon: Steps to forecast.
        aggregate: Step k's label: y[t+k] (none), or the mean or sum of y over t+1..t+k.
        batch_size: Windows per training step.
        run_length: Consecutive origins that enter a batch together and share work on their rows.
        adjust_splits: Keep unadjusted splits, and bars in other units, out of returns and labels.
    """

    path: str | None = None
    time: str | None = None
    time_format: str | None = None
    series: str | list[str] | None = None
    wide: bool = False
    decimal: Literal[".", ","] | None = None
    prices: dict[str, str] = field(default_factory=dict)
    calendar: str | None = "auto"
    resample: Literal["daily"] | None = None
    side: list[SideTable] = field(default_factory=list)
    features: dict[str, str] = field(default_factory=dict)
    vouch: list[str] = field(default_factory=list)
    target: str = "log_volatility"
    target_kind: TargetKind | None = None
    static: list[str] = field(default_factory=list)
    known: list[str] = field(default_factory=list)
    observed: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    extra: list[str] = field(default_factory=list)
    start: int | str | None = None
    end: int | str | None = None
    lookback: int = 60
    horizon: int = 10
    aggregate: Literal["none", "mean", "sum"] | None = "none"
    batch_size: int = 64
    run_length: int = 8
    adjust_splits: bool = True

    def __post_init__(self) -> None:
        self._validate_sizes()
        self._validate_roles()
        fields = get_args(PriceField)
        if unknown := set(self.prices) - set(fields):
            raise UserError(f"data.prices names '{min(unknown)}'. Choose from {', '.join(fields)}.")

    def _validate_sizes(self) -> None:
        for key, maximum in (("lookback", MAX_LOOKBACK), ("horizon", MAX_HORIZON)):
            if not 1 <= getattr(self, key) <= maximum:
                raise UserError(f"data.{key} is {getattr(self, key)}. Choose 1 to {maximum:,}.")
        for key in ("batch_size", "run_length"):
            if getattr(self, key) < 1:
                raise UserError(f"data.{key} is {getattr(self, key)}. Choose 1 or more.")
        if len(self.inputs) > MAX_INPUTS:
            raise UserError(f"There are {len(self.inputs):,} inputs. Choose at most {MAX_INPUTS}.")

    def _validate_roles(self) -> None:
        misplaced = set(self.side_columns) & {self.target, *self.known, *self.static}
        misplaced |= set(self.features) & set(self.static)
        if misplaced:
            raise UserError(
                f"'{min(misplaced)}' arrives as time passes, so it is an observed input. List it "
                "in data.observed."
            )
        if self.target in self.known + self.static:
            raise UserError(
                f"The target '{self.target}' is listed as a known or static input, which would "
                "leak the labels to the model. Remove it from that list."
            )
        for name, count in Counter(self.static + self.known + self.observed).items():
            if count > 1:
                raise UserError(
                    f"'{name}' is listed {count} times in data.static, data.known and "
                    "data.observed. Give it one role."
                )
        for name in self.categorical:
            if name == self.target or name not in self.inputs:
                raise UserError(
                    f"data.categorical names '{name}', which is not a static, known or observed "
                    "input. Give it one of these roles, or remove it from the list."
                )

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Create a spec from `values`, the output of `dataclasses.asdict`."""
        side: Any = [SideTable(**table) for table in values["side"]]
        return cls(**values | {"side": side})

    def replace_paths(self, path: str | None, side: list[str | None]) -> Self:
        """Return a trained model's spec with another data `path` and other `side` table paths."""
        tables: list[SideTable] = [
            replace(StoredSideTable(**vars(table)), path=side_path)
            for table, side_path in zip(self.side, side, strict=True)
        ]
        return replace(self, path=path, side=tables)

    @property
    def side_columns(self) -> list[str]:
        """The columns that come from side tables."""
        return [name for side in self.side for name in side.names]

    @property
    def expiring(self) -> list[str]:
        """Inputs whose empty cells mean that the value is stale, and must not be forward-filled."""
        ratio = "implied_over_historical"  # as old as the joined volatility behind it
        is_joined = "atm_iv" in self.side_columns and ratio not in self.features
        return self.side_columns + [ratio] * is_joined

    @property
    def series_columns(self) -> list[str]:
        """`series` as a list."""
        return [self.series] if isinstance(self.series, str) else list(self.series or [])

    @property
    def past_only(self) -> list[str]:
        """The target, then the other observed inputs."""
        return list(dict.fromkeys([self.target, *self.observed]))

    @property
    def inputs(self) -> list[str]:
        """All model inputs: the target, then the observed, known and static ones."""
        return self.past_only + self.known + self.static

    @property
    def columns(self) -> list[str]:
        """The inputs, then the `extra` columns."""
        return list(dict.fromkeys(self.inputs + self.extra))

    @property
    def is_aggregated(self) -> bool:
        """Whether a label is a mean or a sum over several rows."""
        return self.aggregate in ("mean", "sum")

    @property
    def label(self) -> str:
        """What each step forecasts, in words."""
        return (
            f"the {self.aggregate} of {self.target} up to each step"
            if self.is_aggregated
            else self.target
        )
