"""The mathematics of a flow: uncompiled functions in which no row affects another."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfflows.columns import Columns, find
from tfflows.config import Configured, adopt_variables
from tfflows.errors import require
from tfflows.layers import Chain, Invertible, shapes
from tfflows.layers.base import Pair, full_precision
from tfflows.models import base_distribution, examples
from tfflows.numerics import noise

_ADAPT_ROWS = 200_000
_ADAPT_VALUES = 4_000_000


class Density(Configured, keras.Model):
    """A chain of layers over a base distribution. `Flow` adds training and the public calls.

    The `rows_*` methods take checked tensors. They give NaN for a row with a non-finite input.
    """

    def __init__(
        self,
        layers: Sequence[Invertible] | Invertible,
        base: str | tfp.distributions.Distribution = "gaussian",
        event_shape: Sequence[int] | None = None,
        condition_shape: Sequence[int] | None = None,
        columns: Columns | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        chain = layers if isinstance(layers, Invertible) else Chain(layers)
        is_tfp = isinstance(base, tfp.distributions.Distribution)
        require(is_tfp or isinstance(base, str), "base is a TFP distribution, or a name.")
        dtype = dtype or (base.dtype if is_tfp else chain.dtype)  # type: ignore[union-attr]
        super().__init__(dtype=full_precision(dtype), **kwargs)
        if event_shape is None:
            own = tuple(base.batch_shape + base.event_shape) if is_tfp else ()  # type: ignore
            event_shape = chain.forward_event_shape(own) if own else chain.event_shape
        require(event_shape, "Give event_shape, or a base distribution that has one.")
        assert event_shape is not None
        chain.set_up(event_shape, condition_shape, self.dtype)
        self.chain, self.columns = chain, columns
        self.event_shape = shapes.as_shape("event_shape", event_shape)
        self.condition_shape = chain.condition_shape
        self.latent_shape = chain.inverse_event_shape(self.event_shape)
        self.base = base_distribution.resolve(base, self.latent_shape, self.dtype)
        self.base_weights = adopt_variables(self.base)
        self.built = True

    @property
    def adapted(self) -> bool:
        """Whether the data-dependent state has been set."""
        return self.chain.adapted

    def adapt(self, x: Any, condition: Any = None, sample_weight: Any = None) -> None:
        """Sets the data-dependent state afresh from `x` or `(x, condition)`."""
        checked = self._check_examples(*examples.unpack((x, condition, sample_weight)))
        for layer in self._flatten_layers():
            if getattr(layer, "initialized", None) is not None:
                layer.initialized.assign(False)
        self._adapt_remaining(*checked)

    def _adapt_remaining(self, x: tf.Tensor, condition: Any, weights: Any) -> None:
        rows = np.arange(len(x)) if weights is None else np.flatnonzero(weights)
        limit = max(2048, min(_ADAPT_ROWS, _ADAPT_VALUES // math.prod(self.event_shape)))
        if len(rows) > limit:
            rows = np.random.default_rng(0).choice(rows, limit, replace=False)
        items = (x, condition, weights)
        self.chain.adapt(*(None if item is None else np.asarray(item)[rows] for item in items))

    def _check(self, name: str, value: Any, condition: Any) -> tuple[tf.Tensor, Any]:
        """Converts and checks x or z, and its condition."""
        if self.columns is not None and self.columns.named and name == "x":
            value = _by_name(value, self.columns.values)
        shape = self.event_shape if name == "x" else self.latent_shape
        value = shapes.check_batch(name, shapes.as_tensor(value, self.dtype), shape)
        return value, self._check_condition(condition, value)

    def _check_condition(self, condition: Any, like: tf.Tensor) -> Any:
        if self.columns is not None and self.columns.named:
            condition = _by_name(condition, self.columns.condition)
        return shapes.check_condition(condition, self.condition_shape, like, self.dtype)

    def _check_examples(self, x: Any, condition: Any, weights: Any) -> tuple[tf.Tensor, Any, Any]:
        x, condition = self._check("x", x, condition)
        require(len(x), "x has no rows.")
        examples.require_finite("x", x)
        examples.require_finite("condition", condition)
        return x, condition, examples.normalized_weights(weights, len(x), self.dtype)

    def negative_log_prob(self, x: tf.Tensor, condition: Any, seed: Any = None) -> tf.Tensor:
        """The training loss of each example. With `seed`, int64 [N], layers may use noise."""
        z, log_det = self.chain.inverse(x, condition, seed)
        return -(base_distribution.log_prob(self.base, z) + log_det)

    def rows_log_prob(self, x: tf.Tensor, condition: Any = None) -> tf.Tensor:
        valid, x, condition = _screened(x, condition)
        return _or_nan(valid, -self.negative_log_prob(x, condition))

    def rows_encode(self, x: tf.Tensor, condition: Any = None) -> tf.Tensor:
        valid, x, condition = _screened(x, condition)
        return _or_nan(valid, self.chain.inverse(x, condition)[0])

    def rows_decode(self, z: tf.Tensor, condition: Any = None) -> tf.Tensor:
        valid, z, condition = _screened(z, condition)
        return _or_nan(valid, self.chain.forward(z, condition)[0])

    def rows_sample(self, seed: tf.Tensor, temperature: tf.Tensor, condition: Any = None) -> Pair:
        """Returns a sample and its log-density for each seed, int64 [N, 2]."""
        temperature = tf.where(temperature >= 0, temperature, tf.constant(math.nan, self.dtype))
        z = base_distribution.sample(self.base, noise.fold_in(seed[:, 0], seed[:, 1]), temperature)
        valid, z, condition = _screened(z, condition)
        x, log_det = self.chain.forward(z, condition)
        log_prob = base_distribution.log_prob(self.base, z) - log_det
        return _or_nan(valid, x), _or_nan(valid, log_prob)

    def call(self, inputs: Any, condition: Any = None) -> tf.Tensor:
        """Returns the log-density [N] of `x` or `(x, condition)`."""
        x, condition, _ = examples.unpack((inputs, condition))
        return self.rows_log_prob(*self._check("x", x, condition))

    def compute_output_spec(self, inputs: Any, condition: Any = None) -> keras.KerasTensor:
        return keras.KerasTensor(examples.split_pair(inputs)[0].shape[:1], self.dtype)


def _by_name(table: Any, wanted: Sequence[str]) -> Any:
    """Picks a data frame's columns by name. Anything else is taken by position."""
    if not hasattr(table, "iloc") or not hasattr(table, "columns"):
        return table
    names = [str(name) for name in table.columns]
    return table.iloc[:, [find(name, names, "The data frame") for name in wanted]]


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


def _or_nan(valid: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    valid = tf.reshape(valid, [-1] + [1] * (value.shape.rank - 1))
    return tf.where(valid, value, tf.constant(math.nan, value.dtype))
