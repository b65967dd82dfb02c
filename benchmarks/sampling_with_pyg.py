"""The same epoch in PyG, with pyg-lib's sampler.

The variants are `edges` and `matrix`, for `trim_to_layer` on a list of edges and on torch-sparse's
matrix, and `blocks`, for a bipartite CSR matrix for each layer, written by hand. This imports
nothing of jgraph, so it runs in an environment of its own.
"""

import json
import sys
import time
from itertools import islice, pairwise
from typing import Any

import numpy as np
import torch
import torch_geometric
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import SAGEConv
from torch_geometric.sampler import NodeSamplerInput
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import trim_to_layer

from benchmarks.cases import BATCH_SIZE, FANOUT, LEARNING_RATE


def trimmed(layers: Any, batch: Any, dropout: float) -> Any:
    x, edges = batch.x, batch.adj_t if "adj_t" in batch else batch.edge_index
    for depth, layer in enumerate(layers):
        sizes = batch.num_sampled_nodes, batch.num_sampled_edges
        x, edges, _ = trim_to_layer(depth, *sizes, x, edges)
        x = layer(functional.dropout(x.relu() if depth else x, dropout), edges)
    return x[: batch.batch_size]


def in_blocks(layers: Any, batch: Any, dropout: float) -> Any:
    """A layer has only the senders and receivers that it needs, and multiplies by a CSR matrix."""
    nodes, edges = np.cumsum(batch.num_sampled_nodes), np.cumsum(batch.num_sampled_edges)
    (senders, receivers), x = batch.edge_index, batch.x
    for hop, layer in zip(reversed(range(len(layers))), layers, strict=True):
        bounds = torch.searchsorted(receivers[: edges[hop]], torch.arange(nodes[hop] + 1))
        shape, ones = (nodes[hop], nodes[hop + 1]), torch.ones(edges[hop])
        matrix = torch.sparse_csr_tensor(bounds, senders[: edges[hop]], ones, shape)
        x = functional.dropout(x, dropout)
        x = layer((x, x[: nodes[hop]]), matrix)
        x = x.relu() if hop else x
    return x


def main(path: str, dropout: float, workers: int, variant: str) -> None:
    if not torch_geometric.typing.WITH_PYG_LIB:
        sys.exit("PyG's compiled sampler, pyg-lib, is missing; see --peer-python")
    torch.manual_seed(0)
    with np.load(path) as file:
        arrays = {
            name: torch.from_numpy(file[name]) for name in ("x", "y", "edge_index", "train_mask")
        }
    data = Data(x=arrays["x"], y=arrays["y"].long(), edge_index=arrays["edge_index"].long())
    data = ToSparseTensor()(data) if variant == "matrix" else data
    forward = in_blocks if variant == "blocks" else trimmed
    how = {"shuffle": True, "num_workers": workers, "persistent_workers": workers > 0}
    loader = NeighborLoader(
        data, list(FANOUT), input_nodes=arrays["train_mask"], batch_size=BATCH_SIZE, **how
    )
    widths = pairwise([data.x.shape[1], 256, 256, int(data.y.max()) + 1])
    layers = torch.nn.ModuleList(SAGEConv(*pair) for pair in widths)
    optimizer = torch.optim.Adam(layers.parameters(), LEARNING_RATE, fused=True)

    def step(batch: Any) -> float:
        optimizer.zero_grad()
        loss = functional.cross_entropy(
            forward(layers, batch, dropout), batch.y[: batch.batch_size]
        )
        loss.backward()
        optimizer.step()
        return loss.item()

    for batch in islice(loader, 3):
        step(batch)
    start = time.perf_counter()
    found: dict[str, Any] = {"first epoch's loss": np.mean([step(batch) for batch in loader])}
    found["epoch"] = time.perf_counter() - start
    start = time.perf_counter()
    found["batches a second"] = sum(1 for _ in loader) / (time.perf_counter() - start)
    trained = arrays["train_mask"].nonzero().view(-1)
    start, edges = time.perf_counter(), []
    for seeds in trained[torch.randperm(len(trained))].split(BATCH_SIZE):
        edges.append(len(loader.node_sampler.sample_from_nodes(NodeSamplerInput(None, seeds)).row))
    found["sampled edges a second"] = sum(edges) / (time.perf_counter() - start)
    versions = f"PyG {torch_geometric.__version__}, PyTorch {torch.__version__}"
    print(versions, variant, json.dumps(found | {"edges a batch": np.median(edges)}))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
