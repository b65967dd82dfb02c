"""Layouts: the ways in which a graph is spread over devices."""

from jgraph.sharding.grid import Grid
from jgraph.sharding.halo import Halo
from jgraph.sharding.layout import Layout
from jgraph.sharding.single import Single
from jgraph.sharding.traffic import bytes_sent

__all__ = ["Grid", "Halo", "Layout", "Single", "bytes_sent"]
