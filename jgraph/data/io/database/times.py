"""From when each row of a database is known."""

import warnings
from collections.abc import Mapping

import numpy as np

from jgraph.data import timeline
from jgraph.data.io.database import inferred
from jgraph.data.io.database.keys import Keys, is_filled
from jgraph.data.io.database.rows import References
from jgraph.data.io.tabular import dates
from jgraph.data.io.tabular.columns import Encoding
from jgraph.data.io.tabular.sheet import Sheet
from jgraph.errors import InputError

Times = dict[str, np.ndarray]
"""By table. Infinity is never."""


def seconds_of(sheet: Sheet, name: str, day_first: bool | None) -> np.ndarray:
    """A date without a time of day counts as that day's last second, when all of it is known."""
    seconds = dates.read(sheet, name, day_first, or_numbers=True).seconds
    is_given = is_filled(sheet, [name])
    is_unread = np.isnan(seconds) & is_given & ~dates.are_placeholders(sheet.words(name))
    if 2 * is_unread.sum() > is_given.sum():
        message = f"the column {name} must hold dates such as 2024-01-31 18:30"
        raise sheet.error(message, int(is_unread.argmax()))
    return np.where(seconds % timeline.DAY == 0, seconds + timeline.DAY - 1, seconds)


def check_none_missed(
    sheets: Mapping[str, Sheet], keys: Keys, hidden: set[tuple[str, str]]
) -> None:
    """A table whose time column went unnoticed would show every prediction its future."""
    for table in (name for name, own in keys.items() if not own.time):
        sheet = sheets[table]
        for name in inferred.event_columns(sheet):
            if (table, name) in hidden or not is_filled(sheet, [name]).any():
                continue
            if not inferred.holds_dates(sheet, name):
                raise sheet.error(
                    f"the column {name} seems to be its rows' time, but has no dates such as "
                    "2024-01-31 18:30. Write them so, or pass it to --ignore-columns"
                )
            warnings.warn(
                f"{sheet.path.name}: most rows have no {name}, so it is not taken for their time, "
                "and later rows may be seen. If it is their time, name it in a --schema",
                stacklevel=1,
            )


def known_from(
    sheets: Mapping[str, Sheet], keys: Keys, references: References, stored: list[Encoding] | None
) -> Times:
    """For the tables that have a time column, or that refer to one that has times."""
    orders = {(one.get("of"), one["name"]): one.get("day_first") for one in stored or ()}
    own = {
        name: seconds_of(sheets[name], one.time, orders.get((name, one.time)))
        for name, one in keys.items()
        if one.time
    }
    if not own:
        raise InputError(
            "the labels have times, but no linked table has a column of dates, so no row could be "
            'kept from a prediction. Name such columns as "time" in a --schema'
        )
    times = _inherited(sheets, references, own)
    for name, values in times.items():
        notes, table = sheets[name].notes, sheets[name].path.name
        if name not in own:
            notes.append(f"{table}: a row has the time of those that it refers to")
        if never := np.count_nonzero(np.isposinf(values)):
            notes.append(f"{table}: {never:,} row(s) have no time, and are never seen")
    return times


def _inherited(sheets: Mapping[str, Sheet], references: References, own: Times) -> Times:
    """A row without a time column takes the latest time of the rows that it refers to.

    One that refers to a missing row is never known, since that row may be a later one.
    """
    times = {name: np.nan_to_num(values, nan=np.inf) for name, values in own.items()}
    pairs = {(name, key.table) for name, key in references}
    # A customer is no younger than the last_order_id among its columns.
    handing = [
        (name, key.table, places)
        for (name, key), places in references.items()
        if name not in own and not (key.table in own and (key.table, name) in pairs)
    ]
    while heirs := {name for name, parent, _ in handing if parent in times and name not in times}:
        times |= {name: np.full(len(sheets[name]), -np.inf) for name in sorted(heirs)}

    def hand_down() -> None:
        has_changed = True
        while has_changed:
            has_changed = False
            for name, parent, places in (one for one in handing if one[1] in times):
                # The two that are appended are those of DANGLING and of NO_KEY.
                of_parents = np.append(times[parent], [np.inf, -np.inf])[places]
                has_changed |= bool(np.any(of_parents > times[name]))
                times[name] = np.maximum(times[name], of_parents)

    hand_down()
    # If a row's keys are all empty, it may be an event of any time, unless events refer to it.
    for name in times.keys() - {parent for child, parent in pairs if child in own}:
        times[name][np.isneginf(times[name])] = np.inf
    hand_down()
    return times


def warn_if_unseen(asked: Sheet, table: str, known: np.ndarray, at: np.ndarray) -> None:
    """Of the labels at the times `at`, whose rows in `table` are `known` from these."""
    if (is_unseen := known > at).any():
        warnings.warn(
            f"{asked.path.name}: {is_unseen.sum():,} of its {len(at):,} rows are about a row of "
            f"{table} that is not known at their time, and so are predicted from "
            f"nothing. The first is {asked.where(int(is_unseen.argmax()))}",
            stacklevel=1,
        )
