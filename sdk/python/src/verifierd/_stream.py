"""Cuts an output into segments, and reads segments back from NDJSON."""

import secrets
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from . import _json
from ._errors import Refused, Truncated, VerifierdError
from ._http import Plan, Service
from ._message import member, output_of, payload_of, receipt_id
from ._sidecar_types import Bundle
from ._verifier_types import Expect, RequestAncestors
from ._verify import verify

GATHER_SECONDS = 0.2
_GATHER_BYTES = 16 << 10
_MAX_SEGMENT_BYTES = 1 << 20
_TRUNCATED = "the stream ended before its final segment"


class Segmenter:
    """Gathers chunks into segments, since each segment costs the consumer a verdict."""

    def __init__(self, gather_seconds: float) -> None:
        self.rest = bytearray()
        self._gather_seconds = gather_seconds
        self._due = time.monotonic()  # The first chunk does not wait.

    def add(self, chunk: str | bytes) -> Iterator[bytes]:
        """Yields the segments that are ready. None of them ends inside a UTF-8 character."""
        self.rest += chunk.encode() if isinstance(chunk, str) else chunk
        if len(self.rest) < _GATHER_BYTES and time.monotonic() < self._due:
            return
        while segment := _whole_characters(bytes(self.rest[:_MAX_SEGMENT_BYTES])):
            del self.rest[: len(segment)]
            self._due = time.monotonic() + self._gather_seconds
            yield segment


def _whole_characters(data: bytes) -> bytes:
    """Returns data without a UTF-8 character that its end cuts short."""
    for present, byte in enumerate(reversed(data[-3:]), start=1):
        if byte & 0xC0 != 0x80:
            needed = 4 if byte >= 0xF0 else 3 if byte >= 0xE0 else 2 if byte >= 0xC0 else 1
            return data[:-present] if present < needed else data
    return data


class StreamReader:
    """Verifies the lines of one session, starting at its first segment."""

    def __init__(self, service: Service, expect: Expect | None, retain: bool, max_line_bytes: int) -> None:
        self.is_complete = False
        self._service = service
        self._expect: Expect = expect or {}
        self._retain = retain
        self._max_line_bytes = max_line_bytes
        self._buffer = bytearray()
        self._index = 0
        self._previous: Bundle | None = None
        self._ancestors: RequestAncestors | None = None
        """Names the accept that holds the rest of the latest bundle, so that a leaf can be sent alone."""

    def lines(self, chunk: bytes) -> Iterator[bytes]:
        """Yields the lines that a chunk completes."""
        searched = len(self._buffer)
        self._buffer += chunk
        while 0 <= (end := self._buffer.find(b"\n", searched)) <= self._max_line_bytes:
            line = bytes(self._buffer[:end])
            del self._buffer[: end + 1]
            searched = 0
            if line.strip():
                yield line
        if len(self._buffer) > self._max_line_bytes:
            raise VerifierdError(f"segment {self._index}: a line is over {self._max_line_bytes} bytes")

    def release(self, line: bytes) -> Plan[bytes]:
        """Returns the bytes of a line's segment, once the verifier has accepted them."""
        try:
            message = self._message(line)
            output = output_of(message)
            leaf = payload_of(message["bundle"])
            self._check_next(leaf)
            yield from self._verify(message, output, leaf)
        except ValueError as error:
            raise VerifierdError(f"segment {self._index}: {error}") from error
        self._previous = message["bundle"]
        self._index += 1
        self.is_complete = leaf["segment"]["final"] is True
        return output

    def release_last(self) -> Plan[bytes]:
        """Handles the end of a source before the final segment, whose line may only lack its newline."""
        try:
            is_final = member(
                payload_of(self._message(bytes(self._buffer)).get("bundle")), "segment", "final"
            )
        except ValueError:
            is_final = False
        if is_final is not True:
            raise Truncated(_TRUNCATED)
        return (yield from self.release(bytes(self._buffer)))

    def _verify(self, message: dict[str, Any], output: bytes, leaf: dict[str, Any]) -> Plan[None]:
        # The verifier rejects a segment unless its scope is expected.
        expect: Expect = {"binding_scope": leaf.get("binding_scope", "per_n_tokens"), **self._expect}
        send = partial(
            verify,
            self._service,
            message["bundle"],
            output,
            expect=expect,
            idempotency_key=secrets.token_hex(16),
            output_salt=message.get("output_salt"),
            retain=self._retain,
        )
        if self._ancestors is not None:
            try:
                yield from send(ancestors=self._ancestors)
                return
            except Refused as refusal:
                if refusal.status != 404:  # A 404 means that the verifier no longer has that accept.
                    raise
        verdict = yield from send()
        count = len(message["bundle"]["chain"]) - 1
        # A repeated accept may have been given on another bundle with the same leaf.
        is_nameable = count > 0 and not verdict.get("replayed")
        self._ancestors = {"verdict_id": verdict["id"], "count": count} if is_nameable else None

    def _message(self, line: bytes) -> dict[str, Any]:
        """Returns a line as a message, with its whole bundle."""
        message = _json.parse(line)
        if not isinstance(message, dict):
            raise ValueError("a line must be a JSON object")
        receipt = message.pop("receipt", None)
        if receipt is None:
            self._ancestors = None  # The line has a bundle of its own.
        else:
            if message.get("bundle") is not None:
                raise ValueError("a line has bundle or receipt, not both")
            if self._previous is None:
                raise ValueError("a stream's first line needs the whole bundle")
            message["bundle"] = {**self._previous, "chain": [*self._previous["chain"][:-1], receipt]}
        return message

    def _check_next(self, leaf: dict[str, Any]) -> None:
        # The verifier cannot check this, because it accepts the next segment of any open session.
        if not isinstance(leaf.get("segment"), dict):
            raise ValueError("the receipt is not a segment of a stream")
        if leaf["segment"].get("index") != self._index:
            raise ValueError("a segment with another index arrived")
        if self._previous is not None:
            last = payload_of(self._previous)
            follows = str(leaf["segment"].get("prev")).lower() == receipt_id(last)
            if not follows or _session(leaf) != _session(last):
                raise ValueError("it belongs to another stream")


def _session(payload: dict[str, Any]) -> list[object]:
    paths = (["deployer"], ["system_id"], ["context", "tenant_id"], ["segment", "session_id"])
    return [member(payload, *path) for path in paths]
