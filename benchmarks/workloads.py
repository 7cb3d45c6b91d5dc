"""The same jobs in tfflows and in each peer, through their public interfaces.

Each function imports its own library, and returns a callable with the units of work in one call.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Job = tuple[Callable[[], object], int]
STEPS, BINS, LEVELS = 8, 8, 2


class Work(NamedTuple):
    """`task` is train, score or sample; `rows` is the batch of one step or call."""

    model: str
    shape: tuple[int, ...]
    width: int
    task: str
    rows: int

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3

    def data(self, batches: int = 1) -> np.ndarray:
        x = np.random.default_rng(0).normal(size=(batches * self.rows, *self.shape))
        return (np.clip(128 + 50 * x, 0, 255).round() if x.ndim == 4 else x).astype(np.float32)


def tfflows_job(work: Work, optimizer: str | None = "adam", **options: object) -> Job:
    import tfflows

    size = {"num_steps": STEPS, "hidden_units": (work.width,) * 2}
    options |= {"nsf": {"num_bins": BINS}, "glow": {"num_levels": LEVELS}}.get(work.model, {})
    flow = tfflows.models.BY_NAME[work.model](work.shape, **size | options)
    flow.adapt(work.data(4))
    if work.task == "train":
        steps = 16 if work.is_image else 192 if work.width < 128 else 32
        x = work.data(steps)
        flow.compile(optimizer)
        return lambda: flow.fit(x, batch_size=work.rows, verbose=0), steps
    if work.task == "score":
        x = work.data()
        return lambda: flow.log_prob(x).numpy(), 1
    return lambda: flow.sample(work.rows, seed=0).numpy(), 1


def flowjax_job(work: Work) -> Job:
    import equinox as eqx
    import jax
    import optax
    import paramax
    from flowjax import bijections, distributions, flows, train

    build = flows.masked_autoregressive_flow if work.model == "maf" else flows.coupling_flow
    spline = bijections.RationalQuadraticSpline(knots=BINS, interval=4)
    flow = build(
        jax.random.key(0),
        base_dist=distributions.StandardNormal((work.shape[0],)),
        transformer=spline if work.model == "nsf" else None,
        flow_layers=STEPS,
        nn_width=work.width,
        nn_depth=2,
    )
    x = jax.numpy.asarray(work.data())
    if work.task == "score":
        score = eqx.filter_jit(lambda flow, x: flow.log_prob(x))
        return lambda: score(flow, x).block_until_ready(), 1
    if work.task == "sample":
        sample = eqx.filter_jit(lambda flow, key: flow.sample(key, (work.rows,)))
        return lambda: sample(flow, jax.random.key(1)).block_until_ready(), 1
    params, static = eqx.partition(
        flow, eqx.is_inexact_array, is_leaf=lambda leaf: isinstance(leaf, paramax.NonTrainable)
    )
    adam, loss = optax.adam(1e-3), train.losses.MaximumLikelihoodLoss()

    def steps() -> None:
        now, state = params, start
        for _ in range(10):
            now, state, _ = train.step(
                now, static, x, optimizer=adam, opt_state=state, loss_fn=loss
            )
        jax.block_until_ready(now)

    start = adam.init(params)
    return steps, 10


def zuko_job(work: Work) -> Job:
    import torch
    import zuko

    options = {"transforms": STEPS, "hidden_features": (work.width,) * 2}
    if work.model == "nsf":
        shapes = [(BINS,), (BINS,), (BINS - 1,)]
        options |= {"univariate": zuko.transforms.MonotonicRQSTransform, "shapes": shapes}
    flow = (zuko.flows.MAF if work.model == "maf" else zuko.flows.NICE)(work.shape[0], **options)
    x, adam = torch.from_numpy(work.data()), torch.optim.Adam(flow.parameters(), fused=True)

    def step() -> None:
        adam.zero_grad()
        (-flow().log_prob(x).mean()).backward()
        adam.step()

    score = torch.no_grad()(lambda: flow().log_prob(x))
    sample = torch.no_grad()(lambda: flow().sample((work.rows,)))
    return {"train": step, "score": score, "sample": sample}[work.task], 1


def normflows_job(work: Work) -> Job:
    import normflows as nf
    import torch

    levels, bases = [], []
    for level in range(LEVELS):  # from the noise down
        channels, side = 3 * 2 ** (LEVELS + 1 - level), work.shape[0] // 2 ** (LEVELS - level)
        blocks = [nf.flows.GlowBlock(channels, work.width) for _ in range(STEPS)]
        levels.append([*blocks, nf.flows.Squeeze()])
        bases.append(nf.distributions.DiagGaussian((channels // (2 if level else 1), side, side)))
    merges = [nf.flows.Merge() for _ in range(LEVELS - 1)]
    flow = nf.MultiscaleFlow(bases, levels, merges, class_cond=False)
    x, adam = torch.from_numpy(work.data()), torch.optim.Adam(flow.parameters(), fused=True)
    x = x.permute(0, 3, 1, 2).contiguous()

    def log_prob() -> torch.Tensor:
        return flow.log_prob((x + torch.rand_like(x)) / 256, None)

    def step() -> None:
        adam.zero_grad()
        (-log_prob().mean()).backward()
        adam.step()

    score, sample = torch.no_grad()(log_prob), torch.no_grad()(lambda: flow.sample(work.rows))
    score()  # sets the activation normalisation
    return {"train": step, "score": score, "sample": sample}[work.task], 1


def matmul_job(_: object) -> Job:
    """A large float32 matrix product, for the machine's rate. One unit is a GFLOP."""
    import tensorflow as tf

    matrix = tf.ones([2000, 2000])
    product = tf.function(tf.matmul, jit_compile=True)
    return lambda: product(matrix, matrix).numpy(), 16


JOBS: dict[str, Callable[[Work], Job]] = {
    "tfflows": tfflows_job,
    "tfflows, Soap": functools.partial(tfflows_job, optimizer=None),
    "tfflows, bf16": functools.partial(tfflows_job, bfloat16=True),
    "normflows": normflows_job,
    "flowjax": flowjax_job,
    "zuko": zuko_job,
}
