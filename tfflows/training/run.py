"""A whole run: from a source to a folder with a model, a report and an export."""

import contextlib
import dataclasses
import time
from pathlib import Path
from typing import Any

import keras

from tfflows.columns import Columns
from tfflows.data import sources
from tfflows.data.examples import Examples
from tfflows.errors import NumericalError, require
from tfflows.training import evaluation, pictures, strategies
from tfflows.training.folder import RunFolder
from tfflows.training.loop import Loop
from tfflows.training.settings import Settings
from tfflows.training.summaries import Summaries


def train(settings: Settings) -> dict[str, Any]:
    """Trains as `tfflows-train` does, and returns what it writes to `metrics.json`."""
    folder, strategy = RunFolder(settings.workdir), strategies.create(settings.strategy)
    tables = sources.open_source(settings.data)
    require("train" in tables, f"{settings.data} has no training rows, in x or x_train.")
    roles = (settings.condition, settings.ignore, settings.weight)
    columns = sources.choose_columns(tables["train"], *roles)
    splits = sources.load_splits(tables, columns, settings.seed)
    settings = folder.reconcile(_absolute(settings), splits).with_defaults(*splits["train"].x.shape)

    started = time.monotonic()
    keras.utils.set_random_seed(settings.seed)
    with strategy.scope():
        flow = settings.build_model(columns)
        flow.adapt(*splits["train"])
        loop = Loop(flow, splits, settings, folder)
    folder.begin(settings)
    progress, first_step = loop.progress, loop.progress.step
    _describe(columns, splits)
    size = sum(weight.shape.num_elements() for weight in flow.trainable_weights)
    resuming = f", resuming at step {first_step:,}" if first_step else ""
    print(f"Model: {settings.model}, {size:,} weights{resuming}", flush=True)

    with contextlib.closing(Summaries(folder.path / "tensorboard", settings)) as summaries:

        def draw() -> None:
            pixels = pictures.report(flow, columns.values, splits["val"], progress.history)
            pictures.save(folder.path / "report.png", pixels)
            summaries.picture(progress.step, "report", pixels)

        reason = loop.run(started, summaries, draw)
        metrics: dict[str, Any] = evaluation.likelihood(flow, [splits["test"]]) | {
            "validation_log_likelihood": progress.best,
            "steps": progress.step,
            "best_step": progress.best_step,
            "skipped_steps": int(loop.optimizer.skipped_steps.numpy()),
            "train_seconds": progress.seconds,
            "stopped": reason,
        }
        folder.save_metrics(metrics)
        summaries.scalars(progress.step, {"log_likelihood/test": metrics["test_log_likelihood"]})
        if reason == "diverged":
            raise NumericalError(
                f"Training diverged by step {progress.step}. {folder.path} keeps the model of step "
                f"{progress.best_step}. Try a --learning_rate below {settings.learning_rate}."
            )
        print(f"Stopped after {progress.step:,} steps and {progress.seconds:.0f} s: {reason}")
        print(
            f"Test log-likelihood: {metrics['test_log_likelihood']:.4f} "
            f"+/- {metrics['standard_error']:.4f} nats an example",
            flush=True,
        )
        draw()
    if progress.step > first_step or not any(folder.path.glob("export/[0-9]*")):
        print(f"Exported {flow.export(folder.path / 'export')}")
    return metrics


def _absolute(settings: Settings) -> Settings:
    """Makes `flags.cfg` good from any directory."""
    is_file = not settings.data.startswith("toy:")
    data = str(Path(settings.data).expanduser().absolute()) if is_file else settings.data
    return dataclasses.replace(settings, data=data, workdir=str(Path(settings.workdir).absolute()))


def _describe(columns: Columns, splits: dict[str, Examples]) -> None:
    train, val, test = (len(splits[name].x) for name in ("train", "val", "test"))
    print(f"Rows: {train:,} training, {val:,} validation, {test:,} test")
    used = (*columns.values, *columns.condition, columns.weight)
    roles = {
        "Modelled": columns.values,
        "Given": columns.condition,
        "Left out": [name or "(no heading)" for name in columns.source if name not in used],
    }
    for role, names in roles.items():
        if names:
            more = f" and {len(names) - 12} more" if len(names) > 12 else ""
            print(f"{role}: {', '.join(names[:12])}{more}")
