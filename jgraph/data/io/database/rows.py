"""Following a database's foreign keys to rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data.io.database.keys import (
    BETWEEN_PARTS,
    ForeignKey,
    TableKeys,
    cells_of,
    is_filled,
)
from jgraph.data.io.tabular import ids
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
