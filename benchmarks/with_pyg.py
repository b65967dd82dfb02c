"""The same step in PyTorch Geometric.

GCN and GraphSAGE have a CSR adjacency, and GCN a cached norm. Attention cannot multiply by a sparse
matrix, so it has a list of edges, sorted by receiver. For GAT the self-loops are added to it once.
Features that are mostly zeros are a CSR tensor, of which only the entries are dropped out.

The variants are `narrow`, for layers written by hand; `dense`, for dense features; and `bfloat16`,
for autocast.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch_geometric.nn import GATConv, GCNConv, SAGEConv, TransformerConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import add_self_loops, degree, sort_edge_index, spmm, to_torch_csr_tensor

from benchmarks.cases import (
    CASES,
    DROPOUT,
    LEARNING_RATE,
    Case,
    Prepared,
    layer_sizes,
    read_features,
)


class _Product(torch.autograd.Function):
    """A·x with a stored Aᵀ. PyTorch's own gradient transposes A in every step."""

    @staticmethod
    def forward(context: Any, x: Any, matrix: Any, transposed: Any) -> Any:
        context.transposed = transposed
        with torch.autocast(x.device.type, enabled=False):  # A CPU has no sparse bfloat16 product.
            return spmm(matrix, x.float())

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return spmm(context.transposed, gradient), None, None


class _SparseFeatures:
    """A CSR tensor with its transpose's structure, which the weights' gradient needs."""

    def __init__(self, matrix: Any, device: str) -> None:
        def tensors(rows: Any) -> list[Any]:
            return [
                torch.from_numpy(one).to(device) for one in (rows.indptr, rows.indices, rows.data)
            ]

        *self.structure, self.values = tensors(matrix)
        places = type(matrix)((np.arange(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)
        *self.transposed, self.order = tensors(places.T.tocsr())
        self.shape = matrix.shape

    def dropped(self, training: bool, with_transpose: bool) -> Any:
        values = functional.dropout(self.values, DROPOUT, training)
        matrix = torch.sparse_csr_tensor(*self.structure, values, self.shape)
        if not with_transpose:
            return matrix
        return matrix, torch.sparse_csr_tensor(
            *self.transposed, values[self.order], self.shape[::-1]
        )


class Narrow(torch.nn.Module):
    """GCNConv or SAGEConv on a normalised adjacency, aggregating whichever side is narrower."""

    def __init__(self, width: int, out_width: int, is_sage: bool) -> None:
        super().__init__()
        self.neighbours = torch.nn.Linear(width, out_width)
        self.own = torch.nn.Linear(width, out_width, bias=False) if is_sage else None

    def forward(self, x: Any, adjacency: Any) -> Any:
        linear = self.neighbours
        if isinstance(x, tuple):
            rows = _Product.apply(linear.weight.T.contiguous(), *x)
            y = _Product.apply(rows, *adjacency) + linear.bias
            return y if self.own is None else y + _Product.apply(self.own.weight.T.contiguous(), *x)
        if linear.out_features < linear.in_features:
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


def _training(case: Case, data: Path, variants: Sequence[str]) -> tuple[Callable[[], float], Any]:
    """A step, and an evaluation that gives the accuracy of each split."""
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.set_float32_matmul_precision("high")  # TF32, as JAX has it.
    with np.load(data) as arrays:
        x = read_features(arrays)
        y, index, *masks = (
            torch.from_numpy(arrays[name]).to(device)
            for name in ("y", "edge_index", "train_mask", "val_mask", "test_mask")
        )
    narrow = "narrow" in variants
    x = x.toarray() if "dense" in variants and not isinstance(x, np.ndarray) else x
    x = torch.from_numpy(x).to(device) if isinstance(x, np.ndarray) else _SparseFeatures(x, device)
    train = masks[0].nonzero()[:, 0]
    labels = y[train].long()
    modules, adjacency = _network(case, index.long(), x.shape, int(y.max()) + 1, narrow)
    layers = torch.nn.ModuleList(modules).to(device)
    optimizer = torch.optim.Adam(layers.parameters(), LEARNING_RATE, fused=True)

    @torch.autocast(device, torch.bfloat16, enabled="bfloat16" in variants)
    def logits(training: bool) -> Any:
        h = x
        for layer in layers:
            is_sparse = isinstance(h, _SparseFeatures)
            h = (
                h.dropped(training, narrow)
                if is_sparse
                else functional.dropout(h, DROPOUT, training)
            )
            h = layer(h, adjacency)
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


def prepare(case: Case, data: Path, *variants: str) -> Prepared:
    def device_peak() -> dict[str, float]:
        on_gpu = torch.cuda.is_available()
        return {"device_peak": torch.cuda.max_memory_allocated() / 2**20} if on_gpu else {}

    return _training(case, data, variants)[0], device_peak


def script(case: str, data: str, epochs: str, *variants: str) -> None:
    """A user's whole script: train, score each epoch, and print the best one's test accuracy."""
    step, evaluate = _training(CASES[case], Path(data), variants)
    scores = [(step(), evaluate())[1] for _ in range(int(epochs))]
    print(max(scores, key=lambda one: one[1])[2])


if __name__ == "__main__":
    script(*sys.argv[1:])
