"""Link prediction, recommendations and knowledge graphs: scores, and beside their peers."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import tyro

from jgraph.tasks import links

_OF_NCN = {"split": (0.7, 0.1, 0.2), "hits_at": 100, "seeds": 5}
SETS: dict[str, tuple[str, dict[str, Any]]] = {
    "cora": ("planetoid/ind.cora.x", _OF_NCN),
    "citeseer": ("planetoid/ind.citeseer.x", _OF_NCN),
    "pubmed": ("planetoid/ind.pubmed.x", _OF_NCN),
    "facebook": ("facebook", {}),
    "movielens": ("movielens/ml-latest-small/ratings.csv", {"bipartite": True, "seeds": 3}),
    "umls": ("kg/umls", {}),
    "wn18rr": ("wn18rr", {}),
    "fb15k-237": ("fb15k-237", {}),
}
"""Each one's place in the folder of data, and its protocol."""


def main(
    part: Literal["scores", "implicit", "pykeen"],
    /,
    data: Path,
    sets: tuple[str, ...] = tuple(SETS),
    model: str | None = None,
) -> None:
    """Print one part's figures. `implicit` and `pykeen` need the packages of those names.

    Args:
        part: which measurement to make.
        data: a folder with the sets.
        sets: those that are scored. For pykeen, those with triples are timed.
        model: in place of the one that `links` chooses.
    """
    if part == "implicit":
        from benchmarks.links_with_implicit import compare

        for seed in range(SETS["movielens"][1]["seeds"]):
            compare(config_for(data, "movielens", seed=seed))
    elif part == "pykeen":
        from benchmarks.links_with_pykeen import compare_epochs, compare_ranks

        compare_ranks(config_for(data, "umls"))
        for config in (config_for(data, name) for name in sets):
            if config.kind == "triples":
                compare_epochs(replace(config, negatives=999, batch_size=1024))
    else:
        for name in sets:
            scores(data, name, {} if model is None else {"model": model})


def config_for(data: Path, name: str, **more: Any) -> links.Config:
    path, protocol = SETS[name]
    given = {"data": str(data / path), "devices": 1, "progress": False} | protocol | more
    return links.checked(links.preset("default", **given))


def scores(data: Path, name: str, settings: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        result = links.run(config := config_for(data, name, out=Path(out), **settings))
    print(
        f"{name}, {config.model}: validation {result.val_score:.4f}, test {result.test_score:.4f} "
        f"± {result.test_deviation or 0:.4f}; {(time.perf_counter() - start) / config.seeds:.0f} s "
        f"a seed, best epoch {result.best_epoch} of {result.epochs}"
    )
    table = pd.DataFrame({config.model: result.test, **result.heuristics})
    print(table.T.round(4).to_string(), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
