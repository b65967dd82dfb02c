"""Tables of SMILES, beside LightGBM on Morgan fingerprints and the same model on OGB's files."""

import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tyro

import jgraph
from benchmarks.databases import roc_auc
from jgraph.tasks import graphs

SETS = {
    "esol": ("delaney-processed.csv", "measured log solubility in mols per litre"),
    "bbbp": ("BBBP.csv", "p_np"),
}
"""Each one's file in smiles/, and its column of labels."""


def main(
    data: Path,
    sets: tuple[str, ...] = tuple(SETS),
    methods: tuple[str, ...] = ("lightgbm", "jgraph", "jgraph-on-ogb"),
    seeds: int = 5,
    model: str | None = None,
) -> None:
    """Print the scores on the scaffold split: RMSE for ESOL and ROC-AUC for BBBP.

    Args:
        data: a folder with smiles/ and ogb/.
        sets: those to run.
        methods: those to compare. lightgbm needs the `peers` extra.
        seeds: how many seeds, from 0.
        model: in place of the default one.
    """
    chosen: dict[str, Any] = {} if model is None else {"model": model}
    warnings.filterwarnings("ignore", ".* invalid SMILES")
    for name in sets:
        path, label = data / "smiles" / SETS[name][0], SETS[name][1]
        for method in methods:
            start, published = time.perf_counter(), data / "ogb" / f"ogbg_mol{name}"
            if method == "lightgbm":
                scores = [with_lightgbm(path, label, seed) for seed in range(seeds)]
            elif method == "jgraph":
                given = {"data": path, "label_column": label} | chosen
                scores = [with_jgraph("default", seed=seed, **given) for seed in range(seeds)]
            else:
                given = {"data": published} | chosen
                scores = [with_jgraph("molecules", seed=seed, **given) for seed in range(seeds)]
            (val, test), deviation = np.mean(scores, 0), np.std(scores, 0)[1]
            print(
                f"{name}, {method}: validation {val:.4f}, test {test:.4f} ± {deviation:.4f}; "
                f"{(time.perf_counter() - start) / seeds:.0f} s a seed",
                flush=True,
            )


def with_jgraph(preset: str, **settings: Any) -> Any:
    with tempfile.TemporaryDirectory() as out:
        result = graphs.run(graphs.preset(preset, out=out, devices=1, progress=False, **settings))
    return result.val_score, result.test_score


def with_lightgbm(path: Path, label: str, seed: int) -> Any:
    """Counts of radius 2 in 2,048 places. The size of tree is chosen on the validation rows."""
    import lightgbm
    from rdkit import Chem, rdBase
    from rdkit.Chem import rdFingerprintGenerator

    rdBase.DisableLog("rdApp.warning")
    dataset = jgraph.load(path, smiles_column="smiles", label_column=label)
    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    inputs, labels = {}, {}
    for split, mask in dataset.splits.items():
        molecules = map(Chem.MolFromSmiles, np.array(dataset.ids)[mask])
        inputs[split] = np.array(list(map(morgan.GetCountFingerprintAsNumPy, molecules)), float)
        labels[split] = dataset.labels[mask].ravel()
    is_value = dataset.target == "values"
    objective, metric = ("l2", "rmse") if is_value else ("binary", "auc")
    settings = {"objective": objective, "metric": metric, "learning_rate": 0.05, "seed": seed}
    settings |= {"feature_fraction": 0.5, "bagging_fraction": 0.8, "bagging_freq": 1}
    settings |= {"min_data_in_leaf": 5, "verbose": -1}
    train, val = (lightgbm.Dataset(inputs[split], labels[split]) for split in ("train", "val"))
    stop: Any = [lightgbm.early_stopping(100, verbose=False)]
    models = [
        lightgbm.train(settings | {"num_leaves": leaves}, train, 3000, [val], callbacks=stop)
        for leaves in (4, 12, 31)
    ]

    def score(model: Any, split: str) -> float:
        found, right = model.predict(inputs[split]), labels[split]
        return float(np.sqrt(np.mean((found - right) ** 2))) if is_value else roc_auc(right, found)

    best = (min if is_value else max)(models, key=lambda model: score(model, "val"))
    return score(best, "val"), score(best, "test")


if __name__ == "__main__":
    tyro.cli(main)
