"""The exceptions that users meet. Each names its cause in one line."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A parameter, option or file that cannot be used as given."""


class OutOfRangeError(InputError):
    """A value beyond what an emulator was trained on. ``face`` names the limit, as in ``tau = 0.02``."""

    def __init__(self, message: str, face: str = "") -> None:
        super().__init__(message)
        self.face = face


class NotModelledError(OutOfRangeError):
    """A value of a parameter that an emulator holds at another. No nearby point would be accepted either."""


class UnavailableError(InputError, KeyError):
    """An output that the given inputs do not determine. ``missing`` names any parameters that it would take."""

    __str__ = InputError.__str__

    def __init__(self, message: str, missing: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.missing = missing


class MissingParameterError(UnavailableError):
    """A parameter that has no default, and was not given."""


class MissingDataError(InputError):
    """A published data set has not been fetched."""


class FailedError(RuntimeError):
    """Work that ended without a result that can be trusted, although its inputs were good."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of another package into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'{error.name} is not installed; in the cosmoflash folder, run: pip install ".[{extra}]"'
        ) from error
