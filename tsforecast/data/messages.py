"""What a run tells the user about its data and the audit."""

import numpy as np

from tsforecast.data.panel import Panel
from tsforecast.data.spec import DataSpec
from tsforecast.data.timeindex.parsing import format_time
from tsforecast.errors import format_list
from tsforecast.observer import Observer


def span(panel: Panel, rows: np.ndarray) -> str:
    """Format the first and last time of the `rows` of `panel`."""
    times = panel.times[rows]
    return f"{format_time(times.min())} to {format_time(times.max())}"


def describe_data(panel: Panel, observer: Observer) -> None:
    """Report the size and the findings of `panel` to `observer`."""
    ends = np.concatenate([panel.starts[:-1], panel.last_rows])
    observer.log_info(
        f"Data: {np.count_nonzero(panel.is_historical):,} rows in {len(panel.last_rows):,} series, "
        f"{panel.frequency}, {span(panel, ends)}. Target: {panel.spec.target}."
    )
    for finding in panel.findings:
        observer.log_warning(finding)
    if np.nanmin(panel.target) == np.nanmax(panel.target):
        observer.log_warning("The target never changes, so there is nothing to learn.")
    has_origin = np.diff(np.searchsorted(panel.origin_set.starts, panel.starts)) > 0
    if not has_origin.all():
        names = format_list(panel.series.categories[~has_origin])
        observer.log_warning(
            f"Not backtested: {names}. No origin is followed by data.horizon={panel.spec.horizon} "
            "consecutive rows with a target."
        )


def describe_audit(
    spec: DataSpec,
    is_categorical_by_column: dict[str, bool],
    overlap: int,
    suspected: dict[str, str],
    observer: Observer,
) -> None:
    """Report the audit's outcome, and what a forecast will need.

    Args:
        spec: The data settings.
        is_categorical_by_column: See `Dataset`.
        overlap: See `Dataset`.
        suspected: The inputs that may leak, each with its evidence.
        observer: Receives the messages.
    """
    needs = []
    if supplied := [name for name in spec.known if name in is_categorical_by_column]:
        needs.append(f"{format_list(supplied, 20)} for {spec.horizon} steps ahead (--future)")
    if spec.side:
        needs.append(f"{len(spec.side)} side table(s) (--side) along with any new data")
    trusted = f", but for {format_list(spec.vouch, 20)}, taken on trust" if spec.vouch else ""
    outcome = f"{len(suspected)} column(s) suspected, the others passed" if suspected else "passed"
    observer.log_info(
        f"Leakage audit: {outcome}{trusted}."
        + (f" A forecast needs {'; '.join(needs)}." if needs else "")
    )
    for name, evidence in suspected.items():
        observer.log_warning(
            f"Possible leak: '{name}' {evidence}. No model that reads it can win. Fill it forward "
            "only, or join the published values in data.side with their delay. If each value was "
            "known at its row's time, list it in data.vouch."
        )
    if overlap > 1:
        observer.log_warning(
            f"The target looks like a rolling statistic of {overlap} rows, so a label overlaps its "
            f"own inputs: steps under {overlap} are partly known already, and skill there is not "
            "foresight. The tests allow for the overlap."
        )
