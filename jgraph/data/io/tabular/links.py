"""Links from tables: pairs with a time or a split, users' items, and triples."""

import re
import warnings
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data.dataset import SPLITS, Dataset
from jgraph.data.hetero_dataset import assemble_typed
from jgraph.data.io.tabular import dates, edges, files, ids, join, typed
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.columns import Encoding
from jgraph.data.io.tabular.options import LinkOptions, StoredLinkOptions, TableOptions
from jgraph.data.io.tabular.sheet import Sheet
from jgraph.data.labels import SPLIT_WORDS
from jgraph.data.links import Links, chosen_relation
from jgraph.errors import InputError, in_file

_RATINGS_FILE = re.compile(r"ratings?|interactions?", re.IGNORECASE)
_RATING = re.compile(r"(.*_)?(ratings?|scores?|stars|weights?)")
_TIME = re.compile(r"(.*_)?(time|timestamp|date|datetime|year|at)")
_JOIN_SPLITS = "Links of another kind go into one table, whose --split-column says train or test"
_OF_A_TRIPLE = (
    re.compile(rf"{usual.SOURCE.pattern}|subject|h|s"),
    re.compile(rf"{usual.EDGE_TYPE.pattern}|predicate|r|p"),
    re.compile(rf"{usual.TARGET.pattern}|object|t|o"),
)


def edge_table(
    source: Path, options: TableOptions, columns: LinkOptions
) -> tuple[Sheet, list[str]]:
    """That of a plain graph, and the columns of its ends and perhaps of its weights."""
    paths = files.choose(source, options, [])
    path: Any = paths["edges"]
    sheets = join.read_sheets(filter(None, paths.values()), [path], options)
    if (sheet := sheets.get(path.resolve())) is None:
        raise in_file(path, "--time-column and --split-column need a table of edges")
    return sheet, edges.end_columns(sheet, options.edge_columns, _taken(sheet, columns))


def of_pairs(dataset: Dataset, sheet: Sheet, ends: list[str], columns: LinkOptions) -> Links:
    """For the graph that was read from this table."""
    nodes = pa.array(dataset.ids, pa.string())
    places = np.stack([ids.places_in(nodes, sheet.strings(end)) for end in ends[:2]])
    notes = [note for note in dataset.notes if not note.startswith(f"{sheet.path.name}: edges ")]
    found = _by_row(sheet, ends, columns, notes)
    return Links(replace(dataset, notes=notes), places, **found).in_order()


def of_items(
    source: Path,
    has_types: bool,
    options: TableOptions,
    columns: LinkOptions,
    stored: list[Encoding] | None,
) -> Links:
    """From a typed graph's tables if it `has_types`, or else from one of users and items."""
    notes: list[str] = []
    if has_types:
        linking, sheets = typed.tables_of(source, options, notes)
    else:
        linking, sheets = _users_and_items(source, options, columns, notes)
    relation = chosen_relation(list(linking), columns.relation)
    sheet, ends = linking[relation]
    used, is_wanted = list(ends), None
    if columns.min_rating is not None:
        used.append(rating := _rating_column(sheet, [*ends, *_taken(sheet, columns)], options))
        is_wanted = _at_least(sheet, rating, columns.min_rating, notes)
    elif len(options.edge_columns) > 2:
        raise InputError("the ratings in --edge-columns are read only for --min-rating")
    by_row = _by_row(sheet, used, columns, notes)
    linking[relation] = typed.Linking(replace(sheet, table=sheet.table.select(ends)), ends)
    arrays = typed.joined(source, linking, sheets, options, None, stored, False, notes)
    dataset = assemble_typed(replace(arrays, adds_reverses=False), None)
    places = [
        ids.places_in(pa.array(dataset.ids_by_type[name], pa.string()), sheet.strings(end))
        for name, end in zip(relation[::2], ends, strict=True)
    ]
    return Links(dataset, np.stack(places), relation, is_wanted=is_wanted, **by_row).in_order()


def of_triples(source: Path, options: TableOptions, columns: LinkOptions) -> Links:
    """From one table, or from a folder with one for each split."""
    notes: list[str] = []
    paths: dict[str, Any] = {}
    if source.is_dir() and not options.edges:
        paths = files.of_splits(source)
        everything = {path for own in files.in_folder(source).values() for path in own}
        if paths and (others := sorted(path.name for path in everything - {*paths.values()})):
            notes.append(f"files not read: {usual.listed(others)}")
    if (
        paths
        and (columns.time_column or columns.split_column)
        and type(columns) is not StoredLinkOptions
    ):
        raise in_file(source, "its files give the split, so no column can")
    paths = paths or {"": files.choose(source, options, notes)["edges"]}
    read = join.read_sheets(paths.values(), paths.values(), options)
    if others := [path.name for path in paths.values() if path.resolve() not in read]:
        raise InputError(f"triples must be in a table, unlike {others[0]}")
    sheets = [read[path.resolve()] for path in paths.values()]
    names = [_triple_columns(sheet, options, _taken(sheet, columns)) for sheet in sheets]
    heads, kinds, tails = (
        [_filled(sheet, own[place]) for sheet, own in zip(sheets, names, strict=True)]
        for place in range(3)
    )
    entities, relations = ids.number(heads + tails), ids.number(kinds)
    first, second = entities.places.reshape(2, -1)
    if len(relations.names) > len(np.unique(second)):
        message = (
            f"{source.name} has more relations than tails. If the columns are in another order"
        )
        warnings.warn(f"{message}, name that of the relations with --type-column", stacklevel=1)
    notes = [*(note for sheet in sheets for note in sheet.notes), *notes]
    by_row = _by_row(sheets[0], names[0], columns, notes)
    if "train" in paths:
        numbers = np.array([SPLITS.index(split) for split in paths], np.int8)
        by_row["owners"] = np.repeat(numbers, [len(sheet) for sheet in sheets])
    links = Links.of_triples(
        join.name_of(source),
        entities.names.to_pylist(),
        relations.names.to_pylist(),
        np.stack([first, relations.places, second]),
        notes,
    )
    return replace(links, **by_row).in_order()


