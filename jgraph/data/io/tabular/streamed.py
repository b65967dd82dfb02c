"""`join.read` for files that are larger than memory.

Only the nodes' ids, labels and splits are held. Edges and features pass through in blocks, into
files in a scratch folder.
"""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jgraph.data import sparse
from jgraph.data.assemble import Arrays
from jgraph.data.checks import reading
from jgraph.data.dataset import Target
from jgraph.data.in_edges import in_runs
from jgraph.data.io import external
from jgraph.data.io.archives import plain_suffix
from jgraph.data.io.array_files import ArrayWriter, filled
from jgraph.data.io.mapped import ArrowIds
from jgraph.data.io.matrices import edge_ends, read_array
from jgraph.data.io.tabular import columns, edges, files, ids, join, overlap
from jgraph.data.io.tabular import names as usual
from jgraph.data.io.tabular.columns import Encoding
from jgraph.data.io.tabular.long_sheet import LongSheet
from jgraph.data.io.tabular.nodes import NodeTable
from jgraph.data.io.tabular.options import TableOptions
from jgraph.errors import InputError, in_file

_NOT_STREAMED = ".json", ".npz", ".mtx"
_COUNTED = re.compile(r"(.*?)([\d,]+)( (?:time|cell|missing number)\(s\).*)")
_JOIN = """
SELECT s.place AS source, t.place AS target,
  CASE WHEN s.place IS NULL THEN source WHEN t.place IS NULL THEN target END AS unknown{}
FROM edges LEFT JOIN nodes s ON source = s.id LEFT JOIN nodes t ON target = t.id
"""
_DISTINCT = "SELECT DISTINCT unnest([source, target]) FROM edges"

EdgeBlocks = Callable[[], Iterator[pa.Table]]
"""Gives tables of `source`, `target` and perhaps `weight`."""


def paths_of(source: Path, options: TableOptions) -> list[Path] | None:
    """The files that would be read, if all are of kinds that can be streamed."""
    paths = [path for path in files.choose(source, options, []).values() if path is not None]
    return None if any(plain_suffix(path) in _NOT_STREAMED for path in paths) else paths


def read(source: Path, options: TableOptions, target: Target | None, scratch: Path) -> Arrays:
    """The edges are in no order, and as they are given, whatever `options.directed` says."""
    notes: list[str] = []
    paths: Any = files.choose(source, options, notes)
    sheets = _long_sheets(paths, options)
    heads = {role: sheet.head for role, sheet in sheets.items()}
    join.check_used(options, heads)
    first_ids, edge_blocks = _edges(paths["edges"], sheets.get("edges"), options)
    sampled = {role: sheet.sample() for role, sheet in sheets.items() if role != "edges"}
    samples = join.node_tables(sampled, options, first_ids)
    of_labels, label = join.find_label(samples, options.label_column, False)
    tables = {
        role: _all_nodes(sheets[role], own, label if own is of_labels else None, first_ids)
        for role, own in samples.items()
    }
    labelled = next((tables[role] for role, own in samples.items() if own is of_labels), None)
    arrays = {role: _array(paths[role]) for role in ("features", "labels") if role not in sheets}
    features, encodings = arrays.get("features"), None
    if "features" in tables:
        nodes, sample = tables["features"].ids, samples["features"]
        encodings = join.chosen_encodings(sample, options, labelled, label, None)
        if len(sample.ids) < len(nodes):
            notes.append(f"features: {len(sample.ids):,} random rows decided how they are encoded")
        features = _encoded(sheets["features"], tables["features"], encodings, scratch, notes)
    elif (positional := arrays.get("labels") if features is None else features) is not None:
        nodes = ids.counted(0, len(positional))
    else:
        nodes = _named_by(edge_blocks, paths["edges"], list(tables.values()), scratch)
    listing = paths["features"] or paths["labels"] or source
    senders, receivers, weights = _numbered(edge_blocks, nodes, paths["edges"], listing, scratch)
    if options.directed:
        notes.append("direction: edges are taken as they are given")
    found = Arrays(join.name_of(source), features, senders, receivers, np.zeros(0), {}, weights)
    if (array := arrays.get("labels")) is not None and not nodes.equals(ids.counted(0, len(array))):
        raise join.unmatched_rows(paths["labels"], len(array))
    labelling = join.Labelling(tables, labelled, label, array, listing)
    found = join.with_labels(found, nodes, labelling, target, False, notes)
    join.note_unused_labels(paths, source, samples, label)
    if encodings:
        notes.append(f"features: {columns.describe(encodings)}")
    notes = [*(note for head in heads.values() for note in head.notes), *notes]
    return found._replace(ids=ArrowIds(nodes), encodings=encodings, notes=[*dict.fromkeys(notes)])


def _long_sheets(paths: dict[str, Any], options: TableOptions) -> dict[str, LongSheet]:
    """By role. Their first rows settle each other's headers."""
    tables = {role: at for role, at in paths.items() if at and plain_suffix(at) != ".npy"}
    by_path = {path.resolve(): LongSheet(path, options) for path in tables.values()}
    heads = {path: sheet.head for path, sheet in by_path.items()}
    for path, sheet in by_path.items():
        sheet.settle(partial(join.is_id, dict(heads), {paths["edges"].resolve()}, path))
        heads[path] = sheet.head
    return {role: by_path[path.resolve()] for role, path in tables.items()}


def _array(path: Path | None) -> np.ndarray | None:
    if path is None:
        return None
    with reading(path):
        return np.atleast_1d(read_array(path))


