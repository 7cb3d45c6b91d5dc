"""A flow's layers under another training objective."""

from typing import Any

import tensorflow as tf

from tfflows.errors import require
from tfflows.models.flow import Flow


class Wrapper(Flow):
    """The same density as `flow`, with the same variables."""

    def __init__(self, flow: Flow, **kwargs: Any) -> None:
        require(isinstance(flow, Flow), f"{flow!r} is not a tfflows.Flow.")
        require(flow.is_bijective, f"{type(flow).__name__} is no bijection; choose another model.")
        shared = {"columns": flow.columns, "dtype": flow.dtype, "dequantizer": flow.dequantizer}
        super().__init__(
            flow.chain, flow.base, flow.event_shape, flow.condition_shape, **shared | kwargs
        )

    def held_out_score(self, x: Any, y: Any = None) -> tf.Tensor:
        return self._run("rows_score", *self._check_pair(x, y))
