"""A whole run: from a source to a folder with a model, a report and an export."""

import contextlib
import dataclasses
import time
from pathlib import Path
from typing import Any

import keras

from tfflows.data.grids import save_gif, save_png
from tfflows.errors import NumericalError
from tfflows.models.reverse_kl import ReverseKL
from tfflows.numerics import memory
from tfflows.training import animation, evaluation, outcome, problems, strategies
from tfflows.training.folder import RunFolder
from tfflows.training.loop import Loop
from tfflows.training.settings import Settings
from tfflows.training.summaries import Summaries

_ODE_ADVICE = "If the field has grown stiff, raise --max_solver_steps or add --kinetic=0.01."


def train(settings: Settings) -> dict[str, Any]:
    """Trains as `tfflows-train` does, and returns what it writes to `metrics.json`."""
    folder, strategy = RunFolder(settings.workdir), strategies.create(settings.strategy)
    problem = problems.load(settings)
    splits = problem.splits
    settings = folder.reconcile(_absolute(settings), splits).with_defaults(*splits["train"].x.shape)

    started = time.monotonic()
    keras.utils.set_random_seed(settings.seed)
    with strategy.scope():
        flow = settings.build_model(problem.labels, **problem.arguments)
        flow.adapt(
            *(splits["train"].sample(flow.adapt_rows) if flow.dequantizer else splits["train"])
        )
        loop = Loop(flow, splits, settings, folder)
    folder.begin(settings)
    progress, first_step = loop.progress, loop.progress.step
    print(*problem.description, sep="\n")
    size = sum(weight.shape.num_elements() for weight in flow.trainable_weights)
    resuming = f", resuming at step {first_step:,}" if first_step else ""
    print(f"Model: {settings.model}, {size:,} weights{resuming}", flush=True)

    summaries = Summaries(folder.path / "tensorboard", settings, flow)
    with contextlib.closing(summaries):

        def draw() -> None:
            drawn = problem.draw(flow, progress.history)
            save_png(folder.path / "report.png", drawn["report"])
            for name, pixels in drawn.items():
                summaries.picture(progress.step, name, pixels)

        reason = loop.run(started, summaries, draw)
        metrics: dict[str, Any] = evaluation.likelihood(flow, splits["test"].chunks()) | {
            f"validation_{flow.score_name}": progress.best,
            "steps": progress.step,
            "best_step": progress.best_step,
            "skipped_steps": int(loop.optimizer.skipped_steps.numpy()),
            "train_seconds": progress.seconds,
            "stopped": reason,
        }
        if isinstance(flow, ReverseKL) and reason != "diverged":
            metrics |= outcome.of_importance(flow)
        folder.save_metrics(metrics)
        summaries.score(progress.step, "log_likelihood", "test", metrics["test_log_likelihood"])
        if reason == "diverged":
            raise NumericalError(
                f"Training diverged by step {progress.step}. {folder.path} keeps the model of step "
                f"{progress.best_step}. Try a --learning_rate below {settings.learning_rate}."
                + (f" {_ODE_ADVICE}" if flow.ode_layers else "")
            )
        print(*outcome.lines(metrics), sep="\n", flush=True)
        draw()
        if flow.ode_layers and flow.is_bijective and flow.event_shape == (2,):
            save_gif(folder.path / "flow.gif", animation.frames(flow, splits["val"]))
    if progress.step > first_step or not any(folder.path.glob("export/[0-9]*")):
        memory.release()
        print(f"Exported {flow.export(folder.path / 'export')}")
    return metrics


def _absolute(settings: Settings) -> Settings:
    """Makes `flags.cfg` good from any directory."""
    is_file = not settings.data.startswith(("toy:", "tfds:"))
    data = str(Path(settings.data).expanduser().absolute()) if is_file else settings.data
    return dataclasses.replace(settings, data=data, workdir=str(Path(settings.workdir).absolute()))
