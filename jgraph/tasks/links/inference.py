"""The likeliest missing links of a stored run."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jgraph.data import HeteroDataset
from jgraph.data.collate import in_batches
from jgraph.data.io import links as reader
from jgraph.data.io.mapped import in_memory
from jgraph.data.io.sources import only_graphs
from jgraph.data.io.tabular.links import read_queries
from jgraph.data.io.tabular.options import StoredLinkOptions
from jgraph.data.links import Links, chosen_relation
from jgraph.data.transforms.neighbourhoods import Neighbourhoods
from jgraph.data.transforms.pairs import linked_or_same
from jgraph.data.transforms.queries import Queries
from jgraph.errors import InputError
from jgraph.inference import tables
from jgraph.inference.forward import Inference, ids_of
from jgraph.inference.ranking import Ranking
from jgraph.inference.saved_run import SavedRun
from jgraph.loaders.pairs import PairBatches
from jgraph.ops.candidates import Candidates
from jgraph.sharding import Layout
from jgraph.sharding.shard import shard
from jgraph.tasks import supervised
from jgraph.tasks.links import pairs, queries
from jgraph.tasks.links.config import Config
from jgraph.tasks.links.scoring import cold, recommended
from jgraph.training.train_state import TrainState

_ROWS_AT_ONCE = 2**19
_SHORTLIST = 50
"""NCN scores so many nodes by each of two measures, or twice as many as are asked for."""


@dataclass(frozen=True, kw_only=True)
class _OfLinks(Inference):
    trained: Config

    def read(self, files: Any, read_graph: Any) -> Links:
        own = {one.name: getattr(self.trained, one.name) for one in fields(StoredLinkOptions)}
        columns, stored = StoredLinkOptions(**own), self.schema.encodings or []
        return reader.read(files.data, self.trained.kind, files, columns, read_graph, stored)

    def _links(self, source: Any) -> Links:
        if isinstance(source, Links):
            return source
        return reader.of_dataset(only_graphs(source), self.trained.kind, self.trained)


class _Pairs(_OfLinks):
    own_flags = "top", "nodes", "embeddings"

    def tables(self, source: Any, layout: Layout, request: Any) -> Iterator[pd.DataFrame]:
        links = self._links(source)
        dataset, directed = in_memory(links.dataset), self.trained.directed
        ids, ends = ids_of(dataset), np.stack([dataset.graph.senders, dataset.graph.receivers])
        asked = _asked(ids, request.nodes, "a node of the graph")
        known, sharding = linked_or_same(ends, len(ids), directed), layout._node_sharding()
        if self.trained.model == "ncn":
            prepared, model = (
                self._prepared(self._admitted(dataset)),
                _evaluating(self.make_model()),
            )
            neighbourhoods = Neighbourhoods(ends, len(ids), directed)
            batches = PairBatches(prepared, neighbourhoods, model, layout)
            rows = batches.rows(model)
            keys = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
        else:
            keys = rows = self.outputs(dataset, layout)
        if request.embeddings:
            yield tables.of_embeddings(ids, rows)
            return
        candidates, top = Candidates.of(keys, sharding), min(request.top, len(ids))

        def best(own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if self.trained.model != "ncn":
                return candidates.top(keys[own], known[own], top)
            count = min(max(_SHORTLIST, 2 * top), len(ids))
            similar = candidates.top(keys[own], known[own], count)[0]
            listed = np.hstack([similar, neighbourhoods.likeliest(own, known, count)])
            return _rescored(own, listed, partial(batches.logits, model), top)

        yield from _lists(ids, ids, asked, best, request.top)


class _Ranked(_OfLinks):
    def _ranking(self, links: Links, layout: Layout) -> tuple[Queries, Ranking]:
        """Messages pass along all links."""
        whole = Queries.whole(links)
        metadata: Any = self.schema.signature and self.schema.signature.metadata
        if not {*whole.types} <= (types := {one.name for one in metadata.node_types}):
            raise InputError(
                f"the model has the types {', '.join(sorted(types))}, and {links.dataset.name} has "
                f"{' and '.join(whole.types)}. Name its columns as those of the training data"
            )
        remedy = "Give data with the very same ones, or train again on this"
        keeps, source = self.trained.node_inputs == "auto", queries.graph_for(whole, self.trained)
        dataset = self._prepared(self.schema.admit(source, keeps, remedy))
        assert isinstance(dataset, HeteroDataset)
        graph = shard(dataset.graph, layout)
        model = _evaluating(TrainState(self.make_model(), graph).model())
        return whole, Ranking(model, graph, whole.types)


class _Items(_Ranked):
    own_flags = "top", "nodes", "embeddings"

    def tables(self, source: Any, layout: Layout, request: Any) -> Iterator[pd.DataFrame]:
        whole, ranking = self._ranking(self._links(source), layout)
        ids = [_ids_of_type(whole.links.dataset, name) for name in whole.types]
        if request.embeddings:
            for name, own, rows in zip(whole.types, ids, ranking.rows(), strict=True):
                table = tables.of_embeddings(own, rows)
                table.insert(0, "type", name)
                yield table
            return
        asked, seen = _asked(ids[0], request.nodes, "a user"), whole.answers(None)
        if count := np.count_nonzero(cold(whole, self.trained)[asked]):
            message = f"{count:,} user(s) have no link, and are given the most popular items"
            warnings.warn(f"{message}, whose score is their number of links", stacklevel=1)

        def best(users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            excluded = seen.to(np.stack([users, np.zeros_like(users)]))
            return recommended(ranking, whole, users, excluded, request.top, self.trained)

        yield from _lists(ids[0], ids[1], asked, best, request.top)


class _Triples(_Ranked):
    own_flags = "top", "queries", "embeddings"

    def tables(self, source: Any, layout: Layout, request: Any) -> Iterator[pd.DataFrame]:
        links = self._links(source)
        names = np.array(self.schema.class_names, object)
        if list(links.dataset.class_names or ()) != list(names):
            raise InputError(f"the model has other relations than {links.dataset.name}")
        if not (request.queries or request.embeddings):
            raise InputError(
                "say what to complete, as in `queries` HEAD RELATION '?', or pass `embeddings`"
            )
        ids = ids_of(links.dataset)
        asked = _asked_triples(request.queries, ids, names) if request.queries else None
        whole, ranking = self._ranking(links, layout)
        if asked is None:
            yield tables.of_embeddings(ids, ranking.rows()[0])
            return
        trained = Queries.split(links, self.trained.split, self.trained.seed)
        if len(unseen := asked[0][cold(trained, self.trained)[asked[0]]]):
            message = f"{ids[unseen[0]]} is in no training triple, so its answers are chance"
            warnings.warn(message, stacklevel=1)
        found, scores = ranking.top(asked, whole.answers(None).to(asked), request.top)
        _warn_if_short(int(np.sum((found >= 0).sum(1) < request.top)), request.top)
        query, rank = np.nonzero(found >= 0)
        lacks_head, relations = np.divmod(asked[1][query], len(names))
        given, answers = ids[asked[0][query]], ids[found[query, rank]]
        columns = {
            "head": np.where(lacks_head, answers, given),
            "relation": names[relations],
            "tail": np.where(lacks_head, given, answers),
            "predicted": np.where(lacks_head, "head", "tail"),
        }
        yield pd.DataFrame(columns | {"rank": rank + 1, "score": scores[query, rank]})


def inference(saved: SavedRun) -> Inference:
    trained, schema = saved.settings(Config), saved.schema
    if trained.kind == "pairs":
        make_model = partial(supervised.restored_model, saved, trained, directed=trained.directed)
        pipeline = pairs.pipeline(trained)
        return _Pairs(schema, make_model, pipeline, heads=trained.heads, trained=trained)

    def restored() -> Any:
        metadata: Any = schema.signature and schema.signature.metadata
        relation = None
        if trained.kind == "items":
            own = [one for one in metadata.relations if one[0] == metadata.target]
            relation = chosen_relation(own, trained.relation)
        model = queries.make_model(trained, metadata, relation, len(schema.class_names or ()), 0)
        saved.restore(model)
        return model

    kind = _Items if trained.kind == "items" else _Triples
    return kind(schema, restored, queries.pipeline(trained), trained=trained)


def _evaluating(model: Any) -> Any:
    model.eval()
    return model


def _ids_of_type(dataset: Any, name: str) -> np.ndarray:
    ids = dataset.ids_by_type.get(name)
    return np.arange(dataset.graph.num_nodes(name)) if ids is None else np.array(ids, object)


def _asked(ids: np.ndarray, given: Sequence[str], what: str) -> np.ndarray:
    if not len(given):
        return np.arange(len(ids))
    names = list(dict.fromkeys(given))
    return _places(ids, names, f"--nodes {{}} is not {what}")


def _places(ids: np.ndarray, names: Sequence[str], complaint: str) -> np.ndarray:
    places = pd.Index(ids.astype(str)).get_indexer(names)
    if (places < 0).any():
        raise InputError(complaint.format(names[places.argmin()]))
    return places


def _asked_triples(words: Sequence[str], entities: np.ndarray, relations: np.ndarray) -> np.ndarray:
    """As anchors and relations, from a file's name, or from triples in a row."""
    if len(words) == 1:
        words = [word for one in read_queries(Path(words[0]).expanduser()) for word in one]
    if len(words) % 3:
        raise InputError(f"`queries` takes a file, or three words for each query, not {len(words)}")
    heads, kinds, tails = np.array(words, object).reshape(-1, 3).T
    if len(wrong := np.flatnonzero((heads == "?") == (tails == "?"))):
        query = " ".join(words[3 * wrong[0] :][:3])
        raise InputError(f"`queries` needs a ? for either the head or the tail, unlike {query}")
    known = [tail if head == "?" else head for head, tail in zip(heads, tails, strict=True)]
    anchors = _places(entities, known, "`queries` has the unknown entity {!r}")
    numbers = _places(relations, kinds.tolist(), "`queries` has the unknown relation {!r}")
    return np.stack([anchors, numbers + len(relations) * (heads == "?")]).astype(np.int32)


