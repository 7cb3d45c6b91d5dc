"""Vector layers on examples of any shape."""

import math
from typing import Any

import tensorflow as tf

from tfflows.config import register
from tfflows.layers.base import Pair
from tfflows.layers.chain import Chain
from tfflows.layers.shapes import Shape


@register
class Flattened(Chain):
    """A chain whose layers see each example as one vector."""

    def _inner_shapes(self, shape: Shape) -> tuple[Shape, Shape | None]:
        return (math.prod(shape),), self.condition_shape

    def prepare(self, value: tf.Tensor, condition: Any) -> Pair:
        return tf.reshape(value, [-1, value.shape[1:].num_elements()]), condition

    def _leave(self, inner: tf.Tensor, outer: tf.Tensor) -> tf.Tensor:
        return tf.reshape(inner, [-1, *outer.shape[1:]])
