"""The masked autoregressive conditioner (Germain et al., 2015)."""

import itertools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfflows.config import register
from tfflows.nets.mlp import ACTIVATIONS, MLP
from tfflows.numerics.fill import Tensors, fill

View = Callable[[tf.Tensor], tf.Tensor]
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
        self, z: tf.Tensor, condition: tf.Tensor | None, solver: Solver, view: View
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Finds x [D, N] with x[i] = solver(z[i], params(view(x))[:, i]), and sums the log-slopes.

        Step i computes only the units of degree i, so all D steps together take one pass's
        arithmetic.
        """
        columns, count = self.num_inputs, z.shape[1] or tf.shape(z)[1]
        blocks = [_blocks(degrees, columns) for degrees in self._degrees()[1:]]
        dense_weights = []
        for depth, kernel in enumerate(self._effective_kernels()):
            kernel = tf.gather(tf.pad(kernel, [[0, 1], [0, 1]]), blocks[depth])
            seen = blocks[depth - 1].ravel() if depth else np.arange(kernel.shape[2] - 1)
            bias = tf.gather(tf.pad(self.biases[depth], [[0, 1]]), blocks[depth])
            dense_weights += [tf.gather(kernel, seen, axis=2), bias[..., None]]
        known = (
            [] if condition is None else [self._features(self._condition_rows(condition, count))]
        )
        if not z.shape[1]:  # a scatter refuses an empty batch
            z, *known = (tf.pad(a, [[0, 0], [0, 1 - tf.minimum(count, 1)]]) for a in (z, *known))

        def step(i: tf.Tensor, state: Tensors, own: Tensors, known: Tensors) -> Tensors:
            (x, total, *tables), (z_i, *weights) = state, own

            def put(table: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
                return tf.tensor_scatter_nd_update(table, [[i]], value[None])

            def dense(depth: int) -> tf.Tensor:
                (kernel, bias), table = weights[2 * depth : 2 * depth + 2], tables[depth]
                size = table.shape[0] * table.shape[1]
                out = kernel[:, :size] @ tf.reshape(table, [size, -1]) + bias
                return out + kernel[:, size:] @ known[0] if known and not depth else out

            units = 0.0
            for depth in range(len(self.hidden_units)):
                fresh = ACTIVATIONS[self.activation](dense(depth))
                units = units + fresh if self._is_residual(depth) else fresh
                tables[depth + 1] = put(tables[depth + 1], units)
            value, log_slope = solver(z_i, dense(len(tables) - 1))
            tables[0] = put(tables[0], self._features(view(value[None])))
            return [put(x, value), total + log_slope, *tables]

        heights = [1 + self.input_bins, *(block.shape[1] for block in blocks[:-1])]
        width = z.shape[1] or tf.shape(z)[1]
        shapes = [[columns, width], [width], *([columns, height, width] for height in heights)]
        start = [tf.zeros(shape, z.dtype) for shape in shapes]
        x, total, *_ = fill(step, start, [z, *dense_weights], known)
        return x[:, :count], total[:count]


def _blocks(degrees: np.ndarray, columns: int) -> np.ndarray:
    """Returns the units of each degree as rows, padded with the index past the last unit."""
    members = [np.flatnonzero(degrees == degree) for degree in range(columns)]
    size = max(map(len, members))
    return np.stack([np.pad(m, (0, size - len(m)), constant_values=len(degrees)) for m in members])
