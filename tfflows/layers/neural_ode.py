"""A Keras layer whose output is the solution of an ODE (Chen et al., 2018)."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfflows.config import Configured, register
from tfflows.errors import require
from tfflows.layers.base import full_precision
from tfflows.numerics import ode


@register
class NeuralODE(Configured, keras.layers.Layer):
    """Maps h(start) to h(end), where dh/dt = field(h).

    In training the batch shares its steps; otherwise each example takes its own. See
    `tfflows.ode.Solver` for the arguments that are not listed.

    Args:
        field: Any Keras layer or model whose output has the shape of h. It runs in inference mode,
            since a solver needs the same function at every evaluation.
        start: The time of the input.
        end: The time of the output.
        timed: Whether the field gets t as one more channel, after those of h.
    """

    def __init__(
        self,
        field: keras.layers.Layer,
        start: float = 0.0,
        end: float = 1.0,
        timed: bool = False,
        solver: str = "dopri5",
        tolerance: float = 1e-4,
        solver_steps: int = 8,
        max_solver_steps: int = 1000,
        gradient: str = "steps",
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(dtype=full_precision(dtype), **kwargs)
        require(isinstance(field, keras.layers.Layer), f"{field!r} is not a Keras layer.")
        self.field, self.start, self.end, self.timed = field, start, end, timed
        self.solver = ode.Solver(solver, tolerance, solver_steps, max_solver_steps, gradient)
        system = functools.partial(ode.System, self._slope, self.solver)
        self._system = functools.cache(system)

    def build(self, input_shape: Sequence[Any]) -> None:
        given = (*input_shape[1:-1], input_shape[-1] + self.timed)
        found = self.field(keras.Input(given, dtype=self.dtype), training=False).shape[1:]
        require(
            found == tuple(input_shape[1:]),
            f"The field must return the shape of its state, {tuple(input_shape[1:])}, not {found}.",
        )

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        values = [tf.convert_to_tensor(weight) for weight in self._float_weights()]
        state = tf.cast(inputs, self.dtype)
        return self._system(shared=bool(training))(state, self.start, self.end, values).state

    def compute_output_shape(self, input_shape: Sequence[Any]) -> Sequence[Any]:
        return input_shape

    def _float_weights(self) -> list[keras.Variable]:
        return [weight for weight in self.field.weights if "float" in weight.dtype]

    def _slope(self, time: tf.Tensor, state: tf.Tensor, *values: tf.Tensor) -> tf.Tensor:
        if self.timed:
            state = tf.concat([state, time + tf.zeros_like(state[..., :1])], -1)
        with keras.StatelessScope(list(zip(self._float_weights(), values, strict=True))):
            return self.field(state, training=False)
