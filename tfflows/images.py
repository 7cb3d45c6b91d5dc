"""Uses of a flow on images. Those that make images return pixel values that `save` draws."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfflows.data import grids
from tfflows.data.image_sources import dataset
from tfflows.errors import require, require_count
from tfflows.files import PathLike
from tfflows.models import Flow
from tfflows.models.inpainting import inpaint

__all__ = [
    "dataset",
    "inpaint",
    "interpolate",
    "manipulate",
    "rank",
    "reconstruct",
    "sample_grid",
    "save",
    "typicality",
]


def save(path: PathLike, images: Any) -> None:
    """Writes [rows, columns, H, W, C] or [N, H, W, C] as a PNG."""
    require(Path(path).suffix.lower() == ".png", f"Cannot write {path}: a picture ends in .png.")
    require(np.ndim(images) in (4, 5) and np.size(images), "There are no images [N, H, W, C].")
    grids.save_png(path, grids.grid(images))


def sample_grid(
    flow: Flow,
    count: int = 10,
    temperatures: Sequence[float] = (1.0,),
    conditions: Sequence[Any] | None = None,
    seed: int = 0,
) -> np.ndarray:
    """Returns a row of `count` samples for each condition, at each temperature.

    A column shares its noise. The conditions are by default all of the flow's classes.
    """
    if conditions is None:
        conditions = range(len(flow.classes)) if flow.classes else [None]
    return np.stack([flow.sample(count, seed, t, c) for c in conditions for t in temperatures])


def reconstruct(flow: Flow, x: Any, condition: Any = None) -> np.ndarray:
    """Returns the images after a round trip through the noise, unrounded."""
    return np.asarray(flow.decode(flow.encode(x, condition), condition))


def interpolate(flow: Flow, x: Any, steps: int = 8, condition: Any = None) -> np.ndarray:
    """Returns [1, steps, ...] between two images, or [steps, steps, ...] among four corners.

    The path is straight in latent space. Each point takes the condition of its nearest corner.
    """
    require(len(x) in (2, 4), f"Interpolation takes two images or four, not {len(x)}.")
    require_count("steps", steps, 2)
    line = np.linspace([1, 0], [0, 1], steps)
    shares = line if len(x) == 2 else np.kron(line, line)
    z = np.tensordot(shares, flow.encode(x, condition), 1)
    if condition is not None:
        condition = np.asarray(flow.check_inputs(x, condition)[1])[shares.argmax(1)]
    return np.reshape(flow.decode(z, condition), (-1, steps, *flow.event_shape))


def manipulate(
    flow: Flow,
    x: Any,
    having: Any,
    lacking: Any,
    strengths: Sequence[float] = (0, 0.5, 1, 1.5),
    condition: Any = None,
) -> np.ndarray:
    """Returns [N, strengths, ...]: each image, moved towards an attribute in latent space.

    The direction is the mean latent of the examples `having` it, less that of those `lacking` it.
    A conditional flow takes one condition for all.
    """
    require(len(having) and len(lacking), "Give examples with the attribute, and without it.")
    first, second = (np.mean(flow.encode(group, condition), 0) for group in (having, lacking))
    z = np.asarray(flow.encode(x, condition))
    return np.stack([flow.decode(z + s * (first - second), condition) for s in strengths], 1)


def typicality(bits: Any, reference: Any) -> np.ndarray:
    """Returns how far each `bits_per_dim` lies from the reference's mean, in standard deviations.

    Unlike likelihood, it also marks images that are too simple (Nalisnick et al., 2019). The
    reference is the scores of images like the training data. Larger is less typical.
    """
    reference = np.asarray(reference, np.float64)
    require(reference.size > 1 and reference.std() > 0, "The reference needs different images.")
    return np.abs(np.asarray(bits) - reference.mean()) / reference.std()


def rank(flow: Flow, x: Any, condition: Any = None) -> np.ndarray:
    """Returns the images' positions, from the most likely to the least."""
    return np.argsort(flow.bits_per_dim(x, condition), kind="stable")
