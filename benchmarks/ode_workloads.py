"""One FFJORD training step in tfflows and in each peer, at the same field, weights and tolerance.

Every side takes Dormand-Prince steps that the batch shares, and an Adam step at a rate of 0, which
keeps the weights equal. The peers use their own choice of first step, and one Rademacher probe.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads import Job

TOLERANCE = 1e-5
_TRAINING_STEPS = 500


class OdeWork(NamedTuple):
    """`file` holds the field's weights."""

    columns: int
    width: int
    rows: int
    trained: bool
    file: Path

    def data(self, batches: int) -> np.ndarray:
        """Standardised columns that depend on their neighbours."""
        x = np.random.default_rng(0).normal(size=(batches * self.rows, self.columns))
        x[:, 1::2] = 0.4 * x[:, 1::2] + np.sin(2 * x[:, :-1:2])
        return ((x - x.mean(0)) / x.std(0)).astype(np.float32)


def _flow(work: OdeWork, **options: Any) -> Any:
    import tfflows

    block = tfflows.layers.Continuous(tfflows.nets.Field((work.width,) * 2), **options)
    return tfflows.Flow([block], event_shape=(work.columns,))


def prepare(work: OdeWork) -> None:
    """Writes the weights. The last layer starts at random, since at zero there is no ODE."""
    import keras

    keras.utils.set_random_seed(0)
    flow = _flow(work)
    field = flow.ode_layers[0].field
    last = field.linears[-1].kernel
    last.assign(keras.initializers.LecunUniform()(last.shape[::-1]).numpy().T)
    if work.trained:
        flow.compile()
        flow.fit(work.data(_TRAINING_STEPS), batch_size=work.rows, verbose=0)
    bound = field.bind(None)
    np.savez(work.file, *flow.get_weights())
    np.savez(_for_peers(work), *bound["kernels"], *bound["biases"], *bound["gates"])


def _for_peers(work: OdeWork) -> Path:
    return work.file.with_suffix(".peers.npz")


def _velocity(weights: Any, t: Any, z: Any, tanh: Any, sigmoid: Any) -> Any:
    """`tfflows.nets.Field` for z [N, columns]."""

    def at_t(table: Any) -> Any:
        return table[:, 0] + table[:, 1] * (2 * t - 1) + table[:, 2] * (2 * t - 1) ** 2

    for depth in range(2):
        z = sigmoid(at_t(weights[6 + depth])) * tanh(z @ weights[depth] + at_t(weights[3 + depth]))
    return z @ weights[2] + at_t(weights[5])


def _peer_weights(work: OdeWork) -> list[np.ndarray]:
    arrays = list(np.load(_for_peers(work)).values())
    return [np.ascontiguousarray(kernel.T) for kernel in arrays[:3]] + arrays[3:]


def tfflows_job(work: OdeWork, **options: Any) -> Job:
    import keras

    flow = _flow(work, **{"training_tolerance": TOLERANCE} | options)
    flow.set_weights(list(np.load(work.file).values()))
    flow.compile(keras.optimizers.Adam(0.0))
    steps = 192 if work.width < 128 else 16
    x = np.tile(work.data(1), (steps, 1))
    return lambda: flow.fit(x, batch_size=work.rows, shuffle=False, verbose=0), steps


def diffrax_job(work: OdeWork, adjoint: bool = False, first_step: float | None = None) -> Job:
    import diffrax
    import jax
    import optax

    def slope(t: Any, state: Any, args: Any) -> Any:
        weights, probe = args
        field = functools.partial(_velocity, weights, t, tanh=jax.nn.tanh, sigmoid=jax.nn.sigmoid)
        velocity, image = jax.jvp(field, (state[0],), (probe,))
        return velocity, (probe * image).sum(1)

    def loss(weights: Any, key: Any) -> Any:
        z, log_det = diffrax.diffeqsolve(
            diffrax.ODETerm(slope),
            diffrax.Dopri5(),
            1.0,
            0.0,
            first_step,
            (x, jax.numpy.zeros(len(x))),
            (weights, jax.random.rademacher(key, x.shape, x.dtype)),
            stepsize_controller=diffrax.PIDController(TOLERANCE, TOLERANCE),
            adjoint=diffrax.BacksolveAdjoint() if adjoint else diffrax.RecursiveCheckpointAdjoint(),
            max_steps=256,
        ).ys
        return (0.5 * (z[0] ** 2).sum(1) - log_det[0]).mean()

    @jax.jit
    def step(weights: Any, state: Any, key: Any) -> Any:
        key, own = jax.random.split(key)
        changes, state = adam.update(jax.grad(loss)(weights, own), state)
        return optax.apply_updates(weights, changes), state, key

    x, adam = jax.numpy.asarray(work.data(1)), optax.adam(0.0)
    weights = list(map(jax.numpy.asarray, _peer_weights(work)))
    start = (weights, adam.init(weights), jax.random.key(0))
    return lambda: jax.block_until_ready(step(*step(*start))), 2


