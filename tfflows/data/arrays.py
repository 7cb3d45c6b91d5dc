"""NumPy files, read in chunks and never unpickled."""

import contextlib
import functools
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from tfflows.data.table import Table, default_names, reading
from tfflows.errors import require

_ERRORS = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)


class _Array:
    """A stored array of one row an example."""

    def __init__(self, label: str, opener: Callable[[], IO[bytes]]) -> None:
        self.label, self._open = label, opener
        with self._opened():
            pass

    @contextlib.contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with reading(self.label, *_ERRORS), self._open() as file:
            is_first_format = np.lib.format.read_magic(file) == (1, 0)
            fmt = np.lib.format
            header = fmt.read_array_header_1_0 if is_first_format else fmt.read_array_header_2_0
            self.shape, self._by_column, self._dtype = header(file)
            yield file

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    def chunks(self, rows: int) -> Iterator[np.ndarray]:
        require(self._dtype.kind in "biuf", f"{self.label} holds {self._dtype}, not numbers.")
        count = self.shape[0]
        with self._opened() as file:

            def take(size: int) -> np.ndarray:
                wanted = size * self.width * self._dtype.itemsize
                data = file.read(wanted)
                require(len(data) == wanted, f"{self.label} is cut short.")
                order = "F" if self._by_column else "C"
                return np.frombuffer(data, self._dtype).reshape((size, self.width), order=order)  # type: ignore[call-overload]

            whole = take(count) if self._by_column else None  # its rows are not contiguous
            for start in range(0, count, rows):
                chunk = take(min(rows, count - start)) if whole is None else whole[start:][:rows]
                yield chunk.astype(np.result_type(chunk.dtype, np.float32))


def open_npy(path: Path) -> Table:
    return _table(_Array(str(path), lambda: path.open("rb")), None)


def open_npz(path: Path) -> dict[str, Table]:
    """Opens `x_train`, `x_val` and `x_test`, or `x`, each with its `y` array as labels."""
    with reading(path, *_ERRORS), zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}

    def open_member(key: str) -> IO[bytes]:
        with zipfile.ZipFile(path) as archive:
            return archive.open(members[key])

    def array(key: str) -> _Array:
        return _Array(f"{path} ({key})", functools.partial(open_member, key))

    suffixes = {"train": "_train" if "x_train" in members else "", "val": "_val", "test": "_test"}
    splits = {
        split: _table(array(f"x{end}"), array(f"y{end}") if f"y{end}" in members else None)
        for split, end in suffixes.items()
        if f"x{end}" in members
    }
    held = ", ".join(members) or "nothing"
    require(splits, f"{path} must hold an array named x or x_train, but holds {held}.")
    return splits


def _table(x: _Array, y: _Array | None) -> Table:
    require(len(x.shape) in (1, 2), f"{x.label} has shape {x.shape}; expected [rows, columns].")
    labels = [] if y is None else ["y"] if y.width == 1 else default_names(y.width, "y")

    def read(positions: Sequence[int], rows: int) -> Iterator[np.ndarray]:
        arrays = [x]
        if y is not None and max(positions) >= x.width:
            require(y.shape[:1] == x.shape[:1], f"{y.label} and {x.label} differ in length.")
            arrays.append(y)
        for parts in zip(*(array.chunks(rows) for array in arrays), strict=True):
            yield np.hstack(parts).take(positions, 1)

    return Table(x.label, default_names(x.width), read, labels=labels)
