"""Random views of a batch of images, made on the device."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import dm_pix as pix
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray, UInt8

from jgraph.images import policies
from jgraph.images.convolution import Pixels
from jgraph.images.operations import Image


@dataclass(frozen=True, kw_only=True)
class Views:
    """In the order of the fields. Without a key, images are only standardised."""

    crop: bool
    flip: bool
    policy: policies.Policy | None
    moments: tuple[np.ndarray, np.ndarray]
    """Each channel's mean and deviation, on a scale of 0 to 1."""
    erase_chance: float
    erase_areas: tuple[float, float]
    """The least and the most of the image that a square inside it covers."""
    cutout: int
    """The side of a square that is centred anywhere, and clipped at the border."""

    def __call__(
        self, images: UInt8[Array, "images height width 3"], key: PRNGKeyArray | None = None
    ) -> Pixels:
        if key is None:
            return self._standardised(images / 255)
        return jax.vmap(self._view)(images / 255, jax.random.split(key, (len(images), 5)))

    def _standardised(self, pixels: Array) -> Array:
        return (pixels - self.moments[0]) / self.moments[1]

    def _view(self, image: Any, keys: PRNGKeyArray) -> Image:
        shape, side = image.shape, len(image)
        if self.crop:
            padded = pix.pad_to_size(image, *[side + 2 * (side // 8)] * 2)
            image = pix.random_crop(keys[0], padded, shape)
        if self.flip:
            image = pix.random_flip_left_right(keys[1], image)
        if self.policy is not None:
            image = policies.augment(self.policy, keys[2], image)
        image = self._standardised(image)
        if self.erase_chance:
            draws, (least, most) = jax.random.uniform(keys[3], (4,)), self.erase_areas
            size = jnp.round(side * jnp.sqrt(least + draws[0] * (most - least)))
            size = size.clip(math.ceil(side * least**0.5), math.floor(side * most**0.5))
            corner = jnp.floor(draws[1:3] * (side - size + 1))
            image = _without_square(image, corner, size * (draws[3] < self.erase_chance))
        if self.cutout:
            centre = jnp.floor(jax.random.uniform(keys[4], (2,)) * side)
            image = _without_square(image, centre - self.cutout // 2, self.cutout)
        return image


def _without_square(image: Image, corner: Array, size: Any) -> Image:
    offsets = jnp.arange(len(image)) - corner[:, None]
    down, across = (offsets >= 0) & (offsets < size)
    return jnp.where((down[:, None] & across)[..., None], 0, image)


class Mixup(NamedTuple):
    share: Array
    partners: Array

    @classmethod
    def draw(cls, key: PRNGKeyArray, alpha: float, mask: Bool[Array, "rows"]) -> Self:
        """The real rows are paired among themselves."""
        first, second = jax.random.split(key)
        order = jnp.argsort(jnp.where(mask, jax.random.uniform(first, mask.shape), 2))
        return cls(jax.random.beta(second, alpha, alpha), order[mask.cumsum() - 1])

    def __call__(self, rows: Array) -> Array:
        return self.share * rows + (1 - self.share) * rows[self.partners]
