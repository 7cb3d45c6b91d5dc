"""The trace of a Jacobian that is given as a product of linear maps.

Vectors are [channels, N] or [channels, N, pixels]. Both functions return the trace [N] and the
squared Frobenius norm [N].
"""

import functools
import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfflows.numerics import noise

Factors = Sequence[Callable[[tf.Tensor], tf.Tensor]]  # the first is applied first

PROBES = {
    "rademacher": lambda level: tf.sign(level - 0.5),
    "gaussian": tf.math.ndtri,
}


def draw_probes(seed: tf.Tensor, kind: str, shape: Sequence[int], dtype: str) -> tf.Tensor:
    """Returns [probes, channels, N, ...] for seeds [N] and a shape (probes, channels, ...)."""
    drawn = tf.reshape(PROBES[kind](noise.uniform(seed, math.prod(shape), dtype)), [-1, *shape])
    return tf.transpose(drawn, [1, 2, 0, *range(3, len(shape) + 1)])


def estimate(factors: Factors, probes: tf.Tensor) -> tf.Tensor:
    """Hutchinson's estimator: the mean over the probes v of v.Jv, which is unbiased."""
    count = probes.shape[0]
    return _sum_over(factors, lambda index: probes[index], count) / count


def exact(factors: Factors, like: tf.Tensor) -> tf.Tensor:
    """Sums v.Jv over the unit vectors of `like`'s space, in one pass for each."""
    shape = [like.shape[0], 1, *like.shape[2:]]

    def unit(index: tf.Tensor) -> tf.Tensor:
        one_hot = tf.one_hot(index, math.prod(shape), dtype=like.dtype)
        return tf.reshape(one_hot, shape) + tf.zeros_like(like)

    return _sum_over(factors, unit, math.prod(shape))


def total(values: tf.Tensor) -> tf.Tensor:
    """Sums each example's values."""
    return tf.reduce_sum(values, [0, *range(2, values.shape.rank)])


def _sum_over(factors: Factors, probe: Callable[..., tf.Tensor], count: int) -> tf.Tensor:
    def term(index: tf.Tensor | int) -> tf.Tensor:
        vector = probe(index)
        image = functools.reduce(lambda v, factor: factor(v), factors, vector)
        return tf.stack([total(vector * image), total(tf.square(image))])

    if count == 1:
        return term(0)
    zeros = tf.zeros_like(tf.stack([total(probe(0))] * 2))
    return tf.while_loop(
        lambda *_: True,
        lambda index, sums: (index + 1, sums + tf.ensure_shape(term(index), zeros.shape)),
        (0, zeros),
        maximum_iterations=count,
        parallel_iterations=1,
    )[1]
