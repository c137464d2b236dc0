"""The user-facing exception, and helpers that format its messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(Exception):
    """A mistake in the input or the settings. Its message gives the cause and the remedy."""


@contextmanager
def translate_memory_errors(remedy: str) -> Iterator[None]:
    """Convert an out-of-memory error to a UserError whose message ends in `remedy`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch has no exception class for CPU allocation failures.
        if isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error):
            raise UserError(f"The memory ran out. {remedy}") from error
        raise


def format_list(items: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` of `items`, and count the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + rest


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the one of `choices` closest to `name`, or ""."""
    matches = get_close_matches(name, list(choices), n=1)
    return f" Did you mean '{matches[0]}'?" if matches else ""
