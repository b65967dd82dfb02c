"""Progress on standard error: a bar for a person, and a line now and then for a file."""

import math
import sys

from tqdm.auto import tqdm

_SECONDS_BETWEEN_LINES = 30
_LINE = "{desc}: {n_fmt}/{total_fmt} [{elapsed}<{remaining}{postfix}]"


def progress_bar(description: str, total: int, shown: bool, done: int = 0) -> tqdm:
    if not shown or sys.stderr.isatty() or "ipykernel" in sys.modules:
        return tqdm(desc=description, total=total, initial=done, disable=not shown)
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        file=_Lines(),
        bar_format=_LINE,
        miniters=1,
        mininterval=_SECONDS_BETWEEN_LINES,
        maxinterval=math.inf,
    )


class _Lines:
    """Stands in for a terminal, and gives each state of the bar a line of its own."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr)

    def flush(self) -> None:
        sys.stderr.flush()
