"""Grid's replication between two processes, over a link that is slowed on purpose."""

import pandas as pd
import tyro

from benchmarks.link import Link, run
from jgraph.tasks import nodes

_NODES, _FEATURES, _HIDDEN, _CLASSES = 20_000, 128, 64, 16
_COLUMNS = 2 * (_HIDDEN + _CLASSES)
"""Each layer aggregates on its narrower side, forward and backward."""


def formula_bytes(devices: int, copies: int) -> float:
    """In a product, each device receives nf/c values in its stages and 2(c − 1)nf/P in its sum."""
    return devices * (1 / copies + 2 * (copies - 1) / devices) * _NODES * _COLUMNS * 4


def measure(link: Link, devices: int, replication: list[int], megabits: float, epochs: int) -> str:
    data = f"synthetic:nodes={_NODES},edges=400000,features={_FEATURES},classes={_CLASSES}"
    where = {"layout": "grid", "devices": devices, "progress": False}
    configs = {
        copies: nodes.checked(
            nodes.preset("hetu", data=data, hidden=_HIDDEN, replication=copies, **where)
        )
        for copies in replication
    }
    source = nodes.load(configs[replication[0]])
    trainers = {copies: nodes.make_job(source, one).trainer() for copies, one in configs.items()}
    unslowed = {}
    for copies, trainer in trainers.items():
        link.epoch(trainer, 1)  # It compiles.
        unslowed[copies] = link.epoch(trainer, epochs).seconds

    with link.slowed(1e6 * megabits):
        slowed = {copies: link.epoch(trainer, epochs) for copies, trainer in trainers.items()}
    rows = []
    for copies, (seconds, sent, carried) in slowed.items():
        megabytes = [one / 1e6 for one in (formula_bytes(devices, copies), sent, carried)]
        rows.append((copies, *megabytes, unslowed[copies], seconds))
    columns = ["c", "MB by formula", "MB sent", "MB on the link", "unslowed s", "slowed s"]
    table = pd.DataFrame(rows, columns=columns)
    table["speed-up"] = table["slowed s"][0] / table["slowed s"]
    text = table.to_string(index=False, float_format="{:,.2f}".format)
    return f"{source}\n{devices} devices, slowed to {megabits:g} Mbit/s\n{text}"


def main(
    devices: int = 16,
    replication: tuple[int, ...] = (1, 2, 4),
    megabits: float = 250,
    epochs: int = 2,
) -> None:
    """Time a 2 × 64 GCN on Grid. Needs root on Linux.

    Args:
        devices: P, in both processes together. Gloo joins any two devices through the link.
        replication: the values of c. Speed-ups are over the first.
        megabits: the link's rate, a second.
        epochs: how many the mean is taken over.
    """
    options = {"replication": replication, "megabits": megabits, "epochs": epochs}
    run("benchmarks.replication", devices=devices, **options)


if __name__ == "__main__":
    tyro.cli(main)
