"""Links as queries with answers: a user's items, or the tails of a head and a relation."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from jgraph.data.dataset import SPLITS
from jgraph.data.hetero_dataset import HeteroDataset
from jgraph.data.links import ENTITY, Links
from jgraph.data.transforms.link_splits import split_links
from jgraph.data.transforms.pairs import among


class Answers:
    """The distinct queries among some links, with a row of `matrix` for each.

    Args:
        links: [3, links] of anchors, relations and answers.
    """

    def __init__(self, links: np.ndarray, candidates: int) -> None:
        self._keys, rows = np.unique(_keys(links[0], links[1]), return_inverse=True)
        self.queries = np.array([self._keys >> 32, self._keys & 0xFFFFFFFF], np.int32)
        entries = np.ones(len(rows), bool), (rows, links[2])
        self._padded = scipy.sparse.csr_array(entries, (len(self._keys) + 1, candidates))
        self.matrix = self._padded[:-1]

    def to(self, queries: np.ndarray) -> scipy.sparse.csr_array:
        """A row for each of any `queries`, which are [2, queries] of anchors and relations."""
        keys = _keys(queries[0], queries[1])
        return self._padded[
            np.where(among(keys, self._keys), np.searchsorted(self._keys, keys), -1)
        ]


class Queries:
    """A triple answers two. That for its head has the reciprocal relation, numbered after all.

    Attributes:
        types: that of the anchors, which ask, and that of the candidates.
        owners: each link's place in `SPLITS`, or -1.
    """

    def __init__(self, links: Links, owners: np.ndarray, notes: Sequence[str] = ()) -> None:
        self.links, self.owners, self.notes = links, owners, list(notes)
        self.types = links.relation[::2] if links.relation else (ENTITY, ENTITY)
        typed: Any = links.dataset.graph
        self.anchors, self.candidates = map(typed.num_nodes, self.types)
        self.relations = 0 if links.relation else len(links.dataset.class_names or ())
        self._answers: dict[tuple[str, ...] | None, Answers] = {}

    @classmethod
    def split(cls, links: Links, shares: Sequence[float], seed: int) -> "Queries":
        keys = _keys(*links.ends)
        if links.relations is not None:
            keys = _keys(np.unique(keys, return_inverse=True)[1], links.relations)
        keys = keys if links.is_wanted is None else np.where(links.is_wanted, keys, -1)
        return cls(links, *split_links(links, keys, shares, np.random.default_rng(seed)))

    @classmethod
    def whole(cls, links: Links) -> "Queries":
        """With all links in the training split."""
        is_wanted = (
            np.ones(links.ends.shape[1], bool) if links.is_wanted is None else links.is_wanted
        )
        return cls(links, np.where(is_wanted, 0, -1))

    def of(self, splits: Iterable[str] | None) -> np.ndarray:
        """[3, links] of anchors, relations and answers. None stands for all rows of the files."""
        chosen: Any = slice(None)
        if splits is not None:
            chosen = np.isin(self.owners, [SPLITS.index(split) for split in splits])
        first, second = self.links.ends[:, chosen]
        if self.links.relations is None:
            return np.stack([first, np.zeros_like(first), second])
        relations = self.links.relations[chosen]
        return np.hstack([[first, relations, second], [second, relations + self.relations, first]])

    def sizes(self) -> dict[str, int]:
        """Each split's rows."""
        return {split: int(np.sum(self.owners == at)) for at, split in enumerate(SPLITS)}

    def answers(self, splits: Iterable[str] | None) -> Answers:
        """They are kept, since each evaluation asks for the same."""
        key = None if splits is None else tuple(splits)
        if key not in self._answers:
            self._answers[key] = Answers(self.of(key), self.candidates)
        return self._answers[key]

    def training_graph(self, with_triples: bool) -> HeteroDataset:
        """With reverse relations. No relation joins a user and an item that are held out."""
        dataset = self.links.dataset
        assert isinstance(dataset, HeteroDataset)
        graph, trained = replace(dataset.graph, edge_features={}), self.answers(["train"])
        rows, answers = trained.matrix.nonzero()
        anchors, relations = trained.queries[:, rows]
        if (relation := self.links.relation) is not None:
            graph = replace(graph, edges=self._others() | {relation: (anchors, answers)})
            graph = graph.with_reverse_relations()
        elif with_triples:
            owners = (relations == number for number in range(2 * self.relations))
            edges = {
                (ENTITY, str(number), ENTITY): (answers[own], anchors[own])
                for number, own in enumerate(owners)
            }
            graph = replace(graph, edges=edges)
        everyone = np.ones(self.anchors, bool)
        return replace(
            dataset,
            graph=graph,
            labels=np.zeros(self.anchors, np.int32),
            splits={"train": everyone, "val": ~everyone, "test": ~everyone},
            ids=dataset.ids_by_type.get(self.types[0]),
            node_type=self.types[0],
        )

    def _others(self) -> dict[Any, Any]:
        """The relations beside the predicted one and its reverse, without the held-out pairs."""
        typed: Any = self.links.dataset.graph
        own = np.unique(_keys(*self.links.ends))
        held = np.setdiff1d(own, _keys(*self.links.ends[:, self.owners == 0]))
        edges = {}
        for relation, ends in typed.edges.items():
            ends = np.stack(ends)
            if relation[::2] in (self.types, self.types[::-1]):
                keys = _keys(*(ends if relation[::2] == self.types else ends[::-1]))
                if relation[::2] != self.types and np.array_equal(np.unique(keys), own):
                    continue
                ends = ends[:, ~among(keys, held)]
            edges[relation] = ends
        return edges


def _keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first.astype(np.int64) << 32 | second
