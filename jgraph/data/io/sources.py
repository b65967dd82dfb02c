"""Telling from a path or name which reader to use."""

import contextlib
import os
import re
import warnings
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from jgraph.data.assemble import Arrays, assemble
from jgraph.data.checks import reading
from jgraph.data.dataset import DATABASE, MOLECULES, SPLITS, Dataset, Level, Target, was_read_from
from jgraph.data.datasets import (
    blogcatalog,
    cifar,
    graphsaint,
    hgb,
    malnet,
    named,
    ogb,
    ogb_texts,
    ogb_typed,
    planetoid,
    reddit,
    synthetic,
    text_graphs,
    tu,
    zinc,
)
from jgraph.data.graph_sets import GraphArrays, assemble_graphs, set_of_one
from jgraph.data.hetero_dataset import HeteroArrays, HeteroDataset, assemble_typed
from jgraph.data.images import Images
from jgraph.data.io import archives, npz, typed_parts
from jgraph.data.io.database.detect import is_database
from jgraph.data.io.mapped import in_memory, open_mapped
from jgraph.data.io.matrices import Archive
from jgraph.data.io.parts import PartitionFolder
from jgraph.data.io.tabular import files
from jgraph.data.io.tabular.frames import frames_as_files
from jgraph.data.io.tabular.names import FILES
from jgraph.data.io.tabular.options import ROLES, AllOptions, DatabaseOptions, TableOptions
from jgraph.data.io.unchecked import unchecked
from jgraph.data.transforms import with_compact_features
from jgraph.errors import InputError, check_option

Found = Arrays | GraphArrays | HeteroArrays | Images
Reader = Callable[..., Any]

_SIZE = re.compile(r"(nodes|edges|features|classes|seed)=(\d+(?:_\d+)*)")
_PART_OF_A_SET = re.compile(
    r"(^|/)(reddit_(data|graph|self_loop_graph)|adj_(full|train)|raw/(data|node-label))\.npz$"
)
_FOLDERS: dict[str, Reader] = {
    ogb_typed.MARKER: ogb_typed.read,
    hgb.MARKER: hgb.read,
    "raw/num-node-list.csv*": ogb.read,
    "raw/node-label.npz": ogb.read,
    "reddit_*.npz": reddit.read,
    "adj_full.npz": graphsaint.read,
    "role.json": graphsaint.read,
    "group-edges.csv*": blogcatalog.read,
    tu.MARKER: tu.read,
    "graph.txt*": text_graphs.read_cane,
    "group.txt*": text_graphs.read_cane,
    "adjedges.txt*": text_graphs.read_tridnr,
    "entity2text.txt*": text_graphs.read_triples,
    "entity2wikidata.json": text_graphs.read_triples,
    "train.tsv*": text_graphs.read_triples,
    "path_graph.json": text_graphs.read_path_graph,
    **dict.fromkeys(cifar.MARKERS, cifar.read),
}
"""A file by which each kind of folder is known."""
_COMMON_NAMES: dict[Reader, tuple[str, ...]] = {
    hgb.read: ("node.dat", "link.dat", "label.dat", "info.dat"),
    text_graphs.read_cane: ("data.txt", "graph.txt", "group.txt"),
    text_graphs.read_triples: (
        "entity2",
        *(
            f"{stem}.{kind}"
            for stem in ("train", "dev", "valid", "test")
            for kind in ("tsv", "txt")
        ),
    ),
    cifar.read: ("data_batch", "test_batch", "batches", "train", "test", "meta"),
}
_OF_A_TYPED_SET = re.compile(r"link\.dat|num-node-dict\.csv(\.gz)?")
_LARGEST_LOADED = 2**26
"""The bytes of files that `partition` still reads whole."""
_OF_A_RUN = "settings.json", "result.json"
_NO_SET = ".", "__MACOSX", "split_info"


