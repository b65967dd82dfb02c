"""Preparing batches while the device works."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Prepared = TypeVar("Prepared")


def prefetched(
    make: Callable[[Item], Prepared], items: Iterable[Item], ahead: int = 2
) -> Iterator[Prepared]:
    """`map(make, items)` on another thread, which stays `ahead`. Its errors are raised here."""
    pending: deque[Future[Prepared]] = deque()
    with ThreadPoolExecutor(1) as thread:
        for item in items:
            pending.append(thread.submit(make, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
