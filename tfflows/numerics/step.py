"""What all the rows of one training step share, whichever core or replica takes them."""

import contextlib
import contextvars
import dataclasses
import itertools
from collections.abc import Iterator

import tensorflow as tf

from tfflows.numerics import noise


@dataclasses.dataclass(frozen=True)
class _Step:
    number: tf.Tensor
    seed: tf.Tensor
    uses: Iterator[int] = dataclasses.field(default_factory=itertools.count)


_CURRENT: contextvars.ContextVar[_Step | None] = contextvars.ContextVar("step", default=None)


@contextlib.contextmanager
def taking(step: tf.Tensor | None) -> Iterator[None]:
    """Makes `step`, an int64 pair of its number and its seed, the current one."""
    token = _CURRENT.set(None if step is None else _Step(*tf.unstack(step)))
    try:
        yield
    finally:
        _CURRENT.reset(token)


def common_seed(seed: tf.Tensor) -> tf.Tensor:
    """Returns a new seed [1] for the whole batch. Outside a step, rows keep their own [N]."""
    step = _CURRENT.get()
    return seed if step is None else noise.fold_in(step.seed, -1 - next(step.uses))[None]


def warmed(value: tf.Tensor, steps: int) -> tf.Tensor:
    """Returns `value`, with a gradient that rises from nothing to the whole over so many steps."""
    step = _CURRENT.get()
    if step is None or not steps:
        return value
    share = tf.minimum(tf.cast(step.number + 1, value.dtype) / steps, 1)
    return share * value + (1 - share) * tf.stop_gradient(value)
