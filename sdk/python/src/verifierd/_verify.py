"""One verification, and the check that its verdict is about the receipt that was sent."""

import base64
import secrets
from typing import Any, cast

from ._errors import Rejected
from ._http import Plan, Service, json_of
from ._message import content_of, member, payload_of, receipt_id, sha256
from ._sidecar_types import Bundle
from ._verifier_types import Expect, Request, RequestAncestors, Verdict

_INLINE_OUTPUT_BYTES = 1 << 20
"""A larger output is sent in a form, where it does not count against the limit on JSON."""


def verify(
    service: Service,
    bundle: Bundle,
    output: object,
    *,
    expect: Expect | None,
    idempotency_key: str | None = None,
    output_salt: str | None = None,
    retain: bool = False,
    ancestors: RequestAncestors | None = None,
) -> Plan[Verdict]:
    """Returns an accept of the bundle's leaf. With `ancestors`, the leaf is the only receipt sent."""
    content = content_of(output)
    key = secrets.token_hex(16) if idempotency_key is None else idempotency_key
    body: Request = {"bundle": bundle, "idempotency_key": key}
    if ancestors is not None:
        body["ancestors"] = ancestors
        body["bundle"] = {"chain": bundle["chain"][-1:]}
    if expect is not None:
        body["expect"] = expect
    if output_salt is not None:
        body["output_salt"] = output_salt
    form_output = None
    if not retain:
        body["output_sha256"] = sha256(content)
    else:
        body["retain"] = True
        if len(content) <= _INLINE_OUTPUT_BYTES:
            body["output_base64"] = base64.b64encode(content).decode()
        else:
            form_output = content

    response = yield from service.exchange(service.request("/verify", body, form_output), also=422)
    answer = json_of(response)
    if not member(answer, "id"):
        raise service.stray_answer()
    verdict = cast(Verdict, answer)
    if response.headers.get("Idempotent-Replayed") == "true":
        verdict["replayed"] = True
    if verdict.get("accepted") is False and verdict.get("reason"):
        raise Rejected(verdict)
    is_accept = response.status_code == 200 and verdict.get("accepted") is True and not verdict.get("reason")
    if not is_accept or not _is_about(verdict, bundle):
        raise service.stray_answer()
    return verdict


def _is_about(verdict: Verdict, bundle: Bundle) -> bool:
    leaf = payload_of(bundle)
    if _names(member(verdict, "chain", -1), leaf):
        return True
    # A co-signed draft that is sealed under another key of its deployer has another id. The
    # verifier counts both as one receipt, so it answers a retry with the verdict on the first.
    return (
        verdict.get("replayed") is True
        and bool(member(leaf, "chain_proof", "co_signers"))
        and _names(member(verdict, "chain", -2), payload_of(bundle, -2))
        and len(verdict["chain"]) == len(bundle["chain"])
        and all(
            member(verdict, "chain", -1, name) == leaf.get(name)
            for name in ("deployer", "system_id", "instance_id")
        )
    )


def _names(link: object, payload: dict[str, Any]) -> bool:
    return bool(payload) and member(link, "receipt_id") == receipt_id(payload)
