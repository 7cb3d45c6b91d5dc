"""What a VAE's decoder says of each value: p(x | z), on rows [D, N] with parameters [P, D, N]."""

import math

import tensorflow as tf

from tfflows.numerics import noise

_MAX_LOG_SCALE = 7.0


def _log_scale(raw: tf.Tensor) -> tf.Tensor:
    return _MAX_LOG_SCALE * tf.tanh(raw / _MAX_LOG_SCALE)


def _logistic(level: tf.Tensor) -> tf.Tensor:
    return tf.math.log(level / (1 - level))


class Gaussian:
    """A normal with its own mean and spread for each value."""

    num_params = 2

    def observe(self, x: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Returns the values that are modelled, on a scale that suits a network."""
        return x

    def log_prob(self, x: tf.Tensor, params: tf.Tensor) -> tf.Tensor:
        """Returns the log-density or log-probability of each observed value."""
        log_scale = _log_scale(params[1])
        unit = (x - params[0]) * tf.exp(-log_scale)
        return -0.5 * (tf.square(unit) + math.log(2 * math.pi)) - log_scale

    def draw(self, params: tf.Tensor, level: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
        """Returns raw values for uniform levels, with the noise scaled by the temperature [N]."""
        return params[0] + temperature * tf.exp(_log_scale(params[1])) * tf.math.ndtri(level)

    def center(self, params: tf.Tensor) -> tf.Tensor:
        """Returns the raw value in the middle of each distribution."""
        return params[0]


class Discretized:
    """The mass of a logistic over each of 256 levels. The two end levels take in its tails."""

    num_params = 2

    def observe(self, x: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(tf.floor(x + 0.5), 0, 255) / 127.5 - 1

    def log_prob(self, x: tf.Tensor, params: tf.Tensor) -> tf.Tensor:
        rate = tf.exp(2 - _log_scale(params[1]))
        middle, half = (x - params[0]) * rate, rate / 255
        # sigmoid(a) - sigmoid(b) = sigmoid(a) sigmoid(-b) (1 - exp(b - a))
        has_top, has_bottom = (tf.cast(side < 0.996, x.dtype) for side in (x, -x))
        return (
            has_top * tf.math.log_sigmoid(middle + half)
            + has_bottom * tf.math.log_sigmoid(half - middle)
            + has_top * has_bottom * tf.math.log(-tf.math.expm1(-2 * half))
        )

    def draw(self, params: tf.Tensor, level: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
        spread = temperature * tf.exp(_log_scale(params[1]) - 2)
        return tf.round(self.center([params[0] + spread * _logistic(level)]))

    def center(self, params: tf.Tensor) -> tf.Tensor:
        return 127.5 * (tf.clip_by_value(params[0], -1, 1) + 1)


class Bernoulli:
    """Black or white. A pixel v is seen as white with probability v / 255.

    An image of 0s and 1s alone is taken as binarised already.
    """

    num_params = 1

    def observe(self, x: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        white = tf.where(tf.reduce_max(x, 0) <= 1, 1.0, tf.constant(255, x.dtype))
        return tf.cast(white * tf.transpose(noise.uniform(seed, x.shape[0], x.dtype)) < x, x.dtype)

    def log_prob(self, x: tf.Tensor, params: tf.Tensor) -> tf.Tensor:
        return tf.math.log_sigmoid((2 * x - 1) * params[0])

    def draw(self, params: tf.Tensor, level: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
        return 255 * tf.cast(params[0] + temperature * _logistic(level) > 0, level.dtype)

    def center(self, params: tf.Tensor) -> tf.Tensor:
        return 255 * tf.sigmoid(params[0])


FOR_VECTORS = {"gaussian": Gaussian()}
FOR_IMAGES = {"discretized": Discretized(), "bernoulli": Bernoulli()}
