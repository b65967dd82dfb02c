"""Compare the CUDA kernels' row logic, compiled for the host, with the portable kernels.

test_cuda.py runs this under AddressSanitizer. Each kernel is called outside `jit`, so that every
array is an allocation of its own, with guarded ends.
"""

import ctypes
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jgraph
from jgraph.kernels import attention, library, native, portable, quantiser
from jgraph.kernels.operands import Factors, Gate
from tests.support import assert_close, make_graph, normal

NODES = 21


def hub_tile():
    """Node 3 receives, and node 17 sends, enough edges to be split. The last node has none."""
    senders, receivers = np.random.default_rng(0).integers(NODES - 1, size=(2, 700))
    receivers[:300], senders[300:600] = 3, 17
    return jgraph.shard(make_graph((senders, receivers), NODES)).tiling.tile


def reference(function, *arrays, **options):
    return jax.jit(partial(function, **options))(*arrays)


def check_products(tile, heads, width):
    every = Factors(normal(0, 701, heads), *normal(1, 2, NODES, heads * width))
    gate = None
    if heads == 1:
        peaks = native.peaks(tile, every.edges, every.senders)
        expected = reference(portable.peaks, tile, every.edges, every.senders, edge_chunk=999)
        np.testing.assert_array_equal(peaks, expected)
        gate = Gate(every.edges, every.senders, peaks) if width == 7 else None
    if width == 6:
        every = every._replace(senders=every.senders.astype(jnp.bfloat16))
    for onto in Factors._fields:
        operands, how = (tile, every._replace(**{onto: None}), gate), {"onto": onto, "heads": heads}
        expected = reference(portable.product, *operands, edge_chunk=999, **how)
        assert_close(native.product(*operands, **how), expected, 1e-4)


def check_attention(tile, scoring, heads, key_width, value_width, extras):
    bias = np.where(normal(4, 701, heads) < -1, -np.inf, normal(5, 701, heads))
    values = normal(3, NODES, heads, value_width)
    inputs = attention.Inputs(
        *normal(2, 2, NODES, heads, key_width), values, bias if extras else None
    )
    kept = (2 * np.float32(normal(6, rows, heads) > 0) if extras else None for rows in (701, NODES))
    operands = tile, inputs, attention.Keep(*kept)
    partials = attention._native(scoring, *jax.tree.map(jnp.asarray, operands))
    assert_close(partials, reference(partial(attention._composed, scoring), *operands), 1e-4)
    operands = jax.tree.map(jnp.asarray, (*operands, partials, (values, values[..., 0])))
    expected = reference(partial(attention._composed_backward, scoring), *operands)
    assert_close(attention._native_backward(scoring, *operands), expected, 2e-4)


def check_quantiser(bits, width):
    rows, seed = jnp.asarray(normal(7, 9, width)), jnp.uint32(5)
    packed = quantiser._native_quantise(bits, rows, seed)
    np.testing.assert_array_equal(packed, reference(partial(quantiser._quantise, bits), rows, seed))
    expected = reference(partial(quantiser._dequantise, bits, width), packed)
    assert_close(quantiser._native_dequantise(bits, width, packed), expected)


def main(path):
    jax.devices()
    library.register(ctypes.CDLL(path), ("product", "attention", "quantise", "dequantise"), "cpu")
    tile = hub_tile()
    with jgraph.kernels.use("portable"):
        check_products(tile, 1, 133)
        check_products(tile.without_loops(), 1, 7)
        check_products(tile, 19, 6)
        check_attention(tile, attention.Scoring(False, 0.1), 2, 130, 5, False)
        check_attention(tile.without_loops(), attention.Scoring(False, 0.4, 1), 9, 8, 16, True)
        check_attention(tile.without_loops(), attention.Scoring(True, 0.2), 3, 1, 7, True)
        for bits, width in (1, 300), (4, 5), (8, 131):
            check_quantiser(bits, width)
    print("all agree")


if __name__ == "__main__":
    main(sys.argv[1])
