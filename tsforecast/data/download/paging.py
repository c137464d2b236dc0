"""Fetching every bar of a time range from an exchange whose page size and alignment are unknown.

A page may be shorter than the declared limit, count back from the end of the requested window,
skip ahead to the next bar, or be empty before a listing or in an outage. So a first pass pages
forward at the declared limit, and further passes request each range that no page has covered.
"""

from collections.abc import Callable, Iterator
from typing import Any

Bar = list[Any]  # its opening time in milliseconds, then its prices and volume

DEFAULT_PAGE_SIZE = 100
_MIN_PAGE_SIZE = 4
_MIN_WINDOW_MS = 90 * 86_400_000  # of Bitget's contracts


class BarPager:
    """Fetches all bars of a time range, page by page.

    Args:
        fetch_page: Requests one page, given `since` in milliseconds and `limit`.
        step: The bar interval in milliseconds.
        limit: The page size that the exchange declares.
    """

    def __init__(self, fetch_page: Callable[[int, int], list[Bar]], step: int, limit: int) -> None:
        self._fetch_page, self._step, self._limit = fetch_page, step, limit
        self._bars: dict[int, Bar] = {}
        self._max_page_length = 0
        # (start, end, page_size): the range is complete if pages hold at least page_size bars.
        self._covered_ranges: list[tuple[int, int, int]] = []

    def fetch_range(self, start: int, end: int) -> list[Bar]:
        """Fetch the bars from `start` on, including all that have closed by `end`."""
        cursor = start
        while cursor + self._step <= end:
            times = self._request_page(cursor, self._limit, cursor)
            cursor = max(times) + self._step if times else cursor + self._limit * self._step
        while gaps := list(self._find_gaps(start, end)):
            for gap in gaps:
                self._scan_gap(*gap)
        return [self._bars[time] for time in sorted(self._bars)]

    @property
    def _page_size(self) -> int:
        """The number of bars that one request is assumed to cover."""
        if len(self._bars) > self._max_page_length:  # or else that page was the whole history
            size = self._max_page_length
        else:
            size = max(self._max_page_length, min(DEFAULT_PAGE_SIZE, _MIN_WINDOW_MS // self._step))
        return min(self._limit, max(size, _MIN_PAGE_SIZE))

    def _request_page(self, since: int, limit: int, cursor: int) -> list[int]:
        """Store the page's bars from `cursor` on, and return their times."""
        page = self._fetch_page(since, limit)
        self._max_page_length = max(self._max_page_length, len(page))
        bars = {bar[0]: bar for bar in page if bar[0] >= cursor}
        self._bars |= bars
        if bars:
            self._covered_ranges.append((min(bars), max(bars) + self._step, 0))
        return list(bars)

    def _find_gaps(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        page_size = self._page_size
        ranges = sorted(
            (first, last) for first, last, size in self._covered_ranges if size <= page_size
        )
        for first, last in [*ranges, (end, end)]:
            if min(first, end) - start >= self._step:
                yield start, min(first, end)
            start = max(start, last)

    def _scan_gap(self, cursor: int, end: int) -> None:
        step = self._step
        while cursor + step <= end:
            # Request an extra bar on each side, as an exchange may exclude either end of a window.
            limit = min(self._page_size, (end - cursor) // step + 2)
            times = self._request_page(cursor - step, limit, cursor)
            if times and min(times) + step <= end:
                cursor = max(times) + step
                continue
            # A page that skips ahead to the bars after the gap shows that all of it is empty.
            empty_end = end if times else cursor + max(limit - 2, 1) * step
            self._covered_ranges.append((cursor, empty_end, 0 if times else limit))
            cursor = empty_end
