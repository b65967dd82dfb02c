"""The same step in PyTorch Geometric.

GCN and GraphSAGE have a CSR adjacency, and GCN a cached norm. Attention cannot multiply by a sparse
matrix, so it has a list of edges, sorted by receiver. For GAT the self-loops are added to it once.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch_geometric.nn import GATConv, GCNConv, SAGEConv, TransformerConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import add_self_loops, degree, sort_edge_index, spmm, to_torch_csr_tensor

from benchmarks.cases import CASES, DROPOUT, LEARNING_RATE, Case, Prepared, layer_sizes


class _Product(torch.autograd.Function):
    """A·x with a stored Aᵀ. PyTorch's own gradient transposes A in every step."""

    @staticmethod
    def forward(context: Any, x: Any, matrix: Any, transposed: Any) -> Any:
        context.transposed = transposed
        return spmm(matrix, x)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return spmm(context.transposed, gradient), None, None


class Narrow(torch.nn.Module):
    """GCNConv or SAGEConv on a normalised adjacency, aggregating whichever side is narrower."""

    def __init__(self, width: int, out_width: int, is_sage: bool) -> None:
        super().__init__()
        self.neighbours = torch.nn.Linear(width, out_width)
        self.own = torch.nn.Linear(width, out_width, bias=False) if is_sage else None

    def forward(self, x: Any, adjacency: Any) -> Any:
        if (linear := self.neighbours).out_features < linear.in_features:
            y = _Product.apply(functional.linear(x, linear.weight), *adjacency) + linear.bias
        else:
            y = linear(_Product.apply(x, *adjacency))
        return y if self.own is None else y + self.own(x)


def _network(case: Case, index: Any, shape: Any, classes: int, narrow: bool) -> tuple[Any, Any]:
    """The layers, and the adjacency that they take."""
    sizes, is_sage = layer_sizes(case, shape[1], classes), case.model == "graphsage"
    if case.model in ("gat", "attention"):
        is_gat = case.model == "gat"
        edges = sort_edge_index(add_self_loops(index)[0] if is_gat else index, sort_by_row=False)
        attending = partial(GATConv, add_self_loops=False) if is_gat else TransformerConv
        return [attending(width, out // heads, heads) for width, out, heads in sizes], edges
    adjacency = to_torch_csr_tensor(index.flip(0), size=(shape[0], shape[0]))
    layer: Any = SAGEConv if is_sage else partial(GCNConv, cached=True)
    if narrow:
        layer = partial(Narrow, is_sage=is_sage)
        shares = 1 / degree(index[1])[index[1]]
        index, weights = (index, shares) if is_sage else gcn_norm(index, num_nodes=shape[0])
        adjacency = [
            to_torch_csr_tensor(ends, weights, shape[0]) for ends in (index.flip(0), index)
        ]
    return [layer(width, out_width) for width, out_width, _ in sizes], adjacency


def _training(case: Case, data: Path, narrow: bool) -> tuple[Callable[[], float], Any]:
    """A step, and an evaluation that gives the accuracy of each split."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.set_float32_matmul_precision("high")  # TF32, as JAX has it.
    with np.load(data) as arrays:
        x, y, index, *masks = (
            torch.from_numpy(arrays[name]).to(device)
            for name in ("x", "y", "edge_index", "train_mask", "val_mask", "test_mask")
        )
    train = masks[0].nonzero()[:, 0]
    labels = y[train].long()
    modules, adjacency = _network(case, index.long(), x.shape, int(y.max()) + 1, narrow)
    layers = torch.nn.ModuleList(modules).to(device)
    optimizer = torch.optim.Adam(layers.parameters(), LEARNING_RATE, fused=True)

    def logits(training: bool) -> Any:
        h = x
        for layer in layers:
            h = layer(functional.dropout(h, DROPOUT, training), adjacency)
            h = h if layer is layers[-1] else h.relu_()
        return h

    def step() -> float:
        optimizer.zero_grad()
        loss = functional.cross_entropy(logits(True)[train], labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    @torch.no_grad()
    def evaluate() -> list[float]:
        right = logits(False).argmax(1) == y
        return [right[mask].float().mean().item() for mask in masks]

    return step, evaluate


def prepare(case: Case, data: Path, variant: str = "") -> Prepared:
    def device_peak() -> dict[str, float]:
        on_gpu = torch.cuda.is_available()
        return {"device_peak": torch.cuda.max_memory_allocated() / 2**20} if on_gpu else {}

    return _training(case, data, variant == "narrow")[0], device_peak


def script(case: str, data: str, epochs: str) -> None:
    """A user's whole script: train, score each epoch, and print the best one's test accuracy."""
    step, evaluate = _training(CASES[case], Path(data), False)
    scores = [(step(), evaluate())[1] for _ in range(int(epochs))]
    print(max(scores, key=lambda one: one[1])[2])


if __name__ == "__main__":
    script(*sys.argv[1:])
