"""FedAvg as a sequential PyTorch loop, with the model, clients and batches of a jgraph run."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch_geometric.data import Batch

from benchmarks.gin_with_pyg import GIN, as_data
from jgraph.data.dataset import input_width
from jgraph.tasks.federated.config import make_rate
from jgraph.tasks.federated.examples import Examples


def _normed(before: int, after: int, size: int, stride: int = 1) -> Any:
    convolution = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


class Block(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            _normed(before, after, 3, stride), nn.ReLU(inplace=True), _normed(after, after, 3)
        )
        pooling = [nn.AvgPool2d(2)] * (stride > 1)
        self.shortcut = nn.Sequential(*pooling, *[_normed(before, after, 1)] * (before != after))

    def forward(self, x: Any) -> Any:
        return functional.relu(self.path(x) + self.shortcut(x), inplace=True)


def wide_resnet(depth: int, width: int, classes: int) -> Any:
    layers, before = [_normed(3, 16, 3), nn.ReLU(inplace=True)], 16
    for factor, stride in (1, 1), (2, 2), (4, 2):
        for block in range((depth - 4) // 6):
            layers.append(Block(before, before := width * factor, 1 if block else stride))
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(before, classes)
    return nn.Sequential(*layers, *head).to(memory_format=torch.channels_last)


class Sequential:
    """One module serves all clients. Each slot has its own optimiser, for its momentum."""

    def __init__(self, examples: Examples) -> None:
        torch.manual_seed(0)
        config: Any = examples.config
        dataset, self.federation, self.rate = (
            examples.dataset,
            examples.federation,
            make_rate(config),
        )
        self.labels = torch.tensor(dataset.labels, dtype=torch.long)
        if dataset.level == "images":
            mean, deviation = dataset.moments()
            pixels = torch.tensor((dataset.pixels / np.float32(255) - mean) / deviation)
            self.model = wide_resnet(config.layers, config.hidden, dataset.classes)
            self.take = lambda rows: pixels[rows].permute(0, 3, 1, 2)
        else:
            graphs = as_data(dataset)
            self.model = GIN(input_width(dataset.graph.nodes), dataset.classes, config)
            self.take = lambda rows: Batch.from_data_list([graphs[row] for row in rows])
        how = {"momentum": config.momentum, "weight_decay": config.weight_decay}
        self.optimizers = [
            torch.optim.SGD(self.model.parameters(), nesterov=True, fused=True, **how)
            for _ in range(self.federation.slots)
        ]

    def train(self, epoch: int) -> None:
        work, rate = self.federation.work(epoch - 1), float(self.rate(epoch - 1))
        live = [one for one in self.model.state_dict().values() if one.is_floating_point()]
        start, total = [one.clone() for one in live], [torch.zeros_like(one) for one in live]
        for optimizer, batches, masks in zip(self.optimizers, *work[:2], strict=True):
            torch._foreach_copy_(live, start)
            optimizer.param_groups[0]["lr"] = rate
            for rows in batches[masks.any(1)]:
                optimizer.zero_grad()
                functional.cross_entropy(self.model(self.take(rows)), self.labels[rows]).backward()
                optimizer.step()
            torch._foreach_add_(total, live, alpha=1 / len(self.optimizers))
        torch._foreach_copy_(live, total)
