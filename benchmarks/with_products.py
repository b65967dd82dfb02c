"""A step's dense products alone as XLA computes them, with no zero skipped."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.cases import Case, Prepared, layer_sizes, read_features

_MATRICES = {"gcn": 1, "gat": 1, "graphsage": 2, "attention": 4}


def prepare(case: Case, data: Path) -> Prepared:
    with np.load(data) as arrays:
        (nodes, features), classes = read_features(arrays).shape, int(arrays["y"].max()) + 1
    sizes = layer_sizes(case, features, classes)
    rows = {width: jnp.ones((nodes, width)) for size in sizes for width in size[:2]}
    products = [
        jax.jit(lambda x, w, _: x @ w),
        jax.jit(lambda x, _, g: x.T @ g),
        jax.jit(lambda _, w, g: g @ w.T),
    ]
    work: list[Any] = [
        (product, rows[width], jnp.ones((width, out_width)), rows[out_width])
        for depth, (width, out_width, _) in enumerate(sizes)
        for product in products[: 3 if depth else 2]  # The input needs no gradient.
    ]

    def step() -> float:
        for product, *operands in work * _MATRICES[case.model]:
            product(*operands).block_until_ready()
        return float("nan")

    return step, dict
