"""The training loop: steps, validation, early stopping and checkpoints."""

import math
import sys
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf
import tqdm

from tfflows.data.examples import Batches, Examples
from tfflows.errors import NumericalError
from tfflows.models import Flow
from tfflows.numerics import memory
from tfflows.training import evaluation
from tfflows.training.folder import RunFolder
from tfflows.training.progress import Progress
from tfflows.training.settings import Settings
from tfflows.training.stepper import Stepper
from tfflows.training.summaries import Summaries
from tfflows.training.validation import Validation

_CALL_SECONDS = 0.5
_CHECKPOINT_SECONDS = 30
_PICTURE_SECONDS = 200
_DIVERGED_NATS = 100  # a column, above the first loss
_STUCK_STEPS = 10


class Loop:
    """Trains one flow, or carries on from the folder's checkpoint. Build it in the flow's scope.

    Validation scores the moving average of the weights, at steps that do not depend on the
    machine's speed. When it stalls, training returns to the best weights at a quarter of the
    rate; the third stall ends the run.
    """

    def __init__(
        self, flow: Flow, splits: dict[str, Examples], settings: Settings, folder: RunFolder
    ) -> None:
        assert settings.batch_size is not None
        self.flow, self.settings, self.folder = flow, settings, folder
        self.optimizer = flow.default_optimizer(weight_decay=settings.weight_decay)
        self.stepper = Stepper(flow, self.optimizer, settings.seed)
        self.best_weights = tf.Variable(np.asarray(self.stepper.average), trainable=False)
        self._batch_size = settings.batch_size
        flip = bool(settings.flip)
        self._batches = Batches(splits["train"], settings.batch_size, settings.seed, flip)
        self._validation = Validation(flow, splits["val"], settings)
        state = [v.value for v in (*flow.weights, *self.optimizer.variables)]
        self._state = [*state, self.stepper.average, self.best_weights]
        self.progress = folder.restore(self._state) or Progress()

    def run(self, started: float, summaries: Summaries, draw: Callable[[], None]) -> str:
        """Trains, leaves the best weights in the flow, and returns why it stopped.

        Args:
            started: The `time.monotonic()` from which this process's share of the budget counts.
            summaries: Where figures go.
            draw: Called now and then with the best weights in the flow.
        """
        progress = self.progress
        self._origin = started - progress.seconds
        self._seconds_a_step, self._validation_seconds, self._limit = math.inf, 0.0, math.inf
        saved = drawn = time.monotonic()
        with _bar(self.settings, progress.step) as bar:
            while (reason := self._finished()) is None:
                if not self._steps_to_fine_tuning():
                    self.flow.objective = "likelihood"
                    self.stepper.follow(self.flow)
                    self._seconds_a_step = self._limit = math.inf
                before, began = progress.step, time.monotonic()
                loss = self._train(before + self._validation.interval(before), bar)
                if math.isnan(loss):
                    reason = "diverged"
                    break
                speed = (progress.step - before) * self._batch_size / (time.monotonic() - began)
                train = -loss if self.flow.objective == "likelihood" else math.nan
                try:
                    score, figures = self._validate(train)
                except NumericalError:  # a layer that can no longer be solved
                    reason = "diverged"
                    break
                summaries.record(progress.step, train, score, speed, self.optimizer)
                matching = {"loss/flow_matching": loss} if math.isnan(train) else {}
                summaries.scalars(progress.step, figures | matching)
                bar.set_postfix_str(self._status(train, score), False)
                if time.monotonic() - saved > _CHECKPOINT_SECONDS:
                    self.folder.checkpoint(self._state, progress)
                    with self.stepper.using(self.best_weights):
                        self.folder.save_model(self.flow)
                        if time.monotonic() - drawn > _PICTURE_SECONDS:
                            draw()
                            drawn = time.monotonic()
                    saved = time.monotonic()
                progress.seconds = time.monotonic() - self._origin
        if reason != "diverged":
            self.folder.checkpoint(self._state, progress)
        self.stepper.assign(self.best_weights)
        self.folder.save_model(self.flow)
        return reason

    def _status(self, *scores: float) -> str:
        is_image = evaluation.in_bits(self.flow)
        train, validation = map(self.flow.to_bits_per_dim, scores) if is_image else scores
        status = f"validation {validation:.3f} {'bits/dim' if is_image else 'nats'}"
        return status if math.isnan(train) else f"train {train:.3f}, {status}"

    def _steps_to_fine_tuning(self) -> float:
        has_begun = self.flow.objective == "likelihood"
        return math.inf if has_begun else self.progress.steps_to_fine_tuning(self.settings)

    def _finished(self) -> str | None:
        progress, settings = self.progress, self.settings
        if progress.converged:
            return "validation stopped improving"
        if progress.step >= (settings.max_steps or math.inf):
            return "max_steps"
        return "max_minutes" if progress.step and self._seconds_left() <= 0 else None

    def _seconds_left(self) -> float:
        budget = 60 * (self.settings.max_minutes or math.inf)
        return budget - self.progress.seconds - self._validation_seconds

    def _train(self, until: int, bar: tqdm.tqdm) -> float:
        """Steps up to `until` or the budget's end. Returns the mean loss, or NaN on divergence."""
        progress = self.progress
        losses: list[np.ndarray] = []
        until = min(until, self.settings.max_steps or until)
        while progress.step < until and self._finished() is None:
            if losses and not self._steps_to_fine_tuning():
                break
            count = int(min(_CALL_SECONDS, self._seconds_left()) / self._seconds_a_step)
            count = max(1, int(min(count, until - progress.step, self._steps_to_fine_tuning())))
            began, rates = time.monotonic(), progress.rates(self.settings, count)
            losses.append(
                self.stepper.run(self._batches(progress.step, count), rates, progress.step)
            )
            self._seconds_a_step = (time.monotonic() - began) / count
            bar.update(count)
            if not progress.step:
                bar.refresh()
                memory.release()
                with self.stepper.using(self.best_weights):  # the model to keep if all else fails
                    progress.record(self._validation.score(), self._validation.min_gain)
                memory.release()
                progress.setup_seconds = time.monotonic() - self._origin
            if self._limit == math.inf:
                self._limit = losses[0][0] + _DIVERGED_NATS * math.prod(self.flow.event_shape)
            progress.step += count
            progress.seconds = time.monotonic() - self._origin
            latest = np.concatenate(losses[-_STUCK_STEPS:])[-_STUCK_STEPS:]
            if np.count_nonzero(~np.isfinite(latest)) == _STUCK_STEPS:
                return math.nan
        every = np.concatenate(losses)
        finite = every[np.isfinite(every)]
        if 2 * len(finite) <= len(every) or np.median(finite) > self._limit:
            return math.nan
        return float(finite.mean(dtype=np.float64))

    def _validate(self, train: float) -> tuple[float, dict[str, float]]:
        progress, began = self.progress, time.monotonic()
        with self.stepper.using(self.stepper.average):
            score, figures = self._validation.score(), self._validation.figures()
        progress.history.append((progress.step, train, score))
        if progress.record(score, self._validation.min_gain):
            self.best_weights.assign(self.stepper.average)
        if progress.step <= (self.settings.kl_warm_up or 0):  # training has had another aim so far
            progress.gain_step = progress.step
        if self.settings.early_stopping and progress.stalled:
            progress.cut_rate()
            self.stepper.assign(self.best_weights)
            self.stepper.average.assign(self.best_weights)
        self._validation_seconds = time.monotonic() - began
        return score, figures


def _bar(settings: Settings, step: int) -> tqdm.tqdm:
    interval = 0.2 if sys.stderr.isatty() else 15  # a log file gets few lines
    options = {"unit": " steps", "mininterval": interval, "maxinterval": 60, "miniters": 1}
    return tqdm.tqdm(desc="Training", total=settings.max_steps, initial=step, **options)
