"""What is wrong with a document, in the words of the person who wrote it."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

_MOST_FAULTS = 3
_KINDS = {
    "float": "a number",
    "int": "a whole number",
    "bool": "true or false",
    "string": "text",
    "tuple": "a list",
    "list": "a list",
    "dict": "a mapping of keys to values",
    "model": "a mapping of keys to values",
}
Place = tuple[str, ...]


def _place(fault: Mapping[str, Any], document: Any) -> Place:
    """Return the keys that lead to a fault, without the names that pydantic gives to the members of a union."""
    place = []
    for step, key in enumerate(fault["loc"], 1):
        if isinstance(document, Mapping):
            found = [name for name in document if str(name).lower() == str(key).lower()]
        else:
            found = [key] if isinstance(document, list | tuple) and key in range(len(document)) else []
        if found:
            place.append(str(found[0]))
            document = document[found[0]]
        elif fault["type"] == "missing" and step == len(fault["loc"]) and isinstance(key, str):
            place.append(key)
    return tuple(place)


def _wanted(fault: Mapping[str, Any]) -> str:
    """Return the kind of value that was expected, if the fault is that another kind was given."""
    kind, _, problem = fault["type"].partition("_")
    if kind == "literal":
        return str(fault["ctx"]["expected"])
    return _KINDS.get(kind, "") if problem in ("type", "parsing", "from_float") else ""


def _cause(fault: Mapping[str, Any]) -> str:
    kind, context = fault["type"], fault.get("ctx", {})
    if kind == "missing":
        return "is missing" if isinstance(fault["loc"][-1], str) else "has too few values"
    if kind in ("too_short", "too_long"):
        most, least = context.get("max_length"), context.get("min_length")
        return (
            f"takes at most {most} values" if kind == "too_long" else f"needs at least {least} value{'s' * (least > 1)}"
        )
    if kind == "string_pattern_mismatch":
        return f"{fault['input']!r:.40} must be a plain name, of letters, digits and underscores"
    if kind == "extra_forbidden":
        return "unknown key"
    return str(fault["msg"]).removeprefix("Value error, ").replace("Input should", "must").rstrip(".")


def explain(error: ValidationError, document: Any) -> str:
    """Return the first faults in one line. Each is told once, where it lies."""
    by_place: dict[Place, list[Any]] = {}
    for fault in error.errors(include_url=False):
        by_place.setdefault(_place(fault, document), []).append(fault)
    lines: list[str] = []
    for place, faults in by_place.items():
        if len(lines) == _MOST_FAULTS:
            break
        # A list that lost its faulty item is not too short, and a union's other members are beside the point.
        if any(other[: len(place)] == place != other for other in by_place):
            continue
        causes = [_cause(fault) for fault in faults if not _wanted(fault)]
        wanted = " or ".join(dict.fromkeys(map(_wanted, faults)))
        cause = causes[0] if causes else f"must be {wanted}, not {faults[0]['input']!r:.40}"
        lines.append(f"{'.'.join(place)}: {cause}" if place else cause)
    return " ".join(("; ".join(lines) + ".").split())
