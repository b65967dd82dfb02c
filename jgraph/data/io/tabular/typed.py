"""A typed graph from tables: a file for each type and relation, or a column that names them."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data.dataset import Target
from jgraph.data.hetero import HeteroGraph, Relation, spelled
from jgraph.data.hetero_dataset import HeteroArrays, of_labels
from jgraph.data.io.tabular import columns, edges, files, ids, join, overlap
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.columns import Encoding
from jgraph.data.io.tabular.nodes import NodeTable
from jgraph.data.io.tabular.options import TableOptions
from jgraph.data.io.tabular.sheet import Sheet
from jgraph.errors import InputError, in_file

_ONLY_TYPE, _UNNAMED_RELATION = "node", "to"
_NODE_TYPE = re.compile(r"(node_?)?type|ntype")
_END_TYPES = [re.compile(rf"({end.pattern})_?type") for end in (usual.SOURCE, usual.TARGET)]


class Linking(NamedTuple):
    sheet: Sheet
    """The rows of one relation, without the columns that name types."""
    ends: list[str]


_Sheets = dict[str, dict[str, Sheet]]
"""For each type, its tables of `features` and of `labels`."""
Tables = tuple[dict[Relation, Linking], _Sheets]


def read(
    source: Path,
    options: TableOptions,
    target: Target | None,
    stored: list[Encoding] | None,
    edge_features: bool,
) -> HeteroArrays:
    """With `stored` encodings, features are made as they were for a model, and labels may lack."""
    notes: list[str] = []
    links, sheets = tables_of(source, options, notes)
    return joined(source, links, sheets, options, target, stored, edge_features, notes)


def tables_of(source: Path, options: TableOptions, notes: list[str]) -> Tables:
    if len(options.edge_columns) > 2:
        raise InputError("a typed graph has no weights, so give --edge-columns only the two ends")
    split = _by_type_column if options.type_column else _by_file
    links, sheets = split(source, options, notes)
    _check_types(links, sheets)
    return links, sheets


def has_typed_ends(sheet: Sheet) -> bool:
    return any(usual.matching(end, sheet.names) for end in _END_TYPES)


def joined(
    source: Path,
    links: dict[Relation, Linking],
    sheets: _Sheets,
    options: TableOptions,
    target: Target | None,
    stored: list[Encoding] | None,
    edge_features: bool,
    notes: list[str],
) -> HeteroArrays:
    label_type, label_name = _label_asked_for(sheets, options, is_optional=stored is not None)
    _check_columns(sheets, options, is_optional=stored is not None)
    names, nodes, encodings, labelled = {}, {}, [], {}
    for name in sorted({*sheets, *(name for relation in links for name in relation[::2])}):
        own = sheets.get(name, {})
        cells = [
            one.sheet.strings(end)
            for relation, one in links.items()
            for node_type, end in zip(relation[::2], one.ends, strict=True)
            if node_type == name and len(one.sheet)
        ]
        linked = ids.number(cells).names if cells else pa.array([], pa.string())
        given = _options_for(name, own, options, label_name if name == label_type else None)
        tables = join.node_tables(own, given, linked)
        table, label = join.find_label(tables, given.label_column, stored is not None)
        label = label if label_type in (None, name) else None
        names[name] = _all_ids(name, tables, linked)
        nodes[name] = len(names[name])
        known = [one for one in stored or () if one.get("of") == name]
        if "features" in tables and (known or not stored):
            found = join.table_features(tables["features"], given, table, label, known, None, notes)
            nodes[name] = found.rows
            encodings += [one | {"of": name} for one in found.encodings or ()]
            if found.encodings:
                notes.append(f"features of {name}: {columns.describe(found.encodings)}")
        if table is not None and label is not None and _has_values(table.sheet, label):
            labelled[name] = tables, table, label

    ends, by_edge = {}, {}
    for relation, one in links.items():
        ends[relation] = _places(relation, one, names, sheets)
        features = None
        if edge_features and len(one.sheet):
            features, fitted = edges.features_of(
                one.sheet, one.ends, stored, spelled(relation), notes
            )
            encodings += fitted
        elif unused := [name for name in one.sheet.names if name not in one.ends]:
            notes.append(f"{one.sheet.path.name}: unused: {usual.listed(unused)}")
        order = edges.in_order(ends[relation], features)
        ends[relation] = ends[relation][:, order]
        if features is not None:
            by_edge[relation] = features[order]

    if len(labelled) > 1 and stored is None:
        choices = usual.listed([f"{name}.{own[2]}" for name, own in labelled.items()])
        raise in_file(source, f"the labels may be any of {choices}. Pass --label-column")
    node_type = next(iter(labelled or names))
    name = source.resolve().name if source.is_dir() else source.name.partition(".")[0]
    arrays = of_labels(name, np.full(len(names[node_type]), np.nan), {})
    if labelled:
        tables, table, label = labelled[node_type]
        labels = join.read_labels(table, label, target, stored is not None)
        listing = tables.get("features", table).sheet.path
        values = join.spread(table, labels.values, names[node_type], np.nan, listing)
        notes.append(join.about_labels(table, label, labels._replace(values=values)))
        splits = join.read_splits(tables, names[node_type], values, listing, notes)
        arrays = arrays._replace(
            labels=values, splits=splits, target=labels.target, class_names=labels.class_names
        )
    else:
        notes.append("labels: none")
    every = [one.sheet for one in links.values()]
    every += [sheet for own in sheets.values() for sheet in own.values()]
    ids_by_type = {name: own.to_pylist() for name, own in names.items()}
    arrays = arrays._replace(
        ids=ids_by_type[node_type],
        encodings=encodings,
        notes=list(dict.fromkeys([*(note for sheet in every for note in sheet.notes), *notes])),
    )
    graph = HeteroGraph(nodes, ends, by_edge)
    return HeteroArrays(graph, node_type, arrays, not options.directed, ids_by_type)


def _by_file(folder: Path, options: TableOptions, notes: list[str]) -> Tables:
    for role in "edges", "features", "labels":
        if getattr(options, role):
            raise InputError(f"--{role} cannot go with a folder that has a file for each relation")
    paths = sorted({path for own in files.in_folder(folder).values() for path in own})
    relations: dict[Any, Path] = {}
    for path in paths:
        if (relation := files.relation_of(path.name)) and relations.setdefault(
            relation, path
        ) != path:
            raise in_file(folder, f"{relations[relation].name} and {path.name} are one relation")
    types = {name for relation in relations for name in relation[::2]}
    of_types: dict[tuple[str, str], Path] = {}
    for path in paths:
        if (key := _role_of(path, types)) and of_types.setdefault(key, path) != path:
            raise in_file(folder, f"{of_types[key].name} and {path.name} both list the {key[0]}s")
    taken = [*relations.values(), *of_types.values()]
    if unused := [path.name for path in paths if path not in taken]:
        notes.append(f"files not read: {usual.listed(unused)}")
    if any(usual.FILES["labels"].fullmatch(name.partition(".")[0].lower()) for name in unused):
        notes.append("a file of labels is named for its type, as user_labels.csv is")
    read = join.read_sheets(taken, relations.values(), options, may_lack_edges=True)
    sheets: _Sheets = {}
    for (name, role_name), path in of_types.items():
        if path.resolve() not in read:
            raise in_file(path, "a type's features and labels must be in tables, with its ids")
        sheets.setdefault(name, {})[role_name] = read[path.resolve()]
    having = (
        all(map(read[one.resolve()].find, options.edge_columns)) for one in relations.values()
    )
    if not any(having):
        raise InputError(f"no relation's file has --edge-columns {' '.join(options.edge_columns)}")
    links = {}
    for relation, path in relations.items():
        sheet = read[path.resolve()]
        links[relation] = Linking(sheet, _ends_of(sheet, relation, options.edge_columns))
        notes.append(f"{path.name}: edges from {' to '.join(links[relation].ends)}")
    return links, sheets


def _role_of(path: Path, types: Collection[str]) -> tuple[str, str] | None:
    """For a file such as user.csv, users.csv or user_labels.csv: its type, and what it holds."""
    stem = usual.tidy(path.name.partition(".")[0])
    head, _, last = stem.rpartition("_")
    readings = [(stem, "features")]
    for role, word in ("labels", "labels"), ("features", "features"), ("features", "nodes"):
        if usual.FILES[word].fullmatch(last):
            readings.append((head, role))
    for spelling, role in readings:
        for name in sorted(types, key=lambda name: name != spelling):
            if usual.singular(spelling) & usual.singular(name):
                return name, role
    return None


def _named_for(node_type: str, names: Collection[str]) -> list[str]:
    """Columns such as user, users or user_id."""
    return [
        one for one in names if usual.singular(re.sub("_?id$", "", one)) & usual.singular(node_type)
    ]


def _ends_of(sheet: Sheet, relation: Relation, given: tuple[str, ...]) -> list[str]:
    """A column that is named for one of the two types is its end, wherever it stands.

    The columns that are `given` are for the files that have them.
    """
    if given and all(map(sheet.find, given)):
        return edges.end_columns(sheet, given)
    named = [_named_for(name, sheet.names) for name in relation[::2]]
    if relation[0] != relation[2] and list(map(len, named)) == [1, 1]:
        return [named[0][0], named[1][0]]
    source, target = edges.end_columns(sheet, ())[:2]
    is_swapped = relation[0] != relation[2] and (source in named[1] or target in named[0])
    return [target, source] if is_swapped else [source, target]


def _by_type_column(source: Path, options: TableOptions, notes: list[str]) -> Tables:
    paths = {role: path for role, path in files.choose(source, options, notes).items() if path}
    read = join.read_sheets(paths.values(), [paths["edges"]], options)
    if others := [path for path in paths.values() if path.resolve() not in read]:
        raise in_file(others[0], "with --type-column, edges, features and labels must be tables")
    sheet = read[paths.pop("edges").resolve()]
    column = sheet.named(options.type_column or "", "--type-column")
    of_ends = [name for end in _END_TYPES for name in usual.matching(end, sheet.names)[:1]]
    if len(of_ends) == 1:
        raise sheet.error(
            f"it has {of_ends[0]}, and needs both source_type and target_type or none"
        )
    naming = list(dict.fromkeys([*of_ends, column]))
    ends = edges.end_columns(sheet, options.edge_columns, naming)[:2]
    notes.append(f"{sheet.path.name}: edges from {' to '.join(ends)}, typed by {', '.join(naming)}")
    kinds = [_ONLY_TYPE] * 2
    if overlap.name_two_kinds(*ends):  # As user_id and item_id do.
        kinds = [re.sub("_?id$", "", name) for name in ends]
    links = {}
    for cells, rows in _groups(sheet, naming).items():
        types = [usual.tidy(cell) for cell in cells[: len(of_ends)]] or kinds
        relation = types[0], _UNNAMED_RELATION if column in of_ends else cells[-1], types[1]
        if relation in links:
            raise sheet.error(f"the relation {spelled(relation)} is written in two ways")
        links[relation] = Linking(rows, ends)
    sheets: _Sheets = {}
    for role, path in paths.items():
        table = read[path.resolve()]
        by_type: dict[tuple[str, ...], Sheet] = {(_ONLY_TYPE,): table}
        if of_ends or kinds[0] != _ONLY_TYPE:
            if not (found := usual.matching(_NODE_TYPE, table.names)):
                raise table.error("the edges' ends have types, so it needs a column node_type")
            by_type = _groups(table, [max(found, key=len)])  # node_type, and not type.
        for (name,), rows in by_type.items():
            sheets.setdefault(usual.tidy(name), {})[role] = rows
    return links, sheets


def _groups(sheet: Sheet, names: list[str]) -> dict[tuple[str, ...], Sheet]:
    """The rows that agree in these columns, whatever their letter case, and without them."""
    cells = {name: pc.utf8_lower(sheet.strings(name)) for name in names}
    for name in names:
        if (blank := pc.index(cells[name], "").as_py()) >= 0:
            raise sheet.error(f"the type in the column {name} is missing", blank)
    rest = replace(sheet, table=sheet.table.drop_columns(names))
    grouped = pa.table(cells).to_pandas().groupby(names).indices
    return {key if len(names) > 1 else (key,): rest.take(rows) for key, rows in grouped.items()}


def _check_types(links: dict[Relation, Linking], sheets: _Sheets) -> None:
    """If any type's nodes are listed, all are, so that a misspelt type is noticed."""
    listed = sorted(name for name, own in sheets.items() if "features" in own)
    linked = sorted({name for relation in links for name in relation[::2]})
    for name, own in sheets.items():
        if "labels" in own and name not in linked:
            raise own["labels"].error(
                f"it has the type {name!r}, and the edges only {usual.listed(linked)}"
            )
    for relation, one in links.items():
        if listed and (unknown := set(relation[::2]) - set(listed)):
            raise one.sheet.error(
                f"the relation {spelled(relation)} names the unknown type {min(unknown)!r}; the "
                f"types that have a table are {usual.listed(listed)}. A type without features "
                "needs only a list of its ids"
            )


