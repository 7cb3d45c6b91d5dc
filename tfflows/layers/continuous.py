"""The flow of an ordinary differential equation."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfflows.config import register
from tfflows.errors import require, require_choice, require_count
from tfflows.layers.base import Invertible, Pair, Purpose
from tfflows.nets import Field
from tfflows.nets.field import Linearized
from tfflows.nets.smooth import Weights
from tfflows.numerics import memory, noise, traces
from tfflows.numerics.integrator import Integrator, from_columns, to_columns
from tfflows.numerics.runge_kutta import Solver


@register
class Continuous(Invertible):
    """x = z + the integral of f over time from 0 to 1, with log_det the integral of tr(df/dz).

    One solve gives both (Chen et al., 2018; Grathwohl et al., 2019). Outside training, each example
    takes its own steps. See `tfflows.ode.Solver` for the methods and tolerances.

    Args:
        field: f.
        solver: The method in training. Scoring is by "dopri5" whatever this is, because a field
            can learn to profit from the error of the steps that trained it.
        sampling_solver: The method where log_det is not wanted: sampling, encoding and decoding.
        tolerance: That of adaptive steps outside training.
        training_tolerance: That in training. At 1e-3, fields do learn to profit from the error.
        solver_steps: How many steps a method with fixed steps takes.
        max_solver_steps: The budget of one with adaptive steps.
        gradient: "steps" or "adjoint".
        trace: "exact", "estimate", or "auto" for exact where it has a closed form. Outside
            training, the trace on vectors is always exact.
        probe: The estimate's noise, "rademacher" or "gaussian". It is fixed over a solve.
        num_probes: How many probes the estimate averages.
        bottleneck: Whether probes enter at the narrowest layer, which may lower their variance.
        kinetic: Training adds this times the integral of |f|^2 / 2 to the loss in nats.
        jacobian: Likewise for the squared Frobenius norm of df/dz (Finlay et al., 2020). Both
            penalties enter the gradient of log_det, and leave its value alone.
    """

    can_fail = True

    def __init__(
        self,
        field: Field | None = None,
        solver: str = "dopri5",
        sampling_solver: str = "dopri5",
        tolerance: float = 1e-5,
        training_tolerance: float = 1e-4,
        solver_steps: int = 8,
        max_solver_steps: int = 1000,
        gradient: str = "steps",
        trace: str = "auto",
        probe: str = "rademacher",
        num_probes: int = 1,
        bottleneck: bool = False,
        kinetic: float = 0.0,
        jacobian: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.field = Field() if field is None else field
        require(isinstance(self.field, Field), f"{field!r} is not a tfflows.nets.Field.")
        require_choice("trace", trace, ("auto", "exact", "estimate"))
        require_choice("probe", probe, traces.PROBES)
        require_count("num_probes", num_probes)
        for name, weight in (("kinetic", kinetic), ("jacobian", jacobian)):
            require(0 <= weight < math.inf, f"{name} must be at least 0, not {weight}.")
        self.trace, self.probe, self.num_probes = trace, probe, num_probes
        self.bottleneck, self.kinetic, self.jacobian = bottleneck, kinetic, jacobian
        common = (solver_steps, max_solver_steps, gradient)
        solvers: dict[Purpose, Solver] = {
            "train": Solver(solver, training_tolerance, *common),
            "score": Solver("dopri5", tolerance, *common),
            "move": Solver(sampling_solver, tolerance, *common),
        }
        self._integrate = {
            purpose: Integrator(functools.partial(self._slope, purpose), own, purpose == "train")
            for purpose, own in solvers.items()
        }

    def build(self, input_shape: Sequence[Any]) -> None:
        shape = tuple(input_shape[1:])
        require(len(shape) in (1, 3), f"Continuous takes vectors or images, not shape {shape}.")
        self.field.grid = shape[:-1]
        self.field.set_up(shape[-1], self.condition_shape, self.dtype)
        widths = self.field.sizes[:-1]
        self._entry = widths.index(min(widths)) if self.bottleneck else 0
        self.is_estimate = not self._is_exact("score")
        memory.keep_freed_memory()

    def forward(
        self, z: tf.Tensor, condition: Any = None, seed: Any = None, purpose: Any = None
    ) -> Pair:
        return self.transport(z, condition, 0.0, 1.0, seed, purpose)

    def inverse(
        self, x: tf.Tensor, condition: Any = None, seed: Any = None, purpose: Any = None
    ) -> Pair:
        return self.transport(x, condition, 1.0, 0.0, seed, purpose)

    def transport(
        self,
        value: tf.Tensor,
        condition: Any,
        start: Any,
        end: Any,
        seed: Any = None,
        purpose: Purpose = "score",
    ) -> Pair:
        """Carries checked tensors from one time to another, and returns them with the log_det."""
        zeros = tf.zeros(tf.shape(value)[:1], value.dtype)
        seed = tf.cast(zeros, tf.int64) if seed is None else seed
        start, end = (tf.convert_to_tensor(time, value.dtype) for time in (start, end))
        params = self.field.bind(condition, seed if purpose == "train" else None)
        params |= {"start": start, "span": end - start, "probes": self._probes(seed, purpose)}
        size = value.shape[1:].num_elements()
        integrals = [zeros[None]] * ((purpose != "move") + self._is_penalized(purpose))
        state = tf.concat([to_columns(value), *integrals], 0)
        state = self._integrate[purpose](state, params).state
        log_det = state[size] if integrals else zeros
        if self._is_penalized(purpose):
            penalty = tf.sign(end - start) * state[-1]
            log_det -= penalty - tf.stop_gradient(penalty)
        return from_columns(state[:size], value), log_det

    def velocity(
        self, value: tf.Tensor, time: tf.Tensor, condition: Any = None, seed: Any = None
    ) -> tf.Tensor:
        """Returns f for checked tensors at times [N]. A seed turns dropout on."""
        z = self._unpack(to_columns(value))
        found = self.field.linearize(self.field.bind(condition, seed), time, z)
        return from_columns(self._pack(found.velocity), value)

    def _is_exact(self, purpose: Purpose) -> bool:
        if self.trace == "exact" or (purpose != "train" and not self.field.grid):
            return True
        return self.trace == "auto" and self.field.has_closed_trace

    def _is_penalized(self, purpose: Purpose) -> bool:
        return purpose == "train" and self.kinetic + self.jacobian > 0

    def _probes(self, seed: tf.Tensor, purpose: Purpose) -> dict[int, tf.Tensor]:
        """Returns the noise for each layer at which some enters."""
        depths = set() if purpose == "move" or self._is_exact(purpose) else {self._entry}
        depths |= {0} if purpose == "train" and self.jacobian else set()
        return {
            depth: traces.draw_probes(
                noise.fold_in(seed, -1 - depth),
                self.probe,
                (self.num_probes, self.field.sizes[depth], *self.field.pixels),
                self.dtype,
            )
            for depth in depths
        }

    def _slope(
        self, purpose: Purpose, share: tf.Tensor, state: tf.Tensor, params: Weights
    ) -> tf.Tensor:
        assert self.event_shape is not None
        z = self._unpack(state[: math.prod(self.event_shape)])
        start, span = tf.stop_gradient(params["start"]), tf.stop_gradient(params["span"])
        found = self.field.linearize(params, start + span * share, z)
        rows = [] if purpose == "move" else self._integrands(purpose, params, found)
        return span * tf.concat([self._pack(found.velocity), *(row[None] for row in rows)], 0)

    def _integrands(self, purpose: Purpose, params: Weights, found: Linearized) -> list[tf.Tensor]:
        factors = found.factors
        # A product's trace is the same from whichever factor it starts.
        estimates = {
            depth: traces.estimate([*factors[depth:], *factors[:depth]], tf.stop_gradient(probes))
            for depth, probes in params["probes"].items()
        }
        if not self._is_exact(purpose):
            trace = estimates[self._entry][0]
        elif self.field.has_closed_trace:
            trace = self.field.closed_trace(params, found.slopes)
        else:
            trace = traces.exact(factors, found.velocity)[0]
        if not self._is_penalized(purpose):
            return [trace]
        penalty = self.kinetic / 2 * traces.total(tf.square(found.velocity))
        return [trace, penalty + self.jacobian * estimates[0][1] if self.jacobian else penalty]

    def _unpack(self, columns: tf.Tensor) -> tf.Tensor:
        """Maps the solver's [values, N] to the field's [channels, N, pixels]."""
        if not self.field.grid:
            return columns
        shape = [*self.field.pixels, self.field.sizes[0], -1]
        return tf.transpose(tf.reshape(columns, shape), [1, 2, 0])

    def _pack(self, rows: tf.Tensor) -> tf.Tensor:
        if not self.field.grid:
            return rows
        return tf.reshape(tf.transpose(rows, [2, 0, 1]), [rows.shape[0] * rows.shape[2], -1])
