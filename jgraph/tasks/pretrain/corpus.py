"""The graphs that an encoder is pretrained or evaluated on, and their aligned features."""

import hashlib
import os
import sys
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jgraph import text
from jgraph.config.fields import option
from jgraph.data import Dataset, sparse, transforms
from jgraph.data.io.mapped import MappedDataset
from jgraph.data.io.sources import only_graphs, read_source
from jgraph.data.io.tabular.options import TableOptions
from jgraph.data.transforms.features import moments_in_blocks, with_changed_rows
from jgraph.errors import InputError
from jgraph.sampling.symmetrised import Symmetrised
from jgraph.text.model import ALIASES


class Corpus(NamedTuple):
    datasets: list[Dataset]

    @property
    def name(self) -> str:
        return ", ".join(dataset.name for dataset in self.datasets)

    def digest(self) -> str:
        return hashlib.sha256("".join(one.digest() for one in self.datasets).encode()).hexdigest()


@dataclass(frozen=True, eq=False)
class Aligned:
    dataset: Dataset
    features: np.ndarray

    @cached_property
    def graph(self) -> Symmetrised:
        return Symmetrised(self.dataset)

    @property
    def labelled_nodes(self) -> np.ndarray:
        """Those of the three splits."""
        if self.dataset.level != "nodes":
            return np.zeros(0, int)
        return np.flatnonzero(np.any(list(self.dataset.splits.values()), 0))


@dataclass(frozen=True, kw_only=True)
class CorpusSettings(TableOptions):
    """Data"""

    data: tuple[str, ...] = option((), free=True)
    """One or more graphs: text sets, knowledge graphs, or anything that nodes takes. Names such as
    ogbn-arxiv, conceptnet and wiki are downloaded. OGB's titles and abstracts, in or beside a
    set's folder, replace its features."""
    text_encoder: str | None = None
    """e5, ofa, a name on the Hugging Face hub, or a folder. By default e5, if a graph has texts
    and no features. It then encodes every graph that has texts."""
    centre: bool = True
    """Subtract from each graph's features their own mean."""
    unit_rows: bool = False
    """Before that, scale each node's features so that their absolute values sum to 1."""
    rescale: bool = False
    """Last, divide each graph's features by one number, so that their unit does not matter."""

    def listed_data(self) -> None:
        """From Python, `data` may be one path, or any sequence of them."""
        self.tidy_table_options()
        given = self.data or self.edges or ()
        sources = [given] if isinstance(given, str | os.PathLike) else given
        object.__setattr__(self, "data", tuple(map(os.fspath, sources)))


Settings = TypeVar("Settings", bound=CorpusSettings)


def with_text_encoder(settings: Settings, corpus: Corpus) -> Settings:
    """These settings, naming the encoder that is used so that it is found from any folder."""
    written = [one for one in corpus.datasets if one.texts is not None]
    if settings.text_encoder is None:
        return (
            settings if all(one.width for one in written) else replace(settings, text_encoder="e5")
        )
    if not written:
        raise InputError(f"--text-encoder needs texts, and there are none in {corpus.name}")
    folder = os.path.abspath(os.path.expanduser(settings.text_encoder))
    is_folder = settings.text_encoder not in ALIASES and os.path.isdir(folder)
    return replace(settings, text_encoder=folder) if is_folder else settings


def load_corpus(
    settings: CorpusSettings, encodings: list[dict[str, Any]] | None = None, ogb_texts: bool = True
) -> Corpus:
    """All tables are encoded alike: by the stored `encodings`, or else as the first is.

    Without `ogb_texts`, OGB's sets keep their own features.
    """
    if not settings.data:
        raise InputError("--data needs at least one graph")
    if len(settings.data) > 1 and (settings.edges or settings.features or settings.labels):
        raise InputError("--edges, --features and --labels are for one graph; give folders")
    datasets: list[Dataset] = []
    for source in settings.data:
        shared = encodings or (datasets[0].encodings if datasets else None)
        is_shared = shared and settings.text_encoder is None
        how: dict[str, Any] = {"encodings": shared if is_shared else None, "texts": ogb_texts}
        dataset = only_graphs(read_source(source, settings, **how, mapped=True))
        if dataset.level == "graphs":
            raise InputError(f"{source} is a set of small graphs: run python -m jgraph graphs")
        if any(dataset.name == other.name for other in datasets):
            dataset = replace(dataset, name=f"{dataset.name} {len(datasets) + 1}")
        datasets.append(dataset)
    return Corpus(datasets)


def align(
    settings: CorpusSettings, corpus: Corpus, progress: bool, width: int | None = None
) -> list[Aligned]:
    """`width` is that of the features which an encoder was trained on."""
    widths = {one.name: _features(settings, one, None).shape[1] for one in corpus.datasets}
    widths |= {} if width is None else {"the encoder": width}
    if len(set(widths.values())) > 1:
        listed = ", ".join(f"{name} {size:,}" for name, size in widths.items())
        raise InputError(
            f"one encoder needs features of one width, but these differ: {listed}. Give all "
            "the graphs texts, or features of one kind"
        )
    aligned = []
    for dataset in corpus.datasets:
        if progress:
            print(dataset.describe(), file=sys.stderr)
        changed = transforms.with_features(dataset, _features(settings, dataset, progress))
        changed = transforms.with_unit_rows(changed) if settings.unit_rows else changed
        changed = _centred(changed) if settings.centre else changed
        changed = transforms.rescaled(changed) if settings.rescale else changed
        aligned.append(Aligned(dataset, changed.graph.nodes))
    return aligned


def _centred(dataset: Dataset) -> Dataset:
    rows = dataset.graph.nodes
    if not any((block != rows[:1]).any() for block in sparse.dense_blocks(rows)):
        raise InputError(
            f"all nodes of {dataset.name} have the same features, so centring leaves none"
        )
    if isinstance(dataset, MappedDataset):
        centre, _ = moments_in_blocks(rows, None)
    else:
        centre = rows.mean(0, np.float64).astype(np.float32)
    return with_changed_rows(dataset, lambda own: own - centre)


def _features(settings: CorpusSettings, dataset: Dataset, progress: bool | None) -> np.ndarray:
    """With None for `progress`, only enough rows to tell the width."""
    if dataset.texts is None or (dataset.width and settings.text_encoder is None):
        if progress and not dataset.width:
            print("It has neither features nor texts, so it gets degrees", file=sys.stderr)
        given = dataset if dataset.width else transforms.with_degree_features(dataset)
        return np.asanyarray(given.graph.nodes)
    blank = sum(not one.strip() for one in dataset.texts)
    if blank == len(dataset.texts):
        raise InputError(f"every text of {dataset.name} is empty")
    if blank and progress is not None:
        message = f"{blank:,} texts of {dataset.name} are empty, and get one and the same row"
        warnings.warn(message, stacklevel=1)
    texts = dataset.texts[:1] if progress is None else dataset.texts
    rows = text.encode(texts, settings.text_encoder or "e5", progress=bool(progress))
    return rows.astype(np.float32)
