"""Explicit Runge-Kutta methods, each a table of coefficients."""

from collections.abc import Sequence

import numpy as np


class Tableau:
    """Stage i takes the slope k[i] at y + h sum(a[i, j] k[j]); the step is h sum(b[j] k[j]).

    Args:
        order: The power of h by which the global error falls.
        rows: The rows of a, from the second on.
        weights: b.
        embedded: The b of a method one order lower, whose difference estimates the error. It has
            one more entry, for the slope at the step's end, with which the next step begins.
    """

    def __init__(
        self,
        order: int,
        rows: Sequence[Sequence[float]],
        weights: Sequence[float],
        embedded: Sequence[float] = (),
    ) -> None:
        self.order, self.is_adaptive = order, bool(embedded)
        self.used = len(weights)  # the stages on which the result depends
        self.stages = self.used + self.is_adaptive
        padded = np.array([[*row] + [0] * (self.stages - len(row)) for row in ((), *rows, weights)])
        self.nodes = padded.sum(1)
        # Each row combines the slopes: into a stage's point, then the step, then its error.
        self.mixing = np.vstack([padded, padded[-1] - embedded]) if embedded else padded


TABLEAUS = {
    "euler": Tableau(1, [], [1]),
    "midpoint": Tableau(2, [[1 / 2]], [0, 1]),
    "heun": Tableau(2, [[1]], [1 / 2, 1 / 2]),
    "rk4": Tableau(4, [[1 / 2], [0, 1 / 2], [0, 0, 1]], [1 / 6, 1 / 3, 1 / 3, 1 / 6]),
    # Bogacki and Shampine (1989).
    "bosh3": Tableau(
        3, [[1 / 2], [0, 3 / 4]], [2 / 9, 1 / 3, 4 / 9], [7 / 24, 1 / 4, 1 / 3, 1 / 8]
    ),
    # Dormand and Prince (1980).
    "dopri5": Tableau(
        5,
        [
            [1 / 5],
            [3 / 40, 9 / 40],
            [44 / 45, -56 / 15, 32 / 9],
            [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
            [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
        ],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
        [5179 / 57600, 0, 7571 / 16695, 393 / 640, -92097 / 339200, 187 / 2100, 1 / 40],
    ),
}
