"""A database as a typed graph: rows are nodes, and foreign keys are relations.

What was decided for a run is among its encodings, and decides how other data is read for it.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jgraph.data.dataset import DATABASE, Target
from jgraph.data.hetero import HeteroGraph, Relation
from jgraph.data.hetero_dataset import HeteroArrays
from jgraph.data.io.database import features, inferred, rows, tables, targets
from jgraph.data.io.database import keys as schema
from jgraph.data.io.database.keys import ForeignKey, Keys, TableKeys
from jgraph.data.io.database.targets import LABELS, Targets
from jgraph.data.io.tabular import columns, join, splits
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.columns import Encoding
from jgraph.data.io.tabular.options import DatabaseOptions
from jgraph.data.io.tabular.sheet import Sheet
from jgraph.data.timeline import Timeline
from jgraph.errors import InputError, in_file

_NOT_FOR_A_DATABASE = "edges", "features", "edge_columns", "type_column", "directed"


def read(
    source: Path, options: DatabaseOptions, target: Target | None, stored: list[Encoding] | None
) -> HeteroArrays:
    """With `stored` encodings, the graph is made as it was for a model, and has no labels."""
    _check_options(options, stored)
    notes: list[str] = []
    sheets, declared = tables.read(source, options, notes)
    asked = _table_of_labels(options, sheets)
    if stored is None:
        keys, wanted = _decided(source, sheets, declared, asked, options, notes)
        joins = _join_tables(sheets, keys, wanted)
    else:
        keys, wanted, joins = _as_stored(source, sheets, stored[0], asked)
    sheets = {name: rows.in_order(sheets[name], keys[name]) for name in keys}
    record: Encoding = {"kind": DATABASE, "name": "keys", "joins": joins}
    record["schema"] = {"format": schema.FORMAT, "tables": schema.as_record(keys)}
    record["targets"] = wanted._replace(entity=list(wanted.entity))._asdict()  # type: ignore[arg-type]
    references = {
        (name, key): rows.follow(sheets[name], key, sheets[key.table])
        for name, own in keys.items()
        for key in own.foreign_keys
        if wanted.entity or name != wanted.table or wanted.label not in key.columns
    }
    times = _times(sheets, keys, references, stored) if wanted.time else {}
    ids = rows.ids_of(sheets[wanted.table], keys[wanted.table])
    if wanted.entity:
        key = wanted.key(keys)
        if asked is None:
            latest = max(
                own[np.isfinite(own)].max(initial=0) for own in [np.zeros(0), *times.values()]
            )
            asked = targets.for_all_rows(sheets[wanted.table], wanted, key, latest)
        sheets[LABELS], ids = asked, rows.ids_of(asked, TableKeys(wanted.entity))
        references[LABELS, key] = _entities(asked, key, sheets[wanted.table])
        if wanted.time:
            times[LABELS] = targets.times_of(asked, wanted)

    labelled = sheets[wanted.node_type]
    if not len(labelled):
        raise labelled.error("it has no rows to predict")
    is_key = any(wanted.label in one.columns for one in keys[wanted.table].foreign_keys)
    target = target or ("classes" if is_key and not wanted.entity else None)
    label = wanted.label if stored is None else None
    arrays = targets.labelled(join.name_of(source), labelled, label, target, times.get(LABELS))
    if stored is None and label is None:
        notes.append("labels: none. Pass --label-column TABLE.COLUMN, or --labels")

    types = [name for name in sheets if name not in joins]
    if stored is None:
        until = np.inf
        if wanted.time and arrays.splits:
            until = times[LABELS][arrays.splits["train"]].max(initial=-np.inf)
        fitted = {name: np.flatnonzero(own <= until) for name, own in times.items()}
        stored = [record, *_encodings(sheets, keys, types, wanted, fitted, options)]
    nodes, dates = {}, {}
    for name in types:
        own = [one for one in stored if one.get("of") == name]
        inherited = None if name in keys and keys[name].time else times.get(name)
        nodes[name], dates[name] = features.encode(sheets[name], own, inherited)
        notes += [f"features of {name}: {columns.describe(own)}"] * bool(own)
    timeline = None
    if wanted.time:
        known = {name: times[name] for name in types if len(times.get(name, ()))}
        timeline = Timeline(known, {name: own for name, own in dates.items() if own.size})
    notes = [*notes, *(note for sheet in sheets.values() for note in sheet.notes), *arrays.notes]
    arrays = arrays._replace(ids=ids, encodings=stored, notes=list(dict.fromkeys(notes)))
    graph = HeteroGraph(nodes, _edges(keys, references, joins))
    return HeteroArrays(graph, wanted.node_type, arrays, False, timeline=timeline)


def _check_options(options: DatabaseOptions, stored: list[Encoding] | None) -> None:
    for name in options.given_for_tables().keys() & _NOT_FOR_A_DATABASE:
        raise InputError(f"--{name.replace('_', '-')} is not for a database")
    for name in "time_column", "id_column":
        if stored is None and getattr(options, name) and not options.labels:
            raise InputError(f"for a database, --{name.replace('_', '-')} needs --labels")


def _table_of_labels(options: DatabaseOptions, sheets: dict[str, Sheet]) -> Sheet | None:
    """A file, or else a table, which is then taken from the `sheets`."""
    if options.labels is None:
        return None
    if (path := Path(options.labels).expanduser()).is_file():
        return tables.read_file(path, options)
    if (name := schema.find_table(options.labels, sheets)) is None:
        raise InputError(f"--labels {options.labels} is no file, nor a table of the database")
    return sheets.pop(name)


def _decided(
    source: Path,
    sheets: dict[str, Sheet],
    declared: dict[str, Any] | None,
    asked: Sheet | None,
    options: DatabaseOptions,
    notes: list[str],
) -> tuple[Keys, Targets]:
    """The keys of the tables that are used, and what is to be predicted."""
    if options.schema:
        keys = schema.read_file(Path(options.schema).expanduser(), sheets)
    else:
        usable = {name: sheet for name, sheet in sheets.items() if len(sheet)}
        if asked is not None:  # Such a table tells of the future.
            usable = {name: own for name, own in usable.items() if not splits.find(own, ())}
        if declared is None:
            keys = inferred.keys_of(usable, notes)
            notes.append(
                "keys: told from names and values. To change them, edit a copy of schema.json from "
                "the run's folder, and pass it as --schema"
            )
        else:
            keys = schema.from_record(_among(declared, usable), usable)
        keys = {
            name: own._replace(time=inferred.time_of(sheets[name])) for name, own in keys.items()
        }
    if unused := sorted(sheets.keys() - keys.keys()):
        cause = "not in --schema" if options.schema else "empty, or with a split of their own"
        notes.append(f"tables left out, as {cause}: {usual.listed(unused, len(unused))}")
    used = {name: sheets[name] for name in keys}
    if not any(own.foreign_keys for own in keys.values()) and (asked is None or len(keys) != 1):
        raise in_file(source, _without_keys(used, declared is not None, options))
    if asked is None:
        wanted = targets.of_column(options.label_column, used, keys)
    else:
        given = options.id_column, options.label_column, options.time_column
        wanted = targets.of_table(asked, used, keys, *given)
    notes += schema.describe(keys)
    return keys, wanted


def _among(declared: dict[str, Any], sheets: Mapping[str, Sheet]) -> dict[str, Any]:
    """Without the keys of other tables, and those that refer to them."""
    return {
        name: own
        | {
            "foreign_keys": [
                k for k in own["foreign_keys"] if schema.find_table(k["table"], sheets)
            ]
        }
        for name, own in declared.items()
        if schema.find_table(name, sheets)
    }


def _without_keys(sheets: Mapping[str, Sheet], declares: bool, options: DatabaseOptions) -> str:
    if options.schema:
        return "the --schema has no foreign keys, so nothing links the tables"
    keys = inferred.keys_of(sheets, [])
    keys = {name: own._replace(time=inferred.time_of(sheets[name])) for name, own in keys.items()}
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


def _as_stored(
    source: Path, sheets: Mapping[str, Sheet], record: Encoding, asked: Sheet | None
) -> tuple[Keys, Targets, list[str]]:
    try:
        keys = schema.from_record(record["schema"]["tables"], sheets)
    except InputError as error:
        raise in_file(source, f"it is unlike the model's database: {error}") from None
    wanted = Targets(**record["targets"] | {"entity": tuple(record["targets"]["entity"])})
    if asked is not None and not wanted.entity:
        raise InputError(f"the model predicts every row of {wanted.table}, and takes no --labels")
    needed = [*wanted.entity, *filter(None, [wanted.time])]
    if asked is not None and not set(needed) <= set(asked.names):
        raise asked.error(f"the model takes the columns {usual.listed(needed)}")
    return keys, wanted, record["joins"]


def _join_tables(sheets: Mapping[str, Sheet], keys: Keys, wanted: Targets) -> list[str]:
    """Those with nothing but two foreign keys. Their rows are edges."""
    referred = {one.table for own in keys.values() for one in own.foreign_keys} | {wanted.table}
    return [
        name
        for name, own in keys.items()
        if len(own.foreign_keys) == 2 and name not in referred and not _others(sheets[name], own)
    ]


def _others(sheet: Sheet, keys: TableKeys) -> list[str]:
    """The columns that are no keys. A part of a primary key may say something, as a date does."""
    taken = {name for one in keys.foreign_keys for name in one.columns}
    taken |= set(keys.primary_key) if len(keys.primary_key) == 1 else set()
    return [name for name in sheet.names if name not in taken - {keys.time}]


def _times(
    sheets: Mapping[str, Sheet],
    keys: Keys,
    references: rows.References,
    stored: list[Encoding] | None,
) -> dict[str, np.ndarray]:
    orders = {(one.get("of"), one["name"]): one.get("day_first") for one in stored or ()}
    own = {
        name: rows.seconds_of(sheets[name], one.time, orders.get((name, one.time)))
        for name, one in keys.items()
        if one.time
    }
    if not own:
        raise InputError(
            "the labels have times, but no table has a column of dates, so no row could be kept "
            'from a prediction. Name such columns as "time" in a --schema'
        )
    times = rows.known_from(sheets, keys, references, own)
    for name, values in times.items():
        sheet = sheets[name]
        if name not in own:
            sheet.notes.append(f"{sheet.path.name}: a row has the time of those that it refers to")
        if never := np.count_nonzero(np.isinf(values)):
            sheet.notes.append(
                f"{sheet.path.name}: {never:,} row(s) have no time, and are not used"
            )
    return times


def _entities(asked: Sheet, key: ForeignKey, parent: Sheet) -> np.ndarray:
    places = rows.follow(asked, key, parent)
    if (places == rows.NO_KEY).any():
        raise asked.error(f"the {key.name} is missing", int(np.argmax(places == rows.NO_KEY)))
    if len(places) and (places == rows.DANGLING).all():
        raise asked.error(f"no {key.name} in it is a key of {key.table}", 0)
    return places


def _encodings(
    sheets: Mapping[str, Sheet],
    keys: Keys,
    types: list[str],
    wanted: Targets,
    fitted: Mapping[str, np.ndarray],
    options: DatabaseOptions,
) -> list[Encoding]:
    """In a table with times, only the rows that are to be `fitted` on decide."""
    seen = {
        name: sheets[name].take(fitted[name]) if name in fitted else sheets[name] for name in keys
    }
    ignored, categorical = (
        {one for given in names for one in schema.column_named(given, seen, flag)}
        for flag, names in [
            ("--ignore-columns", options.ignore_columns),
            ("--categorical-columns", options.categorical_columns),
        ]
    )
    if not wanted.entity and wanted.label:
        ignored |= {(wanted.table, name) for name in _about_label(seen[wanted.table], wanted.label)}
    found = []
    for name in filter(keys.__contains__, types):
        chosen = [column for table, column in categorical if table == name]
        names = dict.fromkeys([*_others(seen[name], keys[name]), *sorted(chosen)])
        free = [column for column in names if (name, column) not in ignored]
        own = features.choose(seen[name], free, chosen, bool(wanted.time))
        found += [one | {"of": name} for one in own or _identity(name, seen, keys)]
    return found


def _about_label(sheet: Sheet, label: str) -> list[str]:
    """The label, its copies and the split."""
    split = splits.find(sheet, [label])
    cells = columns.plainly(sheet.words(label))
    copies = [one for one in sheet.names if columns.agree(columns.plainly(sheet.words(one)), cells)]
    for name in set(copies) - {label}:
        sheet.notes.append(f"{sheet.path.name}: the column {name} is no feature: the label")
    return [label, *copies, *(split.columns if split else ())]


def _identity(table: str, seen: Mapping[str, Sheet], keys: Keys) -> list[Encoding]:
    """A table of nothing but names is told apart by its key, where many rows refer to each."""
    referring = [
        seen[name].words(one.columns[0]).combine_chunks()
        for name, own in keys.items()
        for one in own.foreign_keys
        if one.table == table != name and len(one.to) == 1 and one.to == keys[table].primary_key
    ]
    cells = pa.concat_arrays([pa.array([], pa.string()), *referring])
    if 2 * len(cells.unique()) >= len(cells):
        return []
    (name,) = keys[table].primary_key
    outcome = columns.choose(replace(seen[table], table=pa.table({name: cells})), name, True, None)
    return [] if isinstance(outcome, str) else [outcome]


def _edges(keys: Keys, references: rows.References, joins: list[str]) -> dict[Relation, Any]:
    """Each relation has a reverse. Nothing is sent from a row of labels, so none is seen."""
    edges = {}

    def add(source: str, name: str, target: str, ends: np.ndarray) -> None:
        ends = ends[:, (ends >= 0).all(0)]
        edges[target, f"rev_{name}", source] = ends[::-1]
        if source != LABELS:
            edges[source, name, target] = ends

    for (name, key), places in references.items():
        if name not in joins:
            add(name, key.name, key.table, np.stack([np.arange(len(places)), places]))
    for name in joins:
        first, second = keys[name].foreign_keys
        add(
            first.table,
            name,
            second.table,
            np.stack([references[name, first], references[name, second]]),
        )
    return edges
