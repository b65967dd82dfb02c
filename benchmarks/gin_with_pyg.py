"""The GIN of `python -m jgraph graphs` in PyTorch Geometric, on the same inputs and split."""

import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINConv
from torch_geometric.utils import scatter

from jgraph.data.collate import Graphs
from jgraph.data.dataset import Dataset, input_width
from jgraph.tasks import graphs
from jgraph.training.losses import default_loss
from jgraph.training.metrics import default_metric, named_metric
from jgraph.training.optimizer import learning_rate


class GIN(nn.Module):
    def __init__(self, width: int | tuple[int, ...], classes: int, config: graphs.Config) -> None:
        super().__init__()
        hidden, categories = config.hidden, width if isinstance(width, tuple) else ()
        self.embeddings = nn.ModuleList(nn.Embedding(count, hidden) for count in categories)
        for embedding in self.embeddings:
            nn.init.normal_(embedding.weight, std=(hidden * len(categories)) ** -0.5)
        widths = [hidden if categories else width, *[hidden] * (config.layers - 1)]

        def normed() -> list[Any]:
            return [nn.BatchNorm1d(hidden), nn.ReLU()]

        def network(width: Any, hidden: Any) -> Any:
            first, second = nn.Linear(width, hidden, False), nn.Linear(hidden, hidden, False)
            return nn.Sequential(first, *normed(), second, *normed(), *normed())

        self.layers = nn.ModuleList(GINConv(network(*sizes)) for sizes in pairwise(widths))
        self.readouts = nn.ModuleList(nn.Linear(width, classes) for width in widths)
        for linear in self.modules():  # Start as Flax does, which is √3 times PyTorch's scale.
            if isinstance(linear, nn.Linear):
                nn.init.normal_(linear.weight, std=linear.in_features**-0.5)
                if linear.bias is not None:
                    nn.init.zeros_(linear.bias)
        self.dropout, self.reduce = nn.Dropout(config.dropout), config.pool

    def forward(self, batch: Any) -> Any:
        h = batch.x
        if self.embeddings:
            h = sum(table(column) for table, column in zip(self.embeddings, h.T, strict=True))
        output = self.dropout(self.readouts[0](h))
        for layer, readout in zip(self.layers, self.readouts[1:], strict=True):
            h = layer(h, batch.edge_index)
            output = output + self.dropout(readout(h))
        return scatter(output, batch.batch, 0, batch.num_graphs, self.reduce)


def as_data(dataset: Dataset) -> list[Any]:
    everything = Graphs(dataset.graph)

    def example(index: int) -> Any:
        graph: Any = everything.take(np.array([index]))
        ends = torch.tensor(np.stack([graph.senders, graph.receivers]), dtype=torch.long)
        return Data(torch.tensor(graph.nodes), ends, y=int(dataset.labels[index]))

    return [example(index) for index in range(len(everything))]


def training(config: graphs.Config) -> tuple[str, Callable[[], float], Callable[[str], Any]]:
    """The metric, an epoch that gives its last loss, and a split's score and negated loss."""
    torch.manual_seed(config.seed)
    dataset = graphs.prepare(graphs.load(config), config)
    metric, every = config.metric or default_metric(dataset), as_data(dataset)
    score_of, loss_of = named_metric(dataset, metric).measure, default_loss(dataset, metric)
    splits = {k: [every[i] for i in np.flatnonzero(mask)] for k, mask in dataset.splits.items()}
    loader = DataLoader(splits["train"], config.batch_size, shuffle=True)
    model = GIN(input_width(dataset.graph.nodes), dataset.classes, config)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=config.weight_decay, fused=True)
    steps = config.epochs * len(loader)
    rate = learning_rate(config.lr, config.schedule, config.warmup, steps, config.end_lr)
    rates = iter(np.broadcast_to(rate(np.arange(steps)), steps).tolist())
    scored = {name: next(iter(DataLoader(splits[name], len(splits[name])))) for name in splits}

    @torch.no_grad()
    def score(split: str) -> tuple[float, float]:
        labels = scored[split].y.numpy()
        arguments = model.eval()(scored[split]).numpy(), labels, labels >= 0
        return float(score_of(*arguments)), -float(loss_of(*arguments))

    def epoch() -> float:
        model.train()
        for batch in loader:
            optimizer.param_groups[0]["lr"] = next(rates)
            optimizer.zero_grad()
            (loss := functional.cross_entropy(model(batch), batch.y)).backward()
            optimizer.step()
        return loss.item()

    return metric, epoch, score


def train(config: graphs.Config) -> tuple[str, float | None, float | None, float | None]:
    """The metric, its best validation score, that epoch's test score, and an epoch's seconds."""
    (metric, epoch, score), results, seconds = training(config), [], []
    for _ in range(config.epochs):
        start = time.perf_counter()
        epoch()
        seconds.append(time.perf_counter() - start)
        results.append((score("val"), score("test")))
    validation, test = max(results, key=lambda pair: pair[0])
    return metric, validation[0], test[0], statistics.median(seconds)
