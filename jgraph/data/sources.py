"""Telling from a path or name which reader to use."""

import contextlib
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import get_args

from jgraph.data import (
    archives,
    blogcatalog,
    cifar,
    graphsaint,
    malnet,
    npz,
    ogb,
    planetoid,
    reddit,
    synthetic,
    text_graphs,
    tu,
)
from jgraph.data.assemble import Arrays, assemble
from jgraph.data.checks import reading
from jgraph.data.cifar import Images
from jgraph.data.dataset import Dataset, Target
from jgraph.data.graph_sets import GraphArrays, assemble_graphs
from jgraph.errors import InputError, check_option

Reader = Callable[[Path], Arrays | GraphArrays | Images]

_SIZE = re.compile(r"(nodes|edges|features|classes|seed)=(\d+(?:_\d+)*)")
_PART_OF_A_SET = re.compile(
    r"(^|/)(reddit_(data|graph|self_loop_graph)|adj_(full|train)|raw/(data|node-label))\.npz$"
)
_FOLDERS: dict[str, Reader] = {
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
    "train.tsv*": text_graphs.read_triples,
    **dict.fromkeys(cifar.MARKERS, cifar.read),
}
"""A file by which each kind of folder is known."""
_NO_SET = ".", "__MACOSX", "split_info"


def load(
    source: str | os.PathLike[str], *, target: Target | None = None, split_index: int = 0
) -> Dataset:
    """Read a data set. One without a split gets a stratified one, always the same.

    Args:
        source: an .npz file; the folder, the archive or any one file of a Planetoid, OGB, Reddit,
            GraphSAINT, BlogCatalog, TU or text set; MalNet's folder or archive; `cora`, `citeseer`
            or `pubmed`, which are downloaded; `synthetic`; or
            `synthetic:nodes=N,edges=N,features=N,classes=N,seed=N` with any of those keys.
        target: what the labels are: `classes`, `multilabel` or `values`. By default whole numbers
            and one-hot rows are classes, other rows of 0 and 1 are multilabel, the rest values.
        split_index: which split to take, if the data has several.

    Raises:
        InputError: naming the file and what is wrong with it.
    """
    dataset = load_graphs_or_images(source, target, split_index)
    if isinstance(dataset, Images):
        raise InputError(f"{source} holds images, which only python -m jgraph federated takes")
    return dataset


def load_graphs_or_images(
    source: str | os.PathLike[str], target: Target | None, split_index: int
) -> Dataset | Images:
    check_option("target", target, (None, *get_args(Target)))
    path = Path(os.path.expanduser(source))
    name, _, sizes = os.fspath(source).lower().partition(":")
    if name == "synthetic" and not os.path.isfile(path):
        return assemble(synthetic.generate(**_sizes(sizes)), target, split_index)
    if name in planetoid.NAMES and not sizes and not os.path.isfile(path):
        own_copy = path / f"ind.{name}.x"
        path = own_copy if own_copy.exists() else planetoid.download(name)
    if not os.path.exists(path):
        names = ", ".join(["synthetic", *planetoid.NAMES])
        raise InputError(f"{path} does not exist, and is not the name of a data set ({names})")
    path = archives.only_one_in(path) or path
    with (
        archives.unpacked(path)
        if archives.is_archive(path)
        else contextlib.nullcontext(path) as place
    ):
        read, place = _reader(place, path.parent)
        with reading(place):
            arrays = read(place)
            if isinstance(arrays, Images):
                if split_index or target not in (None, "classes"):
                    raise InputError("CIFAR has one split, and its labels are classes")
                return arrays
            if isinstance(arrays, GraphArrays):
                return assemble_graphs(arrays, target, split_index)
            return assemble(arrays, target, split_index)


def _reader(path: Path, beside: Path) -> tuple[Reader, Path]:
    if planetoid.FILE_NAME.fullmatch(path.name):
        return planetoid.read, path
    if path.suffix.lower() == ".npz" and not _PART_OF_A_SET.search(path.as_posix()):
        return npz.read, path
    # OGB, and PyG for the other sets, keep the files in a folder called raw.
    near = path if path.is_dir() else path.parent
    for folder in near, near.parent if near.name == "raw" else near / "raw":
        for marker, read in _FOLDERS.items():
            if any(folder.glob(marker)):
                return read, folder
    if not path.is_dir():
        raise InputError(
            f"{path} is not an .npz file, a zip or tar archive, nor part of a Planetoid, OGB, "
            "Reddit, GraphSAINT, BlogCatalog, TU or text set"
        )
    if any(path.glob(malnet.MARKER)):
        return partial(malnet.read, beside=beside), path
    found = sorted([*path.glob("ind.*.allx"), *path.glob("*.npz")])
    inside = [one for one in sorted(path.iterdir()) if not one.name.startswith(_NO_SET)]
    sets = [one for one in inside if one.is_dir() or archives.is_archive(one)]
    if not found and len(sets) == 1 and sets[0].is_dir():  # As an archive unpacks.
        return _reader(sets[0], beside)
    if len(found) != 1:
        names = ", ".join(file.name for file in found or sets) or "none"
        raise InputError(f"give one data set's file, not the folder {path}, which holds: {names}")
    return planetoid.read if found[0].suffix == ".allx" else npz.read, found[0]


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