def _edges(
    path: Path, sheet: LongSheet | None, options: TableOptions
) -> tuple[pa.Array, EdgeBlocks]:
    """The ids in the first rows, and all rows."""
    if sheet is None:
        with reading(path):
            ends = edge_ends(read_array(path), "an array of edges")
            if not ends.size or ends.dtype.kind not in "iu":
                raise InputError(f"it must hold whole numbers, but is {ends.dtype}{ends.shape}")

        def of_array() -> Iterator[pa.Table]:
            for run in in_runs(ends.shape[1]):
                yield pa.table(list(np.array(ends[:, run])), ["source", "target"])

        return ids.number(next(of_array()).columns).names, of_array
    source, target, *weight = edges.end_columns(sheet.head, options.edge_columns)

    def of_sheet() -> Iterator[pa.Table]:
        for block in sheet.blocks():
            table = {"source": block.table[source], "target": block.table[target]}
            yield pa.table(table | ({"weight": edges.weights_in(block, *weight)} if weight else {}))

    return edges.from_sheet(sheet.head, options.edge_columns).ids, of_sheet


def _all_nodes(
    sheet: LongSheet, sample: NodeTable, label: str | None, edge_ids: pa.Array
) -> NodeTable:
    """With only the columns of the ids, the labels and the split."""
    splits = sample.split.columns if sample.split else usual.matching(usual.SPLIT, sheet.head.names)
    names = dict.fromkeys([sample.id_name, *splits, *filter(None, [label])])
    options = TableOptions(label_column=label)
    return NodeTable(sheet.columns(list(names)), sample.id_name, edge_ids, options)


def _encoded(
    sheet: LongSheet, table: NodeTable, encodings: list[Encoding], scratch: Path, notes: list[str]
) -> np.ndarray | None:
    """The features, with each row at its node's place."""
    if not (width := sum(map(columns.width, encodings))):
        return None
    features, first = filled(scratch / "features.npy", (len(table.ids), width), np.float32(0)), 0
    of_blocks: list[str] = []
    for block in sheet.blocks():
        places = table.places[first : first + len(block)]  # A last row of totals has none.
        first += len(block)
        rows = columns.encode(
            replace(block, table=block.table[: len(places)]), encodings, of_blocks
        )
        for dense in sparse.dense_blocks(rows):
            features[places[: len(dense)]], places = dense, places[len(dense) :]
    notes += _summed(of_blocks)
    return features


def _summed(notes: list[str]) -> list[str]:
    """Notes that differ only in their count become one."""
    totals: dict[tuple[str, str], int] = {}
    for note in notes:
        match = _COUNTED.fullmatch(note)
        before, count, after = match.groups() if match else (note, "0", "")
        totals[before, after] = totals.get((before, after), 0) + int(count.replace(",", ""))
    return [
        f"{words[0]}{count:,}{words[1]}" if count else words[0] for words, count in totals.items()
    ]


def _named_by(blocks: EdgeBlocks, path: Path, tables: list[NodeTable], scratch: Path) -> pa.Array:
    """The nodes, if no file lists them all."""
    batches = external.query(_DISTINCT, scratch, edges=map(_as_text, blocks()))
    named = ids.number([pa.chunked_array([batch[0] for batch in batches])]).names
    if named[0].as_py() == "":
        raise in_file(path, "an edge lacks one of its ends")
    for table in tables:
        overlap.check_joined(table.sheet, table.ids, named, path.name)
    return ids.number([named, *(table.ids for table in tables)]).names if tables else named


def _as_text(block: pa.Table) -> pa.Table:
    for place, name in enumerate(block.column_names[:2]):
        block = block.set_column(place, name, pc.fill_null(pc.cast(block[name], pa.string()), ""))
    return block


def _numbered(
    blocks: EdgeBlocks, nodes: pa.Array, path: Path, listing: Path, scratch: Path
) -> list[Any]:
    """The senders, the receivers, and the weights or None. Ids from 0 without gaps need no join."""
    numbers, has_weights = ids.plain_integers(nodes), "weight" in next(blocks()).column_names
    are_places = numbers is not None and np.array_equal(numbers, np.arange(len(nodes)))

    def unknown(node: object) -> InputError:
        return in_file(
            path,
            f"an edge has the unknown node {str(node)!r}, which is not in {listing.name}. That has "
            f"ids such as {overlap.example(nodes[:1000], str(node))!r}",
        )

    def as_numbers(block: pa.Table) -> pa.Table:
        for place, name in enumerate(block.column_names[:2]):
            if (own := ids.plain_integers(block[name])) is None:
                cells = _as_text(block)[name]
                is_plain = pc.match_substring_regex(cells, r"^(0|-?[1-9]\d{0,17})$")
                raise unknown(cells[pc.index(is_plain, False).as_py()].as_py())
            if are_places and len(wrong := own[(own < 0) | (own >= len(nodes))]):
                raise unknown(wrong[0])
            block = block.set_column(place, name, pa.array(own))
        return block

    found: Iterator[Any] = map(_as_text if numbers is None else as_numbers, blocks())
    if not are_places:
        places = np.arange(len(nodes), dtype=np.int32)
        listed = pa.table({"id": nodes if numbers is None else numbers, "place": places})
        found = external.query(
            _JOIN.format(", weight" * has_weights), scratch, edges=found, nodes=[listed]
        )
    kinds = {"source": np.int32, "target": np.int32} | (
        {"weight": np.float32} if has_weights else {}
    )
    paths = {name: scratch / f"{name}.npy" for name in kinds}
    with contextlib.ExitStack() as stack:
        writers = {
            name: stack.enter_context(ArrayWriter(paths[name], kinds[name])) for name in kinds
        }
        for block in found:
            if not are_places and len(strangers := block["unknown"].drop_null()):
                raise unknown(strangers[0].as_py())
            for name, writer in writers.items():
                writer.add(block[name].to_numpy())
    return [*(np.load(own, mmap_mode="r") for own in paths.values()), None][:3]
