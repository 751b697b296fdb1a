# Generated from internal/signer/sidecar/openapi.yaml by `make python-types`. Do not edit.
# ruff: noqa
# fmt: off
from typing import Any, Literal

from typing_extensions import NotRequired, TypedDict


class Receipt(TypedDict):
    payload: dict[str, Any]
    signature_hex: str
    key_id: str


class Bundle(TypedDict):
    chain: list[Receipt]
    auxiliary_chains: NotRequired[list[list[Receipt]] | None]


class Delegation(TypedDict):
    bundle: Bundle
    draft: dict[str, Any]
    signature_hex: str
    public_key_hex: str
    output_salt: str
    seed: str


class Answer(TypedDict):
    delegation: Delegation
    bundle: Bundle


class EventReference(TypedDict):
    sha256: str
    label: NotRequired[str | None]


class EventTool(TypedDict):
    name: str
    version: str
    endpoint: NotRequired[str | None]
    scope: NotRequired[str | None]


class EventPolicy(TypedDict):
    id: str
    version: str
    decision: Literal["allow", "deny"]
    rule: NotRequired[str | None]
    consent: NotRequired[str | None]


class Event(TypedDict):
    type: Literal["input", "tool_call", "tool_result", "output"]
    references: NotRequired[list[EventReference] | None]
    call_id: NotRequired[str | None]
    tool: NotRequired[EventTool]
    arguments: NotRequired[dict[str, Any] | None]
    clear_arguments: NotRequired[list[str] | None]
    arguments_hash: NotRequired[str | None]
    policy: NotRequired[EventPolicy]
    status: NotRequired[int | None]
    latency_ms: NotRequired[float | None]
    tool_calls: NotRequired[int | None]


class Segment(TypedDict):
    session_id: NotRequired[str | None]
    after: NotRequired[Bundle]
    after_receipt_id: NotRequired[str | None]
    final: NotRequired[bool | None]


class Lifecycle(TypedDict):
    event: NotRequired[str | None]
    branch_index: NotRequired[int | None]
    reload_count: NotRequired[int | None]
    constituents: NotRequired[list[str] | None]
    base_system_id: NotRequired[str | None]


class Context(TypedDict):
    request_id: NotRequired[str | None]
    trace_id: NotRequired[str | None]
    tenant_id: NotRequired[str | None]
    actor_id: NotRequired[str | None]


class Terms(TypedDict):
    allowed_deployers: NotRequired[list[str] | None]
    allowed_tools: NotRequired[list[str] | None]
    max_hops: NotRequired[int | None]


class SignRequest(TypedDict):
    system_id: NotRequired[str | None]
    output: NotRequired[str | None]
    output_base64: NotRequired[str | None]
    output_json: NotRequired[Any]
    output_sha256: NotRequired[str | None]
    delegation: NotRequired[Delegation]
    parent: NotRequired[Bundle]
    parent_receipt_id: NotRequired[str | None]
    bundle: NotRequired[bool | None]
    joins: NotRequired[list[Bundle] | None]
    join_receipt_ids: NotRequired[list[str] | None]
    answers: NotRequired[list[Answer] | None]
    grant: NotRequired[str | None]
    event: NotRequired[Event]
    segment: NotRequired[Segment]
    instance_id: NotRequired[str | None]
    design: NotRequired[str | None]
    schema_version: NotRequired[str | None]
    binding_scope: NotRequired[str | None]
    lifetime_seconds: NotRequired[int | None]
    lifecycle: NotRequired[Lifecycle]
    context: NotRequired[Context]
    audience: NotRequired[list[str] | None]
    attributes: NotRequired[dict[str, Any] | None]
    max_children: NotRequired[int | None]
    terms: NotRequired[Terms]
    certifications: NotRequired[list[str] | None]
    incident_count: NotRequired[int | None]
    prev_turn_hash: NotRequired[str | None]


class SignAnswer(TypedDict):
    bundle: NotRequired[Bundle]
    receipt: Receipt
    receipt_id: str
    call_id: NotRequired[str]
    arguments_salt: NotRequired[str]
    output_salt: NotRequired[str]


class DelegationRequest(TypedDict):
    parent: NotRequired[Bundle]
    parent_receipt_id: NotRequired[str | None]
    deployer: str
    system_id: str
    output: NotRequired[str | None]
    output_base64: NotRequired[str | None]
    output_json: NotRequired[Any]
    output_sha256: NotRequired[str | None]
    lifetime_seconds: NotRequired[int | None]
    context: NotRequired[Context]
    terms: NotRequired[Terms]


class DelegationAnswer(TypedDict):
    delegation: Delegation
