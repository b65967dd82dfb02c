"""Joining edges, features and labels by their nodes' ids."""

import warnings
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data.assemble import Arrays
from jgraph.data.checks import reading
from jgraph.data.dataset import Target
from jgraph.data.io.archives import plain_suffix
from jgraph.data.io.matrices import dense, read_array
from jgraph.data.io.tabular import columns, edges, files, ids, memberships, overlap, splits
from jgraph.data.io.tabular import labels as label_column
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.columns import Encoding
from jgraph.data.io.tabular.labels import Labels
from jgraph.data.io.tabular.nodes import NodeTable
from jgraph.data.io.tabular.options import TableOptions
from jgraph.data.io.tabular.sheet import Sheet
from jgraph.data.sparse import is_sparse
from jgraph.errors import InputError, in_file

_WHOLE_GRAPH = ". New tables replace the run's own, so they need its nodes and edges too"


class _Features(NamedTuple):
    ids: pa.Array
    rows: Any
    encodings: list[Encoding] | None = None
    texts: list[str] | None = None


class Labelling(NamedTuple):
    """Where the labels and the split are."""

    tables: dict[str, NodeTable]
    labelled: NodeTable | None
    column: str | None
    array: np.ndarray | None
    """Labels by position, in place of a column."""
    listing: Path
    """The file that names the nodes."""


def read(
    source: Path,
    options: TableOptions,
    target: Target | None,
    stored: list[Encoding] | None,
    fit_on: np.ndarray | None,
    edge_features: bool = False,
) -> Arrays:
    """With `stored` encodings, features are made as they were for a model, and labels may lack.

    Otherwise they are fitted on the nodes in the mask `fit_on`, or on all.
    """
    notes: list[str] = []
    paths: Any = files.choose(source, options, notes)
    sheets = _sheets(paths, options)
    if stored is None:
        check_used(options, sheets)
    by_edge = None
    edge_encodings: list[Encoding] = []
    if "edges" in sheets:
        if edge_features:
            ends = edges.end_columns(sheets["edges"], options.edge_columns)[:2]
            by_edge, edge_encodings = edges.features_of(
                sheets["edges"], ends, stored, "edges", notes
            )
        listed = edges.from_sheet(sheets["edges"], options.edge_columns, by_edge is not None)
    else:
        listed = edges.from_array(paths["edges"])
    stored = stored and [one for one in stored if "of" not in one]
    tables = node_tables(sheets, options, listed.ids)
    if listed.is_matrix and any(one.ids[0].as_py() == "0" for one in tables.values()):
        listed = replace(listed, ids=ids.counted(0, len(listed.ids)))
    labelled, label = find_label(tables, options.label_column, stored is not None)

    features = None
    if "features" in tables:
        features = table_features(
            tables["features"], options, labelled, label, stored, fit_on, notes
        )
    elif paths["features"] is not None:
        features = _other_features(paths["features"], listed, stored, fit_on, notes)
    if stored and (features is None or features.encodings is None):
        raise InputError(f"the model takes --features with {columns.describe(stored)}")
    array = None
    if paths["labels"] is not None and "labels" not in tables:
        with reading(paths["labels"]):
            array = np.atleast_1d(dense(read_array(paths["labels"])))
    if features is not None:
        nodes = features.ids
    elif array is not None:
        nodes = _by_position(listed, len(array))
    else:
        each = [listed.ids, *(one.ids for one in tables.values())]
        nodes = ids.number(each).names if tables else listed.ids
        edges.warn_of_missing_ends(listed, each[1:])
        for table in tables.values():
            overlap.check_joined(table.sheet, table.ids, listed.ids, listed.path.name)
    listing = paths["features"] or paths["labels"] or source
    is_array = plain_suffix(listing) in files.ARRAYS
    described = listing.name + ", whose rows are the nodes from 0" * is_array
    places = listed.among(nodes, described, "" if stored is None else _WHOLE_GRAPH)
    directed = options.directed or listed.is_matrix
    weights = listed.weights
    if by_edge is None:
        senders, receivers, weights = edges.arranged(places, weights, len(nodes), directed, notes)
    else:
        senders, receivers, by_edge = edges.arranged_with_features(places, by_edge, directed, notes)

    if array is not None and not nodes.equals(_by_position(listed, len(array))):
        raise unmatched_rows(paths["labels"], len(array))
    rows = None if features is None else features.rows
    found = Arrays(name_of(source), rows, senders, receivers, np.zeros(0), {}, weights)
    labelling = Labelling(tables, labelled, label, array, listing)
    found = with_labels(found, nodes, labelling, target, stored is not None, notes)
    note_unused_labels(paths, source, tables, label)
    if features is not None and features.encodings:
        notes.append(f"features: {columns.describe(features.encodings)}")
    encodings = None if features is None else features.encodings
    return found._replace(
        texts=None if features is None else features.texts,
        ids=nodes.to_numpy(zero_copy_only=False).tolist(),
        encodings=[*(encodings or ()), *edge_encodings] if edge_encodings else encodings,
        edge_features=by_edge,
        notes=list(dict.fromkeys([*(n for one in sheets.values() for n in one.notes), *notes])),
    )


