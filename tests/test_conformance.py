"""The checks that every layer and model passes, with weights moved off their start."""

import inspect
from pathlib import Path

import cases
import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from helpers import close, data, jacobian, run_python

import tfflows
from tfflows import layers

every_case = pytest.mark.parametrize("name", cases.NAMES)
TOLERANCE = {"float32": 3e-4, "float64": 1e-9}


def points(shape, conditional, dtype):
    """Ordinary rows, the origin, and rows far out in the tails."""
    x = data(12, shape, 2).astype(dtype)
    x[0] = 0
    x[1:5] *= np.reshape([4, -8, 20, -50], [4] + [1] * len(shape))
    return x, data(12, (2,), 3).astype(dtype) if conditional else None


def test_every_exported_class_is_covered():
    used = set()
    for name in cases.NAMES:
        for layer in cases.build(name, (2,), conditional=True)._flatten_layers():
            used |= {type(layer), type(getattr(layer, "scalar_map", None))}
    exported = {
        item
        for module in (tfflows, tfflows.models, layers, tfflows.nets)
        for item in vars(module).values()
        if inspect.isclass(item)
        and issubclass(item, tfflows.Flow | layers.Invertible | layers.ScalarMap | tfflows.nets.MLP)
    }
    assert exported - used == {layers.Invertible, layers.ScalarMap}
    assert set(tfflows.models.BY_NAME) <= set(cases.MODELS)


def check_bijection(flow, shape, conditional):
    tolerance, chain = TOLERANCE[flow.dtype], flow.chain
    value, condition = points(shape, conditional, flow.dtype)
    for there, back in ((chain.inverse, chain.forward), (chain.forward, chain.inverse)):
        moved, log_det = there(value, condition)
        returned, back_log_det = back(moved, condition)
        assert moved.dtype == log_det.dtype == flow.dtype
        assert log_det.shape == (len(value),)
        matrices = jacobian(lambda v, there=there: there(v, condition)[0], value)
        # Where a map squeezes by more than 100, rounding its output costs that much more.
        squeeze = np.maximum(1, 0.01 / np.linalg.svdvals(matrices)[:, -1])
        size = squeeze * (1 + np.abs(value).reshape(len(value), -1).max(1))
        close((returned.numpy() - value).reshape(len(value), -1) / size[:, None], 0, tolerance)
        close(back_log_det, -log_det, 10 * tolerance)
        close(log_det, np.linalg.slogdet(matrices.astype(np.float64))[1], 10 * tolerance)
        with tf.GradientTape() as tape:
            moved, log_det = there(value, condition)
            loss = tf.reduce_sum(tf.sin(moved)) + tf.reduce_sum(log_det)
        weights = flow.trainable_weights
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            assert gradient is not None, weight.path
            assert np.isfinite(tf.convert_to_tensor(gradient)).all(), weight.path


@every_case
@pytest.mark.parametrize(
    ("dtype", "columns", "conditional"),
    [("float32", 3, False), ("float32", 1, True), ("float64", 5, True), ("float64", 1, False)],
)
def test_round_trip_log_det_and_gradients(name, dtype, columns, conditional):
    check_bijection(cases.build(name, (columns,), conditional, dtype), (columns,), conditional)


@pytest.mark.parametrize("name", cases.CHANNEL_LAYERS)
def test_channel_layers_on_images(name):
    check_bijection(cases.build(name, (2, 2, 3), True, "float64"), (2, 2, 3), True)


@every_case
def test_density_integrates_to_one_and_samples_follow_it(name):
    flow, condition = cases.build(name, (2,), conditional=True), [0.5, -1.0]
    edges = np.sinh(np.linspace(-7, 7, 481))
    centers, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    grid = np.stack(np.meshgrid(centers, centers, indexing="ij"), -1).reshape(-1, 2)
    mass = np.exp(flow.log_prob(grid, condition)).reshape(480, 480) * np.outer(widths, widths)
    assert mass.sum() == pytest.approx(1, abs=3e-3)

    samples, log_prob = flow.sample_and_log_prob(20_000, seed=0, condition=condition)
    close(log_prob, flow.log_prob(samples, condition), 2e-3)
    seen = np.histogram2d(*samples.numpy().T, [edges[::20]] * 2)[0]
    expected = 20_000 * mass.reshape(24, 20, 24, 20).sum((1, 3))
    filled = expected > 20
    statistic = np.sum((seen - expected)[filled] ** 2 / expected[filled])
    assert scipy.stats.chi2.sf(statistic, filled.sum()) > 1e-4


@every_case
def test_eager_graph_and_xla_agree_at_any_batch_size(name):
    flow = cases.build(name, (3,), conditional=True)
    x, condition = data(7, (3,), 2), data(7, (2,), 3)

    def everything(x, condition):
        with tf.GradientTape() as tape:
            log_prob = flow.log_prob(x, condition)
            samples = flow.sample(tf.shape(x)[0], seed=1, condition=condition)
        gradients = tape.gradient(
            [log_prob, samples], [weight.value for weight in flow.trainable_weights]
        )
        return [log_prob, samples, *map(tf.convert_to_tensor, gradients)]

    expected = everything(x, condition)
    specs = [tf.TensorSpec([None, 3]), tf.TensorSpec([None, 2])]
    graph = tf.function(everything, input_signature=specs)
    for function in (graph, tf.function(graph, jit_compile=True)):
        for actual, wanted in zip(function(x, condition), expected, strict=True):
            close(actual, wanted, 2e-4)
    for rows in (0, 1, 2, 3):
        for actual, wanted in zip(graph(x[:rows], condition[:rows]), expected[:2], strict=False):
            close(actual, wanted[:rows], 1e-4)
    assert graph.experimental_get_tracing_count() == 1


@pytest.mark.parametrize("half", [0, 1])
def test_reload_and_export_in_new_processes(half, tmp_path):
    names = cases.NAMES[half::2]
    for index, name in enumerate(names):
        conditional = index % 2 == 0
        flow = cases.build(name, (5,), conditional, "float64" if index % 3 == 2 else "float32")
        x, condition = data(6, (5,), 2), data(6, (2,), 3) if conditional else None
        flow.save(tmp_path / name / "flow.keras")
        flow.export(tmp_path / name)
        np.savez(
            tmp_path / name / "expected.npz",
            x=x,
            log_prob=flow.log_prob(x, condition),
            z=flow.encode(x, condition),
            samples=flow.sample(6, seed=7, temperature=0.8, condition=condition),
            **({"condition": condition} if conditional else {}),
        )
    for script in ("reload.py", "serve.py"):
        path = Path(__file__).with_name("processes") / script
        checked = run_python(path, *(tmp_path / name for name in names), PYTHONHASHSEED="123")
        assert checked.split() == names
