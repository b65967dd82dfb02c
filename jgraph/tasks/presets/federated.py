"""The presets of `federated`."""

from jgraph.tasks.presets.choosing import Preset

_CIFAR10 = {"model": "wideresnet", "rounds": 300}
_CIFAR100 = {"model": "resnet", "rounds": 650}
_DCT = {"split_factor": 4}
_SMALL = {"clients": 4, "slow_start": 2, "checkpoint_every": 50}
_ADAM = {"lr": 0.01, "slow_start": 0, "slow_start_lr": 0.0}

DEFAULT_BY_LEVEL: dict[str, Preset] = {
    "nodes": {
        "*": {"optimizer": "adam"},
        "adam": _ADAM | {"rescale": True, "aggregation": "weighted", "weight_decay": 5e-3},
    },
    "graphs": {"*": {"optimizer": "adam"}, "adam": _ADAM},
    "images": {"*": {}, "adam": _ADAM | {"lr": 1e-3, "end_lr": 0.0}},
}
"""What `default` stands for on each kind of data, with an entry for each optimiser."""

FEDERATED_PRESETS: dict[str, Preset] = {
    "default": {  # As --help shows it.
        kind: DEFAULT_BY_LEVEL[level]["*"] | DEFAULT_BY_LEVEL[level]["adam"]
        for kind, level in {"one graph": "nodes", "sets of graphs": "graphs"}.items()
    },
    "cifar10-fedavg": {"*": _CIFAR10},
    "cifar10-feddct": {"*": _CIFAR10 | _DCT},
    "cifar100-fedavg": {"*": _CIFAR100},
    "cifar100-feddct": {"*": _CIFAR100 | _DCT},
    "cifar100-scaling": {"*": _CIFAR10 | _DCT | {"rounds": 650, "clients": 96}},
    "cifar10-small": {
        "*": _SMALL
        | {"model": "wideresnet", "layers": 10, "hidden": 32, "batch_size": 16, "rounds": 24}
        | {"slow_start": 1, "weight_decay": 5e-4, "eval_every": 2, "co_warmup": 4}
        | {"crop": False, "augment": "none", "mixup": 0.0, "erase_p": 0.0},
    },
    "cifar10-finetune": {
        "*": _SMALL
        | {"model": "resnet18", "weights": "timm/resnet18.a1_in1k", "crop_size": 64}
        | {"optimizer": "adam", "lr": 5e-3, "slow_start": 0, "weight_decay": 0.0}
        | {"batch_size": 32, "rounds": 8}
        | {"crop": False, "augment": "none", "mixup": 0.0, "erase_p": 0.0},
    },
    "nci1": {"*": _SMALL | {"model": "gin", "rounds": 100, "lr": 0.05}},
    "cora": {
        "*": _SMALL
        | {"model": "gcn", "rounds": 200, "aggregation": "weighted"}
        | {"weight_decay": 5e-3, "dropout": 0.7},
    },
}
