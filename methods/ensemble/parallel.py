"""Thread parallelism over rounds, chunks and columns. NumPy releases the GIL in large operations."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
MAX_THREADS = 4  # Each thread holds several copies of a chunk of the table.


def map_in_threads(function: Callable[[Any], T], items: Iterable[Any], thread_count: int) -> Iterator[T]:
    """Yield `function(item)` for each item, in order."""
    if thread_count == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(min(thread_count, MAX_THREADS))
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)
