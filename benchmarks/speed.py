"""Times tfflows beside flowjax, zuko and normflows.

  python -m benchmarks.speed [--only=TEXT] [--rounds=N] [--bfloat16]

Training is with Adam on every side; "tfflows, Soap" is the default optimiser.
"""

from absl import app, flags

from benchmarks import turns
from benchmarks.workloads import JOBS, Work

_BFLOAT16 = flags.DEFINE_bool("bfloat16", False, "Also trains Glow with bfloat16 conditioners.")

ROWS = [
    Work("nsf", (8,), 64, "train", 256),
    Work("nsf", (8,), 64, "score", 10_000),
    Work("nsf", (43,), 256, "train", 512),
    Work("nsf", (43,), 256, "score", 10_000),
    Work("maf", (43,), 256, "sample", 10_000),
    Work("glow", (32, 32, 3), 128, "train", 64),
    Work("glow", (32, 32, 3), 128, "score", 512),
    Work("glow", (32, 32, 3), 128, "sample", 512),
]


def main(_: list[str]) -> None:
    turns.begin()
    for work in ROWS:
        label = f"{work.model} {work.task} {work.rows} rows of {work.shape}, width {work.width}"
        if turns.ONLY.value in label:
            peers = ["normflows"] if work.is_image else ["flowjax", "zuko"]
            variants = ["tfflows, Soap"] + ["tfflows, bf16"] * (work.is_image and _BFLOAT16.value)
            names = ["tfflows", *variants * (work.task == "train"), *peers]
            turns.report(label, turns.measure(work, {name: JOBS[name] for name in names}), peers)


if __name__ == "__main__":
    app.run(main)
