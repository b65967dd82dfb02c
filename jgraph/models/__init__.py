"""Whole models. `model(graph)` gives a row of outputs for each of the graph's node rows."""

from jgraph.models.gcn import GCN
from jgraph.models.graphsage import GraphSAGE

__all__ = ["GCN", "GraphSAGE"]