def _rescored(
    nodes: np.ndarray, listed: np.ndarray, logits: Any, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The best of those that are `listed` for each node, where -1 is none."""
    listed = np.sort(listed, 1)
    listed[:, 1:][listed[:, 1:] == listed[:, :-1]] = -1
    scores, (rows, places) = np.full(listed.shape, -np.inf, np.float32), np.nonzero(listed >= 0)
    if len(rows):
        scores[rows, places] = logits(np.stack([nodes[rows], listed[rows, places]]))
    best = np.argsort(-scores, 1, kind="stable")[:, :count]
    return np.take_along_axis(listed, best, 1), np.take_along_axis(scores, best, 1)


def _lists(
    ids: np.ndarray, others: np.ndarray, asked: np.ndarray, best: Any, top: int
) -> Iterator[pd.DataFrame]:
    """`best` gives some nodes' candidates and their scores."""
    short, has_rows = 0, False
    for own in in_batches(asked, max(_ROWS_AT_ONCE // max(min(top, len(others)), _SHORTLIST), 1)):
        found, scores = best(own)
        short += int(np.sum((found >= 0).sum(1) < top))
        node, rank = np.nonzero(found >= 0)
        columns = {"id": ids[own[node]], "candidate": others[found[node, rank]], "rank": rank + 1}
        table = pd.DataFrame(columns | {"score": scores[node, rank]})
        if len(table):
            has_rows = True
            yield table
    _warn_if_short(short, top)
    if not has_rows:  # The file still gets its header.
        yield table


def _warn_if_short(count: int, top: int) -> None:
    if count:
        message = f"{count:,} of the lists have fewer than {top:,} candidates that are not linked"
        warnings.warn(f"{message} already, and so are shorter or absent", stacklevel=1)
