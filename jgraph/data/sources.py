"""Telling from a path or name which reader to use."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from jgraph.data import blogcatalog, graphsaint, npz, ogb, planetoid, reddit, synthetic
from jgraph.data.assemble import Arrays, assemble
from jgraph.data.checks import reading
from jgraph.data.dataset import Dataset, Target
from jgraph.errors import InputError, check_option

Reader = Callable[[Path], Arrays]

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
}
"""A file by which each kind of folder is known."""


def load(
    source: str | os.PathLike[str], *, target: Target | None = None, split_index: int = 0
) -> Dataset:
    """Read a data set. One without a split gets a stratified 60/20/20 one, always the same.

    Args:
        source: an .npz file; the folder or any one file of a Planetoid, OGB, Reddit, GraphSAINT or
            BlogCatalog set; `cora`, `citeseer` or `pubmed`, which are downloaded; `synthetic`; or
            `synthetic:nodes=N,edges=N,features=N,classes=N,seed=N` with any of those keys.
        target: what the labels are: `classes`, `multilabel` or `values`. By default whole numbers
            and one-hot rows are classes, other rows of 0 and 1 are multilabel, the rest values.
        split_index: which split to take, if the data has several.

    Raises:
        InputError: naming the file and what is wrong with it.
    """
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
    read, path = _reader(path)
    with reading(path):
        return assemble(read(path), target, split_index)


def _reader(path: Path) -> tuple[Reader, Path]:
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
            f"{path} is not an .npz file, nor part of a Planetoid, OGB, Reddit, GraphSAINT or "
            "BlogCatalog set. If it is an archive, unpack it first"
        )
    found = sorted([*path.glob("ind.*.allx"), *path.glob("*.npz")])
    if len(found) != 1:
        names = ", ".join(file.name for file in found) or "none"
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
