"""Errors whose message is meant for the user."""

import contextlib
import logging
import sys
from collections.abc import Collection, Iterator

import absl.logging


class InputError(ValueError):
    """Data, a file or a setting that tfflows cannot use."""


class NumericalError(RuntimeError):
    """A computation that diverged or did not converge."""


def require(condition: object, message: str) -> None:
    """Raises `InputError(message)` unless the condition holds."""
    if not condition:
        raise InputError(message)


def require_count(name: str, value: object, minimum: int = 1) -> None:
    """Raises `InputError` unless `value` is a whole number of at least `minimum`."""
    require(
        hasattr(value, "__index__") and value.__index__() >= minimum,
        f"{name} must be a whole number of at least {minimum}, not {value!r}.",
    )


def require_choice(name: str, value: object, known: Collection[str]) -> None:
    """Raises `InputError` unless `value` is one of the known names."""
    require(value in tuple(known), f"Unknown {name} {value!r}; choose from {', '.join(known)}.")


@contextlib.contextmanager
def command() -> Iterator[None]:
    """Quiets the libraries' logging, and turns an error into one line and a non-zero status."""
    for name in ("tensorflow", "matplotlib"):
        logging.getLogger(name).setLevel(logging.ERROR)
    absl.logging.set_verbosity(absl.logging.ERROR)
    try:
        yield
    except (InputError, NumericalError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
