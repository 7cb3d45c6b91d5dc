"""Chains that prepare the condition for their layers."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfflows.config import register
from tfflows.errors import require, require_count
from tfflows.layers.base import Invertible, Pair
from tfflows.layers.chain import Chain
from tfflows.layers.shapes import Shape
from tfflows.numerics.moments import center_and_spread


@register
class ScaledCondition(Chain):
    """A `Chain` whose layers see the condition with zero mean and unit variance."""

    def build(self, input_shape: Sequence[Any]) -> None:
        require(self.condition_shape, "ScaledCondition needs a condition of shape [N, ..., C].")
        assert self.condition_shape is not None
        super().build(input_shape)
        channels = self.condition_shape[-1:]
        self.center = self.add_weight(channels, "zeros", trainable=False, name="center")
        self.spread = self.add_weight(channels, "ones", trainable=False, name="spread")
        self.add_initialized_flag()

    def prepare(self, value: tf.Tensor, condition: Any) -> Pair:
        return value, (condition - self.center.value) / self.spread.value

    def fit_state(self, x: tf.Tensor, condition: Any, weights: Any) -> None:
        center, spread = center_and_spread(condition, weights)
        self.center.assign(center)
        self.spread.assign(spread)
        super().fit_state(x, condition, weights)


@register
class ClassCondition(Chain):
    """A `Chain` whose condition is a class number from 0 up, which its layers see one-hot.

    Args:
        layers: The layers.
        classes: How many classes there are, or their names.
    """

    def __init__(
        self, layers: Sequence[Invertible], classes: int | Sequence[str], **kwargs: Any
    ) -> None:
        super().__init__(layers, **kwargs)
        self.classes = class_names(classes)

    def _inner_shapes(self, shape: Shape) -> tuple[Shape, Shape | None]:
        require(self.condition_shape == (1,), "With classes, the condition has shape (1,).")
        return shape, (len(self.classes),)

    def prepare(self, value: tf.Tensor, condition: Any) -> Pair:
        return value, tf.cast(
            condition == tf.range(len(self.classes), dtype=self.dtype), self.dtype
        )


def class_names(classes: int | Sequence[str]) -> tuple[str, ...]:
    """Names the classes by their numbers, unless they have names."""
    names = classes if isinstance(classes, list | tuple) else None
    require_count("The number of classes", classes if names is None else len(names))
    return tuple(map(str, names or range(classes)))  # type: ignore[arg-type]


def conditioned(
    layers: Sequence[Invertible], shape: Sequence[int] | None, classes: int | Sequence[str] | None
) -> tuple[Chain, Sequence[int] | None]:
    """Returns the chain that suits a condition of this shape or these classes, and that shape."""
    if classes is not None:
        return ClassCondition(layers, classes), shape or (1,)
    return (Chain if shape is None else ScaledCondition)(layers), shape
