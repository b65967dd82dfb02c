"""The settings that `benchmarks.defaults` compares. "plain" is always a `Config`'s own."""

from typing import Any, NamedTuple

Settings = dict[str, Any]

SETS = {
    "Cora": "planetoid/ind.cora.x",
    "Citeseer": "planetoid/ind.citeseer.x",
    "Chameleon": "heterophilous/chameleon_filtered_directed.npz",
    "Minesweeper": "heterophilous/minesweeper.npz",
    "Facebook": "facebook",
    "Cora's texts": "cora-text",
    "MUTAG": "tu/MUTAG.zip",
    "PROTEINS": "tu/PROTEINS.zip",
    "molbace": "ogb/ogbg_molbace",
}
_FOR_NODES = "Cora", "Citeseer", "Chameleon", "Minesweeper"
_WITH_WORDS = "Cora", "Citeseer", "Chameleon"
_FOR_ENCODERS = "Cora's texts", "Chameleon"
_OF_GRAPHS = "MUTAG", "PROTEINS", "molbace"


class Comparison(NamedTuple):
    task: str
    model: str
    sets: tuple[str, ...]
    candidates: dict[str, Settings]


def _rescaled(task: str, model: str, sets: tuple[str, ...], **others: Settings) -> Comparison:
    """The `others` rescale too."""
    named = {"objective" if task == "pretrain" else "model": model}
    changed: dict[str, Settings] = {"rescaled": {}}
    changed |= {name.replace("_", " "): one for name, one in others.items()}
    rescaled = {name: named | {"rescale": True} | one for name, one in changed.items()}
    return Comparison(task, model, sets, {"plain": named} | rescaled)


_DECAYED = {"weight_decay": 5e-3}
_RESIDUAL = {"residual": True, "layers": 3}
_HARDER_VIEWS = {"momentum": 0.9, "drop_edge_rate": (0.5,), "drop_feature_rate": (0.5,)}
_ADAM = {"optimizer": "adam", "lr": 0.01, "slow_start": 0}
_ADAM_ON_NODES = _ADAM | _DECAYED | {"aggregation": "weighted"}

COMPARISONS = [
    _rescaled(
        "nodes",
        "gcn",
        (*_FOR_NODES, "Facebook"),
        decayed=_DECAYED,
        residual=_RESIDUAL,
    ),
    _rescaled("nodes", "graphsage", _FOR_NODES),
    _rescaled("nodes", "gat", _FOR_NODES),
    _rescaled(
        "nodes",
        "gin",
        _FOR_NODES,
        deeper={"layers": 3},
        wider={"hidden": 256, "dropout": 0.7},
    ),
    _rescaled("nodes", "jknet", _FOR_NODES),
    _rescaled("nodes", "appnp", _FOR_NODES),
    _rescaled("nodes", "dagnn", _FOR_NODES),
    _rescaled("links", "gcn", _WITH_WORDS, slower={"lr": 0.003}),
    Comparison("graphs", "gin", _OF_GRAPHS, {"plain": {}, "faster": {"lr": 0.003}}),
    _rescaled(
        "pretrain",
        "bgrl",
        _FOR_ENCODERS,
        harder_views=_HARDER_VIEWS | {"norm": "batch"},
    ),
    _rescaled(
        "federated",
        "gcn",
        _WITH_WORDS,
        Adam=_ADAM_ON_NODES,
        Adam_and_3_steps=_ADAM_ON_NODES | {"fed_epochs": 3},
    ),
    Comparison(
        "federated",
        "gin",
        ("MUTAG", "PROTEINS"),
        {"plain": {}, "Adam": _ADAM, "slower Adam": _ADAM | {"lr": 0.003}},
    ),
]
