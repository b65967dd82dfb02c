import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jgraph.kernels.quantiser import dequantise, quantise
from tests.support import normal

BITS = [1, 2, 4, 8]


def round_trip(rows, bits, seed=0):
    @jax.jit
    def both(rows):
        packed = quantise(rows, bits, jnp.uint32(seed))
        return packed, dequantise(packed, bits, rows.shape[1])

    return jax.device_get(both(rows))


@pytest.mark.parametrize("bits", BITS)
def test_rounding_is_unbiased_with_the_stated_variance(bits, kernels):
    row = normal(0, 21)
    step = np.ptp(row) / (2**bits - 1)
    fraction = (row - row.min()) / step % 1
    errors = (round_trip(np.tile(row, (40_000, 1)), bits)[1] - row) / step
    assert np.abs(errors).max() <= 1 + 1e-4
    np.testing.assert_allclose(errors.mean(0), 0, atol=0.01)
    np.testing.assert_allclose(errors.var(0), fraction * (1 - fraction), atol=0.01)
    noisy = errors[:, fraction * (1 - fraction) > 0.05]
    assert np.abs(np.corrcoef(noisy.T) - np.eye(noisy.shape[1])).max() < 0.025


@pytest.mark.parametrize("width", [3, 37, 1031])
@pytest.mark.parametrize("bits", BITS)
def test_native_loops_and_plain_jax_pack_levels_exactly(bits, width, kernels):
    levels = np.random.default_rng(0).integers(2**bits, size=(5, width), dtype=np.uint8)
    levels[:, :2] = 0, 2**bits - 1
    packed, decoded = round_trip(levels * np.float32(0.5) - 3, bits)
    in_bits = np.unpackbits(levels[..., None], axis=2, count=bits, bitorder="little")
    expected = np.packbits(in_bits.reshape(5, -1), axis=1, bitorder="little")
    assert packed.shape == (5, -(-width * bits // 8) + 8)
    np.testing.assert_array_equal(packed[:, :-8], expected)
    np.testing.assert_allclose(packed[:, -8:].copy().view(np.float32), [[-3, 0.5]] * 5, rtol=1e-6)
    np.testing.assert_allclose(decoded, levels * 0.5 - 3, atol=2e-5)


def test_constant_tiny_and_broken_rows(kernels):
    tiny = normal(0, 19) * 1e-8
    rows = np.stack([np.full(19, 7), np.zeros(19), tiny, np.where(tiny == tiny[5], np.nan, 1)])
    decoded = round_trip(rows.astype(np.float32), 8)[1]
    np.testing.assert_array_equal(decoded[:2], rows[:2])
    np.testing.assert_allclose(decoded[2], tiny, atol=np.ptp(tiny) / 255 * 1.001)
    assert np.isnan(decoded[3]).all()


def test_the_noise_changes_with_the_seed_and_with_the_values(kernels):
    rows = normal(0, 50, 64)
    first = round_trip(rows, 1)[0][:, :-8]
    np.testing.assert_array_equal(first, round_trip(rows, 1)[0][:, :-8])
    assert (first != round_trip(rows, 1, seed=1)[0][:, :-8]).mean() > 0.9
    assert (first != round_trip(rows * np.float32(1.1), 1)[0][:, :-8]).mean() > 0.9
