"""Monotone rational-quadratic splines (Gregory and Delbourgo, 1982; Durkan et al., 2019)."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfflows.numerics.gradients import is_recording

MIN_BIN = 1e-3  # as a share of the spline's range
_MAX_LOGIT = 30.0
_MAX_LOG_SLOPE = 7.0


class Bin(NamedTuple):
    """The ends of one spline segment and the slopes dy/dx there."""

    x0: tf.Tensor
    x1: tf.Tensor
    y0: tf.Tensor
    y1: tf.Tensor
    slope0: tf.Tensor
    slope1: tf.Tensor


def evaluate(value: tf.Tensor, bin_: Bin, invert: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """Maps x to y within a bin, or y to x, and returns the log-slope of that direction.

    Every sum has terms of one sign, so the discriminant cannot round below zero and the result
    stays in its bin.
    """
    x0, x1, y0, y1, d0, d1 = bin_
    width, height = x1 - x0, y1 - y0
    # Reciprocals, whose gradients need no further division, halve the kernels that XLA emits.
    per_width = tf.math.reciprocal(width)
    s = height * per_width
    t = (value - y0) / height if invert else (value - x0) * per_width
    t += tf.stop_gradient(tf.clip_by_value(t, 0.0, 1.0) - t)  # rounding must not zero a gradient
    if invert:
        b = (1 - t) * d0 - t * d1
        q = tf.where(b >= 0, b, -b) + tf.sqrt(b * b + 4 * t * (1 - t) * s * s)
        left = tf.where(b >= 0, 2 * t * s, q)
        t = left / (left + tf.where(b >= 0, q, 2 * (1 - t) * s))
    r = 1 - t
    left = t * (s * t + d0 * r)
    share = tf.math.reciprocal(left + r * (s * r + d1 * t))
    log_slope = tf.math.log(tf.square(s * share) * (t * (d1 * t + 2 * s * r) + d0 * r * r))
    return (x0 + width * t, -log_slope) if invert else (y0 + height * left * share, log_slope)


def transform(
    value: tf.Tensor, params: tf.Tensor, bound: float, invert: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Applies K-bin splines on [-bound, bound], and the identity outside.

    Args:
        value: Any shape.
        params: [3K - 1, *value.shape]: logits of the widths and heights, then the inner
            log-slopes. All zeros give the identity.
        bound: Half the range.
        invert: Whether to map y to x.
    """
    return _transform(value, params, bound, invert, is_recording())


@tf.function(autograph=False)  # so that all the layers of a flow share one trace
def _transform(
    value: tf.Tensor, params: tf.Tensor, bound: float, invert: bool, training: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    inside = tf.abs(value) < bound
    unit = tf.where(inside, value, tf.zeros([], value.dtype)) * (0.5 / bound) + 0.5
    locate = _locate_with_gradient if training else _locate
    *ends, raw0, raw1 = locate(params, tf.stop_gradient(unit), int(invert))[:6]
    slope0, slope1 = (_positive(raw, _MAX_LOG_SLOPE) for raw in (raw0, raw1))
    x0, x1, y0, y1 = ends
    unit, log_slope = evaluate(unit, Bin(x0, x1, y0, y1, slope0, slope1), invert)
    return (
        tf.where(inside, unit * (2 * bound) - bound, value),
        tf.where(inside, log_slope, tf.zeros([], value.dtype)),
    )


def _locate(params: tf.Tensor, unit: tf.Tensor, axis: int) -> list[tf.Tensor]:
    """Finds the bin of each value in [0, 1], searching widths (axis 0) or heights (1).

    Returns the bin's four ends and two raw slopes, then what the gradient needs: the bin's
    index, and the sums of the unnormalised widths and heights.
    """
    bins = (params.shape[0] + 1) // 3
    shape, count = tf.shape(unit), tf.size(unit)
    sizes = _positive(params[: 2 * bins])
    # One matrix product gives both cumulative sums with the smallest bin size added in.
    steps = np.arange(bins + 1)[:, None]
    summing = (1 - bins * MIN_BIN) * (np.arange(bins) < steps) + MIN_BIN * steps
    knots = tf.constant(np.kron(np.eye(2), summing), unit.dtype) @ tf.reshape(sizes, [2 * bins, -1])
    knots = tf.reshape(knots, tf.concat([[2 * bins + 2], shape], 0))
    first = (0, bins + 1)
    totals = [knots[row + bins] for row in first]
    scales = [1 / total for total in totals]
    passed = knots[first[axis] + 1 : first[axis] + bins] <= unit / scales[axis]
    index = tf.cast(tf.reduce_sum(tf.cast(passed, tf.float32), 0), tf.int32)
    position = index * count + tf.reshape(tf.range(count), shape)

    def pick(table: tf.Tensor, row: int | tf.Tensor) -> tf.Tensor:
        wanted = tf.reshape(position + row * count, [-1])
        return tf.reshape(tf.gather(tf.reshape(table, [-1]), wanted), shape)

    zero = tf.zeros([], unit.dtype)
    ends = [pick(knots, first[side] + end) * scales[side] for side in (0, 1) for end in (0, 1)]
    is_last = index == bins - 1
    raw0 = tf.where(index == 0, zero, pick(params, 2 * bins - 1))
    raw1 = tf.where(is_last, zero, pick(params, 2 * bins - tf.cast(is_last, tf.int32)))
    return [*ends, raw0, raw1, index, *totals]


def _locate_with_gradient(params: tf.Tensor, unit: tf.Tensor, axis: int) -> list[tf.Tensor]:
    """`_locate`, with a gradient that spreads six numbers over the bins in one pass."""
    bins = (params.shape[0] + 1) // 3

    def gradient(*grads: tf.Tensor) -> tf.Tensor:
        # Recomputed so that second derivatives are right; a compiler merges the two copies.
        *ends, _, _, index, x_total, y_total = _locate(params, unit, axis)
        floor = MIN_BIN * tf.cast(index, unit.dtype)
        zero = tf.zeros([], unit.dtype)
        # XLA would redo the arithmetic behind `grads` for every row, but it stores a quotient.
        terms = []
        for side, total in enumerate((x_total, y_total)):
            low, high = grads[2 * side] / total, grads[2 * side + 1] / total
            after = -low * (ends[2 * side] - floor) - high * (ends[2 * side + 1] - floor - MIN_BIN)
            at = after + (1 - bins * MIN_BIN) * high
            terms.append((at + (1 - bins * MIN_BIN) * low, at, after))
        by_slope0, by_slope1 = (grad * x_total / x_total for grad in grads[4:])
        # All rows share one expression, because XLA does not vectorise a concatenation.
        kind, row = (
            tf.constant(a.reshape(-1, *[1] * unit.shape.rank), tf.int32)
            for a in divmod(np.arange(3 * bins - 1), bins)
        )
        before, at, after = (tf.where(kind == 0, *pair) for pair in zip(*terms, strict=True))
        size = tf.where(row < index, before, tf.where(row == index, at, after))
        size = tf.where(tf.abs(params) <= _MAX_LOGIT, size * _positive(params), zero)
        slope = tf.where(row + 1 == index, by_slope0, tf.where(row == index, by_slope1, zero))
        return tf.where(kind == 2, slope, size)

    return list(tf.custom_gradient(lambda p: (_locate(p, unit, axis)[:6], gradient))(params))


def _positive(logits: tf.Tensor, limit: float = _MAX_LOGIT) -> tf.Tensor:
    return tf.exp(tf.clip_by_value(logits, -limit, limit))
