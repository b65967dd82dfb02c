"""`jgraph.dropout` as a layer."""

from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from jgraph.graph import Item, check_graph_first
from jgraph.ops.dropout import check_rate, dropout
from jgraph.sharding.shard import AnyGraph


class Dropout(nnx.Module):
    """Dropout that zeroes the same values on every layout and on any number of devices.

    It is the dropout of Srivastava et al. (2014). In training, each value becomes

        y = 0 with probability rate, and otherwise x / (1 − rate)

    Each call takes a new key. The draw depends only on that key, the node's or edge's original id
    and the column, where `nnx.Dropout` goes by a row's position. After `model.eval()` nothing is
    dropped.

    Call it as `dropout(graph, x)`, where `x` is [nodes, ...], or [edges, ...] with `on="edges"`. It
    returns the same shape.

    Args:
        rate: the share of values that is dropped, at least 0 and below 1.
        rngs: the random streams, of which it forks `dropout`.
    """

    def __init__(self, rate: float, *, rngs: nnx.Rngs) -> None:
        check_rate(rate)
        self.rate = rate
        self.deterministic = False
        self.rngs = rngs["dropout"].fork()

    def __call__(
        self,
        graph: AnyGraph,
        x: Float[Array, "rows ..."],
        *,
        on: Item = "nodes",
        relu: bool = False,
        lazy: bool = False,
    ) -> Float[Array, "rows ..."]:
        """`relu` applies one to `x` first, in the same pass. `lazy` is as in `jgraph.dropout`."""
        check_graph_first(graph)
        if (key := self.next_key()) is None:
            return nnx.relu(x) if relu else x
        return dropout(graph, x, self.rate, key, on=on, relu=relu, lazy=lazy)

    def next_key(self) -> PRNGKeyArray | None:
        """A fresh key, or None while nothing is dropped."""
        return self.rngs() if self.active else None

    @property
    def active(self) -> bool:
        return self.rate > 0 and not self.deterministic

    def set_view(self, deterministic: bool | None = None) -> None:
        """Called by `nnx.view`."""
        if deterministic is not None:
            self.deterministic = deterministic