def _label_asked_for(
    sheets: _Sheets, options: TableOptions, is_optional: bool
) -> tuple[str | None, str | None]:
    """The type and the column that --label-column means."""
    if (given := options.label_column) is None:
        return None, None
    candidates = {name: _own_name(name, given) for name in sheets}
    having = [
        name
        for name, column in candidates.items()
        if any(_has_values(sheet, column) for sheet in sheets[name].values())
    ]
    if len(having) == 1:
        return having[0], candidates[having[0]]
    if is_optional:
        return None, None
    if having:
        choices = " or ".join(f"{name}.{given}" for name in having)
        raise InputError(f"several types have the column {given}; pass --label-column {choices}")
    raise InputError(f"--label-column {given} is in the table of no type")


def _own_name(node_type: str, column: str) -> str:
    """A column that is given as type.column, without that type if it is this one."""
    prefix, _, rest = column.partition(".")
    return rest if rest and node_type in usual.singular(usual.tidy(prefix)) else column


def _has_values(sheet: Sheet, given: str) -> bool:
    name = sheet.find(given)
    return name is not None and pc.any(pc.not_equal(sheet.words(name), "")).as_py()


def _check_columns(sheets: _Sheets, options: TableOptions, is_optional: bool) -> None:
    every = [(name, sheet) for name, own in sheets.items() for sheet in own.values()]
    asked = {"id_column": [options.id_column] if options.id_column else []}
    asked |= {name: getattr(options, name) for name in ("ignore_columns", "categorical_columns")}
    for option, given in asked.items():
        for name in given:
            if not (is_optional or any(one.find(_own_name(of, name)) for of, one in every)):
                raise InputError(f"--{option.replace('_', '-')} {name} is in the table of no type")


