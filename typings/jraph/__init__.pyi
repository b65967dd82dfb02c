# jraph types every field as an optional tree of JAX arrays. jgraph's tuples are NumPy's, on the
# host, and always have their edges.
from typing import Any, NamedTuple

import numpy as np

class GraphsTuple(NamedTuple):
    nodes: Any
    edges: Any
    receivers: np.ndarray
    senders: np.ndarray
    globals: Any
    n_node: np.ndarray
    n_edge: np.ndarray

def __getattr__(name: str) -> Any: ...
