"""The data sets that load by name, and where their publishers keep them."""

import difflib
import re
from pathlib import Path
from typing import NamedTuple

from jgraph.data.checks import OUT_OF_CORE, host_memory
from jgraph.data.dataset import SPLITS
from jgraph.data.datasets import ogb_links, planetoid
from jgraph.data.io import downloads
from jgraph.data.io.cache import cache_folder
from jgraph.data.io.downloads import File
from jgraph.errors import InputError


class NamedSet(NamedTuple):
    name: str
    files: list[File]
    texts: File | None = None
    """The nodes' texts, if they are published apart."""
    memory: tuple[int, int] = (0, 0)
    """The least GB that reading it takes, and that encoding its texts takes."""
    shelf: str | None = None
    """A folder of the cache that it shares with other sets."""
    is_typed: bool = False
    has_links: bool = False
    """Whether it is in the layout of OGB's link sets."""


_CHECKSUMS = dict(
    map(str.split, Path(__file__).with_name("checksums.txt").read_text().splitlines())
)
_SNAP = "https://snap.stanford.edu"
_OGB = f"{_SNAP}/ogb/data"
_MALNET = "http://malnet.cc.gatech.edu"
_MOLECULES = "bace bbbp chembl clintox esol freesolv hiv muv pcba sider tox21 toxcast"
_HETEROPHILOUS = (
    "roman-empire amazon-ratings minesweeper tolokers questions chameleon-filtered "
    "squirrel-filtered chameleon-filtered-directed squirrel-filtered-directed"
)
_TU = (
    "MUTAG PROTEINS NCI1 NCI109 ENZYMES DD PTC_MR COLLAB IMDB-BINARY IMDB-MULTI REDDIT-BINARY "
    "REDDIT-MULTI-5K"
)
_ANY_TU = re.compile(r"tu:(\w[\w-]*)", re.IGNORECASE | re.ASCII)


def _at(url: str) -> File:
    name = url.rpartition("/")[2].partition("?")[0]
    return File(name, url, _CHECKSUMS.get(name))


def _on_drive(name: str, key: str) -> File:
    return File(name, f"https://drive.usercontent.google.com/download?id={key}&confirm=t")


def _planetoid(name: str) -> NamedSet:
    home = "https://github.com/kimiyoung/planetoid/raw/master/data"
    files = [_at(f"{home}/ind.{name}.{part}") for part in planetoid.PARTS]
    return NamedSet(name, files, shelf="planetoid")


def _molecules(name: str, archive: str) -> NamedSet:
    file = _at(f"{_OGB}/graphproppred/csv_mol_download/{archive}.zip")
    return NamedSet(f"ogbg-mol{name}", [file])


def _graphsaint(name: str, *keys: str) -> NamedSet:
    names = "adj_full.npz", "feats.npy", "class_map.json", "role.json"
    return NamedSet(name, [_on_drive(*pair) for pair in zip(names, keys, strict=True)])


def _heterophilous(name: str) -> NamedSet:
    home = "https://github.com/yandex-research/heterophilous-graphs/raw/main/data"
    return NamedSet(name, [_at(f"{home}/{name.replace('-', '_')}.npz")])


def _tu(name: str) -> NamedSet:
    file = _at(f"https://www.chrsmrrs.com/graphkerneldatasets/{name}.zip")
    return NamedSet(name, [file], shelf="tu")


