"""The mathematics of a flow: uncompiled functions in which no row affects another."""

import functools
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
from tfflows.layers import Chain, ClassCondition, Continuous, Dequantizer, Invertible, shapes
from tfflows.layers.base import Pair, Purpose, full_precision
from tfflows.models import base_distribution, examples
from tfflows.nets import LipschitzNet, Network
from tfflows.numerics import memory, noise
from tfflows.numerics.moments import mean_and_error

_ADAPT_ROWS = 200_000
_ADAPT_VALUES = 4_000_000
_ADAPT_IMAGES = 256
_ADAPT_PIXELS = 2**18
_SERVED_DRAWS = 4
_SHARD_ROWS = 128
_SHARD_PIXELS = 2**13  # keeps one layer's activations in the cache
_SHARD_ACTIVATIONS = 10_000_000  # and all of them in a block that the allocator reuses
_SERIES_VALUES = 2**17  # in a layer that a series passes through again and again


class Density(Configured, keras.Model):
    """A chain of layers over a base distribution. `Flow` adds training and the public calls.

    The `rows_*` methods take checked tensors. They give NaN for a row with a non-finite input.
    """

    is_bijective = True  # whether `chain` alone maps noise to data
    labels: tuple[str, ...] | None = None  # the classes that a classifier tells apart

    def __init__(
        self,
        layers: Sequence[Invertible] | Invertible,
        base: str | tfp.distributions.Distribution = "gaussian",
        event_shape: Sequence[int] | None = None,
        condition_shape: Sequence[int] | None = None,
        columns: Columns | None = None,
        dtype: Any = None,
        dequantizer: Dequantizer | None = None,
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
        self.dequantizer = dequantizer
        if dequantizer is not None:
            dequantizer.set_up(self.event_shape, self.dtype)
            memory.keep_freed_memory()
        labelled = find_layers(chain, ClassCondition)
        self.classes = tuple(labelled[0].classes) if labelled else None
        self.built = True

    @functools.cached_property
    def ode_layers(self) -> list[Continuous]:
        """The layers that solve an ODE, from noise to data."""
        return find_layers(self, Continuous)

    @functools.cached_property
    def can_fail(self) -> bool:
        """Whether a layer iterates, and so may give NaN for a row that does not converge."""
        return any(layer.can_fail for layer in find_layers(self, Invertible))

    @functools.cached_property
    def likelihood(self) -> str:
        """What `log_prob` gives: "exact", a "bound", or an "estimate" of either."""
        if any(layer.is_estimate for layer in find_layers(self.chain, Invertible)):
            return "estimate"
        return "exact" if self.dequantizer is None else "bound"

    @property
    def shard_rows(self) -> int | None:
        """How many images a processor's core takes at once; None for other examples."""
        if self.dequantizer is None or tf.config.get_visible_devices("GPU"):
            return None
        nets = find_layers(self, Network)
        rows = min(_SHARD_ROWS, _SHARD_ACTIVATIONS // (1 + sum(net.activations for net in nets)))
        if any(net.grid for net in nets):
            rows = min(rows, _SHARD_PIXELS // math.prod(self.event_shape[:2]))
        for net in find_layers(self, LipschitzNet):
            rows = min(rows, _SERIES_VALUES // (math.prod(net.grid) * max(net.sizes)))
        return 2 ** (max(1, rows).bit_length() - 1)

    @property
    def adapt_rows(self) -> int:
        """The most examples that `adapt` looks at."""
        if self.dequantizer is not None:
            return min(_ADAPT_IMAGES, max(8, _ADAPT_PIXELS // math.prod(self.event_shape[:2])))
        return max(2048, min(_ADAPT_ROWS, _ADAPT_VALUES // math.prod(self.event_shape)))

    @property
    def adapted(self) -> bool:
        """Whether the data-dependent state has been set."""
        return self.chain.adapted

    def adapt(self, x: Any, condition: Any = None, sample_weight: Any = None) -> None:
        """Sets the data-dependent state afresh from `x` or `(x, condition)`."""
        x, y, weights = examples.unpack((x, condition, sample_weight))
        x, condition = self.check_inputs(x, None if self.labels else y)
        weights = examples.normalized_weights(weights, len(x), self.dtype)
        for layer in self._flatten_layers():
            if getattr(layer, "initialized", None) is not None:
                layer.initialized.assign(False)
        self._adapt_remaining(x, condition, weights)

    def _adapt_remaining(self, x: tf.Tensor, condition: Any, weights: Any) -> None:
        rows = np.arange(len(x)) if weights is None else np.flatnonzero(weights)
        if len(rows) > self.adapt_rows:
            rows = np.random.default_rng(0).choice(rows, self.adapt_rows, replace=False)
        x, *rest = (None if a is None else np.asarray(a)[rows] for a in (x, condition, weights))
        if self.dequantizer is not None:
            x = self.dequantizer.draw(tf.constant(x), noise.fold_in(0, rows))[0]
        self.chain.adapt(x, *rest)

    def _check(self, name: str, value: Any, condition: Any) -> tuple[tf.Tensor, Any]:
        """Converts and checks x or z, and its condition."""
        if self.columns is not None and self.columns.named and name == "x":
            value = _by_name(value, self.columns.values)
        shape = self.event_shape if name == "x" else self.latent_shape
        value = shapes.as_tensor(value, self.dtype)
        if self.dequantizer is not None and shape[-1] == 1 and value.shape[1:] == shape[:-1]:
            value = value[..., None]
        value = shapes.check_batch(name, value, shape)
        return value, self._check_condition(condition, value)

    def _check_pair(self, x: Any, y: Any) -> tuple[tf.Tensor, Any]:
        """Converts and checks a training batch, whose y is ordinarily the condition."""
        return self._check("x", x, y)

    def _check_condition(self, condition: Any, like: tf.Tensor) -> Any:
        if self.columns is not None and self.columns.named:
            condition = _by_name(condition, self.columns.condition)
        condition = shapes.check_condition(condition, self.condition_shape, like, self.dtype)
        if self.classes and tf.executing_eagerly():
            examples.require_classes(condition, len(self.classes))
        return condition

    def check_inputs(self, x: Any, condition: Any = None) -> tuple[tf.Tensor, Any]:
        """Converts x and its condition, and raises an error that names the first bad value."""
        return self._require_usable(*self._check("x", x, condition))

    def check_examples(self, x: Any, y: Any = None, weights: Any = None) -> tuple[Any, ...]:
        """As `check_inputs`, for training examples."""
        x, y = self._require_usable(*self._check_pair(x, y))
        return x, y, examples.normalized_weights(weights, len(x), self.dtype)

    def _require_usable(self, x: tf.Tensor, condition: Any) -> tuple[tf.Tensor, Any]:
        require(len(x), "x has no rows.")
        examples.require_finite("x", x)
        examples.require_finite("y" if self.labels else "condition", condition)
        if self.dequantizer is not None:
            examples.require_pixels(x, self.dequantizer.accepts)
        return x, condition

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


def find_layers(layer: keras.layers.Layer, kind: type) -> list[Any]:
    """Returns the layers of a kind that are in `layer`, each chain's in its own order."""
    inner = [item for child in layer._layers for item in find_layers(child, kind)]
    return [layer, *inner] if isinstance(layer, kind) else inner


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


def or_nan(valid: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    valid = tf.reshape(valid, [-1] + [1] * (value.shape.rank - 1))
    return tf.where(valid, value, tf.constant(math.nan, value.dtype))
