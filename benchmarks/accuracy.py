"""Train the presets of `nodes` several times, and set them beside the published scores."""

import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import tyro
from tqdm.auto import tqdm

from jgraph.tasks import nodes

PUBLISHED = {
    ("gcn", "cora"): 81.5,
    ("gcn", "citeseer"): 70.3,
    ("gcn", "pubmed"): 79.0,
    ("gat", "cora"): 83.0,
    ("appnp", "cora"): 83.7,
    ("dagnn", "cora"): 84.4,
    ("gcn", "minesweeper"): 97.9,
    ("gcn", "squirrel"): 45.0,
}
_HETEROPHILOUS = {"minesweeper": "minesweeper", "squirrel": "squirrel-filtered-directed"}


def main(
    planetoid: Path | None = None,
    heterophilous: Path | None = None,
    seeds: int = 10,
    models: tuple[str, ...] = (),
    presets: tuple[str, ...] = (),
) -> None:
    """Print mean scores in percent. Each run is tested at its best validation epoch.

    Args:
        planetoid: a folder with the ind.* files. Without it they are downloaded.
        heterophilous: the same for the .npz files of minesweeper and squirrel.
        seeds: how many seeds, from 0. On those two sets, each also takes the split of its number.
        models: which models to train; by default all that have a published score.
        presets: which sets to train on; by default all.
    """
    chosen = [
        (model, name)
        for model, name in PUBLISHED
        if model in (models or [model]) and name in (presets or [name])
    ]
    rows = []
    for (model, name), seed in tqdm([(pair, seed) for pair in chosen for seed in range(seeds)]):
        data, split_index = str(planetoid / f"ind.{name}.x") if planetoid else name, 0
        if name in _HETEROPHILOUS:
            data, split_index = _HETEROPHILOUS[name], seed
            data = str(heterophilous / f"{data.replace('-', '_')}.npz") if heterophilous else data
        with tempfile.TemporaryDirectory() as out:
            given: dict[str, Any] = {"data": data, "split_index": split_index, "seed": seed}
            result = nodes.run(nodes.preset(name, model=model, **given, out=out, progress=False))
        rows.append((model, name, PUBLISHED[model, name], result.val_score, result.test_score))
    table = pd.DataFrame(rows, columns=["model", "data", "published", "validation", "test"])
    by_preset = table.groupby(["model", "data", "published"], sort=False)
    print((100 * by_preset.agg(["mean", "std"])).round(1).to_string())


if __name__ == "__main__":
    tyro.cli(main)