def load(
    source: str | os.PathLike[str] | None = None,
    *,
    target: Target | None = None,
    split_index: int = 0,
    sparse: bool = False,
    edge_features: bool = False,
    **tables: Any,
) -> Dataset:
    """Read a data set. One without a split gets a stratified one, always the same.

    A typed graph comes as a `HeteroDataset`. The arrays of a folder that `partition` wrote without
    `--devices` stay on the disk.

    Args:
        source: an edge table or a sparse matrix; a folder or an archive of your own tables; a
            SQLite or DuckDB file; a table of molecules, with `smiles_column`; an .npz file; the
            folder, the archive or any one file of a Planetoid, OGB, Reddit, GraphSAINT,
            BlogCatalog, HGB, TU, ZINC or text set; MalNet's folder or archive; the name of a set,
            such as `cora`, `ogbn-arxiv`, `zinc` or `tu:AIDS`, which is downloaded; `synthetic`; or
            `synthetic:nodes=N,edges=N,features=N,classes=N,seed=N` with any of those keys.
        target: what the labels are: `classes`, `multilabel` or `values`. By default whole numbers
            and one-hot rows are classes, other rows of 0 and 1 are multilabel, the rest values.
        split_index: which split to take, if the data has several.
        sparse: whether one graph's features become a SciPy CSR array if at most an eighth of them
            are not zero. `fit` then gives the model `SparseRows`. A typed graph's always do.
        edge_features: whether one graph's `edges` are its features, of [edges, columns], and not
            its weights. They are the other columns of an edge table, or an .npz file's `edge_attr`.
        tables: `edges`, `features`, `labels`, `id_column`, `label_column`, `edge_columns`,
            `type_column`, `ignore_columns`, `categorical_columns`, `directed`, `header`, `decimal`,
            `missing_values`, `schema`, `time_column` and `smiles_column`, as the command's flags of
            those names. The first three may also be pandas frames.

    Raises:
        InputError: naming the file and what is wrong with it.
    """
    if not (source is None or isinstance(source, str | os.PathLike)):
        raise TypeError(
            f"`source` takes a path or a name, not a {type(source).__name__}. Give frames as "
            "`edges`, `features` and `labels`"
        )
    how: dict[str, Any] = {"keeps_sparse": sparse, "edge_features": edge_features, "typed": True}
    how |= {"texts": False, "mapped": True}
    with frames_as_files(tables) as given:
        options = AllOptions(**given)
        options.tidy_table_options()
        check_option("header", options.header, ("auto", "yes", "no"))
        check_option("decimal", options.decimal, ("auto", "point", "comma"))
        dataset = only_graphs(read_source(source, options, target, split_index, **how))
    is_one_graph = dataset.level != "graphs" and not isinstance(dataset, HeteroDataset)
    return with_compact_features(dataset) if sparse and is_one_graph else dataset


def is_typed(source: str | os.PathLike[str], options: TableOptions) -> bool:
    """Whether `source` is a typed graph, as far as the names of its files tell."""
    path = Path(os.path.expanduser(source))
    if options.type_column or not source or options.edges:
        return bool(options.type_column)
    if folder := PartitionFolder.at(path):
        return folder.is_typed
    if not _is_own(path, options) and (published := named.find(os.fspath(source))):
        return published.is_typed
    if not os.path.exists(path):
        return False
    path = archives.only_one_in(path) or path
    if archives.is_archive(path):
        names = (Path(name).name for name in archives.member_names(path))
        return any(_OF_A_TYPED_SET.fullmatch(name) or files.relation_of(name) for name in names)
    with contextlib.suppress(InputError, OSError):  # Reading it will say what is wrong.
        return _has_types(*_reader(path, path.parent, options), options)
    return False


def is_a_database(source: str, options: DatabaseOptions) -> bool:
    path = Path(os.path.expanduser(source))
    if not source or options.edges or not os.path.exists(path) or PartitionFolder.at(path):
        return False
    path = archives.only_one_in(path) or path
    with contextlib.suppress(InputError, OSError):  # Reading it will say what is wrong.
        is_packed = archives.is_archive(path)
        if is_packed and not (options.labels or options.label_column or options.schema):
            return False
        with archives.unpacked(path) if is_packed else contextlib.nullcontext(path) as place:
            return _reader(place, path.parent, options)[0] is _database
    return False


def are_molecules(source: str | os.PathLike[str]) -> bool:
    """For a set of graphs, one table can be nothing else."""
    path = Path(os.path.expanduser(source))
    is_table = files.is_table(path) or archives.plain_suffix(path) == ".smi"
    if not (is_table and os.path.isfile(path)):
        return False
    return _reader(path, path.parent, TableOptions())[0] is None


