"""The velocity field of a continuous flow."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfflows.config import register
from tfflows.errors import require
from tfflows.nets.base import ACTIVATIONS
from tfflows.nets.convolution import Convolution
from tfflows.nets.smooth import SLOPES, Smooth, Weights
from tfflows.numerics import traces

_TIME_TERMS = 3


class Linearized(NamedTuple):
    """A field at one point. `slopes` are the hidden units' derivatives by their inputs."""

    velocity: tf.Tensor
    slopes: list[tf.Tensor]
    factors: traces.Factors


@register
class Field(Smooth):
    """dz/dt as a network of time-gated layers, h' = sigmoid(g(t)) * activation(W h + b(t)).

    g and b are quadratics in t, and a last layer W h + b(t) starts at zero. See `Smooth` for
    the condition and images, and `Network` for the other arguments.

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
            activation in SLOPES,
            f"A field needs a smooth activation ({', '.join(SLOPES)}), not {activation!r}.",
        )
        require(kernel_size in (1, 3), f"kernel_size must be 1 or 3, not {kernel_size!r}.")
        super().__init__(hidden_units, activation, dropout, **kwargs)
        self.kernel_size = kernel_size

    def set_up(self, channels: int, condition_shape: Sequence[int] | None, dtype: str) -> None:
        """Creates the weights."""
        self._lay_out(channels, dtype)
        last = len(self.hidden_units)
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
        self._add_shifts(condition_shape)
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
            "shifts": self._shifts(condition),
        }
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
            return self._multiply(depth, weights["kernels"][depth], hidden) + bias

        slopes = []
        for depth, table in enumerate(weights["gates"]):
            gate = tf.sigmoid(table @ terms)
            if "kept" in weights:
                gate *= tf.stop_gradient(weights["kept"][depth])
            inputs, gate = layer(depth, z), self._wide(gate)
            outputs = ACTIVATIONS[self.activation](inputs)
            slopes.append(gate * SLOPES[self.activation](inputs, outputs))
            z = gate * outputs
        return Linearized(layer(len(slopes), z), slopes, self.factors(weights["kernels"], slopes))

    def closed_trace(self, weights: Weights, slopes: list[tf.Tensor]) -> tf.Tensor:
        """tr(C S2 B S1 A) = s2.(B * (A C)^T) s1 for diagonal S, and tr(C S1 A) = s1.diag(A C)."""
        inner = weights["loops"] @ slopes[0] if len(slopes) == 2 else weights["loops"]
        return traces.total(slopes[-1] * inner)