def torchdiffeq_job(work: OdeWork, adjoint: bool = False) -> Job:
    import torch
    import torchdiffeq

    weights = [torch.tensor(array, requires_grad=True) for array in _peer_weights(work)]
    x, adam = torch.from_numpy(work.data(1)), torch.optim.Adam(weights, 0.0, fused=True)
    solve = torchdiffeq.odeint
    if adjoint:
        options = {"adjoint_params": weights, "adjoint_options": {"norm": "seminorm"}}
        solve = functools.partial(torchdiffeq.odeint_adjoint, **options)

    def step() -> None:
        probe = torch.randn_like(x).sign()

        @torch.enable_grad()
        def slope(t: Any, state: Any) -> Any:
            z = state[0].requires_grad_()
            velocity = _velocity(weights, t, z, torch.tanh, torch.sigmoid)
            (image,) = torch.autograd.grad(velocity, z, probe, create_graph=True)
            return velocity, (probe * image).sum(1)

        adam.zero_grad()
        start, times = (x.clone(), torch.zeros(len(x))), torch.tensor([1.0, 0.0])
        z, log_det = solve(slope, start, times, rtol=TOLERANCE, atol=TOLERANCE, method="dopri5")
        (0.5 * (z[1] ** 2).sum(1) - log_det[1]).mean().backward()
        adam.step()

    return step, 1


def tfp_job(work: OdeWork, jit: bool = False) -> Job:
    import keras
    import tensorflow as tf
    import tensorflow_probability as tfp

    class Field(tf.Module):
        def __init__(self) -> None:
            self.weights = [tf.Variable(array) for array in _peer_weights(work)]

        def __call__(self, t: Any, z: Any) -> Any:
            return _velocity(self.weights, t, z, tf.tanh, tf.sigmoid)

    field, x, adam = Field(), tf.constant(work.data(1)), keras.optimizers.Adam(0.0)
    solver = tfp.math.ode.DormandPrince(TOLERANCE, TOLERANCE)
    base = tfp.distributions.Sample(tfp.distributions.Normal(0.0, 1.0), work.columns)
    bijector = tfp.bijectors.FFJORD(field, solver.solve)
    density = tfp.distributions.TransformedDistribution(base, bijector)

    @tf.function(jit_compile=jit, autograph=False)
    def step(x: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(density.log_prob(x))
        adam.apply(tape.gradient(loss, list(field.weights)), list(field.weights))
        return loss

    return lambda: step(x).numpy(), 1


OWN: dict[str, Callable[[OdeWork], Job]] = {
    "tfflows": tfflows_job,
    "tfflows, adjoint": functools.partial(tfflows_job, gradient="adjoint"),
}
PEERS: dict[str, Callable[[OdeWork], Job]] = {
    "diffrax": diffrax_job,
    "diffrax, adjoint": functools.partial(diffrax_job, adjoint=True),
    "torchdiffeq": torchdiffeq_job,
    "torchdiffeq, adjoint": functools.partial(torchdiffeq_job, adjoint=True),
    "TFP": tfp_job,
    "TFP, XLA": functools.partial(tfp_job, jit=True),
}
# Not a peer's ordinary set-up. It shows what is owed to the first step that tfflows tries.
CONTROLS = {"diffrax, first step 1": functools.partial(diffrax_job, first_step=-1.0)}