def are_tables(source: str, options: TableOptions) -> bool:
    """Whether `source` is a user's own tables. An archive is taken for those."""
    path = Path(os.path.expanduser(source))
    if options.edges or not os.path.exists(path) or PartitionFolder.at(path):
        return bool(options.edges)
    if not _is_own(path, options) and named.find(source):
        return False
    if archives.is_archive(path := archives.only_one_in(path) or path):
        return not any(
            _OF_A_TYPED_SET.fullmatch(Path(one).name) for one in archives.member_names(path)
        )
    with contextlib.suppress(InputError):  # Reading it will say what is wrong.
        return _reader(path, path.parent, options)[0] is None
    return False


def _has_types(read: Reader | None, place: Path, options: TableOptions) -> bool:
    if read is not None:
        return read in (hgb.read, ogb_typed.read)
    return bool(options.type_column) or (_has_relations(place) and not options.edges)


def _has_relations(folder: Path) -> bool:
    """Whether files are named for relations, and none is plainly a table of all edges."""
    names = [path.name for path in folder.glob("[!.]*")]
    plain = (name for name in names if not files.relation_of(name))
    has_edges = any(FILES["edges"].fullmatch(name.partition(".")[0].lower()) for name in plain)
    return any(map(files.relation_of, names)) and not has_edges


def _check_wanted(source: object, has_types: bool, is_wanted: bool) -> None:
    if has_types and not is_wanted:
        raise InputError(
            f"{source} is a typed graph, which only the typed models of nodes and links take"
        )


def only_graphs(found: Dataset | Images) -> Dataset:
    if isinstance(found, Images):
        raise InputError(f"{found.name} holds images, which only python -m jgraph federated takes")
    return found


