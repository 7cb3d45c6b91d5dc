"""The dense conditioner."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfflows.config import Configured, register
from tfflows.errors import require, require_count
from tfflows.numerics import noise

ACTIVATIONS = {
    "relu": tf.nn.relu,
    "silu": lambda x: x * tf.sigmoid(x),
    "tanh": tf.tanh,
    "elu": tf.nn.elu,
}
_RAMP_RANGE = 3.0


@register
class MLP(Configured, keras.layers.Layer):
    """A dense network whose output starts at zero, so that its layer starts as the identity.

    It works with the batch on the last axis, where elementwise maps vectorise best. A hidden
    layer as wide as the one before it is residual. With no inputs at all, it is just a bias.

    Args:
        hidden_units: The width of each hidden layer.
        activation: "relu", "silu", "tanh" or "elu".
        dropout: The share of hidden units dropped when the caller passes a seed.
        input_bins: If positive, each input also enters as this many ramps that tile [-3, 3].
            They let a small network learn sharp dependence on one column quickly.
    """

    def __init__(
        self,
        hidden_units: Sequence[int] = (64, 64),
        activation: str = "relu",
        dropout: float = 0.0,
        input_bins: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(np.ndim(hidden_units) == 1, "hidden_units must list one width a layer: (64, 64).")
        for units in hidden_units:
            require_count("Each of hidden_units", units)
        require(
            activation in ACTIVATIONS,
            f"Unknown activation {activation!r}; choose from {', '.join(ACTIVATIONS)}.",
        )
        require(0 <= dropout < 1, f"dropout must be at least 0 and below 1, not {dropout}.")
        require_count("input_bins", input_bins, 0)
        self.hidden_units = tuple(int(units) for units in hidden_units)
        self.activation, self.dropout, self.input_bins = activation, dropout, input_bins

    def set_up(
        self,
        num_inputs: int,
        condition_shape: Sequence[int] | None,
        output_shape: tuple[int, int],
        dtype: str,
    ) -> None:
        """Creates the weights. `output_shape` is (parameters a column, columns)."""
        self.dtype_policy = dtype
        self.num_inputs, self.params_shape = num_inputs, output_shape
        self.num_conditions = 0 if condition_shape is None else math.prod(condition_shape)
        features = (num_inputs + self.num_conditions) * (1 + self.input_bins)
        sizes = [features, *self.hidden_units, math.prod(output_shape)]
        shapes = [(rows, columns) for columns, rows in itertools.pairwise(sizes)] * (features > 0)
        self.kernels = [
            self.add_weight(shape, _initializer(shape, i < len(shapes) - 1), name=f"kernel_{i}")
            for i, shape in enumerate(shapes)
        ]
        self.biases = [
            self.add_weight((size,), "zeros", name=f"bias_{i}")
            for i, size in enumerate(sizes[1:] if features else sizes[-1:])
        ]
        self.built = True

    def params(
        self, x: tf.Tensor, condition: tf.Tensor | None = None, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Maps x [inputs, M] and a condition [N, ...] to [parameters, columns, M].

        M is N, or N times the number of pixels when each pixel is treated alike.
        """
        count = x.shape[1] or tf.shape(x)[1]
        if not self.kernels:
            bias = tf.reshape(self.biases[0], [*self.params_shape, 1])
            return tf.broadcast_to(bias, [*self.params_shape, count])
        if condition is not None:
            x = tf.concat([x, self._condition_rows(condition, count)], 0)
        hidden = self._features(x)
        kernels = self._effective_kernels()
        for depth, kernel in enumerate(kernels[:-1]):
            units = ACTIVATIONS[self.activation](kernel @ hidden + self.biases[depth][:, None])
            if self.dropout and seed is not None:
                draws = noise.uniform(noise.fold_in(seed, depth), kernel.shape[0], x.dtype)
                kept = _per_pixel(tf.transpose(draws), count) >= self.dropout
                units *= tf.cast(kept, x.dtype) / (1 - self.dropout)
            hidden = hidden + units if self._is_residual(depth) else units
        out = kernels[-1] @ hidden + self.biases[-1][:, None]
        return tf.reshape(out, [*self.params_shape, count])

    def _effective_kernels(self) -> list[tf.Tensor]:
        return [tf.convert_to_tensor(kernel) for kernel in self.kernels]

    def _is_residual(self, depth: int) -> bool:
        return depth > 0 and self.hidden_units[depth] == self.hidden_units[depth - 1]

    def _condition_rows(self, condition: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
        return _per_pixel(tf.transpose(tf.reshape(condition, [-1, self.num_conditions])), count)

    def _features(self, x: tf.Tensor) -> tf.Tensor:
        """Maps [inputs, M] to [inputs * (1 + input_bins), M], each input's features together."""
        if not self.input_bins:
            return x
        slope = self.input_bins / (2 * _RAMP_RANGE)
        offsets = np.arange(self.input_bins) - (self.input_bins - 1) / 2
        # The first feature is the input itself: a ramp that never levels off.
        slopes, shifts, limits = (
            tf.constant(np.array([first, *np.broadcast_to(rest, offsets.shape)])[:, None], x.dtype)
            for first, rest in ((1, slope), (0, offsets), (np.inf, 0.5))
        )
        ramps = tf.minimum(tf.maximum(x[:, None] * slopes - shifts, -limits), limits)
        return tf.reshape(ramps, [x.shape[0] * (1 + self.input_bins), -1])


def _initializer(shape: tuple[int, int], hidden: bool) -> Any:
    if not hidden:
        return "zeros"
    limit = math.sqrt(3 / shape[1])
    return keras.initializers.RandomUniform(-limit, limit)


def _per_pixel(rows: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    """Repeats each column of [F, N] to give [F, count]."""
    examples = rows.shape[1] or tf.maximum(tf.shape(rows)[1], 1)
    tiled = tf.tile(rows[:, :, None], [1, 1, count // examples])
    return tf.reshape(tiled, [rows.shape[0], count])
