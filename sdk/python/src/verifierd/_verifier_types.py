# Generated from api/openapi.yaml by `make python-types`. Do not edit.
# ruff: noqa
# fmt: off
from typing import Any, Literal

from typing_extensions import NotRequired, TypedDict

from ._sidecar_types import Bundle


class RequestAncestors(TypedDict):
    verdict_id: str
    count: int


class Expect(TypedDict):
    root_deployer: NotRequired[str]
    deployers: NotRequired[list[str]]
    allowed_deployers: NotRequired[list[str]]
    allowed_tools: NotRequired[list[str]]
    max_hops: NotRequired[int]
    max_chain_age_seconds: NotRequired[float]
    parent_deployer: NotRequired[str]
    deployer: NotRequired[str]
    system_id: NotRequired[str]
    binding_scope: NotRequired[Literal["per_session", "per_turn", "per_tool_call", "per_n_tokens"]]
    request_id: NotRequired[str]
    tenant_id: NotRequired[str]
    event: NotRequired[Literal["input", "tool_call", "tool_result", "output"]]
    max_depth: NotRequired[int]
    max_age_seconds: NotRequired[float]


class Request(TypedDict):
    bundle: Bundle
    ancestors: NotRequired[RequestAncestors]
    output: NotRequired[str]
    output_json: NotRequired[Any]
    output_base64: NotRequired[str]
    output_sha256: NotRequired[str]
    outputs_hex: NotRequired[list[str | None]]
    output_salt: NotRequired[str]
    output_salts: NotRequired[list[str | None]]
    expect: NotRequired[Expect]
    idempotency_key: NotRequired[str]
    retain: NotRequired[bool]
    at: NotRequired[str]


class Link(TypedDict):
    receipt_id: NotRequired[str]
    deployer: NotRequired[str]
    system_id: NotRequired[str]
    instance_id: NotRequired[str]
    key_id: NotRequired[str]
    design: NotRequired[Literal["linked_list", "merkle", "signed_dag"]]
    consent: NotRequired[Literal["root", "not_needed", "cosigned", "waived"]]


class PolicyFailure(TypedDict):
    policy: str
    rule: str
    mode: Literal["enforce", "monitor"]


class VerdictSegment(TypedDict):
    session_id: str
    index: int
    final: bool


class Verdict(TypedDict):
    id: str
    accepted: bool
    reason: Literal["malformed_receipt", "key_unknown", "key_not_valid", "key_out_of_scope", "key_revoked", "deployer_suspended", "signature_invalid", "not_yet_valid", "expired", "lifetime_exceeded", "output_mismatch", "depth_mismatch", "parent_mismatch", "commitment_mismatch", "root_not_allowed", "cosignature_required", "cosignature_invalid", "lifecycle_invalid", "lineage_invalid", "terms_violated", "audience_mismatch", "expectation_failed", "policy_denied", "nonce_duplicate", "nonce_conflict", "nonce_replayed", "predates_restore", "segment_out_of_order", "fanout_exceeded"] | None
    position: int | None
    auxiliary: NotRequired[int]
    detail: str
    failed_deployer: NotRequired[str]
    failed_deployer_claimed: NotRequired[bool]
    decided_at: str
    consumer: str
    chain: list[Link]
    joined_deployers: NotRequired[list[str]]
    policy_failures: NotRequired[list[PolicyFailure]]
    omitted_links: NotRequired[int]
    replayed: NotRequired[bool]
    first_verdict_id: NotRequired[str]
    segment: NotRequired[VerdictSegment]
