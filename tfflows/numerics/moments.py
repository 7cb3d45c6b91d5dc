"""Weighted standardisation."""

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike


def center_and_spread(x: ArrayLike, weights: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and standard deviation of each channel (last axis) of x [N, ..., C].

    A channel that is constant to float32's precision gets a spread of 1.
    """
    values = np.asarray(x, np.float64)
    values = values.reshape(len(values), -1, values.shape[-1])
    mass = None if weights is None else np.asarray(weights, np.float64)
    center = np.average(values.mean(1), 0, mass)
    spread = np.sqrt(np.average(np.square(values - center).mean(1), 0, mass))
    return center, np.where(spread > 1e-7 * np.abs(center) + 1e-30, spread, 1.0)


def mean_and_error(draws: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the mean of each row of independent draws [N, count], and its standard error."""
    return tf.reduce_mean(draws, 1), tf.math.reduce_std(draws, 1) / (draws.shape[1] - 1) ** 0.5
