"""Solving ordinary differential equations for a batch of examples."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfflows.errors import require
from tfflows.numerics.gradients import is_recording, is_watched
from tfflows.numerics.integrator import Integrator, Solution, counting, from_columns, to_columns
from tfflows.numerics.runge_kutta import Solver

__all__ = ["Solution", "Solver", "System", "counting", "solve"]


class System:
    """dy/dt = field(t, y, *args), for y [N, ...] and a t that broadcasts against it.

    `options` are those of `Integrator`.
    """

    def __init__(self, field: Callable[..., tf.Tensor], solver: Solver, **options: bool) -> None:
        self._field = field
        self._integrator = Integrator(self._slope, solver, strict=True, **options)

    def __call__(self, y: tf.Tensor, start: Any, end: Any, args: Sequence[tf.Tensor]) -> Solution:
        require(
            y.dtype.is_floating and y.shape.rank,
            f"The state must be a batch of floats [N, ...], not {y.dtype.name} {y.shape}.",
        )
        start, end = (
            tf.cast(tf.convert_to_tensor(t, dtype_hint=y.dtype), y.dtype) for t in (start, end)
        )
        # An empty batch carries the shape of one example into the solver.
        solution = self._integrator(to_columns(y), (start, end - start, y[:0], tuple(args)))
        return solution._replace(state=from_columns(solution.state, y))

    def _slope(self, share: tf.Tensor, state: tf.Tensor, params: Any) -> tf.Tensor:
        start, span, like, args = params
        y = from_columns(state, like)
        time = tf.reshape(start + span * share, [-1] + [1] * (y.shape.rank - 1))
        slope = self._field(time, y, *args)
        require(
            slope.shape.is_compatible_with(y.shape),
            f"The field must return the shape of its state, {y.shape}, not {slope.shape}.",
        )
        return span * to_columns(tf.cast(slope, y.dtype))


def solve(
    field: Callable[..., tf.Tensor],
    y: Any,
    start: Any = 0.0,
    end: Any = 1.0,
    args: Sequence[Any] = (),
    solver: Solver | None = None,
) -> Solution:
    """Solves dy/dt = field(t, y, *args) from `start` to `end`, in either order.

    Each example of y [N, ...] takes its own steps, and t has one entry for each. The result is
    differentiable by y, the times, `args` and the variables that the field reads.
    """
    y, *args = map(tf.convert_to_tensor, (y, *args))
    if is_recording():
        time = tf.TensorSpec([None] + [1] * (y.shape.rank - 1), y.dtype)
        specs = map(tf.TensorSpec.from_tensor, (y, *args))
        traced = tf.function(field, autograph=False).get_concrete_function(time, *specs)
        require(
            not is_watched([item for item in traced.captured_inputs if item.dtype.is_floating]),
            "The field uses a tensor that is being differentiated. Pass it in `args`.",
        )
    return System(field, solver or Solver(), traced=False)(y, start, end, args)
