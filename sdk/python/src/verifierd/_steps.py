"""The state of a turn, and the requests that sign its steps. The caller runs one plan at a time."""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, cast

from typing_extensions import TypedDict

from . import _json
from ._errors import Refused, VerifierdError
from ._http import Plan, Service, json_of
from ._message import Message, content_of, member, new_message, sha256
from ._sidecar_types import (
    Answer,
    Bundle,
    Context,
    Delegation,
    DelegationAnswer,
    DelegationRequest,
    Event,
    EventPolicy,
    Receipt,
    SignAnswer,
    SignRequest,
    Terms,
)

SaltKeeper: TypeAlias = Callable[[str, str, bytes], object]
"""Is called with a receipt's id, its salt, and the bytes that the salt proves."""

FAILED = 500
"""The status of a tool call that raised an exception."""
_INPUT: Event = {"type": "input"}
_NO_POLICY: EventPolicy = {"id": "none", "version": "none", "decision": "allow"}


class CallOptions(TypedDict, total=False):
    version: str
    """The tool's version."""
    policy: EventPolicy
    """The `id` and `version` of the policy that judged the call, and its `decision`."""
    clear: Sequence[str]
    """The arguments to sign in clear text. The others are signed as salted hashes."""


class DelegationOptions(TypedDict, total=False):
    lifetime_seconds: int
    context: Context
    terms: Terms


@dataclass(frozen=True)
class Call:
    """A recorded tool call. Keep `arguments_salt` if you may need to prove the arguments."""

    id: str
    is_allowed: bool
    arguments_salt: str = field(repr=False)


def failure_text(error: BaseException) -> str:
    return str(_json.describe(f"{type(error).__name__}: {error}"))


