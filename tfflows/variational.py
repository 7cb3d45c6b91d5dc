"""Density matching: fits a flow to an unnormalised log-density, and estimates the normaliser."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfflows.errors import NumericalError, require, require_count
from tfflows.layers import shapes
from tfflows.models import Flow
from tfflows.models.reverse_kl import Importance, ReverseKL, Target
from tfflows.numerics.soap import Soap

__all__ = ["Importance", "fit", "importance"]

_SEARCHED_ROWS = 2**17


def fit(
    flow: Flow,
    target: Target,
    steps: int = 2000,
    batch_size: int = 256,
    learning_rate: float = 0.01,
    kl_warm_up: int = 0,
    condition: Any = None,
    jit_compile: bool = True,
    **options: Any,
) -> keras.callbacks.History:
    """Lowers KL(flow || target) by gradients through the samples. The loss is minus the ELBO.

    Args:
        flow: Any flow. One that samples in a single pass trains fastest.
        target: Maps x [N, ...] to log-densities [N], up to a constant, in TensorFlow ops. For a
            conditional flow it takes the conditions too.
        steps: Steps of `Soap`.
        batch_size: Samples a step.
        learning_rate: The first rate, which falls in a straight line to zero.
        kl_warm_up: The target is brought in over this many steps, which helps to find its modes.
        condition: For a conditional flow, [M, ...]: those that batches draw from.
        jit_compile: False suits a target that XLA cannot compile.
        **options: Those of Keras's `fit`, such as `verbose` and `callbacks`.
    """
    require_count("steps", steps)
    require_count("batch_size", batch_size)
    require(0 < learning_rate < np.inf, f"learning_rate must be positive, not {learning_rate}.")
    model = ReverseKL(flow, target, kl_warm_up)
    pool = None if condition is None else shapes.as_tensor(condition, flow.dtype)

    def conditions(count: int) -> Any:
        if pool is None:
            return None
        return tf.gather(pool, tf.random.uniform([count], 0, len(pool), tf.int32))

    model.check_target(conditions(batch_size), batch_size)
    rows = tf.zeros([batch_size, *flow.event_shape], flow.dtype)
    batches = tf.data.Dataset.range(steps).map(
        lambda _: rows if pool is None else (rows, conditions(batch_size))
    )
    rate = keras.optimizers.schedules.PolynomialDecay(learning_rate, steps, 0.0)
    model.compile(Soap(rate, warm_up_steps=min(50, steps // 10)), jit_compile=jit_compile)
    try:
        return model.fit(batches, **{"shuffle": False} | options)
    except tf.errors.InvalidArgumentError as error:
        if model.nan_advice not in error.message:
            raise
    model.check_target(conditions(_SEARCHED_ROWS), _SEARCHED_ROWS)
    raise NumericalError(f"{model.nan_advice} Check the target far from its modes.")


def importance(
    flow: Flow, target: Target, draws: int = 10_000, seed: Any = 0, condition: Any = None
) -> Importance:
    """Estimates the target's log-normaliser from the flow's samples, at one condition if any."""
    return ReverseKL(flow, target).importance(draws, seed, condition)
