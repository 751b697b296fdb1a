"""Middleware that runs an ASGI application only for an accepted output."""

import hashlib
import logging
import re
from collections.abc import Awaitable, Callable, MutableMapping
from http import HTTPStatus
from typing import Any, TypeAlias
from urllib.parse import quote

from . import _json
from ._errors import Refused, Rejected, VerifierdError
from ._message import MAX_BODY_BYTES, member, output_of, payload_of, sha256
from ._verifier import AsyncVerifier
from ._verifier_types import Expect, Verdict

__all__ = ["VerifyMiddleware"]

Scope: TypeAlias = MutableMapping[str, Any]
Event: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Event]]
Send: TypeAlias = Callable[[Event], Awaitable[None]]
Application: TypeAlias = Callable[[Scope, Receive, Send], Awaitable[None]]

_REQUEST_ATTRIBUTE = "verifierd.http_request"
_OPTIONAL_MEMBERS = {"content_type", "idempotency_key"}
_SALT_BYTES = 32
_UNKNOWN_TYPE = "application/octet-stream"
_REPLACED_HEADERS = {
    b"content-encoding",
    b"content-length",
    b"content-type",
    b"idempotency-key",
    b"transfer-encoding",
}
_logger = logging.getLogger("verifierd")


class VerifyMiddleware:
    """Verifies each request's body, which must be a message, before the application runs.

    The application's body is exactly the signed bytes, and `scope["verifierd.verdict"]` is the
    verdict. If the leaf signs an HTTP request, the method and the target must be the signed ones.
    WebSockets are refused, since they carry no message.
    """

    def __init__(
        self,
        app: Application,
        verifier: AsyncVerifier | None = None,
        *,
        expect: Expect | None = None,
        retain: bool = False,
        max_bytes: int = MAX_BODY_BYTES,
    ) -> None:
        self._app = app
        self._verifier = verifier or AsyncVerifier()
        self._expect = expect
        self._retain = retain
        self._max_bytes = max_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        if scope["type"] != "http":
            await send({"type": "websocket.close", "code": 1008})
            return
        try:
            message = _json.parse(await self._read_body(receive))
            output = output_of(message)
            # These checks come before the verdict, so that a misdirected message is not spent.
            _check_whole(payload_of(message["bundle"]))
            signed, body = _match_request(scope, payload_of(message["bundle"]), output)
            verdict = await self._verify(message, output)
        except ValueError as error:
            await _refuse(send, Refused(400, str(error)))
        except Refused as refusal:
            await _refuse(send, refusal)
        else:
            await self._app(_verified_scope(scope, verdict, signed, body), _replay(body, receive), send)

    async def _read_body(self, receive: Receive) -> bytearray:
        body = bytearray()
        while True:
            event = await receive()
            if event["type"] != "http.request":
                raise ValueError("the body was cut short")
            body += event.get("body", b"")
            if len(body) > self._max_bytes:
                raise Refused(413, f"the body may be at most {self._max_bytes} bytes")
            if not event.get("more_body"):
                return body

    async def _verify(self, message: dict[str, Any], output: bytes) -> Verdict:
        """Returns an accept. Its refusals leave out details, which would reveal what is expected."""
        salt = message.get("output_salt")
        if salt is not None and not (isinstance(salt, str) and re.fullmatch("[0-9a-fA-F]{64}", salt)):
            raise ValueError("output_salt must be 64 hex digits")
        try:
            return await self._verifier.verify(
                message["bundle"], output, expect=self._expect, output_salt=salt, retain=self._retain
            )
        except Rejected as rejection:
            raise Refused(422, f"rejected: {rejection.reason} (verdict {rejection.verdict['id']})") from None
        except VerifierdError as error:
            status = error.status if isinstance(error, Refused) else None
            if status == 413:
                raise Refused(413, "the message is too large to verify") from None
            if status == 429:  # This is not logged, since a sender of forgeries could fill the log.
                raise Refused(429, "the output was not accepted, and no verdict was recorded") from None
            _logger.error("no verdict from verifierd: %s", error)
            raise Refused(503, "the output could not be verified, and was not acted on") from None


def _check_whole(leaf: dict[str, Any]) -> None:
    """Refuses a piece even if its scope is expected, since it would pass for the whole output."""
    if not leaf:
        raise ValueError("the bundle has no leaf")
    if leaf.get("segment") is None:
        is_piece = leaf.get("binding_scope") == "per_n_tokens"
    else:
        is_piece = member(leaf, "segment", "index") != 0 or member(leaf, "segment", "final") is not True
    if is_piece:
        raise ValueError("this is one segment of a stream, and a whole output is needed")


def _match_request(scope: Scope, leaf: dict[str, Any], output: bytes) -> tuple[dict[str, str], bytes]:
    """Returns the request that the leaf signs, if any, and its body. It refuses another request."""
    attributes = leaf.get("attributes")
    if not isinstance(attributes, dict) or _REQUEST_ATTRIBUTE not in attributes:
        return {}, output
    signed = attributes[_REQUEST_ATTRIBUTE]
    # An unknown member could be a restriction that nothing enforces.
    if not (
        isinstance(signed, dict)
        and signed.keys() - _OPTIONAL_MEMBERS in ({"method", "target"}, {"method", "target_hash"})
        and all(isinstance(text, str) and text.isascii() and text.isprintable() for text in signed.values())
    ):
        raise ValueError(f"{_REQUEST_ATTRIBUTE} must have method, and target or target_hash, as strings")

    target: bytes = scope.get("raw_path") or quote(scope["path"]).encode()
    if scope.get("query_string"):
        target += b"?" + scope["query_string"]
    if "target" in signed:
        body = output
        is_match = signed["target"].encode() == target
    else:
        salt, body = output[:_SALT_BYTES], output[_SALT_BYTES:]
        target_hash = sha256(salt + hashlib.sha256(target).digest())
        is_match = len(salt) == _SALT_BYTES and signed["target_hash"].lower() == target_hash
    if not is_match or signed["method"] != scope["method"]:
        raise Refused(403, "the message signs another method, path or query than this request's")
    return signed, body


def _verified_scope(scope: Scope, verdict: Verdict, signed: dict[str, str], body: bytes) -> Scope:
    key = verdict["id"]
    if signed.get("idempotency_key"):
        # The deployer's name is hashed with it, so that no deployer can choose another's key.
        key = sha256(f"{verdict['chain'][-1]['deployer']}\n{signed['idempotency_key']}".encode())
    headers = [(name, value) for name, value in scope["headers"] if name.lower() not in _REPLACED_HEADERS]
    headers += [
        (b"content-type", (signed.get("content_type") or _UNKNOWN_TYPE).encode()),
        (b"content-length", b"%d" % len(body)),
        (b"idempotency-key", key.encode()),
    ]
    return {**scope, "headers": headers, "verifierd.verdict": verdict}


def _replay(body: bytes, receive: Receive) -> Receive:
    """Returns a `receive` that gives the body, and after it the connection's own events."""
    pending: list[Event] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Event:
        return pending.pop() if pending else await receive()

    return replay


async def _refuse(send: Send, refusal: Refused) -> None:
    problem = {"title": HTTPStatus(refusal.status).phrase, "status": refusal.status, "detail": refusal.detail}
    headers = [(b"content-type", b"application/problem+json"), (b"x-content-type-options", b"nosniff")]
    if refusal.status == 503:
        headers.append((b"retry-after", b"1"))
    await send({"type": "http.response.start", "status": refusal.status, "headers": headers})
    await send({"type": "http.response.body", "body": _json.encode(problem)})