def name_of(source: Path) -> str:
    return source.resolve().name if source.is_dir() else source.name.partition(".")[0]


def unmatched_rows(path: Path, rows: int) -> InputError:
    return in_file(path, f"its {rows:,} rows have no ids, and the nodes are not 0 to {rows - 1}")


def with_labels(
    found: Arrays,
    nodes: pa.Array,
    labelling: Labelling,
    target: Target | None,
    is_optional: bool,
    notes: list[str],
) -> Arrays:
    """And with the splits."""
    tables, labelled, label, array, listing = labelling
    labels = Labels(np.full(len(nodes), np.nan), "classes", None)
    if array is not None:
        labels = labels._replace(values=np.zeros(len(nodes)))  # For the split, all have one.
    elif labelled is not None and label is not None:
        labels = read_labels(labelled, label, target, is_optional)
        labels = labels._replace(values=spread(labelled, labels.values, nodes, np.nan, listing))
        notes.append(about_labels(labelled, label, labels))
    elif not is_optional:
        notes.append("labels: none")
    return found._replace(
        labels=labels.values if array is None else array,
        splits=read_splits(tables, nodes, labels.values, listing, notes),
        target=labels.target if array is None and label is not None else None,
        class_names=labels.class_names,
    )


def read_sheets(
    paths: Iterable[Path],
    of_edges: Iterable[Path],
    options: TableOptions,
    may_lack_edges: bool = False,
) -> dict[Path, Sheet]:
    """The tables among `paths`, by their resolved path. They settle each other's headers."""
    sheets = {
        path.resolve(): Sheet.read(path, options)
        for path in dict.fromkeys(paths)
        if plain_suffix(path) not in (*files.ARRAYS, ".json")
    }
    of_edges = {path.resolve() for path in of_edges}

    for path, sheet in sheets.items():
        may_be_empty = may_lack_edges and path in of_edges
        sheets[path] = sheet.settled(
            partial(is_id, sheets, of_edges, path), options.header, may_be_empty
        )
    return sheets


def is_id(
    sheets: dict[Path, Sheet], of_edges: Collection[Path], asking: Path, cell: str, row: int
) -> bool:
    """Whether a cell in that row of the sheet that is `asking` is also a node's id elsewhere."""
    for path, sheet in sheets.items():
        # Two headers may share a name, so a first row counts only once it is settled.
        after = row + 1 if path == asking else int(sheet.has_header is None)
        for name in sheet.names[: 1 + (path in of_edges)] if cell else ():
            if pc.index(sheet.strings(name)[after:], cell).as_py() >= 0:
                return True
    return False


