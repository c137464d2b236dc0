"""Parallel processing of columns or blocks. NumPy, Arrow and hashlib release the GIL."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from joblib import cpu_count  # type: ignore[import-untyped]

_MAX_THREADS = 4  # each thread holds one column in memory


def map_on_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Apply `function` to each of `items` on a thread pool, preserving their order."""
    with ThreadPoolExecutor(min(_MAX_THREADS, cpu_count())) as pool:
        return list(pool.map(function, items))
