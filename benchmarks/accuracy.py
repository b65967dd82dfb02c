"""Train the Planetoid presets over several seeds, and set them beside the published scores."""

import tempfile
from pathlib import Path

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
}


def main(planetoid: Path | None = None, seeds: int = 10, models: tuple[str, ...] = ()) -> None:
    """Print mean accuracies in percent. Each run is tested at its best validation epoch.

    Args:
        planetoid: a folder with the ind.* files. Without it they are downloaded.
        seeds: how many seeds, from 0.
        models: which models to train; by default all that have a published score.
    """
    chosen = [(model, name) for model, name in PUBLISHED if not models or model in models]
    rows = []
    for (model, name), seed in tqdm([(pair, seed) for pair in chosen for seed in range(seeds)]):
        data = str(planetoid / f"ind.{name}.x") if planetoid else name
        with tempfile.TemporaryDirectory() as out:
            config = nodes.preset(name, model=model, data=data, seed=seed, out=out, progress=False)
            result = nodes.run(config)
        rows.append((model, name, PUBLISHED[model, name], result.val_score, result.test_score))
    table = pd.DataFrame(rows, columns=["model", "data", "published", "validation", "test"])
    by_preset = table.groupby(["model", "data", "published"], sort=False)
    print((100 * by_preset.agg(["mean", "std"])).round(1).to_string())


if __name__ == "__main__":
    tyro.cli(main)
