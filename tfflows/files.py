"""Files that appear whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfflows.errors import require

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def staged(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path that is renamed to `path` if the block ends without an error."""
    target = Path(path).resolve()
    require(target.is_file() or not target.exists(), f"{path} exists and is not a regular file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as scratch:
        draft = Path(scratch, target.name)
        yield draft
        draft.replace(target)
