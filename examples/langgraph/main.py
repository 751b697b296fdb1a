"""Runs the graph, and verifies its article as a consumer would. Start it with ../with-services.sh."""

import os
import sys

import langsmith

from graph import build
from verifierd import Bundle, Delegation, Expect, Message, Rejected, Signer, Verifier

langsmith.configure(enabled=False)  # No tracing, whatever the environment says.

acme = Signer(os.environ["ACME_URL"], os.environ["ACME_TOKEN"])
globex = Signer(os.environ["GLOBEX_URL"], os.environ["GLOBEX_TOKEN"])
verifier = Verifier()  # Each company would run its own.


def write_at_globex(task: str, delegation: Delegation) -> Message:
    """Stands for globex's service. Its arguments and its result are JSON, so any transport will do."""
    expect: Expect = {"parent_deployer": "acme"}
    with globex.turn("writer", task, delegation=delegation, verifier=verifier, expect=expect) as turn:
        return turn.output(f"Sail early. {task}")


def show(title: str, bundle: Bundle, article: str, want: str) -> None:
    try:
        verdict = verifier.verify(bundle, article, expect={"allowed_deployers": ["acme", "globex"]})
        outcome = f"accepted, and joined: {', '.join(verdict['joined_deployers'])}"
    except Rejected as rejection:
        outcome = f"rejected: {rejection.reason}"
    print(f"{title:<20}{outcome}")
    if not outcome.startswith(want):
        sys.exit(f"expected {want}")


def main() -> None:
    graph = build(acme, verifier, write_at_globex)
    result = graph.invoke({"question": "When should we sail from Brest to A Coruña?"})
    article = result["article"]
    bundle = result["signed"]["bundle"]
    print(article, end="\n\n")

    show("a changed article", bundle, article.replace("06:12", "09:12"), "rejected: output_mismatch")
    show("the article", bundle, article, "accepted")
    show("the article again", bundle, article, "rejected: nonce_replayed")


if __name__ == "__main__":
    main()
