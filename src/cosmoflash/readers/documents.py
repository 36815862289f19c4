"""YAML 1.2 files, and the sections of checked keys that they hold."""

import io
import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.constructor import DuplicateKeyError

from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike
from cosmoflash.readers.faults import explain
from cosmoflash.readers.text import require_text

MAX_BYTES = 2**20
MAX_VALUES = 100_000
MAX_DEPTH = 20


if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)


class _PlainErrors(ModelMetaclass):
    """Makes a section that is built in Python raise as one that is read from a file does."""

    def __call__(cls, /, *arguments: Any, **settings: Any) -> Any:
        try:
            return super().__call__(*arguments, **settings)
        except ValidationError as error:
            raise InputError(f"{cls.__name__}: {explain(error, settings)}") from None


class Section(BaseModel, metaclass=_PlainErrors):
    """A frozen part of a document. It refuses unknown keys, and takes known keys and choices in any letter case."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _lower_case(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        words = {name for name, field in cls.model_fields.items() if _is_choice(field.annotation)}
        return {
            key: value.lower() if key in words and isinstance(value, str) else value
            for key, value in lower_keys(given).items()
        }


def _is_choice(annotation: Any) -> bool:
    return any(get_origin(kind) is Literal for kind in (annotation, *get_args(annotation)))


def lower_keys(mapping: dict[Any, Any]) -> dict[str, Any]:
    """Return a mapping with its keys in lower case."""
    lowered = {str(key).lower(): value for key, value in mapping.items()}
    if len(lowered) < len(mapping):
        raise InputError(f"two of the keys {', '.join(map(str, mapping))} differ only in letter case")
    return lowered


def _yaml() -> YAML:
    return YAML(typ="safe", pure=True)  # the C parser knows only YAML 1.1


def _require_limits(content: bytes) -> None:
    """Refuse a document that is too deep or too large, in which an alias counts each time that it is used."""
    count, open_nodes, sizes = 0.0, [], dict[str, float]()
    for event in _yaml().parse(content):
        if isinstance(event, events.CollectionStartEvent):
            open_nodes.append((event.anchor, count))
            sizes[event.anchor] = math.inf  # until it ends, an alias to it would hold itself
        elif isinstance(event, events.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            sizes[anchor] = count - start
        if isinstance(event, events.NodeEvent):
            count += sizes.get(event.anchor, 1) if isinstance(event, events.AliasEvent) else 1
        if len(open_nodes) > MAX_DEPTH:
            raise InputError(f"it is nested more than {MAX_DEPTH} deep")
        if count > MAX_VALUES:
            raise InputError(f"it holds more than {MAX_VALUES:,} values")


def read_yaml(path: PathLike) -> dict[str, Any]:
    """Return the mapping in a YAML file, with its top-level keys in lower case."""
    with Path(path).open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 1 MiB for a YAML file.")
    require_text(path, content)
    try:
        _require_limits(content)
        with warnings.catch_warnings(action="ignore"):  # about an anchor that is defined again, which YAML allows
            document = _yaml().load(content)
        if not isinstance(document, dict):
            raise InputError("it must be a mapping of keys to values")
        return lower_keys(document)
    except DuplicateKeyError as error:
        key = str(error.problem).split('"')[1]
        raise InputError(f"cannot read {path}: line {error.problem_mark.line + 1} repeats the key {key!r}.") from None
    except (YAMLError, ValueError, TypeError, AssertionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"line {mark.line + 1}: {error.problem}" if mark else str(error)  # type: ignore[union-attr]
        raise InputError(f"cannot read {path}: {' '.join(cause.split())}.") from None


def yaml_text(document: dict[str, Any]) -> str:
    """Return a document as `read_yaml` reads it back."""
    writer, text = _yaml(), io.StringIO()
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.representer.add_multi_representer(object, _plain)
    writer.dump(document, text)
    return text.getvalue()


def _plain(representer: Any, value: Any) -> Any:
    """Represent a NumPy array or number."""
    if not hasattr(value, "tolist"):
        raise InputError(f"{value!r:.60} cannot be written in a YAML file.")
    return representer.represent_data(value.tolist())


def checked[Model: BaseModel](kind: type[Model], document: Any, source: object, context: Any = None) -> Model:
    """Return a validated document, or raise with one line that names its first faults."""
    try:
        return kind.model_validate(document, context=context)
    except ValidationError as error:
        raise InputError(f"{source}: {explain(error, document)}") from None
