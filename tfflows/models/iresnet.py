"""i-ResNet (Behrmann et al., 2019)."""

from collections.abc import Sequence
from typing import Any

from tfflows.config import register
from tfflows.models.resflow import ResidualFlow


@register
class IResNet(ResidualFlow):
    """`ResidualFlow`'s layers with ELUs, a lower bound, and a series that training cuts off.

    Where the log-determinant is estimated, the training loss is therefore biased. Scores are not.
    """

    def __init__(
        self,
        event_shape: Sequence[int],
        condition_shape: Sequence[int] | None = None,
        num_steps: int = 8,
        hidden_units: Sequence[int] = (64, 64),
        lipschitz: float = 0.9,
        **kwargs: Any,
    ) -> None:
        own = {"activation": "elu", "num_terms": 5, "roulette": False} | kwargs
        super().__init__(event_shape, condition_shape, num_steps, hidden_units, lipschitz, **own)
