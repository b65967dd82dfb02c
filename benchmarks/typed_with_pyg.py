"""The same step in PyTorch Geometric.

Features that are mostly zeros are a CSR tensor, unless the variant is `dense`. RGCN is `RGCNConv`
on sorted edges. With `by-relation` it is a `HeteroConv` of `SAGEConv` on CSR matrices, which
computes the same without visiting all nodes for each relation, and which leaves out what the loss
never reads.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch.nn import Linear, ModuleDict, ModuleList, functional
from torch_geometric.nn import HeteroConv, HGTConv, RGCNConv, SAGEConv
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks.cases import DROPOUT, LEARNING_RATE, TYPED_SIZES, Prepared
from benchmarks.worker import peak_mib

_TARGET = "author"


def prepare(name: str, data: Path, variant: str = "") -> Prepared:
    torch.manual_seed(0)
    nodes, edges, labels, train = pickle.loads(data.read_bytes())
    before, (depth, hidden, heads) = peak_mib(), TYPED_SIZES
    counts = {key: rows if isinstance(rows, int) else rows.shape[0] for key, rows in nodes.items()}
    x = {key: _tensor(rows, variant == "dense") for key, rows in nodes.items()}
    inputs = ModuleDict(
        {
            key: torch.nn.Embedding(rows, hidden)
            if isinstance(rows, int)
            else Linear(rows.shape[1], hidden)
            for key, rows in nodes.items()
        }
    )
    ends = {
        key: torch.tensor(np.array(own, np.int64)[:, np.argsort(own[1])])
        for key, own in edges.items()
    }
    if name == "hgt":
        layers = [_Hgt(hidden, heads, list(nodes), ends) for _ in range(depth)]
    elif variant == "by-relation":
        layers = [_ByRelation(hidden, counts, ends, depth - 1 - at) for at in range(depth)]
    else:
        layers = [_Rgcn(hidden, counts, ends) for _ in range(depth)]
    output = Linear(hidden, 4)
    optimizer = torch.optim.Adam(
        ModuleList([inputs, *layers, output]).parameters(), LEARNING_RATE, fused=True
    )
    mask, truth = torch.tensor(train), torch.tensor(np.int64(labels[train]))

    def dropped(rows: Any, relu: bool) -> Any:
        return functional.dropout(rows.relu() if relu else rows, DROPOUT)

    def step() -> float:
        optimizer.zero_grad()
        h = {key: inputs[key](x[key]) for key in x}
        for at, layer in enumerate(layers):
            h = layer({key: dropped(h[key], (at == 0) == (name == "hgt")) for key in h})
        loss = functional.cross_entropy(output(dropped(h[_TARGET], name != "hgt"))[mask], truth)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, lambda: {"imports and data": before}


def _tensor(rows: Any, is_dense: bool) -> Any:
    if isinstance(rows, int):
        return torch.arange(rows)
    if not scipy.sparse.issparse(rows):
        return torch.tensor(rows)
    if is_dense:
        return torch.from_numpy(rows.toarray())
    return torch.sparse_csr_tensor(rows.indptr, rows.indices, rows.data, rows.shape)


class _Hgt(torch.nn.Module):
    def __init__(self, width: int, heads: int, types: list[str], ends: dict[Any, Any]) -> None:
        super().__init__()
        self.layer, self.ends = HGTConv(width, width, (types, list(ends)), heads), ends

    def forward(self, h: dict[str, Any]) -> Any:
        return self.layer(h, self.ends)


class _Rgcn(torch.nn.Module):
    def __init__(self, width: int, counts: dict[str, int], ends: dict[Any, Any]) -> None:
        super().__init__()
        first = dict(zip(counts, np.cumsum([0, *counts.values()]), strict=False))
        shifted = [
            own + torch.tensor([[first[key[0]]], [first[key[2]]]]) for key, own in ends.items()
        ]
        self.kinds = torch.cat([torch.full(own.shape[1:], at) for at, own in enumerate(shifted)])
        self.ends, self.counts = torch.cat(shifted, 1), counts
        self.layer = RGCNConv(width, width, len(ends), is_sorted=True)

    def forward(self, h: dict[str, Any]) -> Any:
        y = self.layer(torch.cat(list(h.values())), self.ends, self.kinds)
        return dict(zip(h, y.split(list(self.counts.values())), strict=True))


class _ByRelation(torch.nn.Module):
    def __init__(
        self, width: int, counts: dict[str, int], ends: dict[Any, Any], later: int
    ) -> None:
        super().__init__()
        self.needed = {_TARGET}
        for _ in range(later):
            self.needed |= {key[0] for key in ends if key[2] in self.needed}
        self.matrices = {
            key: to_torch_csr_tensor(own.flip(0), size=(counts[key[2]], counts[key[0]]))
            for key, own in ends.items()
            if key[2] in self.needed
        }
        each = {key: SAGEConv(width, width, root_weight=False, bias=False) for key in self.matrices}
        self.layer, self.root = HeteroConv(each), Linear(width, width)

    def forward(self, h: dict[str, Any]) -> Any:
        return {key: rows + self.root(h[key]) for key, rows in self.layer(h, self.matrices).items()}
