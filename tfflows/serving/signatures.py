"""The functions that a SavedModel serves."""

import keyword
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfflows.models import Flow

Tensors = dict[str, tf.Tensor]


class _Field:
    """One logical input or output: a single tensor, or one tensor [N] for each named column."""

    def __init__(
        self, name: str, shape: tuple[int, ...], dtype: Any = tf.float32, columns: Any = ()
    ) -> None:
        self.by_column = bool(columns)
        self.shapes = dict.fromkeys(columns, ()) if columns else {name: shape}
        self.dtype = dtype

    def read(self, inputs: Tensors, dtype: str) -> tf.Tensor:
        # TF Serving does not check a request against the signature, so the graph must.
        parts = [tf.ensure_shape(inputs[key], [None, *shape]) for key, shape in self.shapes.items()]
        value = tf.stack(parts, 1) if self.by_column else parts[0]
        return tf.cast(value, dtype) if value.dtype.is_floating else value

    def write(self, value: tf.Tensor) -> Tensors:
        value = tf.cast(value, self.dtype)
        return dict(
            zip(self.shapes, tf.unstack(value, axis=1) if self.by_column else [value], strict=True)
        )


class Signature(NamedTuple):
    """A concrete function, and the public name of each of its arguments.

    Column names may be any text, whereas TensorFlow's tracing needs identifiers.
    """

    function: Any
    public_names: dict[str, str]


def _identifiers(names: list[str]) -> list[str]:
    safe: dict[str, str] = {}
    for name in names:
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
        name = name if name[0].isalpha() else f"tensor_{name}"
        while keyword.iskeyword(name) or name == "self" or name.lower() in safe:
            name += "_"
        safe[name.lower()] = name
    return list(safe.values())


def build(flow: Flow) -> dict[str, Signature]:
    """Returns the signatures by name. None of them asks for XLA."""
    columns = flow.columns if flow.columns is not None and flow.columns.named else None
    x = _Field("x", flow.event_shape, columns=columns and columns.values)
    z = _Field("z", flow.latent_shape)
    samples = _Field("samples", flow.event_shape, columns=columns and columns.values)
    noise = [_Field("seed", (2,), tf.int64), _Field("temperature", ())]

    def signature(method: Callable[..., Any], fields: list[_Field], *outputs: _Field) -> Signature:
        if flow.condition_shape is not None:
            taken = [key for field in fields for key in field.shapes]
            names = (
                [f"condition_{n}" if n in taken else n for n in columns.condition]
                if columns
                else ()
            )
            fields = [*fields, _Field("condition", flow.condition_shape, columns=names)]
        public = [key for field in fields for key in field.shapes]
        forms = [
            ([None, *shape], field.dtype) for field in fields for shape in field.shapes.values()
        ]
        safe = _identifiers(public)
        specs = [tf.TensorSpec(*form, name) for form, name in zip(forms, safe, strict=True)]

        def serve(*tensors: tf.Tensor) -> Tensors:
            inputs = dict(zip(public, tensors, strict=True))
            values = [field.read(inputs, flow.dtype) for field in fields]
            rows = [tf.shape(value)[0] for value in values]
            message = "Every input must have the same number of rows."
            checks = [tf.debugging.Assert(count == rows[0], [message]) for count in rows[1:]]
            with tf.control_dependencies(checks):
                results = tf.nest.flatten(method(*map(tf.identity, values)))
            written = (
                output.write(result) for output, result in zip(outputs, results, strict=True)
            )
            return {key: value for tensors in written for key, value in tensors.items()}

        function = tf.function(serve, autograph=False).get_concrete_function(*specs)
        return Signature(function, dict(zip(safe, public, strict=True)))

    log_prob = signature(flow.rows_log_prob, [x], _Field("log_prob", ()))
    served = {
        "serving_default": log_prob,
        "log_prob": log_prob,
        "sample": signature(flow.rows_draw, noise, samples),
        "encode": signature(flow.rows_encode, [x], z),
        "decode": signature(flow.rows_decode, [z], x),
    }
    if flow.likelihood == "estimate":
        outputs = (_Field("log_prob", ()), _Field("standard_error", ()))
        served["estimate"] = signature(flow.rows_estimate, [x], *outputs)
    if flow.labels:
        classes = _Field("probabilities", (len(flow.labels),))
        served["classify"] = signature(flow.rows_classify, [x], classes)
    return served
