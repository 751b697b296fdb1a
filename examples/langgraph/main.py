"""Runs the graph, and verifies its article as a consumer would."""

import json
import os
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import langsmith

from attested import JSON, Message, Sidecar
from graph import build

langsmith.configure(enabled=False)  # no tracing, whatever the environment says

QUESTION: Message = {"output": "When should we sail from Brest to A Coruña?"}


def setting(name: str) -> str:
    value = os.environ.get(name, "").strip()
    if not value:
        sys.exit(f"{name} is unset or empty: run this through ../with-services.sh")
    return value


def sidecar(deployer: str) -> Sidecar:
    prefix = deployer.upper()
    return Sidecar(deployer, setting(f"{prefix}_URL"), setting(f"{prefix}_TOKEN"))


def verify(bundle: JSON, output: str, **expect: object) -> JSON:
    body = json.dumps({"bundle": bundle, "output": output, "expect": expect})
    headers = {"Authorization": f"Bearer {setting('VERIFIERD_TOKEN')}"}
    with closing(HTTPConnection(urlsplit(setting("VERIFIERD_URL")).netloc, timeout=30)) as connection:
        connection.request("POST", "/verify", body, headers)
        response = connection.getresponse()
        answer: JSON = json.load(response)
    if response.status not in (200, 422):
        raise RuntimeError(f"no verdict: {answer['detail']}")
    return answer


def show(title: str, bundle: JSON, output: str, want: str) -> JSON:
    verdict = verify(bundle, output, deployers=["acme", "globex"], system_id="writer")
    outcome = "accepted" if verdict["accepted"] else f"rejected: {verdict['reason']}"
    print(f"{title:<20}{outcome}")
    if outcome != want:
        sys.exit(f"expected {want}. {verdict['detail']}")
    return verdict


def main() -> None:
    article = build(sidecar("acme"), sidecar("globex")).invoke({"question": QUESTION})["article"]
    bundle, text = article["bundle"], article["output"]
    print(text, end="\n\n")

    show("a changed article", bundle, text.replace("06:12", "09:12"), "rejected: output_mismatch")
    verdict = show("the article", bundle, text, "accepted")
    show("the article again", bundle, text, "rejected: nonce_replayed")

    print()
    for link, receipt in zip(verdict["chain"], bundle["chain"], strict=True):
        step = receipt["payload"]["event"]["type"]
        print(f"{link['deployer']:<8}{link['system_id']:<12}{step:<13}{link['consent']}")


if __name__ == "__main__":
    main()
