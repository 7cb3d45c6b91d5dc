"""The radial map."""

from typing import Any

import tensorflow as tf

from tfflows.config import register
from tfflows.layers.amortized import Amortized
from tfflows.layers.base import Pair


@register
class Radial(Amortized):
    """x = z + (g - a) (z - c) / (a + |z - c|) (Rezende and Mohamed, 2015), with a, g > 0.

    Distances from c are scaled by (g + r) / (a + r), so the inverse is a quadratic's root.
    """

    num_vectors, num_scalars = 1, 2

    def forward(self, z: tf.Tensor, condition: Any = None) -> Pair:
        center, offset, radius, a, g = self._polar(z, condition)
        x = center + offset * ((g + radius) / (a + radius))
        return tf.transpose(x), _log_det(radius, a, g, z.shape[1])

    def inverse(self, x: tf.Tensor, condition: Any = None) -> Pair:
        center, offset, distance, a, g = self._polar(x, condition)
        gap = distance - g
        # The root of r^2 - gap * r - a * distance, in the form that does not cancel.
        far = tf.where(gap > 0, gap, -gap) + tf.sqrt(tf.square(gap) + 4 * a * distance)
        radius = tf.where(gap > 0, far / 2, 2 * a * distance / far)
        z = center + offset * ((a + radius) / (g + radius))
        return tf.transpose(z), -_log_det(radius, a, g, x.shape[1])

    def _polar(self, value: tf.Tensor, condition: Any) -> tuple[tf.Tensor, ...]:
        rows = tf.transpose(value)
        center, a, g = self._params(rows, condition)
        offset = rows - center
        radius = tf.sqrt(tf.reduce_sum(tf.square(offset), 0, keepdims=True) + 1e-30)
        return center, offset, radius, tf.nn.softplus(a) + 1e-3, tf.nn.softplus(g) + 1e-3


def _log_det(radius: tf.Tensor, a: tf.Tensor, g: tf.Tensor, columns: int) -> tf.Tensor:
    near, far = a / (a + radius), radius / (a + radius)
    along = far * (1 + near) + near * g / (a + radius)
    return ((columns - 1) * tf.math.log((g + radius) / (a + radius)) + tf.math.log(along))[0]
