"""A run that 0.1.0 wrote (30 steps of a small Glow on toy:moons), and a model from 0.3.0."""

import json
from pathlib import Path

import numpy as np
from helpers import close

import tfflows
from tfflows.training import evaluation, problems
from tfflows.training.folder import RunFolder
from tfflows.training.loop import Loop
from tfflows.training.settings import Settings

RUN = Path(__file__).parent / "stored" / "format_1"


def test_the_model_and_the_checkpoint_score_as_they_did():
    settings = Settings(**json.loads((RUN / "checkpoints/run.json").read_text())["settings"])
    problem = problems.load(settings)
    resumed = settings.build_model(**problem.arguments)
    loop = Loop(resumed, problem.splits, settings, RunFolder(RUN))
    assert loop.progress.step == loop.optimizer.iterations.numpy() == 30
    loop.stepper.assign(loop.best_weights)
    expected = json.loads((RUN / "metrics.json").read_text())["test_log_likelihood"]
    for flow in (tfflows.load(RUN), resumed):
        metrics = evaluation.likelihood(flow, [problem.splits["test"]])
        close(metrics["test_log_likelihood"], expected, 1e-5)


def test_a_continuous_flow_scores_as_it_did():
    flow = tfflows.load(RUN.with_name("ffjord.keras"))
    x = np.reshape([[63, 9, 87, 61], [112, 77, 171, 255], [0, 0, 0, 0]], (3, 2, 2, 1))
    close(flow.log_prob(x, [0, 1, 0]), [-19.23656, -16.03596, -5.26830], 1e-4)
