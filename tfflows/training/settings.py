"""What a run is asked to do, and the defaults that follow from its data."""

import dataclasses
import inspect
import math
from collections.abc import Sequence
from typing import Any

from tfflows import models
from tfflows.columns import Columns
from tfflows.errors import require, require_count
from tfflows.models.vector import VectorFlow

BUDGET = ("max_minutes", "max_steps")
_MAX_BATCH = 2**20


def _option() -> Any:
    """A setting that goes to the model's constructor."""
    return dataclasses.field(default=None, metadata={"model": True})


@dataclasses.dataclass(frozen=True)
class Settings:
    """The flags of `tfflows-train`. None leaves a choice to `with_defaults`."""

    data: str
    workdir: str
    model: str | None = None
    max_minutes: float | None = None
    max_steps: int | None = None
    batch_size: int | None = None
    seed: int = 0
    condition: Sequence[str] = ()
    ignore: Sequence[str] = ()
    weight: str | None = None
    strategy: str = "auto"
    learning_rate: float | None = None
    weight_decay: float | None = None
    early_stopping: bool = True
    num_steps: int | None = _option()
    hidden_units: Sequence[int] | None = _option()
    num_bins: int | None = _option()
    autoregressive: bool | None = _option()
    linear: bool | None = _option()
    base: str | None = _option()
    marginal: bool | None = _option()
    activation: str | None = _option()
    dropout: float | None = _option()
    input_bins: int | None = _option()

    def __post_init__(self) -> None:
        known = ", ".join(models.BY_NAME)
        require(
            self.model in (None, *models.BY_NAME),
            f"Unknown model {self.model!r}; choose from {known}.",
        )
        for name, minimum in (("max_steps", 1), ("batch_size", 1), ("seed", 0)):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), minimum)
        require((self.batch_size or 1) <= _MAX_BATCH, f"batch_size is at most {_MAX_BATCH:,}.")
        require(self.seed < 2**32, f"seed must be below {2**32}, not {self.seed}.")
        for name in ("max_minutes", "learning_rate"):
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, f"{name} must be positive, not {value}.")
        decay = self.weight_decay or 0
        require(0 <= decay < math.inf, f"weight_decay must be at least 0, not {decay}.")
        require("\n" not in self.as_flags(separator=""), "A setting holds a line break.")

    def with_defaults(self, rows: int, columns: int) -> "Settings":
        """Fills in every open choice, for training data of this size."""
        model = self.model or "nsf"
        chosen = _defaults(model, rows, columns, self.max_minutes)
        unused = _OPTIONS - _accepted(model)
        for name in unused:
            require(getattr(self, name) is None, f"--{name} does not apply to the model {model}.")
        fill = {k: v for k, v in chosen.items() if k not in unused and getattr(self, k) is None}
        return dataclasses.replace(self, model=model, **fill)

    def build_model(self, columns: Columns) -> models.Flow:
        options = {k: v for k in sorted(_OPTIONS) if (v := getattr(self, k)) is not None}
        assert self.model is not None
        return models.BY_NAME[self.model](
            event_shape=(len(columns.values),),
            condition_shape=(len(columns.condition),) if columns.condition else None,
            columns=columns,
            **options,
        )

    def as_text(self) -> dict[str, str]:
        """Returns each chosen setting as a flag's value."""

        def text(value: Any) -> str:
            if isinstance(value, list | tuple):  # absl reads a list as one line of CSV
                return ",".join(f'"{item}"' if "," in str(item) else str(item) for item in value)
            return str(value).lower() if isinstance(value, bool) else str(value)

        return {k: text(v) for k, v in vars(self).items() if v is not None and text(v)}

    def as_flags(self, separator: str = "\n") -> str:
        return "".join(f"--{name}={value}{separator}" for name, value in self.as_text().items())


_OPTIONS = {field.name for field in dataclasses.fields(Settings) if field.metadata}


def _accepted(model: str) -> set[str]:
    classes = (models.BY_NAME[model], VectorFlow, models.Flow)
    return {name for cls in classes for name in inspect.signature(cls.__init__).parameters}


def _defaults(model: str, rows: int, columns: int, minutes: float | None) -> dict[str, Any]:
    """Sizes a model to the evidence for it and the time to train it."""
    evidence = rows / columns
    is_large = evidence >= 10_000
    is_roomy = is_large and rows >= 500_000 and (minutes is None or minutes >= 4)
    chosen: dict[str, Any] = {
        "batch_size": 1024 if rows >= 100_000 else 256 if rows >= 5000 else min(128, rows),
        "learning_rate": 5e-3 if is_roomy else 8e-3 if is_large else 4e-3,
        "weight_decay": 0.02 if is_roomy else 0.03 if is_large else 0.1,
    }
    if model in ("planar", "radial"):
        return chosen | {"learning_rate": 0.02}
    width = min(512, max(128 if is_roomy else 64, 16 * math.ceil(columns / 16)))
    chosen |= {
        "hidden_units": (width, width),
        "dropout": 0.3 if evidence < 200 else 0.1 if evidence < 2000 else 0.0,
        "input_bins": 0 if evidence < 2000 or columns > 32 else 16 if is_large else 8,
    }
    if model != "nsf":
        return chosen
    return chosen | {
        "num_steps": 4 if is_roomy else 3,
        "num_bins": 4 if evidence < 200 else 12 if is_roomy else 8,
        "autoregressive": True,
        "linear": not is_large or columns > 8,
    }
