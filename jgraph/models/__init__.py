"""Whole models. `model(graph)` gives a row of outputs for each of the graph's node rows."""

from jgraph.models.appnp import APPNP
from jgraph.models.dagnn import DAGNN
from jgraph.models.gat import GAT
from jgraph.models.gcn import GCN
from jgraph.models.gin import GIN
from jgraph.models.graphsage import GraphSAGE
from jgraph.models.jknet import JKNet

__all__ = ["APPNP", "DAGNN", "GAT", "GCN", "GIN", "GraphSAGE", "JKNet"]
