"""Turns values into JSON and back. What JSON would change is refused instead."""

import base64
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any, Final
from urllib.parse import quote

from ._errors import invalid

NOTHING: Final[Any] = type("Nothing", (), {"__repr__": lambda _: "..."})()
"""The default of an argument for which `None` is a value."""

_DEEPEST = 100
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class _Refusal(Exception):
    pointer = ""


def _check(value: Any, room: int) -> None:
    if isinstance(value, str):
        try:
            _ = value.isascii() or value.encode()
        except UnicodeEncodeError as error:
            found = ord(value[error.start])
            raise _Refusal(f"has the lone surrogate U+{found:04X}; send it as bytes") from None
    elif isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise _Refusal("is an integer outside 64 bits; send it as a string")
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise _Refusal(f"is {value}, and JSON has neither NaN nor infinity")
    elif isinstance(value, dict | list | tuple):
        _check_members(value, room)
    elif isinstance(value, bytes | bytearray | memoryview):
        raise _Refusal("is bytes, which can only be the whole value; encode it as text")
    elif value is not None:
        raise _Refusal(f"has the type {type(value).__name__}, which is not JSON; convert it first")


def _check_members(value: Any, room: int) -> None:
    if room == 0:
        raise _Refusal(f"is nested more than {_DEEPEST} levels deep, or contains itself")
    keyed = isinstance(value, dict)
    for key, member in value.items() if keyed else enumerate(value):
        if keyed:
            if not isinstance(key, str):
                raise _Refusal(f"has a key of type {type(key).__name__}; keys must be strings")
            _check(key, room)
        try:
            _check(member, room - 1)
        except _Refusal as refusal:
            refusal.pointer = f"/{key}{refusal.pointer}"
            raise


def checked(field: str, value: Any) -> Any:
    try:
        _check(value, _DEEPEST)
    except _Refusal as refusal:
        place = f"at {refusal.pointer[:200]!r} " if refusal.pointer else ""
        raise invalid(field, f"{place}{refusal}") from None
    return value


def content(field: str, value: Any) -> str:
    """One member of a body, in which bytes are raw and `None` is a value."""
    if value is NOTHING:
        return ""
    if isinstance(value, bytes | bytearray | memoryview):
        return f'"{field}_base64":"{base64.b64encode(bytes(value)).decode()}"'
    return f'"{field}":{_dumps(checked(field, value))}'


def json_only(field: str, value: Any) -> str:
    """Like `content`, where raw bytes have no place."""
    if isinstance(value, bytes | bytearray | memoryview):
        raise invalid(field, "must be JSON, not bytes; encode it as text")
    return content(field, value)


def members(*encoded: str, **options: Any) -> str:
    """The members of a body, without its braces. Options that are `None` are left out."""
    given = {name: checked(name, value) for name, value in options.items() if value is not None}
    return ",".join(filter(None, (_dumps(given)[1:-1], *encoded)))


def listed(field: str, given: Iterable[Any] | None) -> list[Any] | None:
    if isinstance(given, str):
        raise invalid(field, f"must be a list of strings, such as [{given!r}]")
    return None if given is None else list(given)


def read(reply: Mapping[str, Any], field: str) -> Any:
    raw = reply.get(f"{field}_base64")
    return reply.get(field) if raw is None else base64.b64decode(raw)


def name_bytes(field: str, name: str) -> bytes:
    if not isinstance(name, str):
        raise invalid(field, f"must be a string, not {type(name).__name__}")
    encoded: bytes = checked(field, name).encode()
    if not 1 <= len(encoded) <= 512:
        raise invalid(field, f"must have 1 to 512 bytes, not {len(encoded)}")
    return encoded


def segment(field: str, name: str) -> str:
    """A name as one segment of a path."""
    if name in (".", ".."):
        raise invalid(field, f"cannot be {name!r}, which URLs treat as a folder")
    return quote(name_bytes(field, name), safe="")


def describe(error: BaseException) -> str:
    """An exception as a reason that can always be sent."""
    try:
        text = f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        text = type(error).__name__
    return sendable(text)


def sendable(reason: str) -> str:
    if len(reason) > 16_000:
        reason = f"{reason[:8000]} ... {reason[-8000:]}"
    return reason.encode(errors="backslashreplace").decode()
