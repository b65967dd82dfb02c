"""Telling the keys of tables that declare none, and the time columns, from names and values."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data.io.database.keys import ForeignKey, Keys, TableKeys, cells_of, is_filled
from jgraph.data.io.tabular import dates, ids
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.sheet import Sheet

_KEY_ENDING = re.compile(r"_?(id|uuid|guid|key|code|number|num|no|sk|fk)$")
_SURELY_A_KEY = re.compile(r"(.*_)?(id|uuid|guid|key|sk|fk)")
_TO_ITS_OWN_TABLE = re.compile(
    r"(.*_)?(parent|manager|boss|supervisor|reports_?to|(in_?)?reply_?to|referr\w+|prev\w*|next)(_.*)?"
)
_NO_EVENT = re.compile(r"dob|.*(birth|born|death|update|modif|expir|cancel|delet).*|last_?[a-z].*")
_A_DATE = re.compile(
    r".*(?<!candi)(?<!vali)(?<!man)date|date_.*|.*_at|(.*_)?(timestamp|datetime)|month"
)
_MAIN_TIME = re.compile(r"date|time|date_?time|timestamp|ts|(date_?)?creat(ed|ion).*")
_LONGEST_KEY = 3


def keys_of(sheets: Mapping[str, Sheet], notes: list[str]) -> Keys:
    candidates = {name: _primary_key(name, sheet) for name, sheet in sorted(sheets.items())}
    values = {name: cells_of(sheets[name], key) for name, key in candidates.items() if key}
    foreign = {
        name: sorted(_foreign_keys(name, sheets[name], candidates, values, notes))
        for name in candidates
    }
    referred = {one.table for own in foreign.values() for one in own}
    keys = {}
    for name, key in candidates.items():
        referring = {column for one in foreign[name] for column in one.columns}
        are_keys = (one in referring or _names_its_key(one, name) for one in key)
        is_key = name in referred or all(are_keys)
        keys[name] = TableKeys(key if is_key else (), tuple(foreign[name]))
    return keys


def references_of(sheet: Sheet, sheets: Mapping[str, Sheet], keys: Keys) -> list[ForeignKey]:
    """The foreign keys of a table that is not among the `sheets`."""
    primary = {name: own.primary_key for name, own in keys.items()} | {"": ()}
    values = {name: cells_of(sheets[name], key) for name, key in primary.items() if key}
    return list(_foreign_keys("", sheet, primary, values, []))


def with_times(keys: Keys, sheets: Mapping[str, Sheet]) -> Keys:
    return {name: own._replace(time=_time_of(sheets[name])) for name, own in keys.items()}


def _time_of(sheet: Sheet) -> str | None:
    """The column of dates that is named for the row's own time, or else the first, if full."""
    names = [name for name in date_columns(sheet) if not _NO_EVENT.fullmatch(name)]
    names = [*usual.matching(_MAIN_TIME, names), *names]
    filled = {name: is_filled(sheet, [name]).mean() for name in names}
    return next((name for share in (0.9, 0.5) for name in names if filled[name] >= share), None)


def event_columns(sheet: Sheet) -> list[str]:
    """Those that are named as if they said when a row came about."""
    return [name for name in usual.matching(_A_DATE, sheet.names) if not _NO_EVENT.fullmatch(name)]


def date_columns(sheet: Sheet) -> list[str]:
    return [name for name in sheet.names if holds_dates(sheet, name)]


def holds_dates(sheet: Sheet, name: str) -> bool:
    return dates.are_dates(sheet.words(name)) or dates.are_counted(sheet, name)


def _names_its_key(column: str, table: str) -> bool:
    return bool(_KEY_ENDING.search(column)) or _is_named_for(column, table, exactly=True)


def _is_named_for(column: str, table: str, exactly: bool = False) -> bool:
    """As team and team_id are for teams. Unless `exactly`, so is home_team_id."""
    stems = {column.replace("_", ""), _KEY_ENDING.sub("", column).replace("_", "")}
    table = re.sub("^(tbl|dim|fact)_", "", table).replace("_", "")
    names = set(filter(None, usual.singular(table)))
    if exactly:
        return bool(stems & names)
    return any(stem.endswith(name) for stem in stems for name in names)


def _primary_key(table: str, sheet: Sheet) -> tuple[str, ...]:
    """A column that is named so, or else the fewest leading ones, if no two rows agree in it."""
    names = [name for name in sheet.names if name != usual.INDEX]
    named = [name for name in names if name == "id"]
    named += [n for n in names if _KEY_ENDING.search(n) and _is_named_for(n, table, exactly=True)]
    leading = [tuple(names[:count]) for count in range(1, min(_LONGEST_KEY, len(names)) + 1)]
    for key in [*((name,) for name in named), *leading]:
        cells = cells_of(sheet, key)
        # A few repeats in a column that is named as the key are refused once it is referred to.
        needed = 0.9 if key[0] in named and len(key) == 1 else 1
        if len(cells.unique()) >= needed * len(cells) and pc.index(cells, "").as_py() < 0:
            return key
    return ()


