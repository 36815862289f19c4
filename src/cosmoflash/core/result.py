"""A result that explains the outputs it lacks."""

from collections.abc import Iterable
from typing import Any, NoReturn

from cosmoflash.core.errors import UnavailableError

Reason = tuple[str, str, tuple[str, ...]]
"""An output, why it is absent, and any parameters that it needs."""


class Partial(dict[str, Any]):
    """A dictionary of outputs. Asking for one that these inputs do not determine raises with the reason."""

    def __init__(self, items: Iterable[tuple[str, Any]] = (), reasons: tuple[Reason, ...] = ()) -> None:
        super().__init__(items)
        self.reasons = reasons

    def __missing__(self, name: str) -> NoReturn:
        """Raise, saying why."""
        for output, why, missing in self.reasons:
            if output == name:
                raise UnavailableError(why, missing)
        raise UnavailableError(f"no output {name!r}; there are {', '.join(self)}.")
