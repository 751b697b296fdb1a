"""Reads and writes JSON as the verifier does."""

import dataclasses
import json
import math
from collections.abc import Mapping
from decimal import Decimal
from json.encoder import encode_basestring, encode_basestring_ascii
from typing import Any

_MAX_EXACT_INTEGER = 2**53


def parse(text: bytes | bytearray | str) -> Any:
    """Returns the value of JSON text. It raises ValueError for a repeated member name, too."""
    try:
        if not isinstance(text, str):
            text = text.decode("utf-8-sig")
        return json.loads(text, object_pairs_hook=_object, parse_constant=_refuse_constant)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"not valid JSON in UTF-8: {error}") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def _object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(members)
    if len(result) != len(members):
        raise ValueError("a JSON object has two members with one name")
    return result


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def encode(value: object) -> bytes:
    """Returns compact JSON."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


def canonical(value: object, *, ascii_only: bool = False) -> bytes:
    """Returns a value's RFC 8785 form. With `ascii_only`, it is escaped as a `v2` payload is.

    It raises TypeError for what is not JSON, and ValueError for a number that would be rounded.
    """
    quote = encode_basestring_ascii if ascii_only else encode_basestring

    def write(value: object) -> str:
        if isinstance(value, str):
            return quote(value)
        if value is None:
            return "null"
        if isinstance(value, bool):
            return "true" if value else "false"
        if isinstance(value, int | float):
            return _number(value)
        if isinstance(value, list | tuple):
            return "[" + ",".join(map(write, value)) + "]"
        if isinstance(value, dict):
            members = (f"{quote(name)}:{write(value[name])}" for name in sorted(value, key=_utf16))
            return "{" + ",".join(members) + "}"
        raise TypeError(f"a {type(value).__name__} is not JSON: give bytes, text or a JSON value")

    try:
        return write(value).encode()
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def _utf16(name: object) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"a JSON object's names must be text, not {type(name).__name__}")
    return name.encode("utf-16-be")


def _number(number: int | float) -> str:
    """Spells a number as ECMAScript does."""
    if abs(number) <= _MAX_EXACT_INTEGER and number == int(number):
        return str(int(number))
    if not _fits_a_double(number):
        raise ValueError("a number is not finite, or would be rounded in JSON: send it as a string")
    shortest = Decimal(repr(float(number)))
    return f"{shortest:f}".removesuffix(".0") if 1e-6 <= abs(number) < 1e21 else f"{shortest:e}"


def _fits_a_double(number: int | float) -> bool:
    try:
        return math.isfinite(number) and (isinstance(number, float) or Decimal(repr(float(number))) == number)
    except OverflowError:
        return False


def describe(value: object) -> Any:
    """Returns a JSON value that stands for any object, such as a tool's result or a graph's state.

    Pydantic models and dataclasses become objects, and bytes become hex. Whatever else JSON cannot
    hold becomes its `str`.
    """
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if value is None or (isinstance(value, int | float) and _fits_a_double(value)):
        return value
    if isinstance(value, bytes | bytearray):
        return value.hex()
    if isinstance(value, Mapping):
        return {describe(str(name)): describe(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if dataclasses.is_dataclass(value):
        return {field.name: describe(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        return describe(value.model_dump())  # type: ignore[attr-defined]
    return describe(str(value))
