"""The validation scores by which the defaults of `federated` were chosen."""

import itertools
from pathlib import Path
from typing import Any

import pandas as pd
import tyro

from jgraph.data import Dataset, transforms
from jgraph.tasks import federated
from jgraph.tasks.federated.trainer import FederatedTrainer

SETS = {
    "cora": "planetoid/ind.cora.x",
    "citeseer": "planetoid/ind.citeseer.x",
    "chameleon": "heterophilous/chameleon_filtered_directed.npz",
    "mutag": "tu/MUTAG.zip",
    "proteins": "tu/PROTEINS.zip",
    "nci1": "tu/NCI1.zip",
}
_ADAM = {"optimizer": "adam", "lr": 0.01, "slow_start": 0}
_ADAM_ON_NODES = _ADAM | {"rescale": True, "aggregation": "weighted", "weight_decay": 5e-3}
CANDIDATES: dict[str, dict[str, dict[str, Any]]] = {
    "nodes": {
        "sgd": {},
        "sgd-rescaled": {"rescale": True},
        "adam-1-step": _ADAM_ON_NODES,
        "adam-3-steps": _ADAM_ON_NODES | {"fed_epochs": 3},
    },
    "graphs": {"sgd": {}, "adam-0.01": _ADAM, "adam-0.003": _ADAM | {"lr": 0.003}},
}
SCALINGS = {
    "given": lambda data: data,
    "unit-rows": transforms.with_unit_rows,
    "times-100": lambda data: transforms.with_features(data, 100 * data.graph.nodes),
}


def main(
    data: Path,
    sets: tuple[str, ...] = tuple(SETS),
    candidates: tuple[str, ...] = (),
    scalings: tuple[str, ...] = tuple(SCALINGS),
    rounds: int = 100,
) -> None:
    """Print each run's best validation accuracy with 4 clients, and the worst of the scalings.

    Args:
        data: a folder with planetoid, heterophilous and tu.
        sets: the data sets to train on.
        candidates: the settings to compare; by default all that suit a set.
        scalings: how the features are changed first.
        rounds: those of each run.
    """
    rows = []
    for name in sets:
        source = federated.load(federated.Config(data=str(data / SETS[name])))
        assert isinstance(source, Dataset)
        suited = CANDIDATES[source.level]
        chosen = [one for one in suited if one in (candidates or suited)]
        for candidate, scaling in itertools.product(chosen, scalings):
            config = federated.Config(clients=4, rounds=rounds, devices=1, **suited[candidate])
            rows.append((name, candidate, _best(SCALINGS[scaling](source), config)))
            print(name, candidate, scaling, f"{rows[-1][2]:.1f}", flush=True)
    table = pd.DataFrame(rows, columns=["set", "candidate", "worst"])
    print(table.pivot_table("worst", "candidate", "set", "min").round(1).to_string())


def _best(source: Dataset, config: federated.Config) -> float:
    """A run that diverges keeps the best score that it had."""
    trainer, best = FederatedTrainer(federated.deal(source, config)), 0.0
    for round in range(1, config.rounds + 1):
        if trainer.train(round)["failed"] == config.clients:
            break
        best = max(best, trainer.scores("val")["val_score"] or 0)
    return 100 * best


if __name__ == "__main__":
    tyro.cli(main)
