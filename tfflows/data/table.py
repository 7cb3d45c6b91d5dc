"""Rows of numbers that can be read in chunks, whatever file they are in."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tfflows.errors import InputError, require

MAX_COLUMNS = 2048
_CHUNK_VALUES = 2**19


@dataclasses.dataclass(frozen=True)
class Table:
    """One split of a source.

    Attributes:
        label: What messages call it.
        names: Its columns. Without a header they are x0, x1 and so on.
        read: Given column positions and a row count, yields chunks [rows, len(positions)].
        named: Whether the names are the file's own.
        labels: Names of further columns, after `names`, that are used only on request.
    """

    label: str
    names: Sequence[str]
    read: Callable[[Sequence[int], int], Iterator[np.ndarray]]
    named: bool = False
    labels: Sequence[str] = ()

    def __post_init__(self) -> None:
        require(self.names, f"{self.label} has no columns.")
        require(
            len(self.names) <= MAX_COLUMNS,
            f"{self.label} has {len(self.names):,} columns; the limit is {MAX_COLUMNS:,}.",
        )

    def chunks(self, positions: Sequence[int]) -> Iterator[np.ndarray]:
        """Yields the chosen columns, and refuses any value that float32 cannot hold."""
        done = 0
        for chunk in self.read(positions, chunk_rows(len(self.names))):
            good = np.abs(chunk) <= np.finfo(np.float32).max
            if not good.all():
                row, column = np.argwhere(~good)[0]
                name = [*self.names, *self.labels][positions[column]]
                raise bad_value(self.label, done + row, name, str(chunk[row, column]))
            done += len(chunk)
            if len(chunk):
                yield chunk
        require(done, f"{self.label} has no rows.")


def chunk_rows(columns: int) -> int:
    """How many rows to hold at once."""
    return max(2560, _CHUNK_VALUES // columns // 5120 * 5120)


def default_names(count: int, prefix: str = "x") -> list[str]:
    return [f"{prefix}{index}" for index in range(count)]


def bad_value(label: str, row: int, column: str, value: str | None) -> InputError:
    """Returns the error for a cell, whose row is counted from 0."""
    problem = "the value is missing" if value is None else f"{value[:40]!r} is not a finite number"
    return InputError(f"{label}, data row {row + 1}, column {column!r}: {problem}.")


@contextlib.contextmanager
def reading(label: object, *errors: type[Exception]) -> Iterator[None]:
    """Turns a parsing library's errors into one line that names the file."""
    try:
        yield
    except InputError:
        raise
    except errors as error:
        lines = [line.strip()[:160] for line in str(error).strip().splitlines()]
        raise InputError(f"Cannot read {label}: {' '.join(filter(None, lines[:3]))}") from None
