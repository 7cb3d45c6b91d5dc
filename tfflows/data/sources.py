"""From a SOURCE string to examples."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tfflows.columns import Columns, find, normalize
from tfflows.data import arrays, toy
from tfflows.data.examples import Examples
from tfflows.data.table import Table
from tfflows.errors import InputError, require

_TEXT = {".csv", ".tsv", ".txt", ".gz", ".zst"}
_MIN_ROWS = 10
_MAX_HELD_OUT = 100_000


def open_source(source: str) -> dict[str, Table]:
    """Returns the splits that the source has, out of "train", "val" and "test"."""
    if source.startswith("toy:"):
        return toy.open_toy(source.removeprefix("toy:"))
    path = Path(source).expanduser()
    require(path.exists(), f"{source} does not exist.")
    require(path.is_file(), f"{source} is not a file.")
    require(path.stat().st_size, f"{source} is empty.")
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return arrays.open_npz(path)
    if suffix == ".npy":
        return {"train": arrays.open_npy(path)}
    require(
        suffix in {".parquet", *_TEXT},
        f"Cannot read {source}: a source is toy:NAME or a .csv, .tsv, .parquet, .npy or .npz file.",
    )
    from tfflows.data import tabular  # DuckDB and Arrow take a while to import

    return {"train": (tabular.open_parquet if suffix == ".parquet" else tabular.open_csv)(path)}


def open_for_scoring(source: str) -> Table:
    """Returns the source's test split if it has one, and otherwise all its rows."""
    splits = open_source(source)
    return next(splits[name] for name in ("test", "train", "val") if name in splits)


def choose_columns(
    table: Table, condition: Sequence[str], ignore: Sequence[str], weight: str | None
) -> Columns:
    """Gives each column its role. Those with no other role and a name are modelled."""
    names = [*table.names, *table.labels]

    def resolve(wanted: Sequence[str]) -> list[str]:
        found: list[str] = []
        for name in wanted:
            if name == "y" and table.labels:
                found += table.labels
            else:
                alias = f"x{name}" if name.isdigit() and not table.named else name
                found.append(names[find(alias, names, table.label)])
        return found

    given, ignored, weights = (
        resolve(condition),
        resolve(ignore),
        resolve([weight] if weight else []),
    )
    taken = [*given, *ignored, *weights]
    for name in taken:
        require(taken.count(name) == 1, f"Column {name!r} was given more than one role.")
    values = resolve([name for name in table.names if name and name not in taken])
    require(values, f"No column of {table.label} is left to model.")
    return Columns(list(table.names), values, given, weights[0] if weights else None, table.named)


def locate(table: Table, columns: Columns, wanted: Sequence[str]) -> list[int]:
    """Finds a model's columns in a table: by name if both have names, otherwise by position."""
    own = [*table.names, *table.labels]
    has_all = {normalize(name) for name in wanted} <= {normalize(name) for name in own}
    if table.named and (columns.named or has_all):
        return [find(name, own, table.label) for name in wanted]
    used = [name for name in columns.source if name in (*columns.values, *columns.condition)]
    layouts = (columns.source, used, [name for name in columns.source if name in wanted])
    for layout in layouts:
        if len(layout) == len(table.names):
            return [find(name, [*layout, *table.labels], table.label) for name in wanted]
    raise InputError(
        f"{table.label} has {len(table.names)} columns, but the model needs {len(used)}."
    )


def read_examples(table: Table, columns: Columns, weighted: bool = True) -> Iterator[Examples]:
    """Yields a table's rows as float32 chunks."""
    weight = [columns.weight] if weighted and columns.weight else []
    first, second = len(columns.values), len(columns.values) + len(columns.condition)
    done = 0
    for chunk in table.chunks(
        locate(table, columns, [*columns.values, *columns.condition, *weight])
    ):
        rows = chunk.astype(np.float32)
        if weight and rows[:, -1].min() < 0:
            row = done + int(np.argmax(rows[:, -1] < 0)) + 1
            raise InputError(
                f"{table.label}, data row {row}: the weight {weight[0]!r} is negative."
            )
        done += len(rows)
        condition = rows[:, first:second] if columns.condition else None
        yield Examples(rows[:, :first], condition, rows[:, -1] if weight else None)


def load_splits(tables: dict[str, Table], columns: Columns, seed: int) -> dict[str, Examples]:
    """Reads "train", "val" and "test" into memory, with weights scaled to a mean of 1.

    A missing split is a tenth of the training rows, chosen by `seed`.
    """
    label = tables["train"].label
    splits = {name: Examples.join(list(read_examples(t, columns))) for name, t in tables.items()}
    for name, examples in splits.items():
        if examples.weights is not None:
            require(examples.weights.any(), f"Every weight in {tables[name].label} is zero.")
            splits[name] = examples.take(examples.weights > 0)
    count = len(splits["train"].x)
    require(count >= _MIN_ROWS, f"{label} has {count} usable rows; training needs {_MIN_ROWS}.")
    _require_precision(splits["train"].x, columns, label)
    if missing := [name for name in ("test", "val") if name not in splits]:
        size = min(count // 10, _MAX_HELD_OUT)
        order = np.random.default_rng(seed).permutation(count)
        parts = np.split(order, size * np.arange(1, len(missing) + 1))
        whole = splits["train"]
        splits |= {n: whole.take(rows) for n, rows in zip([*missing, "train"], parts, strict=True)}
    return {name: _with_unit_weights(examples) for name, examples in splits.items()}


def _with_unit_weights(examples: Examples) -> Examples:
    if examples.weights is None:
        return examples
    return examples._replace(weights=examples.weights / float(examples.weights.mean(dtype=float)))


def _require_precision(x: np.ndarray, columns: Columns, label: str) -> None:
    for name, low, high in zip(columns.values, x.min(0), x.max(0), strict=True):
        require(
            low == high or float(high) - float(low) > 3e-5 * abs(float(high)),
            f"{label}, column {name!r}: values from {low} to {high} are too close together for "
            "float32. Subtract their offset, or leave the column out with --ignore.",
        )
