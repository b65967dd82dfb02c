"""The planner's figures and choice, beside the compiled and timed steps."""

import statistics
from pathlib import Path
from typing import Any

import pandas as pd
import tyro

from jgraph.tasks import nodes, plan

_PAIRS: list[tuple[str, dict[str, Any]]] = [
    ("planetoid/ind.pubmed.x", {"model": "gcn", "hidden": 64}),
    ("planetoid/ind.cora.x", {"model": "gat", "heads": 8}),
    ("blogcatalog", {"model": "graphsage", "hidden": 128}),
    ("heterophilous/squirrel_filtered_directed.npz", {"model": "appnp", "hops": 6}),
    ("synthetic:nodes=50000,features=128", {"model": "gcn", "layers": 3, "hidden": 128}),
    ("synthetic:nodes=20000,edges=1500000", {"model": "gat", "heads": 4}),
]


def main(data: Path, devices: int = 4, steps: int = 9) -> None:
    """Print a row for each layout of six pairs of a graph and a model.

    Args:
        data: the folder of the real graphs.
        devices: how many are planned for, and used.
        steps: how many steps the median is taken over. The layouts take turns.
    """
    for name, model in _PAIRS:
        given: Any = model | {"devices": devices, "progress": False}
        given["data"] = name if name.startswith("synthetic") else str(data / name)
        planned, trainers = plan.run(plan.Config(**given)), []
        source = nodes.load(nodes.Config(**given))
        for row in planned.layouts:
            _, layout, *copies = row["flags"].split()
            config = nodes.Config(
                **given, layout=layout, replication=int(copies[1]) if copies else 1
            )
            trainers.append(nodes.make_job(source, config).trainer())
        rounds = [[trainer.train(epoch) for trainer in trainers] for epoch in range(steps + 1)][1:]
        table = pd.DataFrame(planned.layouts).set_index("flags").drop(columns="fits")
        table["measured"] = [
            statistics.median(row["seconds"] or 0 for row in own)
            for own in zip(*rounds, strict=True)
        ]
        table["bytes agree"] = table.bytes_sent == [row["bytes"] for row in rounds[0]]
        real = [trainer.step.peak_bytes() for trainer in trainers]
        table["memory / XLA's"] = table.memory / real
        loss = table.measured[planned.choice] / table.measured.min()
        print(f"\n{source}, {model}\n{table.to_string(float_format='{:.3f}'.format)}")
        print(f"{planned.choice} takes {loss:.2f} times the fastest", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
