"""Upper bounds on the gain of a matrix or a convolution, from its weights alone.

Power iteration approaches a norm from below, and keeps vectors that go stale when weights are
swapped. Squaring the Gram matrix approaches it from above, and keeps nothing (Delattre et al.,
2023). With n singular values, the bound is at most n^(1/258) times the norm: 1.6% more for 64 equal
ones, and nothing for one that stands out.
"""

import functools

import numpy as np
import tensorflow as tf

from tfflows.numerics import patches

_SQUARINGS = 7
_FLOOR = 1e-12  # gives a matrix of zeros a direction
_LIFT = 1e-5  # outweighs rounding at a frequency that a kernel blocks


def matrix_bounds(matrices: tf.Tensor) -> tf.Tensor:
    """Returns at least the largest singular value of each of [count, rows, columns]."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    return _root_of_top(tf.matmul(matrices, matrices, is_tall, not is_tall)[:, None])


def convolution_bounds(taps: tf.Tensor, grid: patches.Grid) -> tf.Tensor:
    """Bounds each operator `taps[i] @ patches.gather(x, grid)`, for [count, outputs, 9 * inputs].

    It is a part of the circular convolution on a grid one pixel larger, which multiplies each
    frequency by a matrix of its own (Sedghi, Gupta and Long, 2019).
    """
    count, size = taps.shape[0], taps.shape[2] // 9
    pairs = tf.reshape(tf.matmul(taps, taps, transpose_a=True), [count, 9, size, 9, size])
    pairs = tf.reshape(tf.transpose(pairs, [0, 1, 3, 2, 4]), [count, 81, -1])
    real, imaginary = (
        tf.reshape(tf.constant(wave, taps.dtype) @ pairs, [count, -1, size, size])
        for wave in _waves(grid)
    )
    halves = [tf.concat([real, -imaginary], 3), tf.concat([imaginary, real], 3)]
    return _root_of_top(tf.concat(halves, 2))


@functools.cache
def _waves(grid: patches.Grid) -> tuple[np.ndarray, np.ndarray]:
    """The cosine and sine [frequencies, 81] between each two taps. Conjugates are left out."""
    down, across = np.fft.fftfreq(grid[0] + 1), np.fft.rfftfreq(grid[1] + 1)
    phases = np.stack(np.meshgrid(down, across), -1).reshape(-1, 2) @ np.transpose(patches.OFFSETS)
    angles = 2 * np.pi * (phases[:, :, None] - phases[:, None]).reshape(-1, 81)
    return np.cos(angles), np.sin(angles)


def _root_of_top(grams: tf.Tensor) -> tf.Tensor:
    """Returns the largest tr(G^(m+1))^(1/(2m+2)) in each set of G [count, set, n, n]; m is 128."""
    lift = _FLOOR + _LIFT * tf.reduce_mean(tf.linalg.trace(grams), 1)
    grams += lift[:, None, None, None] * tf.eye(grams.shape[2], dtype=grams.dtype)

    def square(index: tf.Tensor, power: tf.Tensor, log_trace: tf.Tensor) -> tuple[tf.Tensor, ...]:
        trace = tf.reduce_sum(tf.square(power), [2, 3])
        return index + 1, power @ power / trace[..., None, None], 2 * log_trace + tf.math.log(trace)

    fixed = tf.stop_gradient(grams)
    trace = tf.linalg.trace(fixed)
    start = (tf.constant(0), fixed / trace[..., None, None], tf.math.log(trace))
    _, power, log_trace = tf.while_loop(lambda index, *_: index < _SQUARINGS, square, start)
    # d log tr(G^(m+1)) = (m+1) d log <G^m, G> with G^m held fixed, so the gradient is exact.
    quotient = tf.reduce_sum(tf.stop_gradient(power) * grams, [2, 3])
    slack = (log_trace - 2**_SQUARINGS * tf.math.log(quotient)) / (2**_SQUARINGS + 1)
    return tf.sqrt(tf.reduce_max(quotient * tf.stop_gradient(tf.exp(slack)), 1))
