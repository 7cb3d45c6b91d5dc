"""A run's folder."""

import dataclasses
import hashlib
import json
import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfflows import files
from tfflows.data.examples import Examples
from tfflows.data.spool import Spool
from tfflows.data.table import reading
from tfflows.errors import InputError, require
from tfflows.models import Flow
from tfflows.models.loading import MODEL_FILE
from tfflows.training.progress import Progress
from tfflows.training.settings import BUDGET, Settings

FORMAT_VERSION = 1
_OWN = (MODEL_FILE, "flags.cfg", "metrics.json", "report.png", "flow.gif", "checkpoints", "export")
# The data's content is compared in place of its name.
_FREE_TO_CHANGE = ("data", "workdir", "strategy", "max_solver_steps", *BUDGET)


class RunFolder:
    """Reads and writes the files of one run. Each of them is replaced atomically."""

    def __init__(self, path: files.PathLike) -> None:
        self.path = Path(path)
        require(self.path.is_dir() or not self.path.exists(), f"{path} is a file, not a folder.")
        self._record = self.path / "checkpoints" / "run.json"
        self._state = self.path / "checkpoints" / "state.npz"
        if not self._record.exists():
            for name in _OWN:
                require(
                    not (self.path / name).exists(),
                    f"{path} already holds {name}, and no run to resume. Choose another --workdir.",
                )

    def reconcile(self, settings: Settings, splits: dict[str, Examples]) -> Settings:
        """Returns the settings to go on with, if the folder's run (if any) is this one."""
        self._data = _fingerprint(splits)
        if not self._state.exists():
            return settings
        try:
            record = json.loads(self._record.read_text())
        except ValueError:
            raise InputError(f"{self._record} is damaged.") from None
        require(
            record["format_version"] <= FORMAT_VERSION,
            f"{self.path} has format {record['format_version']}; upgrade tfflows.",
        )
        stored = Settings(**record["settings"])
        advice = "Choose another --workdir, or remove that one."
        before, now = stored.as_text(), settings.as_text()
        for name, value in now.items():
            require(
                name in _FREE_TO_CHANGE or before.get(name) == value,
                f"{self.path} holds a run with --{name}={before.get(name, '(default)')}. {advice}",
            )
        require(record["data"] == self._data, f"{self.path} holds a run on other data. {advice}")
        return dataclasses.replace(stored, **{n: getattr(settings, n) for n in _FREE_TO_CHANGE})

    def begin(self, settings: Settings) -> None:
        record = {"format_version": FORMAT_VERSION, "data": self._data, "settings": vars(settings)}
        self._write(self._record, json.dumps(record, indent=2) + "\n")
        self._write(self.path / "flags.cfg", settings.as_flags())

    def checkpoint(self, variables: Sequence[tf.Variable], progress: Progress) -> None:
        with files.staged(self._state) as draft:
            np.savez(draft, *map(np.asarray, variables), progress=json.dumps(vars(progress)))

    def restore(self, variables: Sequence[tf.Variable]) -> Progress | None:
        if not self._state.exists():
            return None
        errors = (ValueError, KeyError, EOFError, zipfile.BadZipFile)
        with reading(self._state, *errors), np.load(self._state) as state:
            for index, variable in enumerate(variables):
                variable.assign(state[f"arr_{index}"])
            return Progress(**json.loads(str(state["progress"])))

    def save_model(self, flow: Flow) -> None:
        flow.save(self.path / MODEL_FILE)

    def save_metrics(self, metrics: dict[str, Any]) -> None:
        self._write(
            self.path / "metrics.json", as_json({"format_version": FORMAT_VERSION} | metrics)
        )

    def _write(self, path: Path, text: str) -> None:
        with files.staged(path) as draft:
            draft.write_text(text, encoding="utf-8")


def as_json(metrics: dict[str, Any]) -> str:
    """Returns strict JSON, in which a figure that is not finite is null."""
    finite = {
        k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in metrics.items()
    }
    return json.dumps(finite, indent=2) + "\n"


def _fingerprint(splits: dict[str, Examples]) -> str:
    digest = hashlib.sha256()
    for name in sorted(splits):
        for array in splits[name]:
            if array is not None:
                digest.update(str(array.shape).encode())
                if isinstance(array, Spool):
                    digest.update(array.fingerprint())
                else:
                    digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
