"""The changes that AutoAugment and RandAugment choose among, on one image with values in [0, 1]."""

from collections.abc import Callable
from typing import Any

import dm_pix as pix
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Image = Float[Array, "height width 3"]
_GREY = 128 / 255


def _levels(image: Image) -> Array:
    return jnp.round(image * 255).astype(jnp.int32)


def _blend(plain: Any, image: Image, amount: Array) -> Any:
    return image + amount * (image - plain)


def _sharpness(image: Image, amount: Array) -> Any:
    """Away from a 3 × 3 mean in which the centre counts five times."""
    padded, (height, width, _) = jnp.pad(image, [(1, 1), (1, 1), (0, 0)], "edge"), image.shape
    around = sum(padded[i : i + height, j : j + width] for i in range(3) for j in range(3))
    return _blend((around + 4 * image) / 13, image, amount)


def _autocontrast(image: Image, _: Array) -> Image:
    low, high = image.min((0, 1)), image.max((0, 1))
    return jnp.where(high > low, (image - low) / jnp.where(high > low, high - low, 1), image)


def _equalise(image: Image, _: Array) -> Image:
    def channel(levels: Array) -> Array:
        counts = jnp.bincount(levels.ravel(), length=256)
        step = (levels.size - counts[levels.max()]) // 255
        table = (counts.cumsum() - counts + step // 2) // jnp.maximum(step, 1)
        return jnp.where(step > 0, table[levels], levels)

    return jax.vmap(channel, 2, 2)(_levels(image)) / 255


def _posterise(image: Image, bits: Array) -> Image:
    lost = 8 - bits.astype(jnp.int32)
    return (_levels(image) >> lost << lost) / 255


_OF_PIXELS: dict[str, Callable[[Image, Array], Any]] = {
    "nothing": lambda image, _: image,
    "colour": lambda image, amount: _blend(pix.rgb_to_grayscale(image), image, amount),
    "contrast": lambda image, amount: pix.adjust_contrast(image, 1 + amount),
    "brightness": lambda image, amount: image * (1 + amount),
    "sharpness": _sharpness,
    "autocontrast": _autocontrast,
    "equalise": _equalise,
    "invert": lambda image, _: 1 - image,
    "posterise": _posterise,
    "solarise": lambda image, level: pix.solarize(image, (jnp.ceil(level) - 0.5) / 255),
    "lighten": lambda image, levels: image + (_levels(image) < 128) * levels / 255,
}
_MOVES = "rotate", "shear_x", "shear_y", "shift_x", "shift_y"
NAMES = *_OF_PIXELS, *_MOVES


def apply(image: Image, operation: Array, amount: Array) -> Image:
    """`operation` is a place in `NAMES`. The result is rounded to 256 levels again."""
    move = operation - len(_OF_PIXELS)
    branches = [*_OF_PIXELS.values(), lambda image, amount: _move(image, move, amount)]
    changed = jax.lax.switch(operation, branches, image, amount)
    return _levels(jnp.clip(changed, 0, 1)) / 255


def _move(image: Image, move: Array, amount: Array) -> Any:
    """All five as one map. Under `vmap` every branch runs, and resampling is the dearest."""
    degrees, shear_x, shear_y, shift_x, shift_y = amount * (jnp.arange(len(_MOVES)) == move)
    cos, sin = jnp.cos(jnp.radians(degrees)), jnp.sin(jnp.radians(degrees))
    matrix = jnp.array([[cos, sin + shear_y, 0], [shear_x - sin, cos, 0], [0, 0, 1]])
    size = jnp.array(image.shape)
    centre, shift = (size - 1) / 2, jnp.round(jnp.array([shift_y, shift_x, 0]) * size)
    offset = centre - matrix @ centre + shift
    return pix.affine_transform(image, matrix, offset=offset, order=0, mode="constant", cval=_GREY)
