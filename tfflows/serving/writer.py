"""Writes numbered SavedModel versions, as TF Serving expects them."""

import tempfile
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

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
    served = signatures.build(flow)
    functions = {name: signature.function for name, signature in served.items()}
    base.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=base, prefix=".partial-") as scratch:
        draft = Path(scratch, "model")
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, str(draft), functions, options)
        _publish_names(draft, served)
        versions = [int(child.name) for child in base.iterdir() if child.name.isdecimal()]
        return draft.rename(base / str(max(versions, default=0) + 1))


def _publish_names(folder: Path, served: dict[str, signatures.Signature]) -> None:
    """Gives the inputs that a server sees their columns' exact names."""
    file = folder / "saved_model.pb"
    model = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    renames = [
        (model.meta_graphs[0].signature_def[name].inputs, safe, public)
        for name, signature in served.items()
        for safe, public in signature.public_names.items()
        if safe != public
    ]
    if renames:
        tensors = [inputs.pop(safe) for inputs, safe, _ in renames]
        for (inputs, _, public), tensor in zip(renames, tensors, strict=True):
            inputs[public].CopyFrom(tensor)
        file.write_bytes(model.SerializeToString())
        (folder / "fingerprint.pb").unlink()  # optional, and a hash of the file as it was
