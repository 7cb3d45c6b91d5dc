import keras
import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from helpers import close

from tfflows import Soap
from tfflows.numerics import gradients, noise


def test_noise_is_splitmix64():
    state, expected = 1234567, []
    for _ in range(3):
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        bits = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        expected.append((bits ^ bits >> 31) / 2**64)
    close(noise.uniform(tf.constant([1234567], tf.int64), 3, "float64")[0], expected, 1e-15)


def test_neighbouring_seeds_give_independent_uniforms():
    seeds = noise.fold_in(tf.range(300)[:, None], tf.range(300))
    assert len(np.unique(seeds)) == 300**2
    draws = noise.uniform(tf.reshape(seeds, [-1]), 2, "float32").numpy().reshape(300, 300, 2)
    assert scipy.stats.kstest(draws.ravel(), "uniform").pvalue > 0.01
    for axis in range(3):
        assert abs(np.corrcoef(draws.ravel(), np.roll(draws, 1, axis).ravel())[0, 1]) < 0.01


@pytest.mark.parametrize("count", [5, 500, 700])
def test_sharded_and_padded_gradient_equals_the_closed_form(count, monkeypatch):
    monkeypatch.setattr(gradients, "cpu_workers", lambda: 3)
    mean, rng = keras.Variable(0.5), np.random.default_rng(0)
    x, weights = rng.normal(size=count).astype("f"), rng.random(count).astype("f")
    gradient = gradients.WeightedGradient(lambda x: tf.square(x - mean.value), [mean])
    loss, [grad] = gradient([tf.constant(x)], tf.constant(weights), rows=512)
    close(loss, weights @ (x - 0.5) ** 2, 1e-5)
    close(grad, -2 * weights @ (x - 0.5), 1e-5)


def descend(optimizer, steps):
    """Minimises a quadratic whose curvature is ill-conditioned off the axes."""
    rng = np.random.default_rng(0)
    left, right = (
        tf.constant(
            np.geomspace(1, 0.05, n)[:, None] * np.linalg.qr(rng.normal(size=(n, n)))[0], "float32"
        )
        for n in (6, 8)
    )
    weight = keras.Variable(rng.normal(size=(6, 8)).astype("f"))
    optimizer.build([weight])

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(left @ weight.value @ tf.transpose(right)))
        optimizer.apply(tape.gradient(loss, [weight]))

    for _ in range(steps):
        step()
    return weight.numpy()


def test_soap_without_rotation_is_adam():
    soap = Soap(0.01, max_rotated=0, max_norm=1e9, weight_decay=0.1)
    adam = keras.optimizers.AdamW(0.01, 0.1, 0.9, 0.99, epsilon=1e-12)
    close(descend(soap, 30), descend(adam, 30), 1e-3)


def test_rotation_gets_far_closer_to_the_minimum():
    rotated, plain = (descend(Soap(0.02, max_rotated=size), 400) for size in (256, 0))
    assert np.linalg.norm(rotated) < 0.2 * np.linalg.norm(plain)


def test_a_non_finite_step_changes_nothing_and_is_counted():
    results = []
    for bad_steps in (0, 2):
        weights, soap = [keras.Variable(np.ones((2, 3), "f")), keras.Variable(1.0)], Soap()
        for value in [1.0, *[np.nan, np.inf][:bad_steps], -3.0]:
            soap.apply([tf.ones((2, 3)), tf.constant(value)], weights)
        assert soap.skipped_steps.numpy() == bad_steps
        results.append([weight.numpy() for weight in weights])
    for first, second in zip(*results, strict=True):
        close(first, second, 1e-7)
