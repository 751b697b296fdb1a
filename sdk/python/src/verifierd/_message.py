"""Outputs, and the messages that carry them with their bundles."""

import base64
import hashlib
from collections.abc import Mapping
from typing import Any

from typing_extensions import NotRequired, TypedDict

from . import _json
from ._sidecar_types import Bundle

MAX_BODY_BYTES = 16 << 20
"""The most that the verifier takes in one request, and the default limit on a message."""

_OUTPUT_MEMBERS = ("output", "output_base64", "output_json")


class Message(TypedDict):
    """What a producer sends to a consumer, as JSON. It has exactly one of the three output members."""

    bundle: Bundle
    output: NotRequired[str]
    output_base64: NotRequired[str]
    output_json: NotRequired[Any]
    output_salt: NotRequired[str]


def content_of(output: object) -> bytes:
    """Returns the bytes that are signed for bytes, text or a JSON value."""
    if isinstance(output, bytes | bytearray | memoryview):
        return bytes(output)
    return output.encode() if isinstance(output, str) else _json.canonical(output)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def new_message(bundle: Bundle, output: object, content: bytes) -> Message:
    """Returns the message for an output whose bytes are `content`."""
    if isinstance(output, bytes | bytearray | memoryview):
        return {"bundle": bundle, "output_base64": base64.b64encode(content).decode()}
    if output is None or isinstance(output, str):  # output_json cannot be null.
        return {"bundle": bundle, "output": content.decode()}
    return {"bundle": bundle, "output_json": _json.parse(content)}


def output_of(message: Mapping[str, Any]) -> bytes:
    """Returns the bytes of a message's output, which are the ones to verify and to act on.

    It verifies nothing. It raises ValueError if the message is malformed or has an unknown member.
    """
    if not isinstance(message, Mapping) or not isinstance(message.get("bundle"), dict):
        raise ValueError("a message must be an object that has a bundle")
    _check_bundle(message["bundle"])
    if unknown := message.keys() - {"bundle", "output_salt", *_OUTPUT_MEMBERS}:
        raise ValueError(f"a message cannot have the member {min(unknown)[:64]!a}")
    if message.get("output_json", "") is None:
        raise ValueError('output_json is null, which could mean no output: send "output": "null"')
    given = [name for name in _OUTPUT_MEMBERS if message.get(name) is not None]
    if len(given) != 1:
        raise ValueError("a message needs exactly one of output, output_base64 and output_json")
    name = given[0]
    value = message[name]
    if name == "output_json":
        return _json.canonical(value)
    if not isinstance(value, str):
        raise ValueError(f"{name} must be a string")
    if name == "output":
        return value.encode()
    try:
        return base64.b64decode(value.replace("\r", "").replace("\n", ""), validate=True)
    except ValueError:
        raise ValueError("output_base64 must be standard base64 with padding") from None


def _check_bundle(bundle: dict[str, Any]) -> None:
    auxiliary = bundle.get("auxiliary_chains")
    chains = [bundle.get("chain"), *(auxiliary if isinstance(auxiliary, list) else [])]
    if (
        bundle.keys() - {"chain", "auxiliary_chains"}
        or not isinstance(auxiliary, list | None)
        or not all(chain and isinstance(chain, list) for chain in chains)
    ):
        raise ValueError("a bundle must have only chain and auxiliary_chains, and no empty chain")


def member(value: object, *path: str | int) -> Any:
    """Returns what a path leads to in JSON that nobody has checked, or None."""
    found: Any = value
    for step in path:
        try:
            found = found[step]
        except (LookupError, TypeError):
            return None
    return found


def payload_of(bundle: object, position: int = -1) -> dict[str, Any]:
    """Returns the payload of a bundle's leaf, or of another receipt. It is empty if there is none."""
    payload = member(bundle, "chain", position, "payload")
    return payload if isinstance(payload, dict) else {}


def receipt_id(payload: dict[str, Any]) -> str:
    return sha256(_json.canonical(payload, ascii_only=payload.get("schema_version") == "v2"))
