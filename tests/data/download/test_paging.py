import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsforecast.data.download.paging import BarPager

WEEK = 7 * 86_400_000
END = 900
# Each picks the bar numbers of one page, from the sorted numbers of all bars.
PAGE_RULES = {
    "skips ahead": lambda bars, since, limit, size: [n for n in bars if n >= since][:size],
    "window": lambda bars, since, limit, size: [n for n in bars if since <= n < since + size],
    "window without its start": lambda bars, since, limit, size: [
        n for n in bars if since < n <= since + size
    ],
    "window back from the end": lambda bars, since, limit, size: [
        n for n in bars if 0 < min(since + limit, END + 1) - n <= size and n >= since
    ],
    "count back from the end": lambda bars, since, limit, size: [
        n for n in bars if since <= n <= since + limit
    ][-size:],
}


def fetch_all_bars(bars, rule, page_size, limit=200):
    """The numbers of the bars that the pager finds, and its count of requests."""
    requests = []

    def fetch_page(since, limit):
        requests.append(since)
        return [[n * WEEK] for n in rule(bars, since / WEEK, limit, min(limit, page_size))]

    fetched = BarPager(fetch_page, WEEK, limit).fetch_range(0, END * WEEK)
    return [bar[0] // WEEK for bar in fetched], len(requests)


@pytest.mark.parametrize("rule", PAGE_RULES.values(), ids=PAGE_RULES)
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([13, 90, 200]),
    st.integers(0, END - 1),
    st.integers(0, 300),
    st.lists(st.tuples(st.integers(0, END), st.integers(1, 300)), max_size=3),
)
def test_every_served_bar_is_fetched(rule, page_size, first_listed, delisted_for, outages):
    bars = [
        n
        for n in range(first_listed, END - delisted_for)
        if not any(start <= n < start + length for start, length in outages)
    ]
    assert fetch_all_bars(bars, rule, page_size)[0] == bars


def test_full_pages_need_no_further_request():
    bars = list(range(END))
    assert fetch_all_bars(bars, PAGE_RULES["window"], 200) == (bars, 5)
    assert fetch_all_bars(bars[500:], PAGE_RULES["skips ahead"], 200) == (bars[500:], 3)