class Steps:
    """A chain that grows by one receipt at a time. A step that fails leaves it unchanged."""

    def __init__(self, service: Service, on_salt: SaltKeeper | None) -> None:
        self.salts: dict[str, str] = {}
        self._service = service
        self._on_salt = on_salt
        self._chain: list[Receipt] = []
        self._auxiliary: list[list[Receipt]] | None = None
        self._leaf_id = ""
        self._joins: list[Bundle] = []
        self._answers: list[Answer] = []
        self._has_new_joins = False
        self._open_calls: dict[str, Call] = {}
        self._state = "not begun"

    def bundle(self) -> Bundle:
        bundle: Bundle = {"chain": self._chain.copy()}
        if self._auxiliary:
            bundle["auxiliary_chains"] = self._auxiliary.copy()
        return bundle

    def sign(self, system_id: str, output: object, members: SignRequest) -> Plan[Message]:
        """Signs the first receipt, which may have a parent."""
        self._require("not begun")
        content = content_of(output)
        request: SignRequest = {**members, "system_id": system_id, "output_sha256": sha256(content)}
        if request.get("parent") and request.get("parent_receipt_id"):
            # Given both, the parent is sent only if the sidecar has forgotten its id.
            parent = request.pop("parent")
            request["bundle"] = bool(request.get("joins") or request.get("answers"))
            answer = yield from self._post("/sign", request, lambda: _with_parent(request, parent))
            self._chain = parent["chain"].copy()
            self._auxiliary = parent.get("auxiliary_chains")
        else:
            answer = yield from self._post("/sign", {**request, "bundle": True})
        self._advance(answer, content)
        message = new_message(self.bundle(), output, content)
        if "output_salt" in answer:
            message["output_salt"] = answer["output_salt"]
        return message

    def begin(self, system_id: str, prompt: object, members: SignRequest) -> Plan[Message]:
        if members.get("delegation") is None:
            event: Event = {**members.get("event", _INPUT), "type": "input"}
            members = {**members, "event": event}
        return (yield from self.sign(system_id, prompt, members))

    def open(self) -> None:
        """Allows steps. It is separate from `begin`, because a delegated input must be accepted first."""
        self._state = "open"

    def call(self, tool: str, arguments: Mapping[str, object] | None, options: CallOptions) -> Plan[Call]:
        if unknown := options.keys() - CallOptions.__annotations__.keys():
            raise TypeError(f"a call has no option {min(unknown)!r}: give the tool's arguments as a dict")
        policy = options.get("policy", _NO_POLICY)
        event: Event = {
            "type": "tool_call",
            "tool": {"name": tool, "version": options.get("version", "unversioned")},
            "policy": policy,
            "arguments": _json.describe(arguments or {}),
            "clear_arguments": list(options.get("clear", ())),
        }
        answer = yield from self._step({"event": event})
        call = Call(answer["call_id"], policy["decision"] == "allow", answer["arguments_salt"])
        if call.is_allowed:
            self._open_calls[call.id] = call
        self._advance(answer, _json.canonical(event["arguments"]) if self._on_salt else b"")
        return call

    def result(self, call: Call, output: object, status: int) -> Plan[None]:
        is_bytes = isinstance(output, bytes | bytearray | memoryview)
        content = content_of(output if is_bytes else _json.describe(output))
        event: Event = {"type": "tool_result", "call_id": call.id, "status": status}
        answer = yield from self._step({"event": event, "output_sha256": sha256(content)})
        self._open_calls.pop(call.id, None)
        self._advance(answer, content)

    def fail_open_calls(self, cause: str) -> Plan[None]:
        for call in list(self._open_calls.values()):
            yield from self.result(call, cause, FAILED)

    def delegate(
        self, deployer: str, system_id: str, task: object, options: DelegationOptions
    ) -> Plan[Delegation]:
        self._require("open")
        request: DelegationRequest = {
            **cast(DelegationRequest, options),
            "parent_receipt_id": self._leaf_id,
            "deployer": deployer,
            "system_id": system_id,
            "output_sha256": sha256(content_of(task)),
        }
        answer: DelegationAnswer = yield from self._post(
            "/delegations", request, lambda: _with_parent(request, self.bundle())
        )
        return answer["delegation"]

    def join(self, bundle: Bundle, delegation: Delegation | None) -> None:
        self._require("open", "streaming")
        if delegation is None:
            self._joins.append(bundle)
        else:
            self._answers.append({"delegation": delegation, "bundle": bundle})
        self._has_new_joins = True

    def unsigned_joins(self) -> list[Bundle]:
        """Returns the bundles that have been joined since the latest step."""
        return [*self._joins, *(answer["bundle"] for answer in self._answers)]

    def output(self, output: object) -> Plan[Message]:
        content = content_of(output)
        answer = yield from self._step({"event": {"type": "output"}, "output_sha256": sha256(content)})
        self._state = "closed"
        self._advance(answer, content)
        return new_message(self.bundle(), output, content)

    def segment(self, content: bytes, *, is_first: bool, is_final: bool) -> Plan[bytes]:
        """Signs a segment of the turn's output, and returns its line of NDJSON."""
        needs_bundle = is_first or self._has_new_joins
        request: SignRequest = {"output_sha256": sha256(content), "segment": {"final": is_final}}
        if is_first:
            answer = yield from self._step({**request, "event": {"type": "output"}})
        else:
            self._require("streaming")
            # Segments are siblings, so each must name all that the stream has joined.
            request.update(self._join_members())
            by_id = {**request, "segment": {"final": is_final, "after_receipt_id": self._leaf_id}}
            answer = yield from self._post(
                "/sign", by_id, lambda: {**request, "segment": {"final": is_final, "after": self.bundle()}}
            )
            self._chain.pop()
        self._state = "closed" if is_final else "streaming"
        self._advance(answer, content)
        line = {"bundle": self.bundle()} if needs_bundle else {"receipt": answer["receipt"]}
        return _json.encode({**line, "output_base64": base64.b64encode(content).decode()}) + b"\n"

    def end(self, error: BaseException | None) -> Plan[None]:
        """Closes the turn. If an exception ended it, that is the result of the calls that have none."""
        try:
            if error is not None and self._state == "open":
                yield from self.fail_open_calls(failure_text(error))
        except VerifierdError:
            pass  # The turn releases nothing, and the caller needs the first exception.
        finally:
            self._state = "closed"

    def _require(self, *states: str) -> None:
        if self._state not in states:
            raise VerifierdError(
                f"the turn is {self._state}: its steps belong inside one `with` block, before its output"
            )

    def _join_members(self) -> SignRequest:
        # A join changes the auxiliary chains, and only the sidecar knows how.
        return {"joins": self._joins, "answers": self._answers, "bundle": self._has_new_joins}

    def _step(self, members: SignRequest) -> Plan[SignAnswer]:
        self._require("open")
        request: SignRequest = {**members, **self._join_members(), "parent_receipt_id": self._leaf_id}
        answer: SignAnswer = yield from self._post(
            "/sign", request, lambda: _with_parent(request, self.bundle())
        )
        return answer

    def _post(
        self, path: str, body: Mapping[str, object], in_full: Callable[[], object] | None = None
    ) -> Plan[Any]:
        """Posts a request. If the sidecar has forgotten an id in it, this posts `in_full()` instead."""
        # The sidecar takes null for no demand, so an unset variable would allow everything.
        for name, term in cast(Mapping[str, object], body.get("terms") or {}).items():
            if term is None:
                raise TypeError(f"terms.{name} is None: give it a value, or leave it out")
        # A repeated request only leaves an unused receipt, but a grant can be spent.
        retry = not body.get("grant")
        try:
            response = yield from self._service.exchange(self._service.request(path, body), retry=retry)
        except Refused as refusal:
            if refusal.status != 404 or in_full is None:
                raise
            response = yield from self._service.exchange(self._service.request(path, in_full()), retry=retry)
        answer = json_of(response)
        if not member(answer, "receipt_id" if path == "/sign" else "delegation"):
            raise self._service.stray_answer()
        return answer

    def _advance(self, answer: SignAnswer, content: bytes) -> None:
        """Makes a receipt that has just been signed the leaf."""
        if "bundle" in answer:
            self._chain = answer["bundle"]["chain"]
            self._auxiliary = answer["bundle"].get("auxiliary_chains")
        else:
            self._chain.append(answer["receipt"])
        self._leaf_id = answer["receipt_id"]
        self._has_new_joins = False
        if self._state != "streaming":
            self._joins = []
            self._answers = []
        if salt := answer.get("output_salt") or answer.get("arguments_salt"):
            self.salts[self._leaf_id] = salt
            if self._on_salt is not None:
                self._on_salt(self._leaf_id, salt, content)


def _with_parent(request: Mapping[str, object], parent: Bundle) -> SignRequest:
    return cast(SignRequest, {**request, "parent_receipt_id": None, "parent": parent})
