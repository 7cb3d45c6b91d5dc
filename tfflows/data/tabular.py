"""CSV, TSV and Parquet files."""

import glob
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tfflows.data.table import Table, bad_value, default_names, reading
from tfflows.errors import require

_SETTINGS: Any = {"threads": 2, "memory_limit": "512MB", "autoinstall_known_extensions": False}
_ERRORS = (duckdb.Error, pa.ArrowException, OSError)


def open_csv(path: Path) -> Table:
    """Opens delimited text, which may be compressed. DuckDB finds the dialect and the header."""
    pattern = glob.escape(str(path.absolute()))
    with reading(path, *_ERRORS), duckdb.connect(config=_SETTINGS) as database:
        query = "SELECT Delimiter, SkipRows, HasHeader, Columns FROM sniff_csv(?, comment='')"
        [(delimiter, skip, has_header, columns)] = database.execute(query, [pattern]).fetchall()
        # DuckDB copes with ragged rows by skipping lines or by not splitting them. Reading such a
        # file strictly makes it name the line instead.
        skip = skip if has_header else 0
        width = len(columns)
        if width == 1:
            delimiter = max(",;\t", key=columns[0]["name"].count)
            width += columns[0]["name"].count(delimiter)
        source = (
            "read_csv($path, auto_detect=false, header=false, quote='\"', escape='\"', "
            "delim=$delimiter, skip=$skip, columns=$columns, buffer_size=4000000)"
        )
        fields = dict.fromkeys(default_names(width), "VARCHAR")
        options = {"path": pattern, "delimiter": delimiter, "skip": skip, "columns": fields}
        top = database.execute(f"SELECT * FROM {source} LIMIT 1", options).fetchone()
    require(top, f"{path} is empty.")
    first = [(cell or "").strip() for cell in top or ()]
    # Numbers are data, unless they count the columns as pandas does for an array.
    counted = width > 1 and first == default_names(width, "") and columns[0]["type"] == "DOUBLE"
    named = has_header and not all(map(_is_number, filter(None, first)))
    names = first if named else list(fields)
    source = f"(SELECT * FROM {source} OFFSET {int(named or counted)})"

    def read(positions: Sequence[int], rows: int) -> Iterator[np.ndarray]:
        filled = f"(SELECT * FROM {source} WHERE trim(concat({', '.join(fields)})) <> '')"
        cells = [f"x{position}" for position in positions]
        numbers = ", ".join(f"TRY_CAST(trim({cell}) AS DOUBLE)" for cell in cells)
        with reading(path, *_ERRORS), duckdb.connect(config=_SETTINGS) as database:
            done = 0
            reader = database.cursor().sql(f"SELECT {numbers} FROM {filled}", params=options)
            for batch in reader.to_arrow_reader(rows):
                if missing := _first_null(batch):
                    row, column = done + missing[0], missing[1]
                    query = f"SELECT {cells[column]} FROM {filled} LIMIT 1 OFFSET {row}"
                    [(text,)] = database.execute(query, options).fetchall()
                    raise bad_value(str(path), row, names[positions[column]], text)
                done += batch.num_rows
                yield np.column_stack([column.to_numpy() for column in batch.columns])

    return Table(str(path), names, read, named)


def open_parquet(path: Path) -> Table:
    """Opens a Parquet file, leaving out the index that pandas may have stored in it."""
    with reading(path, *_ERRORS):
        schema = pyarrow.parquet.read_schema(path)
    names = [name for name in schema.names if not name.startswith("__index_level_")]

    def read(positions: Sequence[int], rows: int) -> Iterator[np.ndarray]:
        wanted = [names[position] for position in positions]
        with reading(path, *_ERRORS), pyarrow.parquet.ParquetFile(path, pre_buffer=False) as file:
            done = 0
            for batch in file.iter_batches(rows, columns=wanted, use_threads=False):
                if missing := _first_null(batch.select(wanted)):
                    raise bad_value(str(path), done + missing[0], wanted[missing[1]], None)
                done += batch.num_rows
                yield np.column_stack([_numbers(path, name, batch[name]) for name in wanted])

    return Table(str(path), names, read, named=True)


def _numbers(path: Path, name: str, column: pa.Array) -> np.ndarray:
    with reading(f"column {name!r} of {path} as numbers", pa.ArrowException):
        return np.asarray(column.cast(pa.float64(), safe=False))


def _first_null(batch: pa.RecordBatch) -> tuple[int, int] | None:
    nulls = [
        (int(np.argmax(column.is_null())), index)
        for index, column in enumerate(batch.columns)
        if column.null_count
    ]
    return min(nulls, default=None)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
