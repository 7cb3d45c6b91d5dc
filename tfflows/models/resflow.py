"""Residual Flow (Chen et al., 2019)."""

from collections.abc import Sequence
from typing import Any

from tfflows import layers, nets
from tfflows.config import register
from tfflows.models import blocks
from tfflows.models.image_plan import ImagePlan
from tfflows.models.named import NamedFlow
from tfflows.models.steps import Layers


@register
class ResidualFlow(NamedFlow):
    """Steps of activation normalisation and a residual block, with unbiased estimates.

    On images there are `num_steps` at each of Glow's levels. It takes the arguments of `NamedFlow`
    and of `tfflows.layers.Residual`. The activation is "lipswish" by default.

    Args:
        lipschitz: See `tfflows.nets.LipschitzNet`.
    """

    def __init__(
        self,
        event_shape: Sequence[int],
        condition_shape: Sequence[int] | None = None,
        num_steps: int = 8,
        hidden_units: Sequence[int] = (64, 64),
        lipschitz: float = 0.98,
        **kwargs: Any,
    ) -> None:
        block = blocks.take(layers.Residual, kwargs)
        kwargs.setdefault("activation", "lipswish")

        def step(_: int, net: Any) -> Layers:
            return [block(net(lipschitz=lipschitz)), layers.ActNorm()]

        def on_images(plan: ImagePlan) -> Layers:
            def net(**own: Any) -> nets.LipschitzNet:
                return plan.net(nets.LipschitzNet, **own)

            return plan.levels(lambda index, *_: step(index, net), factor_out=True)

        sizes = (event_shape, condition_shape, num_steps, hidden_units)
        super().__init__(*sizes, step, nets.LipschitzNet, on_images, **kwargs)
