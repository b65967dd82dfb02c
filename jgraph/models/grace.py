"""GRACE, of Zhu et al.: tell each root's other view from all other roots."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from jgraph.models.augmentation import Changes, Sample
from jgraph.models.encoder import Design, two_dense, unit_rows
from jgraph.models.self_supervised import SelfSupervised

_ROOTS_AT_ONCE = 4096


class GRACE(SelfSupervised):
    def __init__(
        self,
        in_width: int,
        design: Design,
        changes: tuple[Changes, ...],
        *,
        head_width: int,
        temperature: float,
        teacher_nodrop: bool,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(in_width, design, changes, rngs)
        widths = design.hidden, head_width, head_width
        self.head = two_dense(widths, jax.nn.elu, design.dtype, rngs)
        self.temperature, self.teacher_nodrop = temperature, teacher_nodrop

    def terms(self, sample: Sample) -> list[Array]:
        def view(index: int) -> Array:
            is_plain = index == 1 and self.teacher_nodrop
            edges = self.augmenter.plain_edges(sample) if is_plain else self.augmenter.edges(sample)
            encoded = self.encoder(sample.graph, self.augmenter.features(sample, index), edges)
            return unit_rows(self.head(sample.at_roots(encoded)))

        u, v, roots = view(0), view(1), sample.roots
        there, back = (contrast(*pair, roots.mask, self.temperature) for pair in ((u, v), (v, u)))
        return [roots.means((there + back) / 2, self.sets)]


def contrast(
    u: Array, v: Array, is_real: Bool[Array, "roots"], temperature: float
) -> Float[Array, "roots"]:
    """−log of s(uᵢ, vᵢ) over the sum of all s(uᵢ, vⱼ) and the other s(uᵢ, uⱼ), for unit rows."""
    places = jnp.arange(len(u))

    def one(root: tuple[Array, Array]) -> Array:
        place, row = root[0], root[1] / temperature
        across = jnp.where(is_real | (places == place), v @ row, -jnp.inf)
        within = jnp.where(is_real & (places != place), u @ row, -jnp.inf)
        peak = jax.lax.stop_gradient(jnp.maximum(across.max(), within.max()))
        return peak + jnp.log(jnp.exp(across - peak).sum() + jnp.exp(within - peak).sum())

    if len(u) <= _ROOTS_AT_ONCE:
        totals = jax.vmap(one)((places, u))
    else:  # Memory stays linear, though time does not.
        totals = jax.lax.map(
            jax.checkpoint(one), (places, u), batch_size=_ROOTS_AT_ONCE**2 // len(u)
        )
    return totals - (u * v).sum(1) / temperature
