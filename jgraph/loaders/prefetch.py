"""Preparing batches while the device works."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Prepared = TypeVar("Prepared")


def prefetched(
    make: Callable[[Item], Prepared], items: Iterable[Item], ahead: int = 2, threads: int = 1
) -> Iterator[Prepared]:
    """`map(make, items)` on other threads, which stay `ahead`. Their errors are raised here."""
    pending: deque[Future[Prepared]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(make, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
