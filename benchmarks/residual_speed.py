"""Times a Residual Flow's training step beside normflows, and follows its memory as terms grow.

  python -m benchmarks.residual_speed [--only=TEXT] [--rounds=N]

Both sides have 8 blocks with activation normalisation, LipSwish, two sure terms and the geometric
roulette, and take an Adam step. On images there are two levels of 4 blocks. normflows runs 5 power
iterations a step.
"""

import functools
from collections.abc import Callable
from typing import Any

from absl import app

from benchmarks import turns
from benchmarks.workloads import LEVELS, STEPS, Job, Work, tfflows_job

ROWS = [
    Work("resflow", (2,), 64, "train", 512),
    Work("resflow", (43,), 128, "train", 512),
    Work("resflow", (28, 28, 1), 64, "train", 32),
    Work("resflow", (32, 32, 3), 128, "train", 32),
]


def own_job(work: Work, **options: Any) -> Job:
    sizes = {"num_steps": STEPS // LEVELS, "num_levels": LEVELS} if work.is_image else {}
    return tfflows_job(work, **sizes, **options)


def normflows_job(work: Work, **options: Any) -> Job:
    import normflows as nf
    import torch

    def steps(channels: int, count: int) -> list[Any]:
        sizes, flows = [channels, work.width, work.width, channels], []
        for _ in range(count):
            net = (
                nf.nets.LipschitzCNN(sizes, [3, 1, 3])
                if work.is_image
                else nf.nets.LipschitzMLP(sizes)
            )
            net.net = net.net[1:]  # tfflows has no activation before the first layer
            shape = (channels, 1, 1) if work.is_image else channels
            flows += [nf.flows.ActNorm(shape), nf.flows.Residual(net, **options)]
        return flows

    x = torch.from_numpy(work.data())
    if work.is_image:
        levels, bases = [], []
        for level in range(LEVELS):  # from the noise down
            channels = work.shape[2] * 2 ** (LEVELS + 1 - level)
            side = work.shape[0] // 2 ** (LEVELS - level)
            levels.append([*steps(channels, STEPS // LEVELS), nf.flows.Squeeze()])
            bases.append(
                nf.distributions.DiagGaussian((channels // (2 if level else 1), side, side))
            )
        flow = nf.MultiscaleFlow(bases, levels, [nf.flows.Merge()], class_cond=False)
        x = x.permute(0, 3, 1, 2).contiguous()
    else:
        flow = nf.NormalizingFlow(
            nf.distributions.DiagGaussian(x.shape[1]), steps(x.shape[1], STEPS)
        )

    def log_prob() -> torch.Tensor:
        return (
            flow.log_prob((x + torch.rand_like(x)) / 256, None)
            if work.is_image
            else flow.log_prob(x)
        )

    log_prob()  # sets the activation normalisation
    adam = torch.optim.Adam(flow.parameters(), fused=True)

    def step() -> None:
        adam.zero_grad()
        (-log_prob().mean()).backward()
        adam.step()
        nf.utils.update_lipschitz(flow, 5)

    return step, 1


def main(_: list[str]) -> None:
    turns.begin()
    for work in ROWS:
        label = f"speed: {work.rows} rows of {work.shape}, width {work.width}"
        if turns.ONLY.value in label:
            peers: dict[str, Callable[[Work], Job]] = {
                "normflows": normflows_job,
                "normflows, plain": functools.partial(
                    normflows_job, reduce_memory=False, brute_force=True
                ),
            }
            own = {"tfflows": own_job, "tfflows, Soap": functools.partial(own_job, optimizer=None)}
            turns.report(label, turns.measure(work, own | peers), peers)
    label = f"memory: {ROWS[2].rows} rows of {ROWS[2].shape}"
    if turns.ONLY.value in label:
        jobs = {f"{n} terms": functools.partial(own_job, num_terms=n) for n in (2, 50)}
        jobs["backward in forward"] = functools.partial(own_job, backward_in_forward=True)
        turns.report(label, turns.measure(ROWS[2], jobs), ["2 terms"])


if __name__ == "__main__":
    app.run(main)
