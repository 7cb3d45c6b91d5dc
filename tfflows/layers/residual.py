"""The invertible residual block."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfflows.config import register
from tfflows.errors import require, require_choice, require_count
from tfflows.layers.base import Invertible, Pair, Purpose, from_rows, to_rows
from tfflows.nets import LipschitzNet
from tfflows.nets.smooth import Weights
from tfflows.numerics import fixed_point, log_dets, memory, noise, step, traces

_MAX_EXACT = {"train": 8, "score": 64}  # values an example
_MAX_FORCED = 1024
_SCORING_TERMS = 20


@register
class Residual(Invertible):
    """z = x + g(x) for a contraction g (Behrmann et al., 2019). `forward` is an iteration.

    The log-determinant is exact for examples of up to 64 values, or 8 in training. Beyond that it
    is an estimate, whose gradient is a Neumann series in memory that does not grow with its terms
    (Chen et al., 2019). Outside training the estimate is unbiased: 20 terms, then the roulette.

    Args:
        net: g.
        log_det: "auto" is as above. "exact" holds up to 1,024 values, and "estimate" in all
            training.
        num_terms: The terms of the series that training always sums.
        roulette: Whether training goes on for a random number of terms, 2 on average, which
            removes the bias.
        probe: The estimate's noise, "rademacher" or "gaussian".
        num_probes: How many probes the estimate averages.
        backward_in_forward: Whether training differentiates the estimate at once, and keeps only
            that gradient for the backward pass.
        tolerance: The relative size of the iteration's last step.
        max_solver_steps: Its budget. An example that needs more becomes NaN, or in an eager call
            raises `NumericalError`.
    """

    can_fail = True

    def __init__(
        self,
        net: LipschitzNet | None = None,
        log_det: str = "auto",
        num_terms: int = 2,
        roulette: bool = True,
        probe: str = "rademacher",
        num_probes: int = 1,
        backward_in_forward: bool = False,
        tolerance: float = 1e-5,
        max_solver_steps: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.net = LipschitzNet() if net is None else net
        require(isinstance(self.net, LipschitzNet), f"{net!r} is not a tfflows.nets.LipschitzNet.")
        require_choice("log_det", log_det, ("auto", "exact", "estimate"))
        require_choice("probe", probe, traces.PROBES)
        counts = {
            "num_terms": num_terms,
            "num_probes": num_probes,
            "max_solver_steps": max_solver_steps,
        }
        for name, count in counts.items():
            require_count(name, count)
        require(0 < tolerance < 1, f"tolerance must be above 0 and below 1, not {tolerance}.")
        self.log_det, self.num_terms, self.roulette = log_det, num_terms, roulette
        self.probe, self.num_probes = probe, num_probes
        self.backward_in_forward, self._limits = backward_in_forward, (tolerance, max_solver_steps)

    def build(self, input_shape: Sequence[Any]) -> None:
        shape = tuple(input_shape[1:])
        require(len(shape) in (1, 3), f"Residual takes vectors or images, not shape {shape}.")
        self.net.grid = shape[:-1]
        self.net.set_up(shape[-1], self.condition_shape, self.dtype)
        self._size = math.prod(shape)
        require(
            self.log_det != "exact" or self._size <= _MAX_FORCED,
            f"An exact log_det takes up to {_MAX_FORCED:,} values an example, not {self._size:,}.",
        )
        self.is_estimate = not self._is_exact("score")
        memory.keep_freed_memory()

    def inverse(
        self, x: tf.Tensor, condition: Any = None, seed: Any = None, purpose: Any = None
    ) -> Pair:
        rows = self._rows(x)
        change, log_det = self._evaluate(self.net.bind(condition), rows, seed, purpose)
        return from_rows(tf.reshape(rows + change, [x.shape[-1], -1]), x), log_det

    def forward(
        self, z: tf.Tensor, condition: Any = None, seed: Any = None, purpose: Any = None
    ) -> Pair:
        target, weights = self._rows(z), self.net.bind(condition)
        fixed = _detached(weights)
        x = fixed_point.solve(lambda x: self.net.linearize(fixed, x)[0], target, *self._limits)
        change, slopes = self.net.linearize(weights, x)
        jacobian = self._jacobian(fixed, _detached(slopes))
        x += fixed_point.implicit(
            target - x - change, lambda v: jacobian(v[:, None])[:, 0], *self._limits
        )
        log_det = self._evaluate(weights, x, seed, purpose)[1]
        return from_rows(tf.reshape(x, [z.shape[-1], -1]), z), -log_det

    def _rows(self, value: tf.Tensor) -> tf.Tensor:
        return tf.reshape(to_rows(value), [value.shape[-1], -1, *self.net.pixels])

    def _is_exact(self, purpose: Purpose) -> bool:
        if self.log_det == "estimate" and purpose == "train":
            return False
        return self.log_det == "exact" or self._size <= _MAX_EXACT[purpose]

    def _jacobian(self, weights: Weights, slopes: Sequence[tf.Tensor]) -> log_dets.Linear:
        return functools.partial(traces.apply, self.net.factors(weights["kernels"], slopes))

    def _evaluate(self, weights: Weights, x: tf.Tensor, seed: Any, purpose: Purpose) -> Pair:
        """Returns g(x) and log det(I + dg/dx)."""
        change, slopes = self.net.linearize(weights, x)
        zeros = tf.zeros(tf.shape(x)[1:2], x.dtype)
        if purpose == "move":
            return change, zeros
        if self._is_exact(purpose):
            return change, log_dets.exact(self._jacobian(weights, slopes), x)
        seed = tf.cast(zeros, tf.int64) if seed is None else seed
        shape = (self.num_probes, x.shape[0], *self.net.pixels)
        probes = traces.draw_probes(noise.fold_in(seed, -1), self.probe, shape, self.dtype)
        fixed = self._jacobian(*_detached((weights, slopes)))
        estimate, neumann = log_dets.series(fixed, probes, *self._terms(seed, purpose))

        def surrogate(weights: Weights, slopes: Sequence[tf.Tensor]) -> tf.Tensor:
            return log_dets.mean_product(probes, self._jacobian(weights, slopes)(neumann))

        if self.backward_in_forward and purpose == "train":
            return change, estimate + log_dets.early_gradient_of(
                lambda weights, x: surrogate(weights, self.net.linearize(weights, x)[1]), weights, x
            )
        return change, estimate + log_dets.gradient_of(surrogate(weights, slopes))

    def _terms(self, seed: tf.Tensor, purpose: Purpose) -> tuple[int, tf.Tensor | None]:
        seed = noise.fold_in(seed, -2)
        if purpose != "train":
            return _SCORING_TERMS, log_dets.roulette(seed)
        # A batch waits for its longest series, so its rows share one length.
        return self.num_terms, log_dets.roulette(step.common_seed(seed)) if self.roulette else None


def _detached(tensors: Any) -> Any:
    return tf.nest.map_structure(tf.stop_gradient, tensors)