def _options_for(
    node_type: str, own: dict[str, Sheet], options: TableOptions, label: str | None
) -> TableOptions:
    """With only the columns that one type's tables have.

    A column that is named for the type has its ids, so that no foreign key is taken for them.
    """

    def present(names: Collection[Any], sheets: Collection[Sheet]) -> tuple[str, ...]:
        bare = (_own_name(node_type, name) for name in names if name)
        return tuple(name for name in bare if any(one.find(name) for one in sheets))

    features, given = [own["features"]] if "features" in own else [], options.id_column or ""
    names = [name for sheet in own.values() for name in sheet.names]
    named = _named_for(node_type, names)
    if usual.matching(usual.NODE_ID, names):  # Beside a column id, one called item is its name.
        named = [name for name in named if name.endswith("id")]
    named.sort(key=lambda name: not name.endswith("id"))
    bare_lists = [one.names[0] for one in own.values() if len(one.names) == 1]
    is_asked = _own_name(node_type, given) != given or not named
    return TableOptions(
        id_column=next(
            iter([*present([given] * is_asked, own.values()), *named, *bare_lists]), None
        ),
        label_column=label,
        ignore_columns=present(options.ignore_columns, features),
        categorical_columns=present(options.categorical_columns, features),
    )


def _all_ids(name: str, tables: dict[str, NodeTable], linked: pa.Array) -> pa.Array:
    if "features" in tables:
        return tables["features"].ids
    if "labels" in tables:
        return ids.number([own for own in (linked, tables["labels"].ids) if len(own)]).names
    if not len(linked):
        raise InputError(f"the type {name} has no table and no edges, and so no nodes")
    return linked


def _places(
    relation: Relation, links: Linking, names: dict[str, pa.Array], sheets: _Sheets
) -> np.ndarray:
    """[2, edges]: each end's place among the ids of its own type."""
    places = []
    for node_type, column in zip(relation[::2], links.ends, strict=True):
        cells = links.sheet.strings(column)
        if (blank := pc.index(cells, "").as_py()) >= 0:
            raise links.sheet.error("an edge lacks one of its ends", blank)
        places.append(ids.places_in(names[node_type], cells))
        if len(unknown := np.flatnonzero(places[-1] < 0)):
            raise links.sheet.error(
                f"an edge of {spelled(relation)} has the {node_type} "
                f"{cells[unknown[0]].as_py()!r}, "
                f"which is not in {sheets[node_type]['features'].path.name}. That has ids such as "
                f"{names[node_type][0].as_py()!r}",
                unknown[0],
            )
    return np.stack(places)