def read_queries(path: Path) -> list[tuple[str, ...]]:
    """Triples in which one end is blank or a question mark."""

    def is_part(cell: str, row: int) -> bool:
        return any(one in ("", "?") for one in (column[row].as_py() for column in sheet.table))

    sheet = Sheet.read(path, TableOptions())
    settled = sheet.settled(is_part, "auto")
    if not settled.has_header and len(settled.names) < len(sheet.names):  # An end is always blank.
        settled = replace(sheet, has_header=False)
    if len(settled.names) != 3:
        raise sheet.error("queries need three columns: head, relation and tail, with ? for one end")
    cells = (settled.strings(name).to_pylist() for name in _triple_columns(settled, TableOptions()))
    return [
        (head or "?", relation, tail or "?") for head, relation, tail in zip(*cells, strict=True)
    ]


def _triple_columns(sheet: Sheet, options: TableOptions, taken: Collection[str] = ()) -> list[str]:
    """Those of the heads, the relations and the tails."""
    names = [name for name in sheet.names if name not in taken and name != usual.INDEX]
    if typed.has_typed_ends(sheet):
        raise sheet.error("its ends have types, which triples have not. Pass --bipartite")
    if len(options.edge_columns) > 2:
        raise InputError("triples have no weights, so give --edge-columns only the two ends")
    found = [usual.matching(pattern, names) for pattern in _OF_A_TRIPLE]
    if options.type_column:
        found[1] = [sheet.named(options.type_column, "--type-column")]
    if options.edge_columns:
        found[::2] = ([name] for name in edges.end_columns(sheet, options.edge_columns))
    known = [own[0] for own in found if len(own) == 1]
    rest = [name for name in names if name not in known]
    advice = "Name them with --edge-columns HEAD TAIL and --type-column RELATION"
    if len(names) < 3 or (not known and usual.matching(_RATING, names)):
        raise sheet.error(
            f"its columns, {usual.listed(names)}, are no head, relation and tail. {_JOIN_SPLITS}"
        )
    if len(set(known)) < len(known) or (len(known) < 3 and len(known) + len(rest) != 3):
        raise sheet.error(
            f"triples need a head, a relation and a tail, and its columns are {usual.listed(names)}"
            f". {advice}"
        )
    return [own[0] if len(own) == 1 else rest.pop(0) for own in found]


def _users_and_items(
    source: Path, options: TableOptions, columns: LinkOptions, notes: list[str]
) -> typed.Tables:
    path, features = _ratings_file(source, options, notes), None
    if options.labels:
        raise InputError("recommendations have no --labels")
    if options.features:
        features = files.choose(path, options, [])["features"]
    read = join.read_sheets(filter(None, [path, features]), [path], options)
    if others := [one for one in (path, features) if one and one.resolve() not in read]:
        raise in_file(others[0], "users, items and their features must be in tables")
    sheet = read[path.resolve()]
    ends = _user_and_item_columns(sheet, options.edge_columns, _taken(sheet, columns))
    types = [re.sub("_?id$", "", name) for name in ends]
    if not sheet.has_header or len(set(types) - {""}) < 2 or any(map(usual.ROLE.fullmatch, types)):
        types = ["user", "item"]
    sheets = {}
    if features is not None:
        table = read[features.resolve()]
        owner = types[_owner_of(table, sheet, ends, types)]
        sheets[owner] = {"features": table}
        notes.append(f"{features.name}: a row for each {owner}")
    return {(types[0], "to", types[1]): typed.Linking(sheet, ends)}, sheets


def _owner_of(table: Sheet, sheet: Sheet, ends: list[str], types: list[str]) -> int:
    """Which end has these features: by a column's name, by the file's, or by who is listed."""
    words = {word.removesuffix("s") for word in usual.tidy(table.path.name).split("_")}
    listed = table.strings(table.names[0])
    for fits in (
        [bool(table.has_header) and end in table.names for end in ends],
        [name in words for name in types],
        [pc.all(pc.is_in(sheet.strings(end), listed)).as_py() for end in ends],
    ):
        if sum(fits) == 1:
            return fits.index(True)
    raise table.error(
        f"it may list either end of {sheet.path.name}. Call its column of ids {' or '.join(ends)}"
    )


