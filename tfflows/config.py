"""Constructor arguments as JSON, so that a `.keras` file rebuilds a model and runs no code."""

import inspect
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfflows.errors import InputError, require

register = keras.saving.register_keras_serializable("tfflows")

_TFP_FAMILIES = {
    "bijector": (tfp.bijectors, tfp.bijectors.Bijector),
    "distribution": (tfp.distributions, tfp.distributions.Distribution),
}


class Configured:
    """Records the constructor's arguments, defaults included, as the Keras config."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        # Set past Keras, which would track layers among the arguments a second time.
        bound = inspect.signature(cls.__init__).bind_partial(self, *args, **kwargs)
        bound.apply_defaults()
        named = bound.signature.parameters
        arguments = {
            name: value
            for name, value in list(bound.arguments.items())[1:]
            if named[name].kind not in (named[name].VAR_KEYWORD, named[name].VAR_POSITIONAL)
        }
        object.__setattr__(self, "_get_arguments", lambda: arguments | kwargs)
        return self

    def get_config(self) -> dict[str, Any]:
        arguments = dict(self.__dict__["_get_arguments"]())
        if isinstance(self, keras.layers.Layer):
            arguments |= {"name": self.name, "trainable": self.trainable, "dtype": self.dtype}
        return {name: encode(value) for name, value in arguments.items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{name: decode(value) for name, value in config.items()})


def encode(value: Any) -> Any:
    """Returns JSON for an argument: a Keras object, a TFP object, an array or plain data."""
    if isinstance(value, list | tuple | tf.TensorShape):
        return [encode(item) for item in value]
    if isinstance(value, tf.DType):
        return {"tfp": "dtype", "name": value.name}
    if isinstance(value, tfp.util.TransformedVariable):
        return {"tfp": "constrained", "value": _array(value), "bijector": encode(value.bijector)}
    if isinstance(value, tf.Variable):
        return {"tfp": "variable", "value": _array(value), "trainable": value.trainable}
    if isinstance(value, np.ndarray | tf.Tensor):
        return _array(value)
    if isinstance(value, tf.Module):
        return _encode_tfp(value)
    return keras.saving.serialize_keras_object(value)


def decode(value: Any) -> Any:
    """Undoes `encode`. TFP classes come from TFP's two public name spaces only."""
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    match value.get("tfp"):
        case None:
            return keras.saving.deserialize_keras_object(value)
        case "dtype":
            return tf.as_dtype(value["name"])
        case "array":
            return np.array(value["value"], value["dtype"])
        case "variable":
            return tf.Variable(decode(value["value"]), trainable=value["trainable"])
        case "constrained":
            return tfp.util.TransformedVariable(decode(value["value"]), decode(value["bijector"]))
    space, base = _TFP_FAMILIES[value["tfp"]]
    cls = getattr(space, value["name"], None)
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise InputError(f"TFP has no {value['tfp']} named {value['name']!r}.")
    return cls(**{name: decode(item) for name, item in value["parameters"].items()})


def _array(value: Any) -> dict[str, Any]:
    array = tf.convert_to_tensor(value).numpy()
    return {"tfp": "array", "value": array.tolist(), "dtype": array.dtype.name}


def _encode_tfp(value: Any) -> dict[str, Any]:
    name = type(value).__name__.lstrip("_")
    advice = "cannot go into a .keras file. Use save_weights or export instead."
    for family, (space, base) in _TFP_FAMILIES.items():
        if isinstance(value, base) and type(value).__module__.startswith(tfp.__name__):
            accepted = inspect.signature(getattr(space, name, type(value)).__init__).parameters
            parameters = {k: v for k, v in value.parameters.items() if k in accepted}
            for key, item in parameters.items():
                is_code = callable(item) and not isinstance(item, tf.Module)
                require(not is_code, f"{name}'s argument {key} is Python code, which {advice}")
            if hasattr(space, name):
                encoded = {key: encode(item) for key, item in parameters.items()}
                return {"tfp": family, "name": name, "parameters": encoded}
    raise InputError(f"{name} is not one of TFP's own bijectors or distributions, so it {advice}")


def adopt_variables(module: tf.Module) -> list[keras.Variable]:
    """Returns Keras views of a TFP object's variables; both sides share the storage."""
    return [
        keras.Variable(v, dtype=v.dtype.name, trainable=v.trainable, name=f"tfp_{index}")
        for index, v in enumerate(module.variables)
    ]
