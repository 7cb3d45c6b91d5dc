"""Held-out likelihood."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfflows.columns import Columns
from tfflows.data import sources
from tfflows.data.examples import Examples
from tfflows.data.images import Images
from tfflows.data.spool import as_examples
from tfflows.data.table import default_names
from tfflows.models import Flow


def likelihood(flow: Flow, chunks: Iterable[Examples], draws: int = 1) -> dict[str, Any]:
    """Returns the weighted mean log-likelihood, in nats an example, and its standard error.

    For images it is a lower bound from `draws` draws of noise, and comes in bits a dimension too.
    """
    rows, origin = 0, None
    sums = np.zeros((2, 3))  # of weight^(1, 2) * (log_prob - origin)^(0, 1, 2)
    for x, condition, weights in chunks:
        scores = np.asarray(flow.log_prob(x, condition, draws), np.float64)
        origin = np.median(scores) if origin is None else origin
        mass = np.ones(len(x)) if weights is None else weights.astype(np.float64)
        with np.errstate(all="ignore"):
            powers = np.vander(scores[mass > 0] - origin, 3, increasing=True)
            sums += np.stack([mass, mass**2])[:, mass > 0] @ powers
        rows += len(x)
    with np.errstate(all="ignore"):
        mean = sums[0, 1] / sums[0, 0]
        variance = sums[1] @ [mean**2, -2 * mean, 1] / sums[0, 0] ** 2
    score, error = float(origin + mean), math.sqrt(abs(variance))
    metrics = {
        "test_log_likelihood": score,
        "standard_error": error,
        "likelihood": flow.likelihood,
        "test_rows": rows,
    }
    if flow.dequantizer:
        metrics["test_bits_per_dim"] = flow.to_bits_per_dim(score)
        metrics["bits_per_dim_standard_error"] = flow.to_bits_per_dim(-error)
        metrics["draws"] = draws
    return metrics


def evaluate(flow: Flow, source: str, draws: int = 1) -> dict[str, Any]:
    """Returns `likelihood` on a source's test split, or on all its rows if it has none."""
    if flow.dequantizer:
        return likelihood(flow, read_images(flow, open_images(source)), draws)
    table = sources.open_for_scoring(source)
    return likelihood(flow, sources.read_examples(table, columns_of(flow)))


def open_images(source: str) -> Images:
    return sources.for_scoring(sources.open_images(source))


def read_images(flow: Flow, images: Images) -> Iterator[Examples]:
    """Yields images in the flow's shape, with their classes if it takes any."""
    return map(as_examples, images.chunks(flow.event_shape, flow.classes))


def columns_of(flow: Flow) -> Columns:
    """A flow made in Python without names takes its columns, then its condition, by position."""
    if flow.columns is not None:
        return flow.columns
    count = math.prod(flow.event_shape)
    names = default_names(count + (math.prod(flow.condition_shape) if flow.condition_shape else 0))
    return Columns(names, names[:count], names[count:], named=False)
