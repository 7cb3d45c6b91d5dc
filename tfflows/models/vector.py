"""What the named flows on vectors share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tfflows import layers, nets
from tfflows.config import encode
from tfflows.errors import require, require_count
from tfflows.layers import shapes
from tfflows.models.flow import Flow

Step = Callable[[int, Callable[[], Any]], Sequence[layers.Invertible]]


class VectorFlow(Flow):
    """`num_steps` alike steps between the noise and a fitted map of each column.

    Every named flow takes these arguments, and `Flow`'s `base`, `columns` and `dtype`.

    Args:
        event_shape: (columns,).
        condition_shape: The shape of one condition, or None. `adapt` standardises conditions.
        num_steps: How many steps.
        hidden_units: The widths of each conditioner's hidden layers.
        step: Given a step's index and a maker of conditioners, returns its layers, from noise to
            data. Step 0 is next to the data.
        net: The conditioner's class.
        marginal: Whether a `Marginal` layer comes first. Without it, columns are standardised.
        activation: See `tfflows.nets.MLP`.
        dropout: See `tfflows.nets.MLP`.
        input_bins: See `tfflows.nets.MLP`.
    """

    def __init__(
        self,
        event_shape: Sequence[int],
        condition_shape: Sequence[int] | None,
        num_steps: int,
        hidden_units: Sequence[int],
        step: Step,
        net: type[nets.MLP] = nets.MLP,
        *,
        marginal: bool = True,
        activation: str = "relu",
        dropout: float = 0.0,
        input_bins: int = 0,
        **kwargs: Any,
    ) -> None:
        shape = shapes.as_shape("event_shape", event_shape)
        require(len(shape) == 1, f"event_shape must be (columns,), not {shape}.")
        require_count("num_steps", num_steps)
        options: dict[str, Any] = {
            "activation": activation,
            "dropout": dropout,
            "input_bins": input_bins,
        }
        make_net = functools.partial(net, hidden_units, **options)
        stack = [layer for index in reversed(range(num_steps)) for layer in step(index, make_net)]
        stack.append(layers.Marginal() if marginal else layers.ActNorm())
        chain = layers.Chain if condition_shape is None else layers.ScaledCondition
        super().__init__(chain(stack), event_shape=shape, condition_shape=condition_shape, **kwargs)
        self._shared_config = encode({"marginal": marginal, **options})

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | dict(self._shared_config)


def alternate(index: int, scalar_map: layers.ScalarMap, net: nets.MLP) -> list[layers.Invertible]:
    """Returns a coupling step. Each pair of steps maps both halves of a new random split."""
    coupling = layers.Coupling(scalar_map, net, flip=index % 2 == 1)
    return [coupling, layers.Permute("random")] if index and index % 2 == 0 else [coupling]


def reverse(index: int, layer: layers.Invertible) -> list[layers.Invertible]:
    """Returns an autoregressive step, in the opposite order to the one before."""
    return [layer, layers.Permute("reverse")] if index else [layer]
