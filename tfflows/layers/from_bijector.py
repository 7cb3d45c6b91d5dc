"""A TFP bijector as a layer."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfflows.config import adopt_variables, register
from tfflows.errors import require
from tfflows.layers.base import Invertible, Pair
from tfflows.layers.shapes import Shape


@register
class FromBijector(Invertible):
    """Puts any TFP bijector in a flow. Its variables become the layer's weights.

    Saving to a `.keras` file works for TFP's own bijectors, unless they hold Python functions.
    """

    def __init__(self, bijector: tfp.bijectors.Bijector, **kwargs: Any) -> None:
        require(isinstance(bijector, tfp.bijectors.Bijector), f"{bijector!r} is not a bijector.")
        if kwargs.get("dtype") is None and bijector.dtype is not None:
            kwargs["dtype"] = tf.as_dtype(bijector.dtype)
        super().__init__(**kwargs)
        self.wrapped = bijector

    def build(self, input_shape: Any) -> None:
        # A bijector that holds a network creates its variables on first use.
        self.wrapped.inverse(tf.zeros([0, *input_shape[1:]], self.dtype))
        self.shared = adopt_variables(self.wrapped)

    def forward_event_shape(self, shape: Shape) -> Shape:
        return tuple(self.wrapped.forward_event_shape(shape))

    def inverse_event_shape(self, shape: Shape) -> Shape:
        return tuple(self.wrapped.inverse_event_shape(shape))

    def forward(self, z: tf.Tensor, condition: Any = None) -> Pair:
        return _apply(self.wrapped.forward, self.wrapped.forward_log_det_jacobian, z)

    def inverse(self, x: tf.Tensor, condition: Any = None) -> Pair:
        return _apply(self.wrapped.inverse, self.wrapped.inverse_log_det_jacobian, x)


def _apply(transform: Callable[..., Any], log_det: Callable[..., Any], value: tf.Tensor) -> Pair:
    value = tf.identity(value)  # TFP's cache knows tensors by identity, and outlives an update
    out = tf.identity(transform(value))
    total = tf.cast(log_det(value, event_ndims=value.shape.rank - 1), value.dtype)
    return out, tf.broadcast_to(total, tf.shape(value)[:1])
