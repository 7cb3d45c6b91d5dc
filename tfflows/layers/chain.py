"""Composition and inversion of layers."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfflows.config import register
from tfflows.errors import InputError, require
from tfflows.layers.base import Invertible, Pair, Purpose
from tfflows.layers.shapes import Shape
from tfflows.numerics import noise

_ADAPT_ROWS = 4096  # for every layer but the one next to the data


def _require_invertible(layer: Any) -> None:
    require(
        isinstance(layer, Invertible),
        f"{layer!r} is not an invertible layer. Wrap a TFP bijector in FromBijector.",
    )


@register
class Chain(Invertible):
    """Applies `layers` in order from noise to data, and gives each the condition.

    A subclass may show its layers another view of both, through `_inner_shapes`, `prepare` and
    `_leave`.

    Args:
        layers: The layers.
        recompute: Whether a training pass keeps only each layer's input, and computes the layer
            again for its gradient. That saves memory, at about a third more arithmetic.
    """

    def __init__(
        self, layers: Sequence[Invertible], recompute: bool = False, **kwargs: Any
    ) -> None:
        for layer in layers:
            _require_invertible(layer)
        if layers and kwargs.get("dtype") is None:
            kwargs["dtype"] = layers[0].dtype
        super().__init__(**kwargs)
        self.layers, self.recompute = list(layers), recompute

    def build(self, input_shape: Sequence[Any]) -> None:
        shape, condition_shape = self._inner_shapes(tuple(input_shape[1:]))
        for layer in reversed(self.layers):
            layer.set_up(shape, condition_shape, self.dtype)
            shape = layer.inverse_event_shape(shape)

    def _inner_shapes(self, shape: Shape) -> tuple[Shape, Shape | None]:
        """The shapes of an example and a condition, as the layers see them."""
        return shape, self.condition_shape

    def prepare(self, value: tf.Tensor, condition: Any) -> tuple[tf.Tensor, Any]:
        """Returns a value and the condition as the layers see them."""
        return value, condition

    def _leave(self, inner: tf.Tensor, outer: tf.Tensor) -> tf.Tensor:
        """Returns the result, given the layers' output and the chain's input."""
        return inner

    def forward_event_shape(self, shape: Shape) -> Shape:
        for layer in self.layers:
            shape = layer.forward_event_shape(shape)
        return shape

    def inverse_event_shape(self, shape: Shape) -> Shape:
        for layer in reversed(self.layers):
            shape = layer.inverse_event_shape(shape)
        return shape

    def forward(
        self, z: tf.Tensor, condition: Any = None, seed: Any = None, purpose: Any = None
    ) -> Pair:
        return self._run(z, condition, seed, purpose, from_noise=True)

    def inverse(
        self, x: tf.Tensor, condition: Any = None, seed: Any = None, purpose: Any = None
    ) -> Pair:
        return self._run(x, condition, seed, purpose, from_noise=False)

    def _run(
        self, outer: tf.Tensor, condition: Any, seed: Any, purpose: Purpose, from_noise: bool
    ) -> Pair:
        value, condition = self.prepare(outer, condition)
        total = tf.zeros(tf.shape(value)[:1], value.dtype)
        for index, layer in list(enumerate(self.layers))[:: 1 if from_noise else -1]:
            own_seed = noise.fold_in(seed, index) if seed is not None and layer.uses_noise else None
            method = layer.forward if from_noise else layer.inverse
            method = functools.partial(method, seed=own_seed, purpose=purpose)
            if self.recompute and purpose == "train" and not layer.running_weights:
                method = tf.recompute_grad(method)
            given = _condition_for(layer, condition)
            value, log_det = method(value) if given is None else method(value, given)
            total += log_det
        return self._leave(value, outer), total

    def input_of(
        self, targets: Sequence[Invertible], x: tf.Tensor, condition: Any, seed: Any = None
    ) -> tuple[tf.Tensor, Any]:
        """Returns x and the condition as they reach the first of `targets` from the data's side."""
        x, condition = self.prepare(x, condition)
        for index, layer in reversed(list(enumerate(self.layers))):
            given = _condition_for(layer, condition)
            own_seed = None if seed is None else noise.fold_in(seed, index)
            if layer in targets:
                return x, given
            if isinstance(layer, Chain) and set(layer._flatten_layers()) & set(targets):
                return layer.input_of(targets, x, given, own_seed)
            x = layer.inverse(x, given, own_seed)[0]
        raise InputError(f"{self.name} holds none of those layers.")

    @property
    def uses_noise(self) -> bool:
        return self.recompute or any(layer.uses_noise for layer in self.layers)

    @property
    def running_weights(self) -> Sequence[Any]:
        return [weight for layer in self.layers for weight in layer.running_weights]

    @property
    def adapted(self) -> bool:
        return super().adapted and all(layer.adapted for layer in self.layers)

    def fit_state(self, x: tf.Tensor, condition: Any, weights: Any) -> None:
        """Adapts the layers that still need it, each to what the earlier ones make of x."""
        x, condition = self.prepare(x, condition)
        remaining = list(self.layers)
        while remaining:
            layer = remaining.pop()
            if not layer.adapted:
                layer.adapt(x, _condition_for(layer, condition), weights)
            if all(other.adapted for other in remaining):
                return
            rows = np.random.default_rng(0).permutation(len(x))[:_ADAPT_ROWS]
            x, condition, weights = (
                None if item is None else tf.gather(item, rows) for item in (x, condition, weights)
            )
            x = layer.inverse(x, _condition_for(layer, condition), purpose="move")[0]


def _condition_for(layer: Invertible, condition: Any) -> Any:
    """A layer that was built without a condition may join a conditional chain."""
    return None if layer.condition_shape is None else condition


@register
class Invert(Invertible):
    """Swaps a layer's two directions, and so which of them is the cheap one.

    The layer's data side faces the noise, so it is not adapted to data.
    """

    def __init__(self, layer: Invertible, **kwargs: Any) -> None:
        _require_invertible(layer)
        super().__init__(**{"dtype": layer.dtype} | kwargs)
        self.layer = layer

    def build(self, input_shape: Sequence[Any]) -> None:
        shape = self.layer.forward_event_shape(tuple(input_shape[1:]))
        self.layer.set_up(shape, self.condition_shape, self.dtype)

    @property
    def adapted(self) -> bool:
        return True

    def forward_event_shape(self, shape: Shape) -> Shape:
        return self.layer.inverse_event_shape(shape)

    def inverse_event_shape(self, shape: Shape) -> Shape:
        return self.layer.forward_event_shape(shape)

    def forward(
        self, z: tf.Tensor, condition: Any = None, seed: Any = None, purpose: Any = None
    ) -> Pair:
        return self.layer.inverse(z, _condition_for(self.layer, condition), seed, purpose)

    def inverse(
        self, x: tf.Tensor, condition: Any = None, seed: Any = None, purpose: Any = None
    ) -> Pair:
        return self.layer.forward(x, _condition_for(self.layer, condition), seed, purpose)
