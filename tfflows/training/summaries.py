"""TensorBoard."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorboard.plugins.hparams import summary_v2 as hparams

from tfflows.numerics.soap import Soap
from tfflows.training.settings import Settings


class Summaries:
    """Writes a run's scalars, hyperparameters and pictures."""

    def __init__(
        self, folder: Path, settings: Settings, to_bits: Callable[[float], float] | None
    ) -> None:
        self._to_bits = to_bits
        self._writer = tf.summary.create_file_writer(str(folder))
        values = {
            name: value if isinstance(value := getattr(settings, name), int | float) else text
            for name, text in settings.as_text().items()
        }
        with self._writer.as_default():
            hparams.hparams(values)

    def record(self, step: int, train: float, val: float, speed: float, optimizer: Soap) -> None:
        if not math.isnan(train):
            self.likelihood(step, "train", train)
        self.likelihood(step, "validation", val)
        self.scalars(
            step,
            {
                "optimizer/gradient_norm": float(optimizer.gradient_norm.numpy()),
                "optimizer/learning_rate": float(optimizer.learning_rate.numpy()),
                "optimizer/skipped_steps": float(optimizer.skipped_steps.numpy()),
                "throughput/examples_per_second": speed,
            },
        )

    def likelihood(self, step: int, split: str, nats: float) -> None:
        bits = {f"bits_per_dim/{split}": self._to_bits(nats)} if self._to_bits else {}
        self.scalars(step, {f"log_likelihood/{split}": nats} | bits)

    def scalars(self, step: int, values: dict[str, float]) -> None:
        with self._writer.as_default(step):
            for name, value in values.items():
                tf.summary.scalar(name, value)
        self._writer.flush()

    def picture(self, step: int, name: str, pixels: np.ndarray) -> None:
        with self._writer.as_default(step):
            tf.summary.image(name, pixels[None])

    def close(self) -> None:
        self._writer.close()
