import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import close, data, jacobian, perturb

import tfflows
from tfflows import layers
from tfflows.errors import InputError
from tfflows.layers import planar
from tfflows.nets import MADE, MLP


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("kind", [layers.Scale, layers.ActNorm, layers.LULinear])
def test_channel_layers_count_every_pixel(kind, rows):
    layer = kind()
    layer.set_up((4, 4, 3))
    if kind is layers.LULinear:
        layer.factors.assign(-math.log(2) * np.eye(3))
    else:
        layer.log_scale.assign(np.full(3, math.log(2)))
    z = data(rows, (4, 4, 3))
    x, log_det = layer.forward(z)
    close(x, 2 * z, 1e-6)
    close(log_det, np.full(rows, 48 * math.log(2)), 1e-6)


def test_actnorm_standardises_with_weights():
    x, weights = 1e4 + 50 * data(500, (3,)), np.random.default_rng(0).random(500)
    layer = layers.ActNorm()
    layer.adapt(x, weights=weights)
    z = layer.inverse(x)[0].numpy()
    close(np.average(z, 0, weights), 0, 1e-4)
    close(np.average(z**2, 0, weights), 1, 1e-4)


@pytest.mark.parametrize("rows", [1, 100])
def test_actnorm_keeps_a_moderate_scale_on_a_constant_channel(rows):
    x = data(rows, (3,))
    x[:, 1] = 0.1
    layer = layers.ActNorm()
    layer.adapt(x)
    z, log_det = layer.inverse(data(10, (3,), 1))
    assert np.abs(z).max() < 20 and np.abs(log_det).max() < 5


@pytest.mark.parametrize("conditional", [False, True])
@pytest.mark.parametrize(("columns", "units"), [(4, (16, 16)), (9, (3, 5))])
def test_autoregression_is_triangular_and_solves_as_repeated_passes_do(columns, units, conditional):
    layer = layers.Autoregressive(layers.Affine(), MADE(units, "tanh", input_bins=2))
    z, condition = data(5, (columns,)), data(5, (2,), 1) if conditional else None
    layer.forward(z, condition)
    perturb(layer, 1.0)
    matrices = jacobian(lambda x: layer.inverse(x, condition)[0], z)
    assert not np.triu(matrices, 1).any()
    assert matrices[:, -1, 0].all()
    rows = tf.zeros([columns, 5])
    for _ in range(columns):
        params = layer.net.params(rows, None if condition is None else tf.constant(condition))
        rows = layer.scalar_map.forward(tf.transpose(z), params)[0]
    close(layer.forward(z, condition)[0], tf.transpose(rows), 1e-4)


def test_a_nested_chain_hands_the_condition_to_every_layer():
    parts = [
        layers.Coupling(layers.Affine()),
        layers.Autoregressive(layers.Spline()),
        layers.Radial(),
    ]
    chain = layers.Chain([parts[0], layers.Chain([parts[1], layers.Invert(parts[2])])])
    z, condition = data(4, (3,)), tf.constant(data(4, (2,), 1))
    chain.forward(z, condition)
    for part in parts:
        start = chain.get_weights()
        perturb(part)
        assert np.abs(jacobian(lambda c: chain.forward(z, c)[0], condition)).max() > 1e-3
        chain.set_weights(start)
    for bad in (None, data(4, (3,))):
        with pytest.raises(InputError, match=r"\[N, 2\]"):
            chain.forward(z, bad)
    with pytest.raises(InputError, match="3 conditions for 4 rows"):
        chain.forward(z, condition[:3])


def test_a_chain_runs_from_noise_to_data():
    tfb = tfflows.bijectors.tfp.bijectors
    chain = layers.Chain([layers.FromBijector(tfb.Shift(1.0)), layers.FromBijector(tfb.Scale(3.0))])
    assert chain.forward([[1.0]])[0].numpy() == 6


def test_dropout_needs_a_seed_and_follows_each_rows_own():
    layer = layers.Coupling(layers.Affine(), MLP(dropout=0.5))
    x, seed = data(6, (4,)), tf.range(6, dtype=tf.int64)
    layer.inverse(x)
    plain = perturb(layer).inverse(x)[0]
    noisy = layer.inverse(x, seed=seed)[0]
    assert np.abs(noisy - plain).max() > 0.01
    close(layer.inverse(x)[0], plain, 0)
    close(layer.inverse(x[3:], seed=seed[3:])[0], noisy[3:], 1e-6)


def test_stochastic_layers_in_a_chain_get_independent_seeds():
    class Noisy(layers.Invertible):
        def forward(self, z, condition=None):
            return z, tf.zeros(len(z))

        def inverse(self, x, condition=None, seed=None):
            return x, tfflows.numerics.noise.uniform(seed, 1, x.dtype)[:, 0] - 0.5

    chain = layers.Chain([Noisy(), layers.Chain([Noisy(), Noisy()])])
    log_det = chain.inverse(np.zeros((20_000, 1)), seed=tf.range(20_000, dtype=tf.int64))[1]
    assert np.var(log_det) == pytest.approx(3 / 12, rel=0.05)


@pytest.mark.parametrize("kind", [layers.Planar, layers.Radial])
def test_strong_planar_and_radial_maps_invert_far_out(kind):
    layer, z = kind(dtype="float64"), data(200, (3,)) * np.geomspace(0.01, 100, 200)[:, None]
    layer.forward(z)
    for seed in range(5):
        x = perturb(layer, 2.0, seed).forward(z)[0]
        close(layer.inverse(x)[0], z, 1e-8)


def test_a_root_search_that_runs_out_of_steps_gives_nan(monkeypatch):
    monkeypatch.setattr(planar, "_MAX_ROOT_STEPS", 1)
    assert np.isnan(planar._solve.python_function(tf.constant([[0.7]]), tf.constant([[9.0]])))


def test_a_layer_works_and_saves_inside_a_functional_model(tmp_path):
    inputs = [keras.Input((3,)), keras.Input((2,))]
    layer = layers.Coupling(layers.Spline(4), MLP((4,)))
    model = perturb(keras.Model(inputs, layer(*inputs)))
    batch = [data(4, (3,)), data(4, (2,), 1)]
    model.save(tmp_path / "model.keras")
    close(keras.saving.load_model(tmp_path / "model.keras")(batch), layer.forward(*batch)[0], 1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.Permute([0, 0, 1]).forward(data(2, (3,))), "permutation of 0 to 2"),
        (lambda: layers.Marginal().forward(data(2, (3, 3))), "takes vectors"),
        (lambda: layers.Scale().forward(np.zeros(3)), "takes a batch"),
        (lambda: layers.Autoregressive(layers.Affine(), MLP()), "MADE"),
        (lambda: layers.Chain([keras.layers.Dense(2)]), "not an invertible layer"),
        (lambda: layers.Spline(1), "num_bins"),
        (lambda: layers.Scale(dtype="bfloat16"), "too coarse"),
        (lambda: MLP(64), "hidden_units"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