def _sheets(paths: dict[str, Any], options: TableOptions) -> dict[str, Sheet]:
    sheets = read_sheets(filter(None, paths.values()), [paths["edges"]], options)
    for role in "edges", "labels":
        if (file := paths[role]) is not None and plain_suffix(file) == ".json":
            raise in_file(file, f"JSON may hold features, but {role} need a table")
    return {
        role: sheets[at.resolve()] for role, at in paths.items() if at and at.resolve() in sheets
    }


def check_used(options: TableOptions, sheets: dict[str, Sheet]) -> None:
    needs = {"edge_columns": ["edges"]}
    needs |= {name: ["features", "labels"] for name in ("id_column", "label_column")}
    needs |= {name: ["features"] for name in ("ignore_columns", "categorical_columns")}
    for name in options.given_for_tables().keys() & needs.keys():
        if not sheets.keys() & needs[name]:
            wanted = " or ".join(needs[name])
            raise InputError(f"--{name.replace('_', '-')} needs a table of {wanted}")


def node_tables(
    sheets: dict[str, Sheet], options: TableOptions, edge_ids: pa.Array
) -> dict[str, NodeTable]:
    """--id-column need be in only one of them."""
    id_column = options.id_column
    own = {role: sheet for role, sheet in sheets.items() if role != "edges"}
    names = {role: id_column and sheet.find(id_column) for role, sheet in own.items()}
    if own and id_column is not None and not any(names.values()):
        next(iter(own.values())).named(id_column, "--id-column")
    return {role: NodeTable(sheet, names[role], edge_ids, options) for role, sheet in own.items()}


def find_label(
    tables: dict[str, NodeTable], given: str | None, is_optional: bool
) -> tuple[NodeTable | None, str | None]:
    """Beside an array of labels, it is only kept out of the features."""
    table = tables.get("labels") or tables.get("features")
    if table is None:
        return None, None
    try:
        if given is None:
            return table, table.label_column("labels" in tables)
        if (name := table.sheet.named(given, "--label-column")) == table.id_name:
            raise table.sheet.error(f"{name} holds the ids; pass --id-column if another does")
        return table, name
    except InputError:
        if is_optional:
            return None, None
        raise


def read_labels(table: NodeTable, name: str, target: Target | None, is_optional: bool) -> Labels:
    try:
        return label_column.read(table.sheet, name, target)
    except InputError as error:
        if not is_optional:
            raise
        table.sheet.notes.append(f"labels: not read, since {error}")
        return Labels(np.full(len(table.ids), np.nan), "classes", [])


def note_unused_labels(
    paths: dict[str, Any], source: Path, tables: dict[str, NodeTable], label: str | None
) -> None:
    """The other columns of a file that has only labels."""
    table = tables.get("labels")
    if table is None or paths["labels"].resolve() == (paths["features"] or source).resolve():
        return
    sheet, unused = table.sheet, [name for name in table.others if name != label]
    if unused:
        sheet.notes.append(f"{sheet.path.name}: unused: {usual.listed(unused)}")
    if table.split is None and (name := splits.doubtful(sheet, unused)):
        warnings.warn(
            f"{sheet.path.name}: the column {name} is not taken for the split, which needs a "
            "column split of train, val and test, or one of true and false for each of those",
            stacklevel=1,
        )


def table_features(
    table: NodeTable,
    options: TableOptions,
    labelled: NodeTable | None,
    label: str | None,
    stored: list[Encoding] | None,
    fit_on: np.ndarray | None,
    notes: list[str],
) -> _Features:
    if not (encodings := stored):
        encodings = chosen_encodings(table, options, labelled, label, fit_on)
    elif any(one["kind"] == memberships.KIND for one in encodings):
        raise table.sheet.error("the model takes JSON from each node to its feature ids")
    else:
        taken = {label, *(one["name"] for one in encodings)}
        if unused := [name for name in table.others if name not in taken]:
            notes.append(f"{table.sheet.path.name}: the model does not take {usual.listed(unused)}")
    rows, texts = columns.encode(table.sheet, encodings, notes), None
    if written := [table.sheet.words(one["name"]) for one in encodings if one["kind"] == "words"]:
        cells_by_row = zip(*(column.to_pylist() for column in written), strict=True)
        texts = [". ".join(filter(None, parts)) for parts in cells_by_row]
    return _Features(table.ids, rows, encodings, texts)


