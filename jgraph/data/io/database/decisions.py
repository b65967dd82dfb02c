"""Which tables, keys and labels of a database are used. A run stores that for new data."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jgraph.data.dataset import DATABASE
from jgraph.data.io.database import inferred, targets
from jgraph.data.io.database import keys as schema
from jgraph.data.io.database.keys import Keys, TableKeys
from jgraph.data.io.database.tables import Tables
from jgraph.data.io.database.targets import Targets
from jgraph.data.io.tabular import columns, splits
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.columns import Encoding
from jgraph.data.io.tabular.options import DatabaseOptions
from jgraph.data.io.tabular.sheet import Sheet
from jgraph.errors import InputError, in_file

Columns = set[tuple[str, str]]
"""Each with its table first."""


class Decisions(NamedTuple):
    keys: Keys
    """Of the tables that are linked to the predicted one, without the keys that are hidden."""
    targets: Targets
    joins: list[str]
    """The tables whose rows are edges."""
    hidden: Columns
    record: Encoding


def make(
    source: Path, tables: Tables, asked: Sheet | None, options: DatabaseOptions, notes: list[str]
) -> Decisions:
    """`asked` is the table of labels, if there is one."""
    every = _all_keys(source, tables, asked is not None, options, notes)
    sheets = {name: tables.sheets[name] for name in every}
    if not any(own.foreign_keys for own in every.values()) and (asked is None or len(every) != 1):
        raise in_file(source, _without_keys(sheets, tables.declared is not None, options))
    hidden = named(options.ignore_columns, sheets, "--ignore-columns")
    if asked is None:
        wanted = targets.of_column(options.label_column, sheets, every)
        about = _about_label(sheets[wanted.table], wanted.label) if wanted.label else []
        hidden |= {(wanted.table, name) for name in about}
    else:
        given = options.id_column, options.label_column, options.time_column
        wanted = targets.of_table(asked, sheets, every, *given)
    keys = _linked_to(wanted.table, every, hidden)
    notes += schema.describe(every)
    if apart := sorted(every.keys() - keys.keys()):
        notes.append(
            f"tables left out, as no key leads from them to {wanted.table}: {', '.join(apart)}. To "
            "link one, add its foreign key to the schema"
        )
    joins = _join_tables(sheets, keys, wanted)
    record = {
        "kind": DATABASE,
        "name": "keys",
        "schema": {"format": schema.FORMAT, "tables": schema.as_record(every)},
        "used": schema.as_record(keys),
        "joins": joins,
        "targets": wanted._asdict() | {"entity": list(wanted.entity)},
    }
    return Decisions(keys, wanted, joins, hidden, record)


def as_stored(source: Path, tables: Tables, asked: Sheet | None, record: Encoding) -> Decisions:
    try:
        keys = schema.from_record(record["used"], tables.sheets)
    except InputError as error:
        raise in_file(source, f"it is unlike the model's database: {error}") from None
    wanted = Targets(**record["targets"] | {"entity": tuple(record["targets"]["entity"])})
    if asked is not None and not wanted.entity:
        raise InputError(f"the model predicts every row of {wanted.table}, and takes no --labels")
    needed = [*wanted.entity, *filter(None, [wanted.time])]
    if asked is not None and not set(needed) <= set(asked.names):
        raise asked.error(f"the model takes the columns {usual.listed(needed)}")
    return Decisions(keys, wanted, record["joins"], set(), record)


def named(given: Collection[str], sheets: Mapping[str, Sheet], flag: str) -> Columns:
    return {one for name in given for one in schema.column_named(name, sheets, flag)}


def other_columns(sheet: Sheet, keys: TableKeys) -> list[str]:
    """The columns that are no keys. A part of a primary key may say something, as a date does."""
    taken = {name for one in keys.foreign_keys for name in one.columns}
    taken |= set(keys.primary_key) if len(keys.primary_key) == 1 else set()
    return [name for name in sheet.names if name not in taken - {keys.time}]


def _all_keys(
    source: Path, tables: Tables, has_labels: bool, options: DatabaseOptions, notes: list[str]
) -> Keys:
    sheets, declared = tables
    if options.schema:
        keys = schema.read_file(Path(options.schema).expanduser(), sheets)
    else:
        usable = {
            name: sheet
            for name, sheet in sheets.items()
            if len(sheet) and not (has_labels and _holds_labels(sheet))
        }
        if declared is None:
            keys = inferred.keys_of(usable, notes)
            notes.append(
                "keys: told from names and values. To change them, edit a copy of schema.json from "
                "the run's folder, and pass it as --schema"
            )
        else:
            try:
                keys = schema.from_record(_among(declared, usable), usable)
            except InputError as error:
                message = f"a key that it declares is wrong: {error}. Give the keys as --schema"
                raise in_file(source, message) from None
        keys = inferred.with_times(keys, sheets)
    if unused := sorted(sheets.keys() - keys.keys()):
        cause = "not in --schema" if options.schema else "empty, or other tables of labels"
        notes.append(f"tables left out, as {cause}: {', '.join(unused)}")
    return keys


def _holds_labels(sheet: Sheet) -> bool:
    """A table with a column of train and test is another task's, and tells of the future."""
    split = splits.find(sheet, ())
    return split is not None and len(split.columns) == 1


