"""Coupling structure."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfflows.config import register
from tfflows.layers.base import Invertible, Pair
from tfflows.layers.maps import ScalarMap
from tfflows.nets import MLP


@register
class Coupling(Invertible):
    """Maps one half of the channels with parameters computed from the other (Dinh et al., 2014).

    Both directions take one pass of the network. A single channel is always mapped, with
    parameters that depend on the condition alone.

    Args:
        scalar_map: The map of each changed element.
        net: The conditioner; an `MLP` by default, which on images acts on each pixel.
        flip: Whether the first half changes in place of the second.
    """

    def __init__(
        self, scalar_map: ScalarMap, net: MLP | None = None, flip: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.scalar_map, self.net, self.flip = scalar_map, net or MLP(), flip

    def build(self, input_shape: Sequence[Any]) -> None:
        channels = input_shape[-1]
        self._flipped = bool(self.flip) and channels > 1
        changed = channels // 2 if self._flipped else channels - channels // 2
        outputs = (self.scalar_map.num_params, changed)
        self.net.set_up(channels - changed, self.condition_shape, outputs, self.dtype)

    @property
    def uses_noise(self) -> bool:
        return self.net.dropout > 0

    def forward(self, z: tf.Tensor, condition: Any = None, seed: Any = None) -> Pair:
        return self._couple(self.scalar_map.forward, z, condition, seed)

    def inverse(self, x: tf.Tensor, condition: Any = None, seed: Any = None) -> Pair:
        return self._couple(self.scalar_map.inverse, x, condition, seed)

    def _couple(self, apply: Callable[..., Pair], value: Any, condition: Any, seed: Any) -> Pair:
        channels, order = value.shape[-1], -1 if self._flipped else 1
        rows = tf.transpose(tf.reshape(value, [-1, channels]))
        kept, changed = [rows[: channels // 2], rows[channels // 2 :]][::order]
        params = self.net.params(self.scalar_map.view(kept), condition, seed)
        changed, log_slope = apply(changed, params)
        rows = tf.concat([kept, changed][::order], 0)
        log_det = tf.reduce_sum(log_slope, 0)
        if value.shape.rank > 2:
            log_det = tf.reduce_sum(tf.reshape(log_det, [-1, math.prod(value.shape[1:-1])]), 1)
        return tf.reshape(tf.transpose(rows), tf.shape(value)), log_det
