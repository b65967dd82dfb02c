"""Typed graphs: accuracy on HGB, a step beside PyG's, many relations, and a large table."""

import pickle
import tempfile
import time
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd
import tyro
from flax import nnx

import jgraph
from benchmarks.processes import measure_by_turns
from jgraph.config.model import TYPED
from jgraph.data import HeteroDataset
from jgraph.tasks import nodes
from jgraph.training.fit import make_trainer

PUBLISHED = {
    "DBLP": {"rgcn": 92.07, "hgt": 93.49, "simple-hgn": 94.46, "sehgnn": 95.42},
    "ACM": {"rgcn": 91.41, "hgt": 91.00, "simple-hgn": 93.35, "sehgnn": 93.98},
}
"""Micro-F1, from Lv et al. (2021) and Yang et al. (2023)."""
Part = Literal["accuracy", "steps", "relations", "table"]


def main(part: Part, /, data: Path, models: tuple[str, ...] = TYPED, seeds: int = 5) -> None:
    """Print one part's figures.

    Args:
        part: which measurement to make.
        data: a folder with hgb/DBLP.tar.xz, hgb/ACM.tar.xz and fb15k-237.
        models: those whose accuracy is measured, with the defaults of `nodes`.
        seeds: how many seeds each is trained from.
    """
    if part == "accuracy":
        accuracy(data, models, seeds)
    elif part == "steps":
        steps(data)
    elif part == "relations":
        relations(data)
    else:
        table()


def accuracy(data: Path, models: tuple[str, ...], seeds: int) -> None:
    for name, published in PUBLISHED.items():
        for model in models:
            with tempfile.TemporaryDirectory() as out:
                given: dict[str, Any] = {"data": str(data / "hgb" / f"{name}.tar.xz"), "out": out}
                start = time.perf_counter()
                nodes.run(
                    nodes.preset("default", model=model, seeds=seeds, progress=False, **given)
                )
                each = [pd.read_json(one, typ="series") for one in Path(out).glob("*/result.json")]
            val, test = (
                100 * np.array([one[key] for one in each]) for key in ("val_score", "test_score")
            )
            print(
                f"{name} {model}: validation {val.mean():.2f}, test {test.mean():.2f} ± "
                f"{test.std(ddof=1):.2f}, published {published[model]}; "
                f"{(time.perf_counter() - start) / seeds:.0f} s a seed",
                flush=True,
            )


def steps(data: Path) -> None:
    dblp = jgraph.load(data / "hgb" / "DBLP.tar.xz")
    assert isinstance(dblp, HeteroDataset)
    arrays = dict(dblp.graph.nodes), dict(dblp.graph.edges), dblp.labels, dblp.splits["train"]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "dblp.pickle").write_bytes(pickle.dumps(arrays))
        for model in "rgcn", "hgt":
            workers = {
                "jgraph": ["typed_with_jgraph", model, path],
                "pyg": ["typed_with_pyg", model, path],
            }
            workers["pyg-dense"] = [*workers["pyg"], "dense"]
            if model == "rgcn":
                workers["pyg-by-relation"] = [*workers["pyg"], "by-relation"]
            found = pd.DataFrame(measure_by_turns(workers, 10, "tuned")).T
            found["ratio"] = found.seconds / found.seconds["jgraph"]
            print(f"{model}: seconds, and MiB\n{found.to_string(float_format='{:.4g}'.format)}")


def relations(data: Path) -> None:
    """The labels are random: only the time matters."""
    graph = jgraph.load(data / "fb15k-237")
    assert graph.pairs is not None
    trained, count = graph.splits["train"], int(graph.graph.n_node[0])
    edges = {
        ("entity", str(number), "entity"): graph.pairs[trained & (graph.labels == number)].T
        for number in range(graph.classes)
    }
    typed = jgraph.HeteroGraph({"entity": count}, edges)
    reverses = {(one[2], f"rev_{one[1]}", one[0]): ends[::-1] for one, ends in typed.edges.items()}
    dataset = _with_random_labels(jgraph.HeteroGraph(typed.nodes, edges | reverses), "entity")
    start = time.perf_counter()
    model = jgraph.models.RGCN(dataset.metadata, 64, 4, dropout=0.5, rngs=nnx.Rngs(0))
    trainer = make_trainer(model, jgraph.loaders.FullBatchLoader(dataset))
    trainer.step.compiled(next(trainer.batches(1)))
    print(f"{dataset!r}\nlaid out and compiled in {time.perf_counter() - start:.1f} s")
    print(
        f"a step takes {np.median([trainer.train(i)['seconds'] or 0 for i in range(1, 6)]):.3f} s"
    )


def table(count: int = 1_000_000) -> None:
    """A synthetic graph, in which each featureless item is linked to one of 10,000 users."""
    jax.config.update("jax_num_cpu_devices", 8)
    owners = np.random.default_rng(0).integers(10_000, size=count)
    edges = {("item", "of", "user"): (np.arange(count), owners)}
    dataset = _with_random_labels(
        jgraph.HeteroGraph({"item": count, "user": 10_000}, edges), "user"
    )

    class Holding(jgraph.Hook):
        def on_start(self, state: Any) -> None:
            self.state = state

        def on_epoch(self, row: dict[str, Any]) -> None:
            tables = [one for one in jax.tree.leaves(self.state.state) if one.size >= count]
            held = max(np.sum([[s.data.nbytes for s in x.addressable_shards] for x in tables], 0))
            whole = len(tables) * count * tables[0].shape[1] * 4
            print(
                f"  epoch {row['epoch']}: loss {row['loss']:.5f}; a device holds {held / whole:.1%}"
            )

    with tempfile.TemporaryDirectory() as folder:
        for devices, epochs, out in (8, 2, folder), (2, 4, folder), (1, 4, None):
            print(f"{devices} device(s)" + (", resumed" if devices == 2 else ""))
            jgraph.fit(
                lambda rngs: jgraph.models.RGCN(dataset.metadata, 32, 4, layers=1, rngs=rngs),
                dataset,
                layout=jgraph.sharding.Halo(jax.sharding.Mesh(jax.devices()[:devices], ("nodes",))),
                epochs=epochs,
                hooks=[Holding()],
                out=out,
                progress=False,
            )


def _with_random_labels(graph: jgraph.HeteroGraph, node_type: str) -> HeteroDataset:
    rows = np.arange(graph.num_nodes(node_type))
    labels = np.random.default_rng(0).integers(4, size=len(rows))
    splits = {"train": rows % 2 == 0, "val": rows % 2 == 1, "test": rows < 0}
    return HeteroDataset("random labels", graph, labels, splits, node_type=node_type)


if __name__ == "__main__":
    tyro.cli(main)
