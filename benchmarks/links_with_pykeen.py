"""ComplEx beside PyKEEN's: the ranks of the same scores, and the time of an epoch."""

import time
from typing import Any

import numpy as np
import torch
from pykeen.evaluation import RankBasedEvaluator
from pykeen.models import ComplEx
from pykeen.training import LCWATrainingLoop
from pykeen.triples import CoreTriplesFactory

from jgraph.data.transforms.queries import Queries
from jgraph.inference.ranking import Ranking
from jgraph.tasks import links
from jgraph.training.ranking import rank_scores


def compare_ranks(config: links.Config) -> None:
    """PyKEEN filters and ranks by itself. Whole numbers make exact scores, and many ties."""
    queries = Queries.split(source := links.read(config), config.split, config.seed)
    trainer = links.make_job(source, config).trainer()
    graph: Any = trainer.loader._typed_graph()
    for epoch in range(1, 4):
        trainer.train(epoch)
    params: Any = {
        name: np.round(3 * rows) for name, rows in trainer.train_state.state.params.items()
    }
    model = trainer.train_state.model(params, trainer.train_state.state.buffers)
    asked, ranking = queries.of(["test"]), Ranking(model, graph, queries.types)
    ours = ranking.ranks(asked[:2], asked[2], queries.answers(None).to(asked[:2]))

    peer = _model(config, _factory(queries))
    tables = {
        "entities.table": peer.entity_representations,
        "relations": peer.relation_representations,
    }
    for name, table in tables.items():
        rows = np.stack(np.split(np.asarray(params[name]), 2, 1), -1)
        if name == "relations":  # PyKEEN puts each reciprocal after its relation.
            rows = np.stack(np.split(rows, 2), 1)
        table[0]._embeddings.weight.data = torch.tensor(rows).reshape(-1, config.hidden)
    evaluator = RankBasedEvaluator(clear_on_finalize=False)
    known = [_triples(queries, "train"), _triples(queries, "val")]
    evaluator.evaluate(
        peer, _triples(queries, "test"), 256, additional_filter_triples=known, use_tqdm=False
    )
    sides = (evaluator.ranks[side, "realistic"] for side in ("tail", "head"))
    theirs = np.concatenate([part for side in sides for part in side])
    print(
        f"ranks: {np.sum(ours == theirs):,} of {len(ours):,} are equal, and "
        f"{np.sum(ours % 1 > 0):,} end in a half; {rank_scores(ours)}, {rank_scores(theirs)}",
        flush=True,
    )


def compare_epochs(config: links.Config) -> None:
    """Both take the cross-entropy over all entities, for batches of distinct queries."""
    queries = Queries.split(source := links.read(config), config.split, config.seed)
    trainer = links.make_job(source, config).trainer()
    trainer.step.compiled(next(trainer.batches(1)))
    start = time.perf_counter()
    trainer.train(1)
    print(f"{source.dataset.name}, jgraph: {time.perf_counter() - start:.2f} s", flush=True)
    peer = _model(config, factory := _factory(queries))
    optimizer = torch.optim.Adagrad(peer.parameters(), config.lr)
    loop = LCWATrainingLoop(
        model=peer,
        triples_factory=factory,
        optimizer=optimizer,
        automatic_memory_optimization=False,
    )
    start = time.perf_counter()
    loop.train(
        factory, num_epochs=1, batch_size=config.batch_size, use_tqdm=False, pin_memory=False
    )
    print(f"PyKEEN: {time.perf_counter() - start:.2f} s", flush=True)


def _triples(queries: Queries, split: str) -> Any:
    both_ways = queries.of([split])
    return torch.tensor(both_ways[:, : both_ways.shape[1] // 2].T, dtype=torch.long)


def _factory(queries: Queries) -> Any:
    sizes = queries.candidates, queries.relations
    return CoreTriplesFactory.create(
        _triples(queries, "train"), *sizes, create_inverse_triples=True
    )


def _model(config: links.Config, factory: Any) -> Any:
    """It is spared the penalty."""
    settings = {"loss": "crossentropy", "regularizer": None, "random_seed": 0}
    return ComplEx(triples_factory=factory, embedding_dim=config.hidden // 2, **settings)