def read_source(
    source: str | os.PathLike[str] | None,
    options: TableOptions,
    target: Target | None = None,
    split_index: int = 0,
    encodings: list[dict[str, Any]] | None = None,
    *,
    level: Level | None = None,
    fit_on: np.ndarray | None = None,
    given: Collection[str] = (),
    texts: bool = True,
    keeps_sparse: bool = False,
    edge_features: bool = False,
    typed: bool = False,
    mapped: bool = False,
    scratch: Path | None = None,
) -> Dataset | Images:
    """With a model's `encodings`, columns become features as they did in its training data.

    Its options for tables then need not apply, unless they were `given` anew.

    With `level="graphs"`, a file of one graph is a set
    of one, unless it has a label for each node.

    `fit_on` is a mask over the nodes, as an earlier reading of the same files numbers them. Only
    those rows then decide which columns are features, and their statistics and vocabularies.

    `texts` is about those that OGB publishes apart from a graph. If true, they are downloaded with
    a named set, are looked for in and beside a folder, and replace the features.

    With `keeps_sparse`, features that the files hold as mostly zeros are never made dense. A typed
    graph is refused unless it is wanted by `typed`. A mapped folder is loaded unless it is wanted
    as `mapped`. With a `scratch` folder, large files come as `Unchecked`.
    """
    unused = options.given_for_tables().keys() & (
        vars(options) if encodings is None else {*ROLES, *given}
    )
    check_option("target", target, (None, *get_args(Target)))
    if not (source := source or options.edges):
        raise InputError("there is no data: give --data, or --edges")
    path = Path(os.path.expanduser(source))
    name, _, sizes = os.fspath(source).lower().partition(":")
    if name == "synthetic" and not os.path.isfile(path):
        check_no_tables(source, unused)
        return assemble(synthetic.generate(**_sizes(sizes)), target, split_index)
    if folder := PartitionFolder.at(path):
        check_no_tables(source, unused)
        if target or split_index:
            raise InputError(f"{path} has one target and one split, chosen when it was partitioned")
        if encodings is not None and folder.record["encodings"] not in (None, encodings or None):
            raise InputError(f"the columns of {path} were not encoded as the model's")
        if fit_on is not None and folder.record["encodings"]:
            warnings.warn(
                f"the columns of {path} were encoded by all its nodes, those to be scored too. To "
                "keep those out, give the tables themselves",
                stacklevel=1,
            )
        _check_wanted(source, folder.is_typed, typed)
        if folder.is_mapped:
            return open_mapped(folder) if mapped else in_memory(open_mapped(folder))
        return typed_parts.whole(folder) if folder.is_typed else folder.whole()
    if name in planetoid.NAMES and os.path.isfile(path / f"ind.{name}.x") and not _has_tables(path):
        path = path / f"ind.{name}.x"
    published = None if _is_own(path, options) else named.find(os.fspath(source))
    if published:
        check_no_tables(source, unused)
        _check_wanted(source, published.is_typed, typed)
        if published.has_links:
            raise InputError(f"{source} has only links to predict: run python -m jgraph links")
        path = named.download(published, texts, scratch is not None)
    if not os.path.exists(path):
        names = named.suggestions(os.fspath(source))
        raise InputError(f"{path} does not exist, and is not the name of a data set ({names})")
    is_edges = options.edges is not None and path == Path(os.path.expanduser(options.edges))
    path = archives.only_one_in(path) or path
    if was_read_from(encodings, MOLECULES) or getattr(options, "smiles_column", None) is not None:
        from jgraph.data.io import molecules  # It loads pandas.

        return molecules.read(path, options, target, split_index, encodings)
    is_packed = archives.is_archive(path) and not is_edges
    with archives.unpacked(path) if is_packed else contextlib.nullcontext(path) as place:
        if was_read_from(encodings, DATABASE):
            place = _innermost(place)
            return _database(
                place, DatabaseOptions(**options.given_for_tables()), None, 0, encodings
            )
        read, place = (None, place) if is_edges else _reader(place, path.parent, options)
        if read is _database:
            if not isinstance(options, DatabaseOptions) or encodings is not None:
                raise InputError(f"{source} is a database, which only the task nodes trains on")
            return _database(place, options, target, split_index)
        for name in sorted(unused & {"schema", "time_column"}):
            raise InputError(f"--{name.replace('_', '-')} is for a database, unlike {source}")
        has_types = _has_types(read, place, options)
        _check_wanted(source, has_types, typed)
        if scratch is not None and (has_types or not _is_large(read, place, options)):
            scratch = None
        if read is None:
            if options.edges is not None and not (is_edges or place.is_dir()):
                raise InputError(f"both --data {source} and --edges name an edge file")
            from jgraph.data.io.tabular import join, streamed  # They load pandas.
            from jgraph.data.io.tabular import typed as typed_tables

            if scratch is not None:
                rows = streamed.read(place, options, target, scratch)
                return unchecked(rows, target, split_index, not options.directed)
            arrays: Found = (
                typed_tables.read(place, options, target, encodings, edge_features)
                if has_types
                else join.read(place, options, target, encodings, fit_on, edge_features)
            )
        else:
            check_no_tables(source, unused)
        with reading(place):
            if read is tu.read:
                if fit_on is not None:
                    raise InputError("a set of graphs has no split of nodes to fit its columns on")
                arrays = tu.read(place, encodings)
            elif read is npz.read:
                arrays = npz.read(place, level, edge_features, scratch)
            elif read is ogb.read and texts:
                arrays = ogb_texts.read_with_texts(place, path.parent)
            elif read is ogb.read:
                arrays = ogb.read(place, scratch=scratch)
            elif read is not None:
                arrays = read(place)
            if level == "graphs" and isinstance(arrays, Arrays):
                arrays = set_of_one(arrays)
            if isinstance(arrays, Images):
                if split_index or target not in (None, "classes"):
                    raise InputError("CIFAR has one split, and its labels are classes")
                return arrays
            if isinstance(arrays, HeteroArrays):
                dataset = assemble_typed(arrays, target, split_index)
                return replace(dataset, name=published.name) if published else dataset
            if published:
                arrays = arrays._replace(name=published.name)
            if isinstance(arrays, GraphArrays):
                return assemble_graphs(arrays, target, split_index)
            if scratch is not None:
                return unchecked(arrays, target, split_index)
            return assemble(arrays, target, split_index, keeps_sparse)


def _database(
    path: Path,
    options: DatabaseOptions,
    target: Target | None,
    split_index: int,
    encodings: list[dict[str, Any]] | None = None,
) -> HeteroDataset:
    from jgraph.data.io.database import graph  # It loads pandas.

    return assemble_typed(graph.read(path, options, target, encodings), target, split_index)


def _innermost(path: Path) -> Path:
    """What a folder holds, if that is one folder or database, as in an archive."""
    inside = [one for one in path.glob("*") if not one.name.startswith(_NO_SET)]
    is_wrapper = len(inside) == 1 and (inside[0].is_dir() or not files.tables_in(path))
    return _innermost(inside[0]) if is_wrapper else path


