"""A continuous flow's density on its way from noise to data, in two dimensions."""

import matplotlib
import numpy as np
import tensorflow as tf

from tfflows.data.examples import Examples
from tfflows.models import Flow, base_distribution
from tfflows.numerics import noise

_POINTS = 2**15
_ODE_FRAMES, _LAST_FRAMES = 24, 8
_BINS, _ZOOM, _REACH = 128, 3, 3.2
_BLUR = 1.0  # in bins


def frames(flow: Flow, held_out: Examples) -> np.ndarray:
    """Returns RGB histograms of samples as the ODEs move them, then the map of each column.

    The last frame shows the data's columns standardised, and conditions are those of `held_out`.
    """
    shown = held_out.take(np.arange(_POINTS) % len(held_out.x))
    given = None if flow.condition_shape is None else tf.constant(shown.condition)
    seeds = noise.fold_in(0, tf.range(_POINTS))
    z = base_distribution.sample(flow.base, seeds, tf.ones([], flow.dtype))
    condition = flow.chain.input_of(flow.ode_layers, tf.constant(shown.x), given)[1]
    clouds, count = [z], -(-_ODE_FRAMES // len(flow.ode_layers))
    for layer in flow.ode_layers:
        for step in range(count):
            times = (step / count, (step + 1) / count)
            clouds.append(layer.transport(clouds[-1], condition, *times, purpose="move")[0])
    x = flow.decode(z, given).numpy()
    low, high = np.quantile(x, [0.002, 0.998], 0)
    x = (2 * x - low - high) / (high - low) * 0.85 * _REACH
    clouds += list(np.linspace(clouds[-1], x, _LAST_FRAMES + 1)[1:])
    return np.stack([_picture(np.asarray(cloud)) for cloud in clouds])


def _picture(points: np.ndarray) -> np.ndarray:
    counts = np.histogram2d(-points[:, 1], points[:, 0], _BINS, [[-_REACH, _REACH]] * 2)[0]
    centers = (np.arange(_BINS * _ZOOM) + 0.5) / _ZOOM - 0.5
    blur = np.exp(-0.5 * ((centers[:, None] - np.arange(_BINS)) / _BLUR) ** 2)
    density = blur @ counts @ blur.T
    return matplotlib.colormaps["magma"](density / density.max(), bytes=True)[..., :3]
