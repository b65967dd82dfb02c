"""Drawing two operations for an image, as AutoAugment or RandAugment does."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jgraph.images import operations
from jgraph.images.operations import NAMES, Image

Policy = Float[np.ndarray, "pairs 2 4"]
"""Pairs of (operation, chance, amount, whether the amount takes a random sign)."""

_RANGES = {"rotate": 30, "shear_x": 0.3, "shear_y": 0.3, "shift_x": 0.45, "shift_y": 0.45}
_RANGES |= dict.fromkeys(["colour", "contrast", "brightness", "sharpness"], 0.9)

# The CIFAR-10 policy of Cubuk et al. (2019): operation, chance and magnitude from 0 to 9, twice.
_CIFAR10 = """
invert .1 0 contrast .2 6, rotate .7 2 shift_x .3 9, sharpness .8 1 sharpness .9 3,
shear_y .5 8 shift_y .7 9, autocontrast .5 0 equalise .9 0, shear_y .2 7 posterise .3 7,
colour .4 3 brightness .6 7, sharpness .3 9 brightness .7 9, equalise .6 0 equalise .5 0,
contrast .6 7 sharpness .6 5, colour .7 7 shift_x .5 8, equalise .3 0 autocontrast .4 0,
shift_y .4 3 sharpness .2 6, brightness .9 6 colour .2 8, solarise .5 2 invert 0 0,
equalise .2 0 autocontrast .6 0, equalise .2 0 equalise .6 0, colour .9 9 equalise .6 0,
autocontrast .8 0 solarise .2 8, brightness .1 3 colour .7 0, solarise .4 5 autocontrast .9 0,
shift_y .9 9 shift_y .7 9, autocontrast .9 0 solarise .8 3, equalise .8 0 invert .1 0,
shift_y .7 9 autocontrast .9 0
"""


def auto_augment() -> Policy:
    def entry(name: str, chance: str, magnitude: str) -> list[float]:
        share = int(magnitude) / 9
        amounts = {"posterise": 8 - round(4 * share), "solarise": 256 * (1 - share)}
        return _entry(name, float(chance), share, amounts)

    words = np.array(_CIFAR10.replace(",", "").split()).reshape(-1, 3)
    return np.array([entry(*three) for three in words], np.float32).reshape(-1, 2, 4)


def rand_augment(magnitude: float) -> Policy:
    amounts = {
        "posterise": math.floor(0.4 * magnitude),
        "solarise": 25.6 * magnitude,
        "lighten": 11 * magnitude,
    }
    entries = [_entry(name, 0.5, magnitude / 10, amounts) for name in NAMES[1:]]
    return np.array([(first, second) for first in entries for second in entries], np.float32)


def _entry(name: str, chance: float, share: float, amounts: dict[str, float]) -> list[float]:
    amount = amounts.get(name, share * _RANGES.get(name, 0))
    return [NAMES.index(name), chance, amount, name in _RANGES]


def augment(policy: Policy, key: PRNGKeyArray, image: Image) -> Image:
    draws = jax.random.uniform(key, (5,))
    chosen = jnp.asarray(policy)[(draws[0] * len(policy)).astype(jnp.int32)]
    operation, chance, amount, is_signed = chosen.T
    operation = jnp.where(draws[1:3] < chance, operation, 0).astype(jnp.int32)
    amount = jnp.where((is_signed > 0) & (draws[3:] < 0.5), -amount, amount)

    def step(image: Image, choice: tuple[Array, Array]) -> tuple[Image, None]:
        return operations.apply(image, *choice), None

    return jax.lax.scan(step, image, (operation, amount))[0]
