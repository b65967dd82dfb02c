"""Whole models. `model(graph)` gives a row of outputs for each node row, or for each graph."""

from jgraph.models.appnp import APPNP
from jgraph.models.dagnn import DAGNN
from jgraph.models.gat import GAT
from jgraph.models.gcn import GCN
from jgraph.models.gin import GIN
from jgraph.models.gine import GINE
from jgraph.models.gps import GPS
from jgraph.models.graphormer import Graphormer
from jgraph.models.graphsage import GraphSAGE
from jgraph.models.gt import GT
from jgraph.models.hgt import HGT
from jgraph.models.jknet import JKNet
from jgraph.models.rgcn import RGCN
from jgraph.models.sehgnn import SeHGNN
from jgraph.models.simple_hgn import SimpleHGN

__all__ = [
    "APPNP",
    "DAGNN",
    "GAT",
    "GCN",
    "GIN",
    "GINE",
    "GPS",
    "GT",
    "HGT",
    "RGCN",
    "GraphSAGE",
    "Graphormer",
    "JKNet",
    "SeHGNN",
    "SimpleHGN",
]
