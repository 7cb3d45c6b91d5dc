"""FFJORD (Grathwohl et al., 2019)."""

from collections.abc import Sequence
from typing import Any

from tfflows import layers, nets
from tfflows.config import register
from tfflows.models import blocks
from tfflows.models.image_plan import ImagePlan
from tfflows.models.named import NamedFlow
from tfflows.models.steps import Layers


@register
class FFJORD(NamedFlow):
    """`num_steps` ODEs in a row, trained by maximum likelihood.

    On images there are that many at each of Glow's levels, with convolutional fields. It takes
    the arguments of `NamedFlow` and of `tfflows.layers.Continuous`.

    Args:
        kernel_size: See `tfflows.nets.Field`.
    """

    def __init__(
        self,
        event_shape: Sequence[int],
        condition_shape: Sequence[int] | None = None,
        num_steps: int = 1,
        hidden_units: Sequence[int] = (64, 64),
        kernel_size: int = 1,
        **kwargs: Any,
    ) -> None:
        block = blocks.take_ode(kwargs)

        def on_images(plan: ImagePlan) -> Layers:
            def step(*_: Any) -> Layers:
                return [block(plan.net(nets.Field, kernel_size=kernel_size)), layers.ActNorm()]

            return plan.levels(step, factor_out=True)

        sizes = (event_shape, condition_shape, num_steps, hidden_units)
        super().__init__(*sizes, lambda _, net: [block(net())], nets.Field, on_images, **kwargs)
