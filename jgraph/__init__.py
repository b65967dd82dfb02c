"""Sharded graph learning in JAX: write a model once, choose its sharding at run time."""

from jgraph.startup import collector_paused as _collector_paused

with _collector_paused():
    from jgraph import (
        data,
        federated,
        jraph_layers,
        kernels,
        layers,
        loaders,
        models,
        sharding,
        text,
    )
    from jgraph.data import Dataset, HeteroGraph, load
    from jgraph.errors import InputError
    from jgraph.graph import Graph
    from jgraph.layers import BatchNorm
    from jgraph.ops.aggregate import aggregate
    from jgraph.ops.attend import attend, attend_additive
    from jgraph.ops.dense import attend_dense
    from jgraph.ops.dropout import dropout
    from jgraph.ops.edges import gather, scatter
    from jgraph.ops.pool import pool
    from jgraph.prediction import predict
    from jgraph.sharding.hetero import ShardedHeteroGraph
    from jgraph.sharding.lossy.step import lossy
    from jgraph.sharding.shard import shard
    from jgraph.sparse_rows import SparseRows
    from jgraph.training.fit import fit
    from jgraph.training.hooks import Hook
    from jgraph.training.lossy_halos import LossyHalos
    from jgraph.training.run import Run

__all__ = [
    "BatchNorm",
    "Dataset",
    "Graph",
    "HeteroGraph",
    "Hook",
    "InputError",
    "LossyHalos",
    "Run",
    "ShardedHeteroGraph",
    "SparseRows",
    "aggregate",
    "attend",
    "attend_additive",
    "attend_dense",
    "data",
    "dropout",
    "federated",
    "fit",
    "gather",
    "jraph_layers",
    "kernels",
    "layers",
    "load",
    "loaders",
    "lossy",
    "models",
    "pool",
    "predict",
    "scatter",
    "shard",
    "sharding",
    "text",
]
