"""Scoring held-out links beside training, and beside heuristics."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import jax
import numpy as np

from jgraph.data.dataset import SPLITS
from jgraph.data.transforms.neighbourhoods import HEURISTICS, Neighbourhoods
from jgraph.data.transforms.pairs import Pairs
from jgraph.data.transforms.queries import Queries
from jgraph.errors import InputError
from jgraph.inference.ranking import Ranking
from jgraph.loaders.items import ItemLoader
from jgraph.loaders.links import LinkLoader
from jgraph.loaders.triples import TripleLoader
from jgraph.ops.candidates import Candidates
from jgraph.tasks.links.config import Config
from jgraph.training import metrics
from jgraph.training.hooks import Hook
from jgraph.training.losses import Measure
from jgraph.training.objective import Row
from jgraph.training.ranking import list_scores, middle_ranks, rank_scores
from jgraph.training.train_state import TrainState

_HARD_LINKS, _HARD_NEGATIVES = 2000, 50
"""So many test links, at most, are each ranked among so many."""
_HITS_OF_TRIPLES = 1, 3, 10


class LinkScores(Hook, ABC):
    """Validation links are scored as training goes, and test links once, by the best model."""

    def __init__(self, config: Config, sizes: dict[str, int]) -> None:
        self._config, self._splits = config, [split for split in SPLITS[1:] if sizes[split]]
        if config.patience is not None and "val" not in self._splits:
            raise InputError("`patience` needs a validation split that chooses the best epoch")
        is_at = config.metric in ("hits", "recall", "ndcg")
        self.metrics = (config.metric + f"@{config.hits_at}" * is_at,)

    def on_start(self, state: TrainState) -> None:
        self._state = state

    def evaluate(self) -> Row:
        found = self._scores(self._model(), "val") if "val" in self._splits else {}
        return {f"val_{name}": score for name, score in found.items()}

    def on_result(self, result: dict[str, Any]) -> None:
        model = self._model()
        scores = {split: self._scores(model, split) for split in self._splits}
        for own in scores.values():
            own.pop("loss", None)
        heuristics = self._heuristics() if "test" in scores else {}
        result |= {
            "scores": scores,
            "test": scores.get("test", {}),
            "test_score": scores.get("test", {}).get(self.metrics[0]),
            "heuristics": heuristics,
            "common_neighbours": heuristics.get("common_neighbours", {}),
        }

    def _model(self) -> Any:
        model = self._state.model()
        model.eval()
        return model

    @abstractmethod
    def _scores(self, model: Any, split: str) -> Row: ...

    def _heuristics(self) -> dict[str, Row]:
        """Each one's scores on the test links."""
        return {}


class PairScores(LinkScores):
    """Linked pairs are ranked among unlinked ones."""

    def __init__(self, config: Config, pairs: Pairs, loader: LinkLoader, loss: Measure) -> None:
        super().__init__(config, {split: len(keys) for split, keys in pairs.linked.items()})
        self._pairs, self._loader = pairs, loader
        measures: dict[str, Measure] = {
            "roc_auc": metrics.roc_auc,
            f"hits@{config.hits_at}": partial(metrics.hits, config.hits_at),
            **dict.fromkeys(config.metrics, metrics.average_precision),
            "loss": loss,
        }
        self._measures = {name: jax.jit(measure) for name, measure in measures.items()}

    def on_result(self, result: dict[str, Any]) -> None:
        pairs = self._pairs
        if "test" in self._splits:
            self._neighbourhoods = self._loader.neighbourhoods or Neighbourhoods(
                pairs.ends(pairs.linked["train"]), pairs.nodes, pairs.directed
            )
            self._hard = self._hard_negatives()
        super().on_result(result)

    def _scores(self, model: Any, split: str) -> Row:
        return self._of_logits(self._loader.batches.logits(model, self._ends(split)), split)

    def _heuristics(self) -> dict[str, Row]:
        found = {}
        values = self._neighbourhoods.heuristics(self._ends("test"))
        for name, own in zip(HEURISTICS, values.T, strict=True):
            found[name] = self._of_logits(own, "test")
            del found[name]["loss"]
        return found

    def _ends(self, split: str) -> np.ndarray:
        """Of the linked pairs, the unlinked, and for the test those that `hard_mrr` ranks."""
        pairs = self._pairs
        ends = pairs.ends(np.append(pairs.linked[split], pairs.unlinked[split]))
        return np.hstack([ends, self._hard[0].reshape(2, -1)]) if split == "test" else ends

    def _of_logits(self, logits: np.ndarray, split: str) -> Row:
        linked, unlinked = len(self._pairs.linked[split]), self._pairs.unlinked[split]
        own, hard = np.split(logits, [linked + unlinked.size])
        is_linked, everyone = np.arange(len(own)) < linked, np.ones(len(own), bool)
        found: Row = {
            name: metrics.as_float(measure(own, is_linked, everyone))
            for name, measure in self._measures.items()
        }
        found |= rank_scores(middle_ranks(own[:linked], own[linked:].reshape(unlinked.shape)))
        if split == "test":
            hard = np.where(self._hard[1], hard.reshape(self._hard[1].shape), -np.inf)
            found["hard_mrr"] = rank_scores(middle_ranks(hard[:, 0], hard[:, 1:]))["mrr"]
        return found

    def _hard_negatives(self) -> tuple[np.ndarray, np.ndarray]:
        """[2, links, 1 + negatives] of ends with the link first, and which of those count.

        A link keeps one end. The others are the unlinked nodes that resource allocation ranks
        highest for that, and then random ones.
        """
        pairs, rng = self._pairs, np.random.default_rng(self._config.seed)
        ends, known = pairs.ends(rng.permutation(pairs.linked["test"])[:_HARD_LINKS]), pairs.known()
        kept, true = ends if pairs.directed else rng.permuted(ends, axis=0)
        others = self._neighbourhoods.likeliest(kept, known, _HARD_NEGATIVES)
        others = np.where(others < 0, rng.integers(pairs.nodes, size=others.shape), others)
        first, second = np.broadcast_arrays(kept[:, None], np.column_stack([true, others]))
        counts = ~known[first.ravel(), second.ravel()].reshape(first.shape)
        counts[:, 0] = True
        return np.stack([first, second]).astype(np.int32), counts


