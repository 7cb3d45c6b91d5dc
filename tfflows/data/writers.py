"""Writes chunks of rows to a file, which appears only once it is whole."""

import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from tfflows import files
from tfflows.errors import require

SUFFIXES = (".csv", ".tsv", ".parquet", ".npz")


def write(
    path: Path, names: Sequence[str], chunks: Iterable[np.ndarray], arrays: dict[str, slice | int]
) -> int:
    """Writes float32 chunks [rows, len(names)], and returns the number of rows.

    `arrays` names the columns of each array, should the file be an `.npz`.
    """
    suffix = path.suffix.lower()
    require(suffix in SUFFIXES, f"Cannot write {path}: use one of {', '.join(SUFFIXES)}.")
    with files.staged(path) as draft:
        if suffix == ".npz":
            return _write_npz(draft, len(names), chunks, arrays)
        schema = pa.schema([(name, pa.float32()) for name in names])
        with draft.open("wb") as file:
            if suffix == ".parquet":
                writer = pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=False)
            else:
                delimiter = "\t" if suffix == ".tsv" else ","
                file.write((delimiter.join(map(_heading, names)) + "\n").encode())
                options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
                writer = pyarrow.csv.CSVWriter(file, schema, write_options=options)
            count = 0
            with writer:
                for chunk in chunks:
                    writer.write(
                        pa.record_batch(list(np.ascontiguousarray(chunk.T)), schema=schema)
                    )
                    count += len(chunk)
            return count


def _heading(name: str) -> str:
    """Quotes a name if need be, and keeps a spreadsheet from running it as a formula."""
    name = f"'{name}" if name.startswith(tuple("=+-@\t\r")) else name
    return '"' + name.replace('"', '""') + '"' if set(name) & set(',;"\t\r\n') else name


def _write_npz(
    draft: Path, width: int, chunks: Iterable[np.ndarray], arrays: dict[str, slice | int]
) -> int:
    # An array's header holds its length, so the rows wait in a scratch file until that is known.
    count = 0
    with draft.with_suffix(".rows").open("w+b") as rows, zipfile.ZipFile(draft, "w") as archive:
        for chunk in chunks:
            rows.write(chunk.astype("<f4").tobytes())
            count += len(chunk)
        for name, columns in arrays.items():
            shape = (count, *np.empty((0, width))[:, columns].shape[1:])
            rows.seek(0)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
                while data := rows.read(4 * width * 4096):
                    member.write(
                        np.frombuffer(data, "<f4").reshape(-1, width)[:, columns].tobytes()
                    )
    return count
