"""What a run measures on held-out rows, and how often."""

import math

import numpy as np

from tfflows.data.examples import Examples
from tfflows.models import Flow
from tfflows.training import evaluation
from tfflows.training.settings import Settings

_ROWS = 20_480
_PIXELS = 2**19
_ODE_SHARE = 0.25  # of those
_COUNTED_ROWS = 8
_MIN_GAIN = 1e-3  # nats an example
_MIN_IMAGE_GAIN = 5e-3  # bits a dimension, for a run that has no budget to end it
_SOLVE_COST = 30  # of scoring a row by its ODE, in rows of flow matching


class Validation:
    """Scores a fixed sample of the held-out rows. A gain below `min_gain` is no clear one."""

    def __init__(self, flow: Flow, held_out: Examples, settings: Settings) -> None:
        assert settings.batch_size is not None
        self._flow, self._batch_size, self.min_gain = flow, settings.batch_size, _MIN_GAIN
        rows = _ROWS
        if flow.dequantizer:
            rows = min(1024, _PIXELS // math.prod(flow.event_shape[:2]))
            if not (settings.max_minutes or settings.max_steps):
                self.min_gain = _MIN_IMAGE_GAIN / flow.to_bits_per_dim(-1)
        self._rows = held_out.sample(max(32, int(rows * (_ODE_SHARE if flow.ode_layers else 1))))

    def interval(self, step: int) -> int:
        """The steps until the next validation, which keep it to a few percent of the work."""
        rows = 8 * len(self._rows.x)
        if self._flow.objective != "likelihood":
            return max(25, _SOLVE_COST * rows // self._batch_size, step // 10)
        return max(25, rows // self._batch_size, step // 30)

    def score(self) -> float:
        return float(evaluation.likelihood(self._flow, [self._rows])["test_log_likelihood"])

    def evaluations(self) -> dict[str, float]:
        """How often an example evaluates the fields of a continuous flow, by TensorBoard's tags."""
        if not self._flow.ode_layers:
            return {}
        x, condition, _ = self._rows.sample(_COUNTED_ROWS)
        passes = ("scoring", "training") if self._flow.objective == "likelihood" else ("scoring",)
        counts = {name: self._flow.evaluations(x, condition, name == "training") for name in passes}
        return {f"evaluations/{name}": float(np.mean(found)) for name, found in counts.items()}
