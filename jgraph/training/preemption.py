"""Putting off SIGTERM and Ctrl-C until a checkpoint is saved."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any


class Stopped(KeyboardInterrupt):
    """A signal ended the run, after a checkpoint."""

    def __init__(self, number: int, epoch: int, steps: int = 0) -> None:
        name = signal.Signals(number).name
        place = f"step {steps} of epoch {epoch}" if steps else f"epoch {epoch}"
        super().__init__(f"{name}: saved after {place}. Running it again resumes there")
        self.status = 128 + number


@contextlib.contextmanager
def deferred_signals(saves: bool) -> Iterator[list[int]]:
    """The signals that have come so far. A second Ctrl-C is not put off.

    Unless the run `saves`, there is nothing to wait for, and none is put off.
    """
    received: list[int] = []

    def note(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        print("\nstopping once the run is saved; Ctrl-C twice stops at once", file=sys.stderr)

    with contextlib.ExitStack() as stack:
        for number in signal.SIGTERM, signal.SIGINT:
            # Only Python's main thread may set a handler, and None is one that it cannot restore.
            is_ours = threading.current_thread() is threading.main_thread()
            if saves and is_ours and signal.getsignal(number) not in (None, signal.SIG_IGN):
                stack.callback(signal.signal, number, signal.signal(number, note))
        yield received
