"""Examples in memory, and the batches that training draws from them."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Examples(NamedTuple):
    """Rows of data, with their conditions and weights where there are any."""

    x: np.ndarray
    condition: np.ndarray | None = None
    weights: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice) -> "Examples":
        return Examples(self.x[rows], *(None if a is None else a[rows] for a in self[1:]))

    @staticmethod
    def join(parts: Sequence["Examples"]) -> "Examples":
        x, *rest = zip(*parts, strict=True)
        return Examples(
            np.concatenate(x), *(None if a[0] is None else np.concatenate(a) for a in rest)
        )


class Batches:
    """Shuffled batches that depend on the seed and the step alone, so a run resumes in place.

    A batch may span two epochs. None is short, and no row is left out.
    """

    def __init__(self, examples: Examples, batch_size: int, seed: int) -> None:
        self._examples, self._batch_size = examples, batch_size
        self._order = functools.lru_cache(1)(
            lambda epoch: np.random.default_rng([seed, epoch]).permutation(len(examples.x))
        )

    def __call__(self, step: int, count: int) -> Examples:
        """Returns the batches of `count` steps from `step` on, as [count, batch_size, ...]."""
        size = len(self._examples.x)
        start, stop = step * self._batch_size, (step + count) * self._batch_size
        rows = [
            self._order(epoch)[max(start - epoch * size, 0) : stop - epoch * size]
            for epoch in range(start // size, (stop - 1) // size + 1)
        ]
        return self._examples.take(np.concatenate(rows).reshape(count, self._batch_size))
