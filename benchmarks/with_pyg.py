"""The same step in PyTorch Geometric.

GCN has a CSR adjacency and a cached norm. GATConv cannot multiply by a sparse matrix, so it has a
list of edges, sorted by receiver, to which the self-loops are added once.
"""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from torch_geometric.nn import GATConv, GCNConv
from torch_geometric.utils import add_self_loops, sort_edge_index, to_torch_csr_tensor

from benchmarks.cases import CLASSES, DROPOUT, FEATURES, LEARNING_RATE, Case


def prepare(case: Case, data: Path) -> Callable[[], float]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with np.load(data) as arrays:
        x, y, mask, index = (
            torch.from_numpy(arrays[name]).to(device)
            for name in ("x", "y", "train_mask", "edge_index")
        )
    train = mask.nonzero()[:, 0]
    labels = y[train].long()
    widths = pairwise([FEATURES, *[case.hidden] * (case.layers - 1), CLASSES])
    if case.model == "gcn":
        adjacency = to_torch_csr_tensor(index.flip(0).long(), size=(len(x), len(x)))
        modules = [GCNConv(*sizes, cached=True) for sizes in widths]
    else:
        adjacency = sort_edge_index(add_self_loops(index.long())[0], sort_by_row=False)
        heads = [case.heads] * (case.layers - 1) + [1]
        modules = [
            GATConv(width, out_width // count, count, add_self_loops=False)
            for (width, out_width), count in zip(widths, heads, strict=True)
        ]
    layers = torch.nn.ModuleList(modules).to(device)
    optimizer = torch.optim.Adam(layers.parameters(), LEARNING_RATE, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        h = x
        for layer in layers:
            h = layer(functional.dropout(h, DROPOUT), adjacency)
            h = h if layer is layers[-1] else h.relu_()
        loss = functional.cross_entropy(h[train], labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
