"""Prints the package's median times in microseconds, against the real programs."""

import asyncio
import json
import os
import socket
import statistics
import time
from collections.abc import Callable
from typing import Any, TypedDict
from urllib.parse import urlsplit

from langgraph.graph import START, StateGraph

from verifierd import AsyncSigner, Bundle, Signer, Verifier
from verifierd.langgraph import attest

URL = os.environ["ACME_URL"]
TOKEN = os.environ["ACME_TOKEN"]
STEPS = 2025
NODES = 3


class State(TypedDict):
    text: str


def timed(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def report(name: str, *samples: list[float]) -> None:
    print(f"{name:<48}", *(f"{statistics.median(each) * 1e6:6.0f}" for each in samples))


def report_steps(name: str, turns: list[list[float]]) -> None:
    early = [seconds for turn in turns for seconds in turn[:20]]
    late = [seconds for turn in turns for seconds in turn[1990:2010]]
    report(f"{name}, steps 10 and 2,000", early, late)


def bare_steps(signer: Signer) -> list[float]:
    """Times the sidecar alone: a request that is already encoded, on a bare socket."""
    address = urlsplit(URL)
    with signer.turn("bench", "prompt") as turn:
        parent = next(iter(turn.salts))
    policy = {"id": "none", "version": "none", "decision": "allow"}
    event = {
        "type": "tool_call",
        "tool": {"name": "t", "version": "1"},
        "policy": policy,
        "arguments": {"a": 1},
    }
    times = []
    with socket.create_connection((address.hostname, address.port)) as connection:
        for _ in range(STEPS):
            body = json.dumps({"parent_receipt_id": parent, "event": event})
            head = f"POST /sign HTTP/1.1\r\nHost: {address.netloc}\r\nAuthorization: Bearer {TOKEN}\r\n"
            request = f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()
            start = time.perf_counter()
            connection.sendall(request)
            answer = connection.recv(1 << 16)
            times.append(time.perf_counter() - start)
            parent = json.loads(answer.partition(b"\r\n\r\n")[2])["receipt_id"]
    return times


def blocking_steps(signer: Signer) -> list[float]:
    with signer.turn("bench", "prompt") as turn:
        return [timed(turn.call, "t", {"a": 1}) for _ in range(STEPS)]


async def async_steps() -> list[float]:
    times = []
    async with AsyncSigner(URL, TOKEN) as signer, signer.turn("bench", "prompt") as turn:
        for _ in range(STEPS):
            start = time.perf_counter()
            await turn.call("t", {"a": 1})
            times.append(time.perf_counter() - start)
    return times


def three_receipts(signer: Signer) -> Bundle:
    bundle = signer.sign("bench", "text")["bundle"]
    for _ in range(2):
        bundle = signer.sign("bench", "text", parent=bundle)["bundle"]
    return bundle


def node_times(graph: Any) -> list[float]:
    return [timed(graph.invoke, {"text": "text"}) / NODES for _ in range(100)]


def main() -> None:
    signer = Signer(URL, TOKEN)
    verifier = Verifier()
    blocking_steps(signer)  # This warms up both processes.
    rounds = [(bare_steps(signer), blocking_steps(signer), asyncio.run(async_steps())) for _ in range(5)]
    for index, name in enumerate(["the sidecar alone", "Signer", "AsyncSigner"]):
        report_steps(name, [each[index] for each in rounds])
    report("sign a receipt of three", [timed(three_receipts, signer) / 3 for _ in range(200)])
    bundles = [three_receipts(signer) for _ in range(200)]
    report("verify three receipts", [timed(verifier.verify, bundle, "text") for bundle in bundles])

    builder = StateGraph(State).add_sequence([(str(index), lambda state: state) for index in range(NODES)])
    graph = builder.add_edge(START, "0").compile()
    report(
        "a node of three, plain and attested",
        node_times(graph),
        node_times(attest(graph, "b", signer=signer)),
    )


if __name__ == "__main__":
    main()