def chosen_encodings(
    table: NodeTable,
    options: TableOptions,
    labelled: NodeTable | None,
    label: str | None,
    fit_on: np.ndarray | None,
) -> list[Encoding]:
    cells = None
    if labelled is not None and label is not None:
        places = ids.places_among(labelled.ids, table.ids)
        cells = pc.fill_null(
            labelled.sheet.words(label).take(pa.array(places, mask=places < 0)), ""
        )
        is_same_file = labelled.sheet.path.samefile(table.sheet.path)
        label = label if is_same_file or labelled.sheet.has_header else None
    return table.encodings(options, label, cells, fit_on)


def _other_features(
    path: Path,
    listed: edges.EdgeList,
    stored: list[Encoding] | None,
    fit_on: np.ndarray | None,
    notes: list[str],
) -> _Features:
    if plain_suffix(path) != ".json":
        with reading(path):
            rows = read_array(path)
            rows = rows if is_sparse(rows) and rows.ndim == 2 else np.atleast_1d(dense(rows))
            return _Features(_by_position(listed, rows.shape[0]), rows)
    if stored and stored[0]["kind"] != memberships.KIND:
        raise in_file(path, f"the model takes a table with {columns.describe(stored)}")
    nodes, rows, encoding = memberships.read(path, stored[0] if stored else None, fit_on, notes)
    return _Features(nodes, rows, [encoding])


def _by_position(listed: edges.EdgeList, count: int) -> pa.Array:
    """The ids of an array's rows, which go with a matrix's own."""
    return ids.counted(int(listed.ids[0].as_py()) if listed.is_matrix else 0, count)


def spread(
    table: NodeTable, values: np.ndarray, nodes: pa.Array, fill: Any, listing: Path
) -> np.ndarray:
    """A table's `values` for all the nodes."""
    places = ids.places_among(nodes, table.ids)
    if len(unknown := np.flatnonzero(places < 0)):
        node = table.ids[unknown[0]].as_py()
        message = f"the node {node!r} is unknown, one of {len(unknown):,} that are not in"
        other = f"That has ids such as {overlap.example(nodes, node)!r}"
        raise table.sheet.error(f"{message} {listing.name}. {other}", unknown[0])
    for_all = np.full(len(nodes), fill, values.dtype)
    for_all[places] = values
    return for_all


def about_labels(table: NodeTable, name: str, labels: Labels) -> str:
    kind = "values to regress" if labels.class_names is None else usual.listed(labels.class_names)
    lacking = np.count_nonzero(np.isnan(labels.values))
    about = f"labels: {name} in {table.sheet.path.name}: {kind}"
    return about + f"; {lacking:,} node(s) have none, and are in no split" * bool(lacking)


def read_splits(
    tables: dict[str, NodeTable],
    nodes: pa.Array,
    labels: np.ndarray,
    listing: Path,
    notes: list[str],
) -> dict[str, np.ndarray]:
    """That of the labels' table comes before that of the features'."""
    for table in reversed(tables.values()):
        if table.split is not None:
            names, masks = table.split
            which = f"column{'s' * (len(names) > 1)} {usual.listed(names)}"
            notes.append(f"split: the {which} in {table.sheet.path.name}")
            return {
                split: spread(table, mask, nodes, False, listing) & ~np.isnan(labels)
                for split, mask in masks.items()
            }
    return {}
