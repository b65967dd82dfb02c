import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jgraph
from jgraph.kernels import masks, projection
from jgraph.kernels.propagation import Scales, propagate
from tests.kernels.test_batches import derivatives
from tests.support import adjacency, assert_close, normal, random_graph

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="the native kernels")


def packed(kept):
    padded = np.pad(kept, ((0, 0), (0, -kept.shape[1] % 16)))
    return np.packbits(padded, 1, "little").view(np.uint16)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize(
    ("rows", "widths", "out_widths", "share"),
    [
        (301, (150,), (5, 64, 1, 67), 0.25),
        (140, (128,), (40,), 1.0),
        (3, (1,), (1,), 0.5),
        (301, (3, 130), (73,), None),
    ],
)
def test_native_loops_project_as_numpy_does(rows, widths, out_widths, share, dtype, monkeypatch):
    monkeypatch.setattr(projection, "has_bfloat16_instructions", lambda: False)

    def split(matrix, widths):
        return tuple(np.split(matrix, np.cumsum(widths)[:-1], 1))

    def stored(matrix):
        return np.asarray(matrix.astype(dtype), np.float64)

    x, by_y = stored(normal(0, rows, sum(widths))), stored(normal(1, rows, sum(out_widths)))
    weights, bias = normal(2, x.shape[1], by_y.shape[1]) / 10, normal(3, by_y.shape[1])
    kept = np.random.default_rng(0).random(x.shape) < (share or 1)
    if share:
        kept[2::7] = kept[10:90] = False
    given = np.where(kept, x, np.nan).astype(dtype)  # What is dropped must not be read.

    @jax.jit
    def both(inputs, by_y):
        outputs = projection.Outputs(out_widths, jnp.dtype(dtype))
        bits = packed(kept) if share else None
        y, backward = jax.vjp(lambda own: projection.project(outputs, bits, own), inputs)
        return y, backward(by_y)[0]

    inputs = projection.Inputs(split(given, widths), weights, bias)
    y, gradients = both(inputs, split(by_y.astype(dtype), out_widths))
    assert {part.dtype for part in (*y, *gradients.parts)} == {jnp.dtype(dtype)}
    rounding = 2e-5 if dtype == jnp.float32 else 2**-8
    assert_close(y, split(x * kept @ weights + bias, out_widths), rounding)
    assert_close(gradients.parts, split(by_y @ weights.T * kept, widths), rounding)
    assert_close(gradients[1:], ((x * kept).T @ by_y, by_y.sum(0)), 1e-4)


def test_a_cpu_with_bfloat16_instructions_is_given_bfloat16_factors(monkeypatch):
    x, by_y = (normal(seed, 50, 9).astype(jnp.bfloat16) for seed in (0, 1))
    inputs = projection.Inputs((x[:, :4], x[:, 4:]), normal(2, 9, 9) / 3, normal(3, 9))

    def run(has_instructions):
        def both(inputs, by_y):
            y, backward = jax.vjp(partial(projection.project, outputs, None), inputs)
            return y, backward((by_y[:, :2], by_y[:, 2:]))

        monkeypatch.setattr(projection, "has_bfloat16_instructions", lambda: has_instructions)
        outputs = projection.Outputs((2, 7), x.dtype)
        lowered = jax.jit(both).lower(inputs, by_y)
        pattern = r"dot_general.*xbf16>, tensor<\w+xbf16>\) -> tensor<\w+xf32>"
        assert len(re.findall(pattern, lowered.as_text())) == 2 * has_instructions
        return jax.tree.map(np.float32, lowered.compile()(inputs, by_y))

    assert_close(run(True), run(False), 2e-2)


def test_a_masked_projection_has_every_derivative():
    kept = normal(2, 9, 20) > 0
    assert np.array_equal(masks.unpacked(packed(kept), 20), kept)

    def ours(x, weights):
        inputs = projection.Inputs((x,), weights, None)
        return projection.project(projection.Outputs((6,), x.dtype), packed(kept), inputs)[0]

    inputs = normal(0, 9, 20), normal(1, 20, 6) / 5
    assert_close(derivatives(ours, *inputs), derivatives(lambda x, w: x * kept @ w, *inputs), 1e-4)


@pytest.mark.parametrize(("width", "loops"), [(3, True), (150, False)])
def test_native_loops_scale_and_sum_in_one_pass(width, loops):
    graph, scales = random_graph(width=width), Scales(normal(1, 23), normal(2, 23))
    tile = jgraph.shard(graph).tiling.tile
    tile = tile if loops else tile.without_loops()
    matrix = scales.receiver[:, None] * adjacency(graph, self_loops=not loops) * scales.sender
    inputs = graph.nodes / 9, normal(3, width)
    found = derivatives(lambda x, by: propagate(tile, scales, x * by), *inputs)
    assert_close(found, derivatives(lambda x, by: matrix @ (x * by), *inputs), 2e-4)


def test_native_loops_round_a_float32_sum_once_to_the_nearest_even_bfloat16():
    graph = jgraph.shard(random_graph(40, 900))
    x = np.random.default_rng(0).integers(-99, 256, (40, 21)).astype(np.float32)
    x[0, :3] = np.nan, np.inf, -np.inf
    found = jgraph.aggregate(graph, x.astype(jnp.bfloat16))
    exact = np.asarray(jgraph.aggregate(graph, x))
    assert found.dtype == jnp.bfloat16 and np.any(np.asarray(found, np.float32) != exact)
    np.testing.assert_array_equal(np.float32(found), np.float32(exact.astype(jnp.bfloat16)))


@pytest.mark.parametrize("additive", [False, True])
def test_native_loops_attend_to_bfloat16_rows_as_to_their_float32_copies(additive):
    graph = jgraph.shard(random_graph())
    rows = [normal(seed, 23, 3, 11).astype(jnp.bfloat16) for seed in range(3)]

    @jax.jit
    def both(*rows):
        def attend(q, k, v):
            if additive:
                return jgraph.attend_additive(graph, v, normal(3, 3, 11), normal(4, 3, 11))
            return jgraph.attend(graph, q, k, v, self_loops=True)

        y, backward = jax.vjp(attend, *rows)
        return y, backward(rows[0])

    assert_close(both(*rows), both(*(one.astype(np.float32) for one in rows)), 2e-2)
