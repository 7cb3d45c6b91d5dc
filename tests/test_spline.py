import numpy as np
import pytest
import scipy.special
import tensorflow as tf
import tensorflow_probability as tfp
from helpers import close

from tfflows.layers import Spline
from tfflows.numerics import spline

BINS = 6
MAP = Spline(BINS, bound=3)


def random_params(count, scale=1.0, dtype="float32"):
    return np.random.default_rng(0).normal(0, scale, (3 * BINS - 1, count)).astype(dtype)


def sizes(logits):
    shares = scipy.special.softmax(logits.astype(np.float64).clip(-30, 30), 0)
    return 6 * (spline.MIN_BIN + (1 - BINS * spline.MIN_BIN) * shares)


def knots(logits):
    return np.concatenate([np.zeros((1, logits.shape[1])), sizes(logits).cumsum(0)]) - 3


def test_matches_tfp():
    params, x = random_params(200, dtype="float64"), np.linspace(-3.5, 3.5, 200)
    widths, heights = sizes(params[:BINS]).T, sizes(params[BINS : 2 * BINS]).T
    slopes = np.exp(params[2 * BINS :]).T
    truth = tfp.bijectors.RationalQuadraticSpline(widths, heights, slopes, np.float64(-3))
    z, log_slope = MAP.inverse(tf.constant(x), tf.constant(params))
    close(z, truth.forward(x), 1e-10)
    close(log_slope, truth.forward_log_det_jacobian(x), 1e-9)


@pytest.mark.parametrize("method", [MAP.forward, MAP.inverse])
def test_first_and_second_derivatives_match_finite_differences(method):
    x = tf.constant(np.linspace(-2.9, 2.9, 40))
    params = random_params(40, dtype="float64")
    direction = np.random.default_rng(1).normal(size=params.shape)

    def slope(params):
        with tf.GradientTape() as tape:
            tape.watch(params)
            out, log_slope = method(x, params)
            value = tf.sin(out) + log_slope
        return value, tape.gradient(value, params)

    ahead, behind = (slope(tf.constant(params + step * direction)) for step in (1e-6, -1e-6))
    at = tf.constant(params)
    with tf.GradientTape() as tape:
        tape.watch(at)
        along = tf.reduce_sum(slope(at)[1] * direction, 0)
    close(along, (ahead[0] - behind[0]) / 2e-6, 1e-6)
    close(tf.convert_to_tensor(tape.gradient(along, at)), (ahead[1] - behind[1]) / 2e-6, 1e-5)


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("method", [MAP.forward, MAP.inverse])
def test_tails_have_slope_one_and_no_parameter_gradient(method, jit):
    @tf.function(jit_compile=jit)
    def gradients(x, params):
        with tf.GradientTape() as tape:
            tape.watch([x, params])
            total = tf.add_n(method(x, params))
        return tape.gradient(total, [x, params])

    x = tf.constant([0, 3.001, -3.001, 50, -50, 1e6, -1e6])
    by_x, by_params = (item.numpy() for item in gradients(x, tf.constant(random_params(7))))
    assert np.isfinite(by_x).all() and np.isfinite(by_params).all()
    assert by_params[:, 0].any()
    assert (by_x[1:] == 1).all() and not by_params[:, 1:].any()


def test_bounds_and_knots_are_continuous_and_invertible():
    params = random_params(1)
    at = knots(params[:BINS])[:, 0].astype(np.float32)
    x = np.concatenate([np.nextafter(at, np.float32(-9)), at, np.nextafter(at, np.float32(9))])
    each = tf.constant(params.repeat(len(x), 1))
    z, log_slope = MAP.inverse(tf.constant(x), each)
    close(z, np.tile(knots(params[BINS : 2 * BINS])[:, 0], 3), 1e-5)
    close(log_slope, np.tile([0, *params[2 * BINS :, 0], 0], 3), 1e-3)
    close(MAP.forward(z, each)[0], x, 1e-5)


def test_a_batch_wholly_in_the_tails_is_unchanged():
    z, log_slope = MAP.inverse(tf.constant([10.0, -12.0]), tf.constant(random_params(2)))
    assert z.numpy().tolist() == [10, -12] and not log_slope.numpy().any()


def test_extreme_parameters_invert_within_rounding():
    count, rng = 100_000, np.random.default_rng(2)
    params = random_params(count, scale=10)
    x_knots, z_knots = knots(params[:BINS]), knots(params[BINS : 2 * BINS])
    columns = np.arange(count)
    z = z_knots[rng.integers(BINS + 1, size=count), columns] + rng.normal(0, 1e-5, count)
    z = np.where(columns % 2, z, rng.uniform(-3, 3, count)).clip(-3, 3).astype(np.float32)
    x, log_slope = (item.numpy() for item in MAP.forward(tf.constant(z), tf.constant(params)))
    assert np.isfinite(x).all() and np.isfinite(log_slope).all()
    rounding = 4e-6
    first = (z_knots[1:-1] <= z - rounding).sum(0)
    last = (z_knots[1:-1] <= z + rounding).sum(0)
    assert (x >= x_knots[first, columns] - rounding).all()
    assert (x <= x_knots[last + 1, columns] + rounding).all()
    exact = tf.constant(params, tf.float64)
    below, above = (
        MAP.inverse(tf.constant(x, tf.float64) + step, exact)[0].numpy()
        for step in (-rounding, rounding)
    )
    assert (below - rounding <= z).all() and (z <= above + rounding).all()
