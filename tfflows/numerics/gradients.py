"""Gradients of a per-example loss, compiled and spread over the processor's cores."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.eager import record

_MIN_SHARD_ROWS = 128


def is_recording() -> bool:
    """Whether a gradient tape or forward accumulator is watching."""
    return bool(record.could_possibly_record())


def cpu_workers() -> int:
    """How many compiled calls to run side by side: one a core, or one with a GPU."""
    if tf.config.get_visible_devices("GPU"):
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class WeightedGradient:
    """Computes sum(weights * loss(*batch)) and its gradient under XLA.

    XLA keeps little more than one core busy on the small kernels of a flow. A batch is therefore
    cut into equal shards, which run the same compiled program side by side.
    """

    def __init__(
        self,
        loss: Callable[..., tf.Tensor],
        variables: Sequence[keras.Variable],
        jit: bool = True,
        eager: bool = False,
    ) -> None:
        def shard(batch: Sequence[Any], weights: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                total = tf.reduce_sum(weights * loss(*batch))
            sources = [variable.value for variable in variables]
            grads = tape.gradient(total, sources, unconnected_gradients="zero")
            return [total, *map(tf.convert_to_tensor, grads)]

        self._shard = shard if eager else tf.function(shard, jit_compile=jit, autograph=False)

    def __call__(
        self, batch: Sequence[Any], weights: tf.Tensor, rows: int
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Returns the loss and gradients. Batches of up to `rows` examples share one program."""
        workers = cpu_workers() if tf.distribute.get_strategy().num_replicas_in_sync == 1 else 1
        shards = max(1, min(workers, rows // _MIN_SHARD_ROWS))
        count = weights.shape[0] or tf.shape(weights)[0]
        size = -(
            -(max(rows, count) if isinstance(count, int) else tf.maximum(rows, count)) // shards
        )
        results = []
        for shard in range(shards):
            wanted = tf.range(size) + shard * size
            index = tf.minimum(wanted, count - 1)  # padding repeats the last row, at no weight
            part = [None if item is None else tf.gather(item, index) for item in batch]
            share = tf.gather(weights, index) * tf.cast(wanted < count, weights.dtype)
            results.append(self._shard(part, share))
        total, *grads = (tf.add_n(terms) for terms in zip(*results, strict=True))
        return total, grads
