"""Sign what your agents produce, and verify what other agents send.

`Signer` is a client of the attest sidecar, and `Verifier` is a client of verifierd. The modules
`verifierd.asgi`, `verifierd.langgraph` and `verifierd.openai_agents` connect them to frameworks.
"""

from ._errors import Refused, Rejected, Truncated, VerifierdError
from ._message import Message, output_of
from ._sidecar_types import Bundle, Context, Delegation, Terms
from ._signer import AsyncSigner, Signer
from ._steps import Call
from ._turn import AsyncTurn, Turn
from ._verifier import AsyncVerifier, Verifier
from ._verifier_types import Expect, Verdict

__all__ = [
    "AsyncSigner",
    "AsyncTurn",
    "AsyncVerifier",
    "Bundle",
    "Call",
    "Context",
    "Delegation",
    "Expect",
    "Message",
    "Refused",
    "Rejected",
    "Signer",
    "Terms",
    "Truncated",
    "Turn",
    "Verdict",
    "Verifier",
    "VerifierdError",
    "output_of",
]
