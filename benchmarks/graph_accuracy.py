"""Train the presets of the `graphs` task over several seeds, beside the same GIN in PyG."""

import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import tyro
from tqdm.auto import tqdm

from jgraph.tasks import graphs

SETS = {
    "proteins": ("tu/PROTEINS.zip", ("gin", "pyg")),
    "nci1": ("tu/NCI1.zip", ("gin", "pyg")),
    "molbace": ("ogb/ogbg_molbace", ("gin", "pyg")),
    "molesol": ("ogb/ogbg_molesol", ("gin", "gine", "graphormer")),
    "malnet-tiny": ("malnet-tiny", ("gin", "gin-on-profile", "graphormer")),
}
"""For each preset, where its data is, and the models that are compared on it.

Of the two transformers, Graphormer has the better validation score on both sets.
"""


def main(
    data: Path, presets: tuple[str, ...] = tuple(SETS), models: tuple[str, ...] = (), seeds: int = 3
) -> None:
    """Print the scores' means and deviations. Each run is tested at its best validation epoch.

    Args:
        data: a folder with tu/NAME.zip, ogb/ogbg_NAME and malnet-tiny.
        presets: the sets to train on.
        models: only these of each set's models. pyg is GIN in PyG, from the `peers` extra.
            gin-on-profile is GIN with the inputs that Graphormer has.
        seeds: how many seeds, from 0.
    """
    pairs = [(name, m) for name in presets for m in SETS[name][1] if not models or m in models]
    rows = []
    for (name, model), seed in tqdm([(pair, seed) for pair in pairs for seed in range(seeds)]):
        with tempfile.TemporaryDirectory() as out:
            given: dict[str, Any] = {"seed": seed, "out": out, "progress": False, "devices": 1}
            kind = "gin" if model in ("pyg", "gin-on-profile") else model
            given |= {"node_inputs": "profile"} if model == "gin-on-profile" else {}
            config = graphs.preset(name, data=str(data / SETS[name][0]), model=kind, **given)
            if model == "pyg":
                from benchmarks.gin_with_pyg import train

                scores = train(config)
            else:
                result = graphs.run(config)
                scores = result.metric, result.val_score, result.test_score, result.epoch_seconds
        rows.append((name, model, *scores))
    columns = ["data", "model", "metric", "validation", "test", "epoch s"]
    by_model = pd.DataFrame(rows, columns=columns).groupby(columns[:3], sort=False)
    print(by_model.agg(["mean", "std"]).round(3).to_string())


if __name__ == "__main__":
    tyro.cli(main)
