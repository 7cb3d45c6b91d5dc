"""Standardisation of the condition."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfflows.config import register
from tfflows.errors import require
from tfflows.layers.base import Pair
from tfflows.layers.chain import Chain
from tfflows.numerics.moments import center_and_spread


@register
class ScaledCondition(Chain):
    """A `Chain` whose layers see the condition with zero mean and unit variance."""

    def build(self, input_shape: Sequence[Any]) -> None:
        require(self.condition_shape, "ScaledCondition needs a condition of shape [N, ..., C].")
        assert self.condition_shape is not None
        super().build(input_shape)
        channels = self.condition_shape[-1:]
        self.center = self.add_weight(channels, "zeros", trainable=False, name="center")
        self.spread = self.add_weight(channels, "ones", trainable=False, name="spread")
        self.add_initialized_flag()

    def _run(self, value: tf.Tensor, condition: Any, seed: Any, from_noise: bool) -> Pair:
        return super()._run(value, self._scaled(condition), seed, from_noise)

    def fit_state(self, x: tf.Tensor, condition: Any, weights: Any) -> None:
        center, spread = center_and_spread(condition, weights)
        self.center.assign(center)
        self.spread.assign(spread)
        super().fit_state(x, self._scaled(condition), weights)

    def _scaled(self, condition: tf.Tensor) -> tf.Tensor:
        return (condition - self.center.value) / self.spread.value
