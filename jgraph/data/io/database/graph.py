"""A database as a typed graph: rows are nodes, and foreign keys are relations."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jgraph.data.dataset import Target
from jgraph.data.hetero import HeteroGraph, Relation
from jgraph.data.hetero_dataset import HeteroArrays
from jgraph.data.io.database import decisions, features, rows, tables, targets, times
from jgraph.data.io.database.decisions import Decisions
from jgraph.data.io.database.keys import ForeignKey, Keys, TableKeys, find_table
from jgraph.data.io.database.targets import LABELS
from jgraph.data.io.tabular import columns, join
from jgraph.data.io.tabular.columns import Encoding
from jgraph.data.io.tabular.options import DatabaseOptions
from jgraph.data.io.tabular.sheet import Sheet
from jgraph.data.timeline import Timeline
from jgraph.errors import InputError

_NOT_FOR_A_DATABASE = "edges", "features", "edge_columns", "type_column", "directed"


def read(
    source: Path, options: DatabaseOptions, target: Target | None, stored: list[Encoding] | None
) -> HeteroArrays:
    """With `stored` encodings, the graph is made as it was for a model, and has no labels."""
    _check_options(options, stored)
    notes: list[str] = []
    found = tables.read(source, options, notes)
    asked = _table_of_labels(options, found.sheets)
    if stored is None:
        decided = decisions.make(source, found, asked, options, notes)
    else:
        decided = decisions.as_stored(source, found, asked, stored[0])
    keys, wanted = decided.keys, decided.targets
    sheets = {name: rows.in_order(found.sheets[name], keys[name]) for name in keys}
    references = {
        (name, key): rows.follow(sheets[name], key, sheets[key.table])
        for name, own in keys.items()
        for key in own.foreign_keys
    }
    if wanted.time and stored is None and not options.schema:
        times.check_none_missed(sheets, keys, decided.hidden)
    known = times.known_from(sheets, keys, references, stored) if wanted.time else {}
    ids = rows.ids_of(sheets[wanted.table], keys[wanted.table])
    if wanted.entity:
        key, parent = wanted.key(keys), sheets[wanted.table]
        asked = targets.for_all_rows(parent, wanted, key, known) if asked is None else asked
        sheets[LABELS], ids = asked, rows.ids_of(asked, TableKeys(wanted.entity))
        references[LABELS, key] = places = _entities(asked, key, parent)
        if wanted.time:
            known[LABELS] = targets.times_of(asked, wanted)
        if wanted.table in known:
            of_entities = np.where(places < 0, -np.inf, known[wanted.table][places.clip(0)])
            times.warn_if_unseen(asked, wanted.table, of_entities, known[LABELS])

    if not len(labelled := sheets[wanted.node_type]):
        raise labelled.error("it has no rows to predict")
    label, target = wanted.label if stored is None else None, target or wanted.target
    arrays = targets.labelled(join.name_of(source), labelled, label, target, known.get(LABELS))
    if stored is None and label is None:
        notes.append("labels: none. Pass --label-column TABLE.COLUMN, or --labels")
    if stored is None:
        seen = dict(sheets)
        if wanted.time and arrays.splits:
            until = known[LABELS][arrays.splits["train"]].max(initial=-np.inf)
            seen |= {n: sheets[n].take(np.flatnonzero(own <= until)) for n, own in known.items()}
        stored = [decided.record, *_encodings(seen, decided, options)]

    nodes, dates = {}, {}
    for name in (name for name in sheets if name not in decided.joins):
        own = [one for one in stored if one.get("of") == name]
        inherited = None if name in keys and keys[name].time else known.get(name)
        nodes[name], dates[name] = features.encode(sheets[name], own, inherited)
        notes += [f"features of {name}: {columns.describe(own)}"] * bool(own)
    timeline = Timeline(
        {name: known[name] for name in nodes if len(known.get(name, ()))},
        {name: own for name, own in dates.items() if own.size},
    )
    notes = [*notes, *(note for sheet in sheets.values() for note in sheet.notes), *arrays.notes]
    arrays = arrays._replace(ids=ids, encodings=stored, notes=list(dict.fromkeys(notes)))
    # Typed models need a relation, even if the table's only key is the one that is predicted.
    loops = {(wanted.table, "self", wanted.table): [np.arange(len(labelled))] * 2}
    graph = HeteroGraph(nodes, _edges(keys, references, decided.joins) or loops)
    return HeteroArrays(graph, wanted.node_type, arrays, False, {}, timeline if known else None)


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
        sheet = tables.read_file(path, options)
    elif (name := find_table(options.labels, sheets)) is not None:
        sheet = sheets.pop(name)
    else:
        raise InputError(f"--labels {options.labels} is no file, nor a table of the database")
    if not len(sheet):
        raise sheet.error("it has no rows to predict")
    return sheet


def _entities(asked: Sheet, key: ForeignKey, parent: Sheet) -> np.ndarray:
    places = rows.follow(asked, key, parent)
    if (places == rows.NO_KEY).any():
        raise asked.error(f"the {key.name} is missing", int(np.argmax(places == rows.NO_KEY)))
    if len(places) and (places == rows.DANGLING).all():
        raise asked.error(f"no {key.name} in it is a key of {key.table}", 0)
    return places


def _encodings(
    seen: Mapping[str, Sheet], decided: Decisions, options: DatabaseOptions
) -> list[Encoding]:
    """By the rows that are `seen` in training."""
    keys, found = decided.keys, []
    categorical = decisions.named(options.categorical_columns, seen, "--categorical-columns")
    for name in (name for name in keys if name not in decided.joins):
        chosen = sorted(column for table, column in categorical if table == name)
        names = dict.fromkeys([*decisions.other_columns(seen[name], keys[name]), *chosen])
        free = [column for column in names if (name, column) not in decided.hidden]
        own = features.choose(seen[name], free, chosen, bool(decided.targets.time))
        found += [one | {"of": name} for one in own or _identity(name, seen, keys)]
    return found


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
