"""Layers and networks that shrink every distance."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfflows.config import register
from tfflows.errors import require
from tfflows.nets.base import ACTIVATIONS
from tfflows.nets.convolution import Convolution
from tfflows.nets.smooth import SLOPES, Smooth, Weights
from tfflows.numerics import patches, spectral, step


def _lipswish(x: tf.Tensor, sharpness: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    scaled = sharpness * x
    gate = tf.sigmoid(scaled)
    return x * gate / 1.1, gate * (1 + scaled * (1 - gate)) / 1.1


def _softabs(x: tf.Tensor, sharpness: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    scaled = sharpness * x
    square = 1 + tf.square(scaled)
    shrink = tf.math.rsqrt(square)
    return (square * shrink - 1) / sharpness, scaled * shrink


# Each gives its value and its slope, which is at most 1 in size whatever the sharpness.
_SHARPENED = {"lipswish": _lipswish, "softabs": _softabs}


class LipschitzLinear(Convolution):
    """A dense layer, or over a `grid` a 3x3 convolution, whose gain is at most `lipschitz`.

    The kernel is scaled down on every call, by a sure bound on the norm of the whole operator.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        dtype: str,
        grid: patches.Grid = (),
        gain: float = 1.0,
        lipschitz: float = 0.98,
    ) -> None:
        super().__init__(inputs, outputs, dtype, grid, gain)
        self.lipschitz = lipschitz
        start = keras.initializers.Orthogonal(gain / (3 if grid else 1))
        self.kernel.assign(start(self.kernel.shape, dtype))
        assert self.bias is not None
        self.bias.assign(keras.initializers.RandomNormal(stddev=0.1 * gain)((outputs, 1), dtype))

    def effective_kernel(self) -> tf.Tensor:
        kernel = super().effective_kernel()
        slope = step.known(id(self))
        # The bound is proportional to the kernel's scale, so its gradient gives its value too.
        bound = self._bounds(kernel[None])[0] if slope is None else tf.reduce_sum(slope * kernel)
        return kernel / tf.maximum(bound / self.lipschitz, 1)

    def _bounds(self, kernels: tf.Tensor) -> tf.Tensor:
        if not self._grid:
            return spectral.matrix_bounds(kernels)
        # A map and its transpose have the same norm.
        taps = kernels if self._gathers else tf.linalg.matrix_transpose(kernels)
        return spectral.convolution_bounds(taps, self._grid)


def slopes_of_bounds(layers: Sequence[LipschitzLinear]) -> dict[int, tf.Tensor]:
    """Returns the gradient of each layer's bound, by its id, for a training step's shards."""
    groups = defaultdict(list)
    found: dict[int, tf.Tensor] = {}
    for layer in layers:
        groups[tuple(layer.kernel.shape), layer._grid, layer._gathers].append(layer)
    for group in groups.values():
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(kernels := tf.stack([layer.kernel.value for layer in group]))
            bounds = group[0]._bounds(kernels)
        found.update(zip(map(id, group), tf.unstack(tape.gradient(bounds, kernels)), strict=True))
    return found


@register
class LipschitzNet(Smooth):
    """`LipschitzLinear` layers with activations of slope at most 1, so a contraction.

    Args:
        hidden_units: The width of each hidden layer.
        activation: "lipswish", x sigmoid(b x) / 1.1 (Chen et al., 2019), or "softabs",
            (sqrt(1 + (b x)^2) - 1) / b, each with a learned b for every unit; or "elu", "tanh" or
            "softplus". The slope of "softabs" is near 1 in size on both sides, so it wastes less
            of the bound.
        dropout: Must be 0, since it would break the bound.
        lipschitz: The bound on each layer, below 1.
    """

    known_activations = (*_SHARPENED, "elu", "tanh", "softplus")

    def __init__(
        self,
        hidden_units: Sequence[int] = (64, 64),
        activation: str = "lipswish",
        dropout: float = 0.0,
        lipschitz: float = 0.98,
        **kwargs: Any,
    ) -> None:
        require(
            0 < lipschitz < 1,
            f"lipschitz must be above 0 and below 1, not {lipschitz}: from 1 up, a residual block "
            "need not be invertible.",
        )
        require(not dropout, "A residual flow takes no dropout, which would break its bound.")
        super().__init__(hidden_units, activation, dropout, **kwargs)
        self.lipschitz = lipschitz

    def set_up(self, channels: int, condition_shape: Sequence[int] | None, dtype: str) -> None:
        """Creates the weights."""
        self._lay_out(channels, dtype)
        last = len(self.hidden_units)
        self.linears = [
            LipschitzLinear(
                *sizes, dtype, self.grid if depth in (0, last) else (), depth < last, self.lipschitz
            )
            for depth, sizes in enumerate(itertools.pairwise(self.sizes))
        ]
        sharpened = self.hidden_units if self.activation in _SHARPENED else ()
        start = keras.initializers.Constant(1.0 if self.grid else 2.0)
        self.log_sharpness = [
            self.add_weight((units,), start, name=f"log_sharpness_{depth}")
            for depth, units in enumerate(sharpened)
        ]
        self._add_shifts(condition_shape)
        self.built = True

    def bind(self, condition: Any) -> Weights:
        """Returns all that does not depend on x."""
        biases = [self._wide(tf.convert_to_tensor(linear.bias)) for linear in self.linears]
        return {
            "kernels": [linear.effective_kernel() for linear in self.linears],
            "biases": [sum(self._shifts(condition), biases[0]), *biases[1:]],
            "sharpness": [self._wide(tf.exp(item)[:, None]) for item in self.log_sharpness],
        }

    def linearize(self, weights: Weights, x: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Returns the value at x [channels, N, pixels], and the slopes of the hidden units."""
        slopes = []
        for depth, (kernel, bias) in enumerate(
            zip(weights["kernels"], weights["biases"], strict=True)
        ):
            if depth:
                x, slope = self._activate(weights, depth - 1, x)
                slopes.append(slope)
            x = self._multiply(depth, kernel, x) + bias
        return x, slopes

    def _activate(self, weights: Weights, depth: int, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if self.activation in _SHARPENED:
            return _SHARPENED[self.activation](x, weights["sharpness"][depth])
        y = ACTIVATIONS[self.activation](x)
        return y, SLOPES[self.activation](x, y)
