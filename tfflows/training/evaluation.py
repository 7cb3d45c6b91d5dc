"""Held-out likelihood."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfflows.columns import Columns
from tfflows.data import sources
from tfflows.data.examples import Examples
from tfflows.data.table import default_names
from tfflows.models import Flow


def likelihood(flow: Flow, chunks: Iterable[Examples]) -> dict[str, Any]:
    """Returns the weighted mean log-likelihood, in nats an example, and its standard error."""
    rows, origin = 0, None
    sums = np.zeros((2, 3))  # of weight^(1, 2) * (log_prob - origin)^(0, 1, 2)
    for x, condition, weights in chunks:
        scores = np.asarray(flow.log_prob(x, condition), np.float64)
        origin = np.median(scores) if origin is None else origin
        mass = np.ones(len(x)) if weights is None else weights.astype(np.float64)
        with np.errstate(all="ignore"):
            powers = np.vander(scores[mass > 0] - origin, 3, increasing=True)
            sums += np.stack([mass, mass**2])[:, mass > 0] @ powers
        rows += len(x)
    with np.errstate(all="ignore"):
        mean = sums[0, 1] / sums[0, 0]
        variance = sums[1] @ [mean**2, -2 * mean, 1] / sums[0, 0] ** 2
    return {
        "test_log_likelihood": float(origin + mean),
        "standard_error": math.sqrt(abs(variance)),
        "likelihood": "exact",
        "test_rows": rows,
    }


def evaluate(flow: Flow, source: str) -> dict[str, Any]:
    """Returns `likelihood` on a source's test split, or on all its rows if it has none."""
    table = sources.open_for_scoring(source)
    return likelihood(flow, sources.read_examples(table, columns_of(flow)))


def columns_of(flow: Flow) -> Columns:
    """A flow made in Python without names takes its columns, then its condition, by position."""
    if flow.columns is not None:
        return flow.columns
    count = math.prod(flow.event_shape)
    names = default_names(count + (math.prod(flow.condition_shape) if flow.condition_shape else 0))
    return Columns(names, names[:count], names[count:], named=False)
