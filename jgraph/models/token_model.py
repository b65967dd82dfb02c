"""Models that read more of a graph than its features, which is computed once on the host."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from flax import nnx
from jraph import GraphsTuple

from jgraph.data.collate import Graphs
from jgraph.data.transforms.paths import Paths
from jgraph.data.transforms.tokens import as_tokens
from jgraph.errors import InputError
from jgraph.layers.self_attention import Attention
from jgraph.tile import Blocks


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BatchAttention:
    """As a batch's `globals`, this replaces the model's own attention."""

    kind: Attention = field(metadata={"static": True})
    blocks: Blocks | None = None


class TokenModel(nnx.Module):
    """A loader finds one of these in its model, and gives it a graph whose nodes are `Tokens`."""

    attention: Attention = "sparse"

    def prepare(self, graph: GraphsTuple, *, longest: int | None = None) -> GraphsTuple:
        """Add what this model reads beside the features. Call it before padding and `shard`.

        `longest` is at least the nodes of the largest graph. Give all batches the same, so that
        they share one compilation.
        """
        graph = as_tokens(graph)
        if longest is not None:
            if longest < (largest := max(graph.n_node.max(), 1)):
                raise InputError(f"longest is {longest}, but a graph has {largest} nodes")
            tokens = graph.nodes
            graph = graph._replace(nodes=replace(tokens, longest=longest))
        graph = self._prepare(graph)
        if self.path_hops is None or self.attention != "full":
            return graph
        return Paths(Graphs(graph), self.path_hops).added_to(graph, np.arange(len(graph.n_node)))

    def tokenize(self, graph: GraphsTuple) -> GraphsTuple:
        # Without the paths, which a loader of many graphs finds batch by batch.
        return self._prepare(as_tokens(graph))

    @property
    def path_hops(self) -> int | None:
        # How many edges of each shortest path dense attention reads; None if it reads no paths.
        return None

    def _prepare(self, graph: GraphsTuple) -> GraphsTuple:
        raise NotImplementedError


def token_model_in(model: nnx.Module) -> TokenModel | None:
    """The one that `model` is or holds."""
    found = (module for _, module in nnx.iter_modules(model) if isinstance(module, TokenModel))
    return next(found, None)


def prepared(values: Any) -> Any:
    if values is None:
        raise InputError("this model needs model.prepare(graph), before jgraph.shard")
    return values
