"""Layouts: the ways in which a graph is spread over devices."""

from jgraph.sharding.comm_volume import bytes_sent
from jgraph.sharding.layout import Layout
from jgraph.sharding.layouts.batch import Batch
from jgraph.sharding.layouts.grid import Grid
from jgraph.sharding.layouts.halo import Halo
from jgraph.sharding.layouts.sequence import Sequence
from jgraph.sharding.layouts.single import Single
from jgraph.sharding.shard import replicate

__all__ = ["Batch", "Grid", "Halo", "Layout", "Sequence", "Single", "bytes_sent", "replicate"]