def _ratings_file(source: Path, options: TableOptions, notes: list[str]) -> Path:
    if source.is_dir() and not options.edges:
        tables = sorted({path for own in files.in_folder(source).values() for path in own})
        if len(named := [path for path in tables if _RATINGS_FILE.search(path.name)]) == 1:
            options = replace(options, edges=str(named[0]))
        elif files.of_splits(source):
            raise in_file(source, f"only triples come in a file for each split. {_JOIN_SPLITS}")
    path: Any = files.choose(source, options, [])["edges"]
    if source.is_dir():
        notes.append(f"of the folder, only {path.name} is read, and any table of --features")
    return path


def _user_and_item_columns(sheet: Sheet, given: tuple[str, ...], taken: list[str]) -> list[str]:
    if given:
        return edges.end_columns(sheet, given)[:2]
    if not sheet.has_header:
        first = [name for name in sheet.names if name not in taken][:2]
        return edges.end_columns(replace(sheet, table=sheet.table.select(first)), ())
    others = [*taken, *usual.matching(_RATING, sheet.names), *usual.matching(_TIME, sheet.names)]
    keys = [name for name in usual.matching(usual.ANY_ID, sheet.names) if name.endswith("_id")]
    ends = keys if len(keys) == 2 else edges.end_columns(sheet, (), others)[:2]
    are_things = [bool(usual.THING.fullmatch(re.sub("_?id$", "", name))) for name in ends]
    return ends[::-1] if are_things == [True, False] else ends


def _rating_column(sheet: Sheet, taken: list[str], options: TableOptions) -> str:
    if len(options.edge_columns) > 2:
        return edges.end_columns(sheet, options.edge_columns)[2]
    found = free = [name for name in sheet.names if name not in taken]
    if sheet.has_header:
        found = usual.matching(_RATING, free)
    else:
        found = [name for name in free if not edges.holds_times(sheet.numbers(name))]
    if len(found) != 1:
        advice = ". Name it as the third of --edge-columns" if free else ", and it has none"
        raise sheet.error(f"the run's --min-rating needs one column of ratings{advice}")
    return found[0]


def _at_least(sheet: Sheet, name: str, least: float, notes: list[str]) -> np.ndarray:
    if (ratings := sheet.numbers(name)) is None:
        raise sheet.error(f"the ratings in {name} are not numbers", sheet.first_word(name))
    if not (is_wanted := ratings >= least).any():
        raise sheet.error(f"no rating in {name} reaches --min-rating {least:g}")
    notes.append(
        f"{np.sum(~is_wanted):,} rows have no rating of {least:g} or more, and are no links"
    )
    return is_wanted


def _taken(sheet: Sheet, columns: LinkOptions) -> list[str]:
    given = {"--time-column": columns.time_column, "--split-column": columns.split_column}
    if isinstance(columns, StoredLinkOptions):
        given = {flag: name for flag, name in given.items() if name and sheet.find(name)}
    return [sheet.named(name, flag) for flag, name in given.items() if name]


def _by_row(
    sheet: Sheet, used: list[str], columns: LinkOptions, notes: list[str]
) -> dict[str, Any]:
    """The `times` or the `owners`, and a note on the columns."""
    taken = _taken(sheet, columns)
    unused = [name for name in sheet.names if name not in (*used, *taken)]
    notes.append(
        f"{sheet.path.name}: links from {', '.join(used)}"
        + "".join(f", split by {name}" for name in taken)
        + f"; unused: {usual.listed(unused)}" * bool(unused)
    )
    if columns.time_column and taken:
        return {"times": _times(sheet, taken[0])}
    return {"owners": _owners(sheet, taken[0], notes)} if taken else {}


def _times(sheet: Sheet, name: str) -> np.ndarray:
    """As ranks."""
    times: Any = sheet.numbers(name)
    if times is None:
        times = dates.read(sheet, name).seconds
    if (is_missing := np.isnan(times)).any():
        message = f"the time in the column {name} is no number, nor a date such as 2024-01-31 18:30"
        word = sheet.stray_word(name)
        raise sheet.error(message, int(is_missing.argmax()) if word is None else word)
    return pd.factorize(times, sort=True)[0]


def _owners(sheet: Sheet, name: str, notes: list[str]) -> np.ndarray:
    words = pa.array(["", *SPLIT_WORDS])
    places = ids.places_in(words, pc.utf8_lower(sheet.words(name)))
    if (places < 0).any():
        message = f"the column {name} takes train, val or test, or a blank for none"
        raise sheet.error(message, int(places.argmin()))
    if blanks := np.count_nonzero(places == 0):
        notes.append(f"{blanks:,} rows have a blank in {name}, and are in no split")
    return np.array([-1, *map(SPLITS.index, SPLIT_WORDS.values())], np.int8)[places]


def _filled(sheet: Sheet, name: str) -> pa.ChunkedArray:
    cells = sheet.strings(name)
    if (blank := pc.index(cells, "").as_py()) >= 0:
        raise sheet.error("a triple lacks one of its parts", blank)
    return cells
