"""Following a database's foreign keys to rows, and finding from when each row is known."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data import timeline
from jgraph.data.io.database.keys import (
    BETWEEN_PARTS,
    ForeignKey,
    Keys,
    TableKeys,
    cells_of,
    is_filled,
)
from jgraph.data.io.tabular import dates, ids
from jgraph.data.io.tabular.sheet import Sheet

NO_KEY, DANGLING = -1, -2
References = dict[tuple[str, ForeignKey], np.ndarray]
"""For each table and foreign key, the row that each row refers to, or one of those two."""


def in_order(sheet: Sheet, keys: TableKeys) -> Sheet:
    """By the key, with whole numbers by value. No row decides the order of two others."""
    names = keys.primary_key or dict.fromkeys(
        [*(name for one in keys.foreign_keys for name in one.columns), *sheet.names]
    )
    by = {}
    for name in names:
        cells = cells_of(sheet, [name])
        by[name] = pc.if_else(pc.ascii_is_decimal(cells), pc.ascii_lpad(cells, 20, "0"), cells)
    order = pc.sort_indices(pa.table(by), [(pc.field(name), "ascending") for name in by])
    return sheet.take(order)


def ids_of(sheet: Sheet, keys: TableKeys) -> list[str] | None:
    if not keys.primary_key:
        return None
    return pc.replace_substring(cells_of(sheet, keys.primary_key), BETWEEN_PARTS, "|").to_pylist()


def follow(sheet: Sheet, key: ForeignKey, parent: Sheet) -> np.ndarray:
    known = cells_of(parent, key.to)
    known = pc.if_else(pc.equal(known, ""), pa.scalar(None, pa.string()), known)
    first = ids.places_in(known, known)
    is_repeat = (first != np.arange(len(known))) & np.asarray(known.is_valid())
    if is_repeat.any():
        raise parent.error(
            f"{sheet.path.name} refers to its {', '.join(key.to)}, but "
            f"{known[is_repeat.argmax()].as_py().replace(BETWEEN_PARTS, '|')!r} is there twice"
        )
    cells = cells_of(sheet, key.columns)
    places = ids.places_in(known, cells)
    places = np.where(
        places >= 0, places, np.where(is_filled(sheet, key.columns), DANGLING, NO_KEY)
    )
    if len(lost := cells.filter(places == DANGLING)):
        sheet.notes.append(
            f"{sheet.path.name}: {len(lost):,} row(s) have a {key.name} that {key.table} lacks, "
            f"such as {lost[0].as_py().replace(BETWEEN_PARTS, '|')!r}, and so have no such link"
        )
    return places


def seconds_of(sheet: Sheet, name: str, day_first: bool | None) -> np.ndarray:
    """A date without a time of day counts as that day's last second, when all of it is known."""
    seconds = dates.read(sheet, name, day_first, or_unix=True).seconds
    return np.where(seconds % timeline.DAY == 0, seconds + timeline.DAY - 1, seconds)


def known_from(
    sheets: Mapping[str, Sheet], keys: Keys, references: References, own: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """For the tables that have times of their `own`, or that refer to one that has times.

    In the second kind, a row takes the latest time of the rows that it refers to. A row whose time
    cannot be told is never known, and gets infinity.
    """
    times = {name: np.nan_to_num(values, nan=np.inf) for name, values in own.items()}
    while heirs := [
        name
        for name in keys
        if name not in times and any(one.table in times for one in keys[name].foreign_keys)
    ]:
        times |= {name: np.full(len(sheets[name]), -np.inf) for name in heirs}
    inherited = {
        (name, key): places
        for (name, key), places in references.items()
        if name not in own and key.table in times
    }

    def hand_down() -> None:
        has_changed = True
        while has_changed:
            has_changed = False
            for (name, key), places in inherited.items():
                # The two that are appended are those of DANGLING and of NO_KEY.
                of_parents = np.append(times[key.table], [np.inf, -np.inf])[places]
                has_changed |= bool(np.any(of_parents > times[name]))
                times[name] = np.maximum(times[name], of_parents)

    hand_down()
    for values in times.values():
        values[np.isneginf(values)] = np.inf
    hand_down()
    return times
