"""The devices that a run trains on."""

import functools

import tensorflow as tf

from tfflows.errors import require

NAMES = ("auto", "one_device", "mirrored")


@functools.cache  # the collectives of two mirrored strategies in one process would clash
def create(name: str) -> tf.distribute.Strategy:
    """Returns the named strategy. "auto" mirrors over the GPUs when there are several."""
    require(name in NAMES, f"Unknown strategy {name!r}; choose from {', '.join(NAMES)}.")
    gpus = tf.config.list_logical_devices("GPU")
    if name == "mirrored" or (name == "auto" and len(gpus) > 1):
        devices = gpus or tf.config.list_logical_devices("CPU")
        return tf.distribute.MirroredStrategy([device.name for device in devices])
    return tf.distribute.get_strategy()
