"""Telling from a path or name which reader to use."""

import os
import re
from pathlib import Path

from jgraph.data import npz, planetoid
from jgraph.data.dataset import Dataset
from jgraph.data.synthetic import community_graph
from jgraph.errors import InputError

_SIZE = re.compile(r"(nodes|edges|features|classes|seed)=(\d+(?:_\d+)*)")


def load(source: str | os.PathLike[str]) -> Dataset:
    """Read a data set.

    Args:
        source: an .npz file with PyG's names; any one file of a Planetoid set; `cora`, `citeseer`
            or `pubmed`, which are downloaded to `$JGRAPH_CACHE` or the user's cache; `synthetic`;
            or `synthetic:nodes=N,edges=N,features=N,classes=N,seed=N` with any of those keys.

    Raises:
        InputError: naming the file and what is wrong with it.
    """
    path = Path(source).expanduser()
    name, _, sizes = os.fspath(source).lower().partition(":")
    if not path.is_file():
        if name == "synthetic":
            return _synthetic(sizes)
        if name in planetoid.NAMES and not sizes:
            own_copy = path / f"ind.{name}.x"
            return planetoid.read(own_copy if own_copy.exists() else planetoid.download(name))
    if not path.exists():
        names = ", ".join(["synthetic", *planetoid.NAMES])
        raise InputError(f"{path} does not exist, and is not the name of a data set ({names})")
    if path.is_dir():
        return _folder(path)
    if planetoid.FILE_NAME.fullmatch(path.name):
        return planetoid.read(path)
    if path.suffix.lower() == ".npz":
        return npz.read(path)
    raise InputError(f"{path} is neither an .npz file nor a Planetoid file such as ind.cora.x")


def _folder(path: Path) -> Dataset:
    found = sorted(
        [
            *path.glob("ind.*.allx"),
            *path.glob(
                "*.npz",
            ),
        ]
    )
    if len(found) != 1:
        names = ", ".join(file.name for file in found) or "none"
        raise InputError(f"give one data set's file, not the folder {path}, which holds: {names}")
    return load(found[0])


def _synthetic(sizes: str) -> Dataset:
    options = {}
    for size in filter(None, sizes.replace(" ", "").split(",")):
        if not (match := _SIZE.fullmatch(size)):
            raise InputError(
                f"{size!r} is not a size of a synthetic graph; write, for example, "
                "synthetic:nodes=50000,edges=700000,features=32,classes=10,seed=0"
            )
        options[match[1]] = int(match[2])
    return community_graph(**options)
