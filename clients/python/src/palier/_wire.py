"""Converts between protobuf's messages and this package's types."""

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any, TypeVar

from google.protobuf import descriptor_pool, message_factory

from palier._generated import descriptors, messages
from palier._outcome import FAILURES, CallResult, Output
from palier.errors import DaemonError, InvalidRequest

T = TypeVar("T")
OutputT = TypeVar("OutputT", bound=Output)
StrPath = str | os.PathLike[str]

# A pool of its own, so that a program can also load stubs that it has generated from the same files.
POOL = descriptor_pool.DescriptorPool()
for _file in descriptors.FILES:
    POOL.AddSerializedFile(_file)


def spell(path: StrPath | None) -> Any:
    """A path as the API takes it, where a byte that is not UTF-8 is `\\xNN`."""
    if not isinstance(path, str | os.PathLike):
        return path
    return os.fsencode(path).decode(errors="backslashreplace")


def message_class(shape: Any) -> Any:
    return message_factory.GetMessageClass(shape)


def new(name: str) -> Any:
    return message_class(POOL.FindMessageTypeByName(f"palier.v1.{name}"))()


def fill(message: Any, values: Any) -> None:
    """Set a message's fields from a mapping or a dataclass. None leaves a field unset."""
    if dataclasses.is_dataclass(values):
        values = {field.name: getattr(values, field.name) for field in dataclasses.fields(values)}
    if not isinstance(values, Mapping):
        raise TypeError(f"expected a {message.DESCRIPTOR.name}, not {type(values).__name__}")
    message.SetInParent()
    for name, value in values.items():
        if value is None:
            continue
        try:
            _set(message, name, value)
        except InvalidRequest:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidRequest(f"`{name}` cannot be sent: {error}") from None


def _set(message: Any, name: str, value: Any) -> None:
    field = message.DESCRIPTOR.fields_by_name.get(name)
    if field is None:
        raise ValueError(f"{message.DESCRIPTOR.name} has no such field")
    slot = getattr(message, name)
    if _is_map(field):
        slot.update(dict(value))
    elif not _is_repeated(field):
        if field.message_type:
            fill(slot, value)
        else:
            setattr(message, name, _enum_number(field.enum_type, value) if field.enum_type else value)
    elif isinstance(value, str):
        raise TypeError("expected a list, not str")
    elif field.message_type:
        for item in value:
            fill(slot.add(), item)
    else:
        slot.extend(value)


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _is_repeated(field: Any) -> bool:
    # Older versions of protobuf have only `label`, and newer ones only `is_repeated`.
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED)


def _enum_names(enum: Any) -> dict[int, str]:
    """`ENTRY_KIND_FILE` is `file`. The zero value has no name."""
    prefix = enum.values[0].name.removesuffix("UNSPECIFIED")
    return {value.number: value.name.removeprefix(prefix).lower() for value in enum.values if value.number}


def _enum_number(enum: Any, name: object) -> int:
    names = _enum_names(enum)
    for number, known in names.items():
        if known == name:
            return number
    raise ValueError(f"expected one of {', '.join(names.values())}, not {name!r}")


def read(message: Any, kind: type[T], /, **more: Any) -> T:
    """A message as a dataclass, which may have more fields than it."""
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if _is_map(field):
            more[field.name] = dict(sorted(value.items()))
        elif _is_repeated(field):
            more[field.name] = [_read_value(field, item) for item in value]
        else:
            absent = field.has_presence and not message.HasField(field.name)
            more[field.name] = None if absent else _read_value(field, value)
    return kind(**more)


def _read_value(field: Any, value: Any) -> Any:
    if field.message_type:
        return read(value, messages.CLASSES[field.message_type.name])
    if field.enum_type:
        return _enum_names(field.enum_type).get(value, "unknown") if value else None
    return value


def read_outcome(result: Any) -> CallResult:
    """A ToolResult, with its output if that is JSON. A status that is not known here is an error."""
    fields = result.DESCRIPTOR.fields_by_name
    status = _read_value(fields["status"], result.status)
    return CallResult(
        status=status if status == "ok" or status in FAILURES else "error",
        # An older daemon sends no code.
        error_code=None if status == "ok" else _read_value(fields["error_code"], result.error_code) or "failed",
        call_id=result.call_id,
        message=result.message,
        gaps=list(result.gaps),
        output=json.loads(result.json or "{}"),
    )


def read_output(result: Any, kind: type[OutputT]) -> OutputT:
    """A ToolResult's typed output, or its exception."""
    outcome = read_outcome(result)
    outcome.check()
    name = result.WhichOneof("output")
    if name is None:
        raise DaemonError("the daemon sent no output")
    return read(getattr(result, name), kind, call_id=outcome.call_id, message=outcome.message, gaps=outcome.gaps)
