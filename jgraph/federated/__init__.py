"""Federated rounds for any Flax NNX model and loss, on simulated clients."""

from jgraph.federated.federation import Federation, Work
from jgraph.federated.rounds import Report, Rounds
from jgraph.federated.shares import share_out

__all__ = ["Federation", "Report", "Rounds", "Work", "share_out"]
