"""Diagonal scaling."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfflows.config import register
from tfflows.layers.base import Invertible, Pair, per_example


@register
class Scale(Invertible):
    """x = exp(s) * z, with one learned s a channel: NICE's last layer (Dinh et al., 2014)."""

    def build(self, input_shape: Sequence[Any]) -> None:
        self.log_scale = self.add_weight(input_shape[-1:], "zeros", name="log_scale")

    def forward(self, z: tf.Tensor, condition: Any = None) -> Pair:
        return z * tf.exp(self.log_scale), per_example(tf.reduce_sum(self.log_scale), z)

    def inverse(self, x: tf.Tensor, condition: Any = None) -> Pair:
        return x * tf.exp(-self.log_scale), per_example(-tf.reduce_sum(self.log_scale), x)
