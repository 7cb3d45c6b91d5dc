"""The mathematics of a flow: uncompiled functions in which no row affects another."""

import math
from typing import Any

import keras
import tensorflow as tf

from tfflows.layers.base import Pair, Purpose
from tfflows.models import base_distribution, examples
from tfflows.models.assembly import Assembly
from tfflows.numerics import noise
from tfflows.numerics.moments import mean_and_error

_SERVED_DRAWS = 4


class Density(Assembly):
    """The `rows_*` methods take checked tensors. They give NaN for a row with a non-finite input.

    `Flow` adds training and the public calls.
    """

    def negative_log_prob(self, x: tf.Tensor, condition: Any, seed: Any = None) -> tf.Tensor:
        """Returns -log p of each example. With `seed`, int64 [N], layers may use noise."""
        if seed is None and self.likelihood != "exact":
            return -self._log_ratio(x, condition, 0)
        if self.dequantizer is None:
            return -self._log_density(x, condition, seed)
        x, log_q = self.dequantizer.draw(x, noise.fold_in(seed, -1), training=True)
        return log_q - self._log_density(x, condition, seed)

    def _log_density(
        self, x: tf.Tensor, condition: Any, seed: Any, purpose: Any = None
    ) -> tf.Tensor:
        z, log_det = self.chain.inverse(x, condition, seed, purpose)
        return base_distribution.log_prob(self.base, z) + log_det

    def _seed_of(self, x: tf.Tensor) -> tf.Tensor:
        """Hashes each example, so that it gets the same noise in any batch."""
        if self.dequantizer is not None:
            return self.dequantizer.seed_of(x)
        return noise.hash_rows(tf.bitcast(tf.stop_gradient(tf.cast(x, tf.float32)), tf.int32))

    def _log_ratio(self, x: tf.Tensor, condition: Any, draw: tf.Tensor | int) -> tf.Tensor:
        seed = noise.fold_in(self._seed_of(x), draw)
        if self.dequantizer is None:
            return self._log_density(x, condition, seed, "score")
        x, log_q = self.dequantizer.draw(x, seed)
        seed = noise.fold_in(seed, -1) if self.likelihood == "estimate" else None
        ratio = self._log_density(x, condition, seed, "score") - log_q
        # An image so unlikely that it overflows is still a valid image.
        return tf.where(tf.math.is_nan(ratio), tf.constant(-math.inf, self.dtype), ratio)

    def rows_log_prob(self, x: tf.Tensor, condition: Any = None) -> tf.Tensor:
        valid, x, condition = self._screened(x, condition, is_data=True)
        return or_nan(valid, -self.negative_log_prob(x, condition))

    def rows_log_ratio(self, x: tf.Tensor, draw: tf.Tensor, condition: Any = None) -> tf.Tensor:
        """Returns log p/q of each example under its noise number `draw` [N]."""
        valid, x, condition = self._screened(x, condition, is_data=True)
        return or_nan(valid, self._log_ratio(x, condition, draw))

    def rows_estimate(self, x: tf.Tensor, condition: Any = None) -> Pair:
        """Returns the mean of four draws of `rows_log_ratio`, and its standard error."""
        turns = tf.range(_SERVED_DRAWS * tf.shape(x)[0])
        x, condition = (
            a if a is None else tf.gather(a, turns // _SERVED_DRAWS) for a in (x, condition)
        )
        ratios = self.rows_log_ratio(x, turns % _SERVED_DRAWS, condition)
        return mean_and_error(tf.reshape(ratios, [-1, _SERVED_DRAWS]))

    def rows_encode(self, x: tf.Tensor, condition: Any = None) -> tf.Tensor:
        valid, x, condition = self._screened(x, condition, is_data=True)
        return or_nan(valid, self._encode(x, condition))

    def _encode(self, x: tf.Tensor, condition: Any) -> tf.Tensor:
        return self.chain.inverse(x, condition, purpose="move")[0]

    def rows_decode(self, z: tf.Tensor, condition: Any = None) -> tf.Tensor:
        valid, z, condition = self._screened(z, condition)
        return or_nan(valid, self._decode(z, condition))

    def _decode(self, z: tf.Tensor, condition: Any) -> tf.Tensor:
        x = self.chain.forward(z, condition, purpose="move")[0]
        return x if self.dequantizer is None else tf.clip_by_value(x, -0.5, 255.5)

    def rows_sample(self, seed: tf.Tensor, temperature: tf.Tensor, condition: Any = None) -> Pair:
        """Returns a sample for each seed, int64 [N, 2], and its log-density before any rounding."""
        return self._rows_sample(seed, temperature, condition, "score")

    def rows_draw(
        self, seed: tf.Tensor, temperature: tf.Tensor, condition: Any = None
    ) -> tf.Tensor:
        """Returns `rows_sample`'s samples alone, which spares an ODE its trace."""
        return self._rows_sample(seed, temperature, condition, "move")[0]

    def _draw_noise(self, seed: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
        temperature = tf.where(temperature >= 0, temperature, tf.constant(math.nan, self.dtype))
        return base_distribution.sample(
            self.base, noise.fold_in(seed[:, 0], seed[:, 1]), temperature
        )

    def _rows_sample(
        self, seed: tf.Tensor, temperature: tf.Tensor, condition: Any, purpose: Purpose
    ) -> Pair:
        valid, z, condition = self._screened(self._draw_noise(seed, temperature), condition)
        x, log_det = self.chain.forward(z, condition, purpose=purpose)
        log_prob = base_distribution.log_prob(self.base, z) - log_det
        x = x if self.dequantizer is None else self.dequantizer.quantize(x)
        return or_nan(valid, x), or_nan(valid, log_prob)

    def _screened(self, value: tf.Tensor, condition: Any, is_data: bool = False) -> tuple[Any, ...]:
        valid, value, condition = _screened(value, condition)
        if is_data and self.dequantizer is not None:
            valid &= self.dequantizer.accepts(value)
        if self.classes:
            valid &= tf.reduce_any(condition == tf.range(len(self.classes), dtype=self.dtype), 1)
        return valid, value, condition

    def call(self, inputs: Any, condition: Any = None) -> tf.Tensor:
        """Returns the log-density [N] of `x` or `(x, condition)`."""
        x, condition, _ = examples.unpack((inputs, condition))
        return self.rows_log_prob(*self._check("x", x, condition))

    def compute_output_spec(self, inputs: Any, condition: Any = None) -> keras.KerasTensor:
        return keras.KerasTensor(examples.split_pair(inputs)[0].shape[:1], self.dtype)


def _screened(value: tf.Tensor, condition: Any) -> tuple[tf.Tensor, tf.Tensor, Any]:
    """Finds the finite rows and zeroes other values, which would spoil a shared gradient."""
    valid, cleaned = True, []
    for item in (value, condition):
        if item is not None:
            finite = tf.math.is_finite(item)
            valid &= tf.reduce_all(finite, list(range(1, item.shape.rank)))
            item = tf.where(finite, item, tf.zeros([], item.dtype))
        cleaned.append(item)
    return valid, cleaned[0], cleaned[1]


def or_nan(valid: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    valid = tf.reshape(valid, [-1] + [1] * (value.shape.rank - 1))
    return tf.where(valid, value, tf.constant(math.nan, value.dtype))