def _foreign_keys(
    table: str,
    sheet: Sheet,
    primary: Mapping[str, tuple[str, ...]],
    values: Mapping[str, pa.Array],
    notes: list[str],
) -> Iterator[ForeignKey]:
    taken: set[str] = set()
    for parent, key in primary.items():
        is_there = len(key) > 1 and parent != table and set(key) <= set(sheet.names)
        if is_there and key == primary[table]:
            is_there = _comes_first(parent, table, values)
        if is_there and _share_in(_distinct(sheet, key), values[parent]) >= 0.99:
            yield ForeignKey(key, parent, key)
            taken |= set(key)
    for column in (name for name in sheet.names if name not in taken):
        is_own_key = primary[table] == (column,)
        parents = {
            name: key[0]
            for name, key in primary.items()
            if len(key) == 1 and not (is_own_key and name == table)
        }
        named = _named_parents(column, table, parents, primary, values)
        if not named and is_own_key:
            continue
        cells = _distinct(sheet, [column])
        if named:
            fitting = [one for one in named if _fits(column, cells, one, values[one])][:1]
        else:
            fitting = [name for name in parents if _share_in(cells, values[name]) >= 0.99]
            if table in fitting and _TO_ITS_OWN_TABLE.fullmatch(column):
                fitting = [table]
            elif not _may_refer(column, cells):
                continue
        if len(fitting) == 1:
            yield ForeignKey((column,), fitting[0], primary[fitting[0]])
        elif fitting or (named and not is_own_key and _KEY_ENDING.search(column)):
            cause = "its name does not tell which" if fitting else "too few of its values are there"
            notes.append(
                f"{table}.{column} may refer to {' or '.join(fitting or named)}, but {cause}. To "
                "link it, add it to the schema file"
            )


def _fits(column: str, cells: pa.Array, parent: str, keys: pa.Array) -> bool:
    """For a column that is named for `parent`. It may be a count, as num_orders is."""
    if _KEY_ENDING.search(column):
        return _share_in(cells, keys) >= 0.5 or not len(cells)
    if _share_in(cells, keys) < 0.9:
        return False
    is_plural = column.endswith("s") and not _is_named_for(column, parent, exactly=True)
    return ids.plain_integers(cells) is None or (2 * len(cells) >= len(keys) and not is_plural)


def _named_parents(
    column: str,
    table: str,
    parents: Mapping[str, str],
    primary: Mapping[str, tuple[str, ...]],
    values: Mapping[str, pa.Array],
) -> list[str]:
    """The likeliest first: those that the column is named for, then those whose key it is."""
    if primary[table] == (column,) and _is_named_for(column, table, exactly=True):
        return []
    named = [name for name in parents if _is_named_for(column, name)]
    named.sort(key=lambda name: (not _is_named_for(column, name, exactly=True), -len(name)))
    sharing = [
        name
        for name, key in parents.items()
        if (column == key or column.endswith(f"_{key}"))
        and _KEY_ENDING.search(key)
        and _KEY_ENDING.sub("", key)
        and (primary[table] != (column,) or _comes_first(name, table, values))
    ]
    return named or sorted(sharing, key=lambda name: -len(values[name]))


def _comes_first(table: str, other: str, values: Mapping[str, pa.Array]) -> bool:
    """Of two tables with the same key, the longer is the one that is referred to."""
    return (-len(values[table]), table) < (-len(values[other]), other)


def _may_refer(column: str, cells: pa.Array) -> bool:
    """Whether its values alone are evidence. Any small numbers are among some table's ids."""
    is_an_end = usual.SOURCE.fullmatch(column) or usual.TARGET.fullmatch(column)
    is_named_so = _SURELY_A_KEY.fullmatch(column) or is_an_end
    return bool(is_named_so) or (
        len(cells) > 1 and pc.mean(pc.ascii_is_decimal(cells)).as_py() < 0.5
    )


def _distinct(sheet: Sheet, columns: Sequence[str]) -> pa.Array:
    return cells_of(sheet, columns).filter(is_filled(sheet, columns)).unique()


def _share_in(cells: pa.Array, known: pa.Array) -> float:
    return float(np.mean(ids.places_in(known, cells) >= 0)) if len(cells) else 0
