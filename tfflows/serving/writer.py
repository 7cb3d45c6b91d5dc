"""Writes numbered SavedModel versions, as TF Serving expects them."""

import tempfile
from pathlib import Path

import tensorflow as tf

from tfflows.errors import require
from tfflows.files import PathLike
from tfflows.models import Flow
from tfflows.serving import signatures


def export(flow: Flow, base_path: PathLike) -> Path:
    """Writes the next version under `base_path`, and returns its folder.

    A server polls for numbered folders, so the export gets its number only once it is whole.
    """
    base = Path(base_path)
    require(base.is_dir() or not base.exists(), f"{base} is a file, not a folder.")
    # Keras's own variables would be missing in the server; their TensorFlow values are not.
    module = tf.Module()
    module.weights = [weight.value for weight in flow.weights]
    functions = signatures.build(flow)
    base.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=base, prefix=".partial-") as scratch:
        draft = Path(scratch, "model")
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, str(draft), functions, options)
        versions = [int(child.name) for child in base.iterdir() if child.name.isdecimal()]
        return draft.rename(base / str(max(versions, default=0) + 1))