class QueryScores(LinkScores):
    def __init__(self, config: Config, queries: Queries, loader: ItemLoader | TripleLoader) -> None:
        super().__init__(config, queries.sizes())
        self._queries, self._loader = queries, loader

    def _ranking(self, model: Any) -> Ranking:
        return Ranking(model, self._loader.graph, self._queries.types)


class TripleScores(QueryScores):
    """Each end is ranked among all entities that would not make another known triple."""

    def _scores(self, model: Any, split: str) -> Row:
        queries, ranking = self._queries, self._ranking(model)
        asked = queries.of([split])
        if (given := queries.links.negatives.get(split)) is not None:
            ranks = ranking.ranks_among(asked[:2], asked[2], np.concatenate(given))
        else:
            ranks = ranking.ranks(asked[:2], asked[2], queries.answers(None).to(asked[:2]))
        return {**rank_scores(ranks, sorted({*_HITS_OF_TRIPLES, self._config.hits_at}))}


class ItemScores(QueryScores):
    """Each user's list is of all items, less those of the earlier splits."""

    def _scores(self, model: Any, split: str) -> Row:
        return self._of_lists(self._ranking(model), split)

    def _heuristics(self) -> dict[str, Row]:
        return {"popularity": self._of_lists(None, "test")}

    def _of_lists(self, ranking: Ranking | None, split: str) -> Row:
        queries, count = self._queries, self._config.hits_at
        relevant = queries.answers([split])
        seen = queries.answers(SPLITS[: SPLITS.index(split)]).to(relevant.queries)
        lists, _ = recommended(ranking, queries, relevant.queries[0], seen, count, self._config)
        return {**list_scores(lists, relevant.matrix, count)}


def recommended(
    ranking: Ranking | None,
    queries: Queries,
    users: np.ndarray,
    seen: Any,
    count: int,
    config: Config,
) -> tuple[np.ndarray, np.ndarray]:
    """Each user's best items and their scores. Those who are `cold` get the most popular."""
    is_cold = cold(queries, config)[users] | (ranking is None)
    shape = len(users), min(count, queries.candidates)
    items, scores = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    if ranking is not None and len(warm := np.flatnonzero(~is_cold)):
        asked = np.stack([users[warm], np.zeros_like(users[warm])])
        items[warm], scores[warm] = ranking.top(asked, seen[warm], shape[1])
    if len(others := np.flatnonzero(is_cold)):
        popularity = queries.answers(["train"]).matrix.sum(0).astype(np.float32)
        ones = np.ones((len(others), 1), np.float32)
        popular = Candidates.of(popularity[:, None], None)
        items[others], scores[others] = popular.top(ones, seen[others], shape[1])
    return items, scores


def cold(queries: Queries, config: Config) -> np.ndarray:
    """For each anchor, whether the model knows nothing of it: no link, and no feature."""
    is_cold = np.bincount(queries.of(["train"])[0], minlength=queries.anchors) == 0
    graph: Any = queries.links.dataset.graph
    user, others = queries.types[0], {} if config.model == "lightgcn" else graph.edges
    for relation, ends in others.items():
        for node_type, nodes in zip(relation[::2], ends, strict=True):
            if node_type == user and {*relation[::2]} != {*queries.types}:
                is_cold[nodes] = False
    return is_cold & (graph.features(user) is None or config.node_inputs != "auto")
