"""Passes a model's keyword arguments on to the blocks that it is made of."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from tfflows import layers


def options(block: type) -> set[str]:
    """The names of a block's arguments, but for its network."""
    return set(list(inspect.signature(block.__init__).parameters)[2:-1])  # type: ignore[misc]


def take(block: type, kwargs: dict[str, Any]) -> functools.partial[Any]:
    """Moves a block's arguments out of a model's, into a maker of such blocks."""
    own = {name: kwargs.pop(name) for name in options(block) & set(kwargs)}
    return functools.partial(block, **own)


def take_ode(kwargs: dict[str, Any]) -> Callable[..., layers.Continuous]:
    """As `take`. The model's activation becomes "tanh" by default, since a field's is smooth."""
    kwargs.setdefault("activation", "tanh")
    return take(layers.Continuous, kwargs)
