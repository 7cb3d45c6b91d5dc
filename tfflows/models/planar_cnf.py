"""The planar continuous flow (Chen et al., 2018)."""

from collections.abc import Sequence
from typing import Any

from tfflows import nets
from tfflows.config import register
from tfflows.errors import require
from tfflows.models import blocks
from tfflows.models.named import NamedFlow


@register
class PlanarCNF(NamedFlow):
    """dz/dt = a drift + the sum over units of g(t) u tanh(w.z + b(t)), with gates g in (0, 1).

    Its trace is the sum of g (1 - tanh^2) u.w. It takes the arguments of `NamedFlow` and of
    `tfflows.layers.Continuous`. `hidden_units` has one entry, the number of units.
    """

    def __init__(
        self,
        event_shape: Sequence[int],
        condition_shape: Sequence[int] | None = None,
        num_steps: int = 1,
        hidden_units: Sequence[int] = (64,),
        **kwargs: Any,
    ) -> None:
        block = blocks.take_ode(kwargs)
        sizes = (event_shape, condition_shape, num_steps, hidden_units)
        super().__init__(*sizes, lambda _, net: [block(net())], nets.Field, **kwargs)
        require(
            len(hidden_units) == 1,
            f"A planar field has one hidden layer, such as (64,), not {tuple(hidden_units)}.",
        )
