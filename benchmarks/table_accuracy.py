"""Train GCN on users' kind of tables, beside the same model in PyG on the same split."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import tyro
from torch.nn import functional
from torch_geometric.nn import GCNConv

from jgraph.data import to_pyg, transforms
from jgraph.tasks import nodes
from jgraph.training.metrics import default_metric, named_metric


def main(
    data: Path, sets: tuple[str, ...] = ("facebook", "chameleon"), epochs: int = 100, seeds: int = 1
) -> None:
    """Print the mean scores of the `nodes` task's defaults, at each run's best validation epoch.

    Args:
        data: a folder with a folder of tables for each set.
        sets: their names.
        epochs: of each run. Every fifth is evaluated.
        seeds: how many seeds, from 0.
    """
    rows = []
    for name, seed in [(name, seed) for name in sets for seed in range(seeds)]:
        with tempfile.TemporaryDirectory() as out:
            given: Any = {"out": out, "epochs": epochs, "eval_every": 5, "seed": seed, "devices": 1}
            config = nodes.Config(data=str(data / name), progress=False, **given)
            result = nodes.run(config)
        rows.append((name, result.metric, "jgraph", result.val_score, result.test_score))
        rows.append((name, result.metric, "pyg", *_with_pyg(config)))
    table = pd.DataFrame(rows, columns=["data", "metric", "library", "validation", "test"])
    print(table.groupby(["data", "metric", "library"], sort=False).mean().round(4).to_string())


def _with_pyg(config: nodes.Config) -> tuple[float, float]:
    torch.manual_seed(config.seed)
    dataset = nodes.load(config)
    data, metric = to_pyg(dataset), named_metric(dataset, default_metric(dataset))
    widths = (dataset.width, config.hidden), (config.hidden, dataset.classes)
    first, second = layers = torch.nn.ModuleList(GCNConv(*own, cached=True) for own in widths)
    optimizer = torch.optim.Adam(layers.parameters(), config.lr, weight_decay=config.weight_decay)
    features, train = data.x.to_sparse_csr(), data.train_mask
    loss: Any = functional.cross_entropy
    mean, deviation, targets = 0, 1, data.y
    if dataset.target == "values":
        mean, deviation = map(torch.tensor, transforms.moments(dataset.labels[train.numpy()]))
        targets, loss = (targets - mean) / deviation, functional.mse_loss

    def outputs(training: bool) -> Any:
        x = features.clone()  # Dropping only the entries that are not zero is the same, and quick.
        functional.dropout(x.values(), config.dropout, training, inplace=True)
        hidden = first(x.to_dense(), data.edge_index).relu()
        return second(functional.dropout(hidden, config.dropout, training), data.edge_index)

    scores = []
    for epoch in range(1, config.epochs + 1):
        optimizer.zero_grad()
        loss(outputs(True)[train], targets[train]).backward()
        optimizer.step()
        if epoch % config.eval_every == 0 or epoch == config.epochs:
            with torch.no_grad():
                found = (mean + deviation * outputs(False)).numpy()
            masks: Any = (dataset.splits[split] for split in ("val", "test"))
            labels: Any = dataset.labels
            scores.append([float(metric.measure(found, labels, mask)) for mask in masks])
    choose = np.argmax if metric.higher_is_better else np.argmin
    validation, test = scores[choose([own[0] for own in scores])]
    return validation, test


if __name__ == "__main__":
    tyro.cli(main)
