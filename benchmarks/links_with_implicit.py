"""ALS and BPR of the `implicit` package, tuned and scored on jgraph's split."""

import itertools
from typing import Any

import numpy as np
import scipy.sparse
from implicit.als import AlternatingLeastSquares
from implicit.bpr import BayesianPersonalizedRanking
from threadpoolctl import threadpool_limits

from jgraph.data.dataset import SPLITS
from jgraph.data.transforms.queries import Queries
from jgraph.tasks import links
from jgraph.training.ranking import list_scores

GRIDS: dict[Any, dict[str, tuple[Any, ...]]] = {
    AlternatingLeastSquares: {
        "factors": (32, 128, 256),
        "regularization": (5.0, 10.0, 20.0, 40.0),
        "alpha": (0.5, 1.0, 2.0, 4.0),
    },
    BayesianPersonalizedRanking: {
        "factors": (32, 128),
        "regularization": (0.001, 0.003, 0.01),
        "learning_rate": (0.001, 0.003, 0.01),
        "iterations": (30, 100, 200),
    },
}


def compare(config: links.Config) -> None:
    queries = Queries.split(links.read(config), config.split, config.seed)
    users, _, items = queries.of(["train"])
    shape = queries.anchors, queries.candidates
    trained = scipy.sparse.csr_matrix((np.ones(len(users), np.float32), (users, items)), shape)

    def scores(model: Any, split: str) -> dict[str, float]:
        relevant = queries.answers([split])
        seen = queries.answers(SPLITS[: SPLITS.index(split)]).to(relevant.queries).toarray()
        every = model.user_factors[relevant.queries[0]] @ model.item_factors.T
        lists = np.argsort(np.where(seen, np.inf, -every))[:, : config.hits_at]
        return list_scores(lists, relevant.matrix, config.hits_at)

    for kind, grid in GRIDS.items():
        trials = []
        for values in itertools.product(*grid.values()):
            settings = dict(zip(grid, values, strict=True))
            with threadpool_limits(1, "blas"):
                (model := kind(**settings, random_state=0)).fit(trained, show_progress=False)
            trials.append((scores(model, "val")[f"ndcg@{config.hits_at}"], settings, model))
        validation, settings, model = max(trials, key=lambda trial: trial[0])
        print(f"{kind.__name__}, the best of {len(trials)}: {settings}")
        print(f"  validation {validation:.4f}, test {scores(model, 'test')}", flush=True)
