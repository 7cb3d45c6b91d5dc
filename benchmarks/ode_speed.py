"""Times a FFJORD training step beside diffrax, torchdiffeq and TFP.

python -m benchmarks.ode_speed [--only=TEXT] [--rounds=N]
"""

import multiprocessing
import tempfile
from pathlib import Path

from absl import app

from benchmarks import ode_workloads, turns
from benchmarks.ode_workloads import CONTROLS, OWN, PEERS, OdeWork


def main(_: list[str]) -> None:
    turns.begin()
    for columns, width in ((2, 64), (43, 256)):
        for weights in ("initial", "trained"):
            label = f"512 rows of {columns} columns, width {width}, {weights} weights"
            if turns.ONLY.value in label:
                with tempfile.TemporaryDirectory() as folder:
                    work = OdeWork(columns, width, 512, weights == "trained", Path(folder, "w.npz"))
                    with multiprocessing.get_context("spawn").Pool(1) as pool:
                        pool.apply(ode_workloads.prepare, (work,))
                    turns.report(label, turns.measure(work, OWN | PEERS | CONTROLS), PEERS)


if __name__ == "__main__":
    app.run(main)
