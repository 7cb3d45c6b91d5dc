"""What the named continuous flows share."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from tfflows import layers, nets

_PARAMETERS = inspect.signature(layers.Continuous.__init__).parameters
OPTIONS = frozenset(_PARAMETERS) - {"self", "field", "kwargs"}


def take_block(kwargs: dict[str, Any]) -> Callable[[nets.Field], layers.Continuous]:
    """Moves `Continuous`'s arguments out of a model's, into a maker of such layers.

    The model's activation becomes "tanh" by default, since a field's must be smooth.
    """
    kwargs.setdefault("activation", "tanh")
    options = {name: kwargs.pop(name) for name in OPTIONS & set(kwargs)}
    return functools.partial(layers.Continuous, **options)
