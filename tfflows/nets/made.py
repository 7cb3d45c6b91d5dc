"""The masked autoregressive conditioner (Germain et al., 2015)."""

import itertools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfflows.config import register
from tfflows.nets.mlp import ACTIVATIONS, MLP

Solver = Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


@register
class MADE(MLP):
    """An `MLP` in which column i's parameters depend on the columns before i and the condition.

    A unit of degree d sees the first d columns. Masks are applied on every call, so no update
    can break the triangular Jacobian.
    """

    def _degrees(self) -> list[np.ndarray]:
        """Returns the degree of every feature, hidden unit and output."""
        columns = self.num_inputs
        inputs = np.concatenate([np.arange(1, columns + 1), np.zeros(self.num_conditions, int)])
        lowest = int(columns > 1 and not self.num_conditions)
        hidden = [lowest + np.arange(n) * (columns - lowest) // n for n in self.hidden_units]
        outputs = np.tile(np.arange(columns), self.params_shape[0])
        return [inputs.repeat(1 + self.input_bins), *hidden, outputs]

    def _effective_kernels(self) -> list[tf.Tensor]:
        pairs = itertools.pairwise(self._degrees())
        return [
            kernel * tf.cast(tf.constant(after[:, None]) >= tf.constant(before), self.dtype)
            for kernel, (before, after) in zip(super()._effective_kernels(), pairs, strict=True)
        ]

    def solve(
        self, z: tf.Tensor, condition: tf.Tensor | None, solver: Solver
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Finds x [D, N] with x[i] = solver(z[i], params(x)[:, i]), and sums the log-slopes.

        Step i computes only the units of degree i, so all D steps together take one pass's
        arithmetic.
        """
        columns, count = self.num_inputs, tf.shape(z)[1]
        blocks = [_blocks(degrees, columns) for degrees in self._degrees()[1:]]
        kernels, biases = [], []
        for depth, kernel in enumerate(self._effective_kernels()):
            kernel = tf.gather(tf.pad(kernel, [[0, 1], [0, 1]]), blocks[depth])
            seen = blocks[depth - 1].ravel() if depth else np.arange(kernel.shape[2] - 1)
            kernels.append(tf.gather(kernel, seen, axis=2))
            biases.append(tf.gather(tf.pad(self.biases[depth], [[0, 1]]), blocks[depth])[..., None])
        width = columns * (1 + self.input_bins)
        known = (
            None if condition is None else self._features(self._condition_rows(condition, count))
        )

        def step(i: tf.Tensor, x: tf.Tensor, total: tf.Tensor, *layers: tf.Tensor) -> tuple:
            def put(table: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
                return tf.tensor_scatter_nd_update(table, [[i]], value[None])

            def dense(depth: int, table: tf.Tensor) -> tf.Tensor:
                kernel, size = tf.gather(kernels[depth], i), table.shape[0] * table.shape[1]
                out = kernel[:, :size] @ tf.reshape(table, [size, -1]) + tf.gather(biases[depth], i)
                return out if depth or known is None else out + kernel[:, width:] @ known

            tables, units = list(layers), None
            for depth in range(len(self.hidden_units)):
                fresh = ACTIVATIONS[self.activation](dense(depth, tables[depth]))
                units = units + fresh if self._is_residual(depth) else fresh
                tables[depth + 1] = put(tables[depth + 1], units)
            value, log_slope = solver(tf.gather(z, i), dense(len(kernels) - 1, tables[-1]))
            tables[0] = put(tables[0], self._features(value[None]))
            return i + 1, put(x, value), total + log_slope, *tables

        heights = [1 + self.input_bins, *(block.shape[1] for block in blocks[:-1])]
        start = [tf.zeros([columns, height, count], z.dtype) for height in heights]
        state = (tf.constant(0), tf.zeros_like(z), tf.zeros([count], z.dtype), *start)
        _, x, total, *_ = tf.while_loop(
            lambda i, *_: i < columns,
            lambda *now: tuple(map(tf.ensure_shape, step(*now), [item.shape for item in now])),
            state,
            maximum_iterations=columns,
        )
        return x, total


def _blocks(degrees: np.ndarray, columns: int) -> np.ndarray:
    """Returns the units of each degree as rows, padded with the index past the last unit."""
    members = [np.flatnonzero(degrees == degree) for degree in range(columns)]
    size = max(map(len, members))
    return np.stack([np.pad(m, (0, size - len(m)), constant_values=len(degrees)) for m in members])
