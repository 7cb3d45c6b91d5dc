"""Matches the four energies with planar flows of growing depth and planar CNFs of growing width.

python -m benchmarks.energies --output=docs/energies.png [--steps=N]
"""

import itertools
import multiprocessing
import os

import numpy as np
from absl import app, flags
from matplotlib.figure import Figure

_OUTPUT = flags.DEFINE_string("output", None, "The picture to write.", required=True)
_STEPS = flags.DEFINE_integer("steps", 3000, "Training steps for each flow.")

TARGETS = ("energy1", "energy2", "energy3", "energy4")
KINDS = ("planar flow, depth", "planar CNF, width")
SIZES = (2, 8, 32)
EDGES = np.linspace(-6, 6, 181)
CENTERS = (EDGES[1:] + EDGES[:-1]) / 2


def target_density(name: str) -> tuple[np.ndarray, float]:
    """Returns the density over the grid, and its log-normaliser by the midpoint rule."""
    import tensorflow as tf

    from tfflows.data import energies

    points = np.stack(np.meshgrid(CENTERS, CENTERS), -1).reshape(-1, 2)
    density = np.exp(energies.TARGETS[name](tf.constant(points))).reshape(len(CENTERS), -1)
    return density, float(np.log(density.sum() * (EDGES[1] - EDGES[0]) ** 2))


def match(name: str, kind: str, size: int, steps: int) -> tuple[np.ndarray, float]:
    """Returns a histogram of the fitted flow's samples, and its ELBO."""
    import keras

    import tfflows
    from tfflows.data import energies

    keras.utils.set_random_seed(0)
    if kind == KINDS[0]:
        flow = tfflows.PlanarFlow((2,), num_steps=size, invert=False, marginal=False)
    else:
        flow = tfflows.PlanarCNF((2,), hidden_units=(size,), marginal=False)
    target = energies.TARGETS[name]
    tfflows.variational.fit(flow, target, steps, 128, 0.02, kl_warm_up=steps // 3, verbose=0)
    x = flow.sample(200_000, seed=1).numpy()
    elbo = tfflows.variational.importance(flow, target, 50_000).elbo
    return np.histogram2d(x[:, 1], x[:, 0], [EDGES] * 2)[0], elbo


def main(_: list[str]) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    models = list(itertools.product(KINDS, SIZES))
    jobs = [(name, *model, _STEPS.value) for name in TARGETS for model in models]
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        fits = iter(pool.starmap(match, jobs, chunksize=1))
    figure = Figure((14, 8.6), layout="constrained")
    for name, row in zip(TARGETS, figure.subplots(len(TARGETS), 1 + len(models)), strict=True):
        density, log_normalizer = target_density(name)
        panels = {name: density}
        for kind, size in models:
            counts, elbo = next(fits)
            panels[f"{kind} {size}\nKL {log_normalizer - elbo:.3f} nats"] = counts
            print(f"{name}, {kind} {size}: KL {log_normalizer - elbo:.3f} nats")
        for axes, (title, values) in zip(row, panels.items(), strict=True):
            axes.imshow(values, "magma", origin="lower", extent=(-6, 6, -6, 6))
            axes.set(xlim=(-5, 5), ylim=(-5, 5), xticks=[], yticks=[])
            axes.set_title(title, fontsize=10)
    figure.savefig(_OUTPUT.value, dpi=75)


if __name__ == "__main__":
    app.run(main)