def _is_large(read: Reader | None, place: Path, options: TableOptions) -> bool:
    """Whether the files are worth streaming, and of a kind that can be."""
    from jgraph.data.io.tabular import streamed

    paths = streamed.paths_of(place, options) if read is None else None
    if read in (npz.read, ogb.read):
        paths = [place] if read is npz.read else list(place.glob("raw/data.npz"))
    return sum(path.stat().st_size for path in paths or ()) > _LARGEST_LOADED


def check_no_tables(source: object, given: Collection[str]) -> None:
    for name in sorted(given):
        raise InputError(f"--{name.replace('_', '-')} is for tables of your own, unlike {source}")


def _is_own(path: Path, options: TableOptions) -> bool:
    """Whether `path` wins over a set of that name. A folder with nothing but runs does not."""
    if not os.path.isdir(path):
        return os.path.isfile(path)
    if _has_tables(path) or path.name.lower() in planetoid.NAMES:
        return _has_tables(path)
    holds_data = not _is_a_run(path) and not all(map(_is_a_run, path.glob("[!.]*")))
    return bool(options.edges) or holds_data


def _is_a_run(path: Path) -> bool:
    return any((path / name).is_file() for name in _OF_A_RUN)


def _has_tables(folder: Path) -> bool:
    return folder.is_dir() and bool(files.in_folder(folder)["edges"] or _has_relations(folder))


def _reader(path: Path, beside: Path, options: TableOptions) -> tuple[Reader | None, Path]:
    """None for a user's own tables."""
    if planetoid.FILE_NAME.fullmatch(path.name):
        return planetoid.read, path
    has_others = options.edges or options.features or options.labels
    if path.suffix.lower() == ".npz" and not _PART_OF_A_SET.search(path.as_posix()):
        return None if has_others and "edge_index" not in Archive(path) else npz.read, path
    # OGB, and PyG for the other sets, keep the files in a folder called raw.
    near = path if path.is_dir() else path.parent
    for folder in near, near.parent if near.name == "raw" else near / "raw":
        for marker, read in _FOLDERS.items():
            is_other = read in _COMMON_NAMES and _is_not_of(path, folder, _COMMON_NAMES[read])
            if any(folder.glob(marker)) and not is_other:
                return read, folder
        is_zinc = all((folder / f"{split}.pickle").exists() for split in SPLITS[:2])
        if is_zinc and (path.is_dir() or path.suffix in (".pickle", ".index")):
            return partial(zinc.read, beside=beside), folder
    if is_database(path, options):
        return _database, path
    if not path.is_dir() or _has_relations(path):
        return None, path
    if any(path.glob(malnet.MARKER)):
        return partial(malnet.read, beside=beside), path
    found = sorted([*path.glob("ind.*.allx"), *path.glob("*.npz")])
    inside = [one for one in sorted(path.iterdir()) if not one.name.startswith(_NO_SET)]
    roles = files.in_folder(path)
    has_tables = any(one not in found for paths in roles.values() for one in paths)
    if options.edges or (roles["edges"] and (has_tables or has_others or len(found) > 1)):
        return None, path
    sets = [one for one in inside if one.is_dir() or archives.is_archive(one)]
    if len(inside) == 1 and inside[0].is_file() and is_database(inside[0], options):
        return _database, inside[0]
    if not found and len(sets) == 1 and sets[0].is_dir():  # As an archive unpacks.
        return _reader(sets[0], beside, options)
    if has_tables and not (found or sets):
        return None, path
    if len(found) != 1:
        names = ", ".join(file.name for file in found or sets) or "none"
        raise InputError(f"give one data set's file, not the folder {path}, which holds: {names}")
    return planetoid.read if found[0].suffix == ".allx" else npz.read, found[0]


def _is_not_of(path: Path, folder: Path, names: tuple[str, ...]) -> bool:
    """Whether `path` is a user's own, although some file there is named as in a published set."""
    present = sum(any(folder.glob(f"{name}*")) for name in names)
    return present < 2 or not (path.is_dir() or path.name.startswith(names))


def _sizes(text: str) -> dict[str, int]:
    sizes = {}
    for size in filter(None, text.replace(" ", "").split(",")):
        if not (match := _SIZE.fullmatch(size)):
            raise InputError(
                f"{size!r} is not a size of a synthetic graph; write, for example, "
                "synthetic:nodes=50000,edges=700000,features=32,classes=10,seed=0"
            )
        sizes[match[1]] = int(match[2])
    return sizes
