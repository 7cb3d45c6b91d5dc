"""The velocity field of a continuous flow."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfflows.config import register
from tfflows.errors import require
from tfflows.nets.base import ACTIVATIONS, Network
from tfflows.nets.convolution import Convolution
from tfflows.numerics import traces

Weights = dict[str, Any]

_TIME_TERMS = 3
# Each activation's derivative, from its input x and its output y.
_SLOPES = {
    "tanh": lambda x, y: 1 - y * y,
    "silu": lambda x, y: y + tf.sigmoid(x) * (1 - y),
    "softplus": lambda x, y: tf.sigmoid(x),
    "elu": lambda x, y: tf.minimum(y, 0) + 1,
}


class Linearized(NamedTuple):
    """A field at one point. `slopes` are the hidden units' derivatives by their inputs."""

    velocity: tf.Tensor
    slopes: list[tf.Tensor]
    factors: traces.Factors


@register
class Field(Network):
    """dz/dt as a network of time-gated layers, h' = sigmoid(g(t)) * activation(W h + b(t)).

    g and b are quadratics in t, and a last layer W h + b(t) starts at zero. The first layer is
    shifted by the condition. On images it is also shifted by a learned value for each pixel, and
    the first and last W are 3x3 convolutions. See `Network` for the other arguments.

    Args:
        activation: "tanh", "silu", "softplus" or "elu".
        kernel_size: 1 or 3, for the convolutions between hidden layers.
    """

    def __init__(
        self,
        hidden_units: Sequence[int] = (64, 64),
        activation: str = "tanh",
        dropout: float = 0.0,
        kernel_size: int = 1,
        **kwargs: Any,
    ) -> None:
        require(
            activation in _SLOPES,
            f"A field needs a smooth activation ({', '.join(_SLOPES)}), not {activation!r}.",
        )
        require(kernel_size in (1, 3), f"kernel_size must be 1 or 3, not {kernel_size!r}.")
        super().__init__(hidden_units, activation, dropout, **kwargs)
        self.kernel_size = kernel_size

    def set_up(self, channels: int, condition_shape: Sequence[int] | None, dtype: str) -> None:
        """Creates the weights."""
        self.dtype_policy = dtype
        self.sizes = (channels, *self.hidden_units, channels)
        self.pixels = (math.prod(self.grid),) if self.grid else ()
        last, first = len(self.hidden_units), self.sizes[1]
        self.linears = []
        for depth, sizes in enumerate(itertools.pairwise(self.sizes)):
            grid = self.grid if depth in (0, last) or self.kernel_size == 3 else ()
            gain = 0 if depth == last else 2 if depth else 1  # a gate starts near a half
            self.linears.append(Convolution(*sizes, dtype, grid, gain, biased=False))
        # Vectors, since SOAP would rotate matrices.
        spread = keras.initializers.RandomNormal(stddev=0.3)
        self.gates, self.biases = (
            self.add_weight((sum(self.hidden_units) * _TIME_TERMS,), spread, name=name)
            for name in ("gates", "biases")
        )
        self.drift = self.add_weight((channels * _TIME_TERMS,), "zeros", name="drift")
        if self.grid:
            self.places = self.add_weight((first * math.prod(self.grid),), "zeros", name="places")
        shape = tuple(condition_shape or ())
        self._maps = shape[-1] if self.grid and shape[:-1] == self.grid else 0
        inputs, grid = self._maps or math.prod(shape), self.grid if self._maps else ()
        self.shift = Convolution(inputs, first, dtype, grid, last > 0, False) if shape else None
        self.built = True

    @property
    def has_closed_trace(self) -> bool:
        return not self.grid and len(self.hidden_units) in (1, 2)

    def bind(self, condition: Any, seed: Any = None) -> Weights:
        """Returns all that stays the same over a solve. With seeds [N], that includes dropout."""

        def by_layer(flat: keras.Variable) -> list[tf.Tensor]:
            table = tf.reshape(flat, [-1, _TIME_TERMS])
            return tf.split(table, self.hidden_units) if self.hidden_units else []

        kernels = [tf.convert_to_tensor(linear.kernel) for linear in self.linears]
        weights = {
            "kernels": kernels,
            "gates": by_layer(self.gates),
            "biases": [*by_layer(self.biases), tf.reshape(self.drift, [-1, _TIME_TERMS])],
            "shifts": [tf.reshape(self.places, [-1, 1, *self.pixels])] if self.grid else [],
        }
        if self.shift is not None:
            rows = tf.reshape(condition, [-1, self._maps or math.prod(condition.shape[1:])])
            shift = self.shift.apply(tf.transpose(rows))
            weights["shifts"].append(self._by_example(shift) if self._maps else self._wide(shift))
        if self.dropout and seed is not None:
            ones = [tf.ones([units, tf.shape(seed)[0]], self.dtype) for units in self.hidden_units]
            weights["kept"] = [self._drop(item, seed, depth) for depth, item in enumerate(ones)]
        if self.has_closed_trace:
            # Entry (i, j) is the gain from the last hidden layer's unit i to the first's unit j.
            if len(kernels) == 2:
                weights["loops"] = tf.reduce_sum(kernels[0] * tf.transpose(kernels[1]), 1)[:, None]
            else:
                weights["loops"] = kernels[1] * tf.matmul(kernels[2], kernels[0], True, True)
        return weights

    def linearize(self, weights: Weights, time: tf.Tensor, z: tf.Tensor) -> Linearized:
        """Evaluates the field at times [N] or [1] from 0 to 1, and z [channels, N, pixels]."""
        centered = 2 * time - 1
        terms = tf.stack([tf.ones_like(time), centered, tf.square(centered)])

        def layer(depth: int, hidden: tf.Tensor) -> tf.Tensor:
            bias = self._wide(weights["biases"][depth] @ terms)
            bias = sum(weights["shifts"], bias) if depth == 0 else bias
            return self._multiply(weights, depth, hidden) + bias

        slopes = []
        for depth, table in enumerate(weights["gates"]):
            gate = tf.sigmoid(table @ terms)
            if "kept" in weights:
                gate *= tf.stop_gradient(weights["kept"][depth])
            inputs, gate = layer(depth, z), self._wide(gate)
            outputs = ACTIVATIONS[self.activation](inputs)
            slopes.append(gate * _SLOPES[self.activation](inputs, outputs))
            z = gate * outputs
        factors = [
            functools.partial(self._push, weights, depth, slope)
            for depth, slope in enumerate([*slopes, None])
        ]
        return Linearized(layer(len(slopes), z), slopes, factors)

    def closed_trace(self, weights: Weights, slopes: list[tf.Tensor]) -> tf.Tensor:
        """tr(C S2 B S1 A) = s2.(B * (A C)^T) s1 for diagonal S, and tr(C S1 A) = s1.diag(A C)."""
        inner = weights["loops"] @ slopes[0] if len(slopes) == 2 else weights["loops"]
        return traces.total(slopes[-1] * inner)

    def _multiply(self, weights: Weights, depth: int, rows: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(rows, [self.sizes[depth], -1])
        return self._by_example(self.linears[depth].multiply(weights["kernels"][depth], flat))

    def _push(self, weights: Weights, depth: int, slope: Any, vectors: tf.Tensor) -> tf.Tensor:
        """Applies one layer's Jacobian."""
        shape = [self.sizes[depth + 1], vectors.shape[1], -1, *self.pixels]
        product = tf.reshape(self._multiply(weights, depth, vectors), shape)
        return product if slope is None else slope[:, None] * product

    def _by_example(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.reshape(rows, [rows.shape[0], -1, *self.pixels])

    def _wide(self, rows: tf.Tensor) -> tf.Tensor:
        """Makes [units, N] broadcast over the pixels."""
        return rows[..., None] if self.grid else rows