def _among(declared: dict[str, Any], sheets: Mapping[str, Sheet]) -> dict[str, Any]:
    """Without the keys of other tables, and those that refer to them."""
    kept = {}
    for name, own in declared.items():
        if schema.find_table(name, sheets):
            foreign = [
                one for one in own["foreign_keys"] if schema.find_table(one["table"], sheets)
            ]
            kept[name] = own | {"foreign_keys": foreign}
    return kept


def _linked_to(table: str, every: Keys, hidden: Columns) -> Keys:
    keys = {}
    for name, own in every.items():
        shown = [one for one in own.foreign_keys if not {(name, c) for c in one.columns} & hidden]
        keys[name] = own._replace(foreign_keys=tuple(shown))
    links = [{name, one.table} for name, own in keys.items() for one in own.foreign_keys]
    reached = {table}
    while further := [link for link in links if len(link & reached) == 1 < len(link)]:
        reached.update(*further)
    return {name: own for name, own in keys.items() if name in reached}


def _without_keys(sheets: Mapping[str, Sheet], declares: bool, options: DatabaseOptions) -> str:
    if options.schema:
        return "the --schema has no foreign keys, so nothing links the tables"
    keys = inferred.with_times(inferred.keys_of(sheets, []), sheets)
    cause = "it declares no foreign keys"
    if not declares:
        cause = (
            "no file in it is named for edges. Pass --edges, or for a typed graph name each "
            "relation's file like user__rates__item.csv. If it is a database, no column is named "
            "for another table's key"
        )
    return (
        f"{cause}, so nothing links its tables. Save this as a file, correct it, and pass it as "
        '--schema. A foreign key is written {"columns": ["user_id"], "table": "users"}.\n'
        + schema.as_text(keys)
    )


def _join_tables(sheets: Mapping[str, Sheet], keys: Keys, wanted: Targets) -> list[str]:
    """Those with nothing but two foreign keys. Their rows are edges."""
    referred = {one.table for own in keys.values() for one in own.foreign_keys} | {wanted.table}
    return [
        name
        for name, own in keys.items()
        if len(own.foreign_keys) == 2
        and name not in referred
        and not other_columns(sheets[name], own)
    ]


def _about_label(sheet: Sheet, label: str) -> list[str]:
    """The label, its copies and the split."""
    split = splits.find(sheet, [label])
    cells = columns.plainly(sheet.words(label))
    copies = [one for one in sheet.names if columns.agree(columns.plainly(sheet.words(one)), cells)]
    for name in sorted(set(copies) - {label}):
        sheet.notes.append(f"{sheet.path.name}: the column {name} is no feature: the label")
    return [label, *copies, *(split.columns if split else ())]