_ZINC = _at("https://www.dropbox.com/s/feo9qle74kg48gy/molecules.zip?dl=1")
_ZINC_SUBSET = "https://raw.githubusercontent.com/graphdeeplearning/benchmarking-gnns/master/data"
SETS = [
    *map(_planetoid, planetoid.NAMES),
    NamedSet(
        "ogbn-arxiv",
        [_at(f"{_OGB}/nodeproppred/arxiv.zip")],
        _at(f"{_OGB}/misc/ogbn_arxiv/titleabs.tsv.gz"),
    ),
    NamedSet(
        "ogbn-products",
        [_at(f"{_OGB}/nodeproppred/products.zip")],
        _on_drive("Amazon-3M.raw.zip", "1gsabsx8KR2N9jJz16jTcA0QASXsNuKnN"),
    ),
    NamedSet("ogbn-mag", [_at(f"{_OGB}/nodeproppred/mag.zip")], is_typed=True),
    NamedSet("ogbn-proteins", [_at(f"{_OGB}/nodeproppred/proteins.zip")]),
    NamedSet(
        "ogbn-papers100M",
        [_at(f"{_OGB}/nodeproppred/papers100M-bin.zip")],
        _at(f"{_OGB}/misc/ogbn_papers100M/paperinfo.zip"),
        # 111M rows of 128 floats, and 1.6G edges as int64 and int32; or two copies of 384 floats.
        memory=(95, 340),
    ),
    *(
        NamedSet(f"ogbl-{name}", [_at(f"{_OGB}/linkproppred/{one.archive}.zip")], has_links=True)
        for name, one in ogb_links.PROTOCOLS.items()
    ),
    *(_molecules(name, name) for name in _MOLECULES.split()),
    _molecules("lipo", "lipophilicity"),
    NamedSet("reddit", [_at("https://data.dgl.ai/dataset/reddit.zip")]),
    _graphsaint(
        "yelp",
        "1Juwx8HtDwSzmVIJ31ooVa1WljI4U5JnA",
        "1Zy6BZH_zLEjKlEFSduKE5tV9qqA_8VtM",
        "1VUcBGr0T0-klqerjAjxRmAqFuld_SMWU",
        "1NI5pa5Chpd-52eSmLW60OnB3WS5ikxq_",
    ),
    _graphsaint(
        "amazon",
        "17qhNA8H1IpbkkR-T2BmPQm8QNW5do-aa",
        "10SW8lCvAj-kb6ckkfTOC5y0l8XXdtMxj",
        "1LIl4kimLfftj4-7NmValuWyCQE8AaE7P",
        "1npK9xlmbnjNkV80hK2Q68wTEVOFjnt4K",
    ),
    *map(_heterophilous, _HETEROPHILOUS.split()),
    NamedSet("zinc", [_ZINC, *(_at(f"{_ZINC_SUBSET}/molecules/{one}.index") for one in SPLITS)]),
    NamedSet("zinc-full", [_ZINC]),
    NamedSet(
        "malnet-tiny",
        [
            _at(f"{_MALNET}/graph-data/malnet-graphs-tiny.tar.gz"),
            _at(f"{_MALNET}/split-info/split_info_tiny.zip"),
        ],
    ),
    *map(_tu, _TU.split()),
    NamedSet("conceptnet", [_at(f"{_SNAP}/csr/ConceptNet.zip")]),
    NamedSet("wiki", [_at(f"{_SNAP}/prodigy/Wiki.zip")]),
    NamedSet("cifar10", [_at("https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz")]),
    NamedSet("cifar100", [_at("https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz")]),
]


def find(name: str) -> NamedSet | None:
    """Letter case, hyphens and underscores do not matter, except in the NAME of `tu:NAME`."""
    if match := _ANY_TU.fullmatch(name):
        return _tu(match[1])
    return next((one for one in SETS if _plain(one.name) == _plain(name)), None)


def suggestions(source: str) -> str:
    """For a `source` that does not exist: the names like it, or all of them if it is one word."""
    names = ["synthetic", *(one.name for one in SETS), "tu:NAME"]
    if not re.fullmatch(r"[\w-]+", source):
        return "such as synthetic or cora"
    close = [one for one in names if len(source) > 3 and _plain(source) in _plain(one)]
    return ", ".join(close or difflib.get_close_matches(source, names, cutoff=0.75) or names)


def download(chosen: NamedSet, with_texts: bool, is_streamed: bool = False) -> Path:
    """Fetch the set into the cache, unless it is there, and return its first file or folder."""
    texts = [chosen.texts] if with_texts and chosen.texts else []
    if (needed := chosen.memory[len(texts)]) > (memory := host_memory() / 1e9) and not is_streamed:
        raise InputError(
            f"{chosen.name}{' with its texts' * len(texts)} takes at least {needed} GB of memory, "
            f"and this machine has {memory:,.0f} GB. {OUT_OF_CORE}"
        )
    folder = cache_folder(chosen.shelf or chosen.name)
    downloads.fetch(chosen.name, [*chosen.files, *texts], folder)
    return folder / chosen.files[0].result


def _plain(name: str) -> str:
    return re.sub("[-_]", "", name.lower())
