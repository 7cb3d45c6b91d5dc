"""Filling in hidden pixels by gradient ascent on the density (Dinh et al., 2014)."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfflows import layers
from tfflows.errors import require, require_count
from tfflows.models import base_distribution
from tfflows.models.flow import Flow

_CANDIDATES = 256
_BATCH = 16
_FIRST_STEP = 0.1  # in standard deviations of the logits


def inpaint(
    flow: Flow, x: Any, mask: Any, condition: Any = None, steps: int = 100, seed: int = 0
) -> np.ndarray:
    """Returns the images with likely values under the mask. What x holds there is not used.

    The search starts from the model's sample that best matches the visible pixels, and climbs in
    logit space, where the density is smooth.

    Args:
        flow: A flow on images.
        x: Images [N, H, W, C].
        mask: True where hidden: [H, W], or [N, H, W] or [N, H, W, C] with each image's own.
        condition: As for `log_prob`.
        steps: Steps of ascent.
        seed: Seeds the starting samples.
    """
    *inner, logit = getattr(flow.chain, "layers", None) or [None]
    require(flow.is_bijective, "A VAE has no density over pixels to climb, and cannot inpaint.")
    require(flow.dequantizer and isinstance(logit, layers.Logit), "The flow must end in a Logit.")
    require_count("steps", steps)
    hidden = np.asarray(mask, bool)
    hidden = hidden[..., None] if hidden.ndim < 4 else hidden
    x = np.reshape(x, (*np.shape(x), 1)[:4])
    sizes = zip(hidden.shape[::-1], x.shape[::-1], strict=False)
    fits = hidden.ndim in (3, 4) and all(size in (1, wanted) for size, wanted in sizes)
    require(fits, f"A mask of shape {np.shape(mask)} does not fit images of shape {x.shape}.")
    hidden = np.broadcast_to(hidden, x.shape)
    x, condition = flow.check_inputs(np.where(hidden, 0, x), condition)
    core = layers.Chain(inner)
    core.set_up(flow.event_shape, flow.condition_shape, flow.dtype)

    @tf.function(autograph=False, reduce_retracing=True)
    def slope(y: tf.Tensor, given: Any) -> tf.Tensor:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(y)
            z, log_det = core.inverse(y, given)
            log_density = base_distribution.log_prob(flow.base, z) + log_det
        return tape.gradient(log_density, y)

    result = _starts(flow, np.asarray(x), hidden, condition, seed)
    for start in range(0, len(result), _BATCH):
        rows = slice(start, start + _BATCH)
        given = None if condition is None else condition[rows]
        y = np.array(logit.inverse(result[rows], given)[0])
        unit, mean, square = y.std((1, 2, 3), keepdims=True), 0.0, 0.0
        for step in range(steps):
            gradient = np.nan_to_num(slope(y, given))
            mean, square = 0.8 * mean + 0.2 * gradient, 0.8 * square + 0.2 * gradient**2
            y += (
                hidden[rows]
                * unit
                * _FIRST_STEP
                * (1 - step / steps)
                * mean
                / np.sqrt(square + 1e-12)
            )
        filled = np.clip(np.round(logit.forward(y, given)[0]), 0, 255)
        result[rows] = np.where(hidden[rows], filled, result[rows])
    return result


def _starts(flow: Flow, x: np.ndarray, hidden: np.ndarray, condition: Any, seed: int) -> np.ndarray:
    """Fills each image's hidden pixels from the sample that is nearest on its visible ones."""
    given = np.zeros((len(x), 1)) if condition is None else np.asarray(condition)
    distinct, groups = np.unique(given, return_inverse=True, axis=0)
    result = x.copy()
    for group, own in enumerate(distinct):
        samples = np.asarray(
            flow.sample(_CANDIDATES, seed, 0.9, None if condition is None else own)
        )
        for row in np.flatnonzero(groups.ravel() == group):
            distances = np.sum(np.square(samples - x[row]) * ~hidden[row], (1, 2, 3))
            result[row] = np.where(hidden[row], samples[np.nanargmin(distances)], x[row])
    return result
