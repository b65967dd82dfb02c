"""Telling what kind of links a path or a name holds, and reading those."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

from jgraph.data.dataset import Dataset
from jgraph.data.datasets import named, ogb_links
from jgraph.data.hetero_dataset import HeteroDataset
from jgraph.data.io import archives, sources
from jgraph.data.io.tabular import files
from jgraph.data.io.tabular.options import LinkOptions, TableOptions
from jgraph.data.links import Links
from jgraph.errors import InputError

Kind = Literal["pairs", "items", "triples"]
ReadGraph = Callable[[dict[str, Any]], Dataset]
"""Reads the source as any task would, with some options for tables changed."""

_OF_TRIPLES = "edges", "edge_columns", "type_column", "header", "decimal", "missing_values"


def kind_of(source: str, options: TableOptions) -> Kind:
    """As far as the names of its files and the options tell."""
    if _is_ogb(source):
        names, protocol = _names_in(source), ogb_protocol(source)
        has_triples = any(map(ogb_links.TRIPLES_FILE.fullmatch, names))
        return "triples" if has_triples or (protocol and protocol.has_triples) else "pairs"
    if options.type_column or (not options.edges and files.are_splits(_names_in(source))):
        return "triples"
    return "items" if sources.is_typed(source, options) else "pairs"


def has_texts(source: str) -> bool:
    """Whether it is a knowledge graph that also loads as a plain graph of texts."""
    return any(Path(name).name.startswith("entity2") for name in _names_in(source))


def ogb_protocol(source: str) -> ogb_links.Protocol | None:
    return ogb_links.protocol_of(_path(source).resolve().name) if _is_ogb(source) else None


def read(
    source: str,
    kind: Kind,
    options: TableOptions,
    columns: LinkOptions,
    read_graph: ReadGraph,
    stored: list[dict[str, Any]] | None = None,
) -> Links:
    """With a model's `stored` encodings, columns become features as they did for that."""
    from jgraph.data.io.tabular import links as tables  # It loads pandas.

    if not source:
        raise InputError("there is no data: give --data, or --edges")
    by_column = {
        name
        for name in ("min_rating", "time_column", "split_column")
        if getattr(columns, name) is not None
    }
    if _is_ogb(source):
        sources.check_no_tables(
            source, options.given_for_tables().keys() - {"directed"} | by_column
        )
        if kind != (own := kind_of(source, options)):
            raise InputError(f"{source} holds {own}, and this --model is for {kind}")
        with _located(source) as place:
            return ogb_links.read(place)
    if kind == "triples":
        for name in sorted(options.given_for_tables().keys() - _OF_TRIPLES):
            raise InputError(f"--{name.replace('_', '-')} has no part in reading triples")
        with _located(source) as place:
            return tables.of_triples(place, options, columns)
    has_types = kind == "items" and sources.is_typed(source, options)
    are_tables = sources.are_tables(source, options)
    if not are_tables:
        sources.check_no_tables(source, () if stored is not None else by_column)
        by_column = set()
    if kind == "items" and (are_tables or (_path(source).is_dir() and not has_types)):
        with _located(source) as place:
            return tables.of_items(place, has_types, options, columns, stored)
    if kind == "items":
        return of_dataset(read_graph({}), kind, columns)
    if not by_column:  # Other files' edges have a direction as they are.
        return Links.of_graph(read_graph({} if are_tables else {"directed": False}))
    with _located(source) as place:
        sheet, ends = tables.edge_table(place, options, columns)
        return tables.of_pairs(read_graph({"edge_columns": tuple(ends)}), sheet, ends, columns)


def of_dataset(dataset: Dataset, kind: Kind, columns: LinkOptions) -> Links:
    if kind == "triples":
        raise InputError("triples are read from their files, so give those as the data")
    if kind == "pairs" and isinstance(dataset, HeteroDataset):
        raise InputError(f"the model takes a graph of one type, unlike {dataset}")
    if isinstance(dataset, HeteroDataset):
        return Links.of_relation(dataset, columns.relation)
    if kind == "items":
        raise InputError(
            f"{dataset.name} has one type of node, and this --model recommends items to users. "
            "Give a table of those, or a typed graph"
        )
    return Links.of_graph(dataset)


def _path(source: str) -> Path:
    return Path(os.path.expanduser(source))


def _is_ogb(source: str) -> bool:
    if os.path.exists(_path(source)) and any(
        map(ogb_links.SPLIT_FILE.fullmatch, _names_in(source))
    ):
        return True
    published = named.find(source)
    return bool(published and published.has_links) and not os.path.isfile(_path(source))


def _names_in(source: str) -> list[str]:
    """Of an archive's files, or of those in a folder that may tell what it is."""
    if not source or not os.path.exists(path := _path(source)):
        return []
    if archives.is_archive(path := archives.only_one_in(path) or path):
        return list(archives.member_names(path))
    found = (one for pattern in ("*", "raw/*", "split/*/*") for one in path.glob(pattern))
    return [one.relative_to(path).as_posix() for one in found]


@contextlib.contextmanager
def _located(source: str) -> Iterator[Path]:
    """Downloaded and unpacked, if need be."""
    path, published = _path(source), named.find(source)
    if published and published.has_links and not any(path.glob("split/*/*.pt")):
        path = named.download(published, False)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if not archives.is_archive(path := archives.only_one_in(path) or path):
        yield path
        return
    with archives.unpacked(path) as folder:
        inside = [one for one in folder.iterdir() if not one.name.startswith((".", "__MACOSX"))]
        yield inside[0] if len(inside) == 1 else folder
