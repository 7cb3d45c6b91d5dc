"""Glow (Kingma and Dhariwal, 2018)."""

from collections.abc import Sequence
from typing import Any

from tfflows import layers
from tfflows.config import register
from tfflows.models.vector import VectorFlow, alternate


@register
class Glow(VectorFlow):
    """Steps of activation normalisation, a learned linear map and an affine coupling.

    See `VectorFlow` for the arguments.
    """

    def __init__(
        self,
        event_shape: Sequence[int],
        condition_shape: Sequence[int] | None = None,
        num_steps: int = 8,
        hidden_units: Sequence[int] = (64, 64),
        **kwargs: Any,
    ) -> None:
        def step(index: int, net: Any) -> list[layers.Invertible]:
            return [*alternate(index, layers.Affine(), net()), layers.LULinear(), layers.ActNorm()]

        super().__init__(event_shape, condition_shape, num_steps, hidden_units, step, **kwargs)
