"""Flax NNX layers. Each is called with a graph and that graph's node rows.

In the shapes that they describe, `nodes` and `edges` count the layout's rows, with its padding.
`graph.put` and `graph.put_edges` lay arrays out so, and `graph.get` brings a result back.
"""

from jgraph.layers.batch_norm import BatchNorm
from jgraph.layers.dense import Linear, project
from jgraph.layers.dropout import Dropout
from jgraph.layers.gat import GATLayer
from jgraph.layers.gcn import GCNLayer, gcn_propagate
from jgraph.layers.gin import GINLayer
from jgraph.layers.gine import GINELayer
from jgraph.layers.gps import GPSLayer
from jgraph.layers.hetero_conv import HeteroConv
from jgraph.layers.hgt import HGTLayer
from jgraph.layers.node_embedding import NodeEmbedding
from jgraph.layers.rgcn import RGCNLayer
from jgraph.layers.sage import SAGELayer

__all__ = [
    "BatchNorm",
    "Dropout",
    "GATLayer",
    "GCNLayer",
    "GINELayer",
    "GINLayer",
    "GPSLayer",
    "HGTLayer",
    "HeteroConv",
    "Linear",
    "NodeEmbedding",
    "RGCNLayer",
    "SAGELayer",
    "gcn_propagate",
    "project",
]
