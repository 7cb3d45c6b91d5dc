"""NICE (Dinh, Krueger and Bengio, 2014)."""

from collections.abc import Sequence
from typing import Any

from tfflows import layers
from tfflows.config import register
from tfflows.models.vector import VectorFlow, alternate


@register
class NICE(VectorFlow):
    """Additive couplings, then one diagonal scaling next to the noise.

    `base` is "logistic" or "gaussian". See `VectorFlow` for the other arguments.
    """

    def __init__(
        self,
        event_shape: Sequence[int],
        condition_shape: Sequence[int] | None = None,
        num_steps: int = 4,
        hidden_units: Sequence[int] = (64, 64),
        base: Any = "logistic",
        **kwargs: Any,
    ) -> None:
        def step(index: int, net: Any) -> list[layers.Invertible]:
            scale = [layers.Scale()] if index == num_steps - 1 else []
            return [*scale, *alternate(index, layers.Additive(), net())]

        super().__init__(
            event_shape, condition_shape, num_steps, hidden_units, step, base=base, **kwargs
        )
