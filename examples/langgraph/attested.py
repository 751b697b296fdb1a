"""Attests LangGraph nodes through the attest sidecar. Copy this file: it needs only Python 3.11."""

import hashlib
import json
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from typing import Any, NotRequired, Protocol, TypedDict
from urllib.parse import urlsplit

JSON = dict[str, Any]

# Longer than the sidecar may wait for a partner, so that its own error arrives.
TIMEOUT_SECONDS = 70


class AttestError(Exception):
    """A step was not attested, so its node releases nothing."""


class Message(TypedDict):
    """What a node hands on. A message without a bundle, such as a user's question, begins a chain."""

    output: str
    bundle: NotRequired[JSON]
    grant: NotRequired[str]


class Node(Protocol):
    def __call__(self, state: Any) -> dict[str, Message]: ...  # noqa: ANN401 - fits any graph's state


@dataclass(frozen=True)
class Tool:
    """A function, and the policy that allows it. Arguments are signed as salted hashes, unless `clear`."""

    run: Callable[..., str]
    version: str
    policy: str
    policy_version: str
    clear: Sequence[str] = ()


@dataclass(frozen=True)
class Sidecar:
    deployer: str
    url: str
    token: str = field(repr=False)

    def __post_init__(self) -> None:
        # http.client would quote a bad token or URL, password and all, in its own error.
        if not re.fullmatch(r"[!-~]+", self.token):
            raise ValueError("the sidecar's token is empty, or has a space, a line end or non-ASCII text")
        if "@" in self.url:
            raise ValueError("the sidecar's URL must have no user or password")

    def node(
        self,
        agent: Callable[..., str],
        *,
        reads: Sequence[str],
        writes: str,
        grant: JSON | None = None,
    ) -> Node:
        """Makes a node that runs `agent(turn, *texts)` as one attested turn, under the function's name.

        `reads` and `writes` are keys of the state. The first message read is the parent, and the others
        join it. `grant` holds the terms of /grants, such as {"deployer": "globex"}, for the next node.
        """

        def run(state: Mapping[str, Any]) -> dict[str, Message]:
            inputs: list[Message] = [state[key] for key in reads]
            turn = Turn(self, agent.__name__, inputs)
            message = turn.close(agent(turn, *(each["output"] for each in inputs)))
            if grant is not None:
                message["grant"] = self.post("/grants", {**grant, "parent": message["bundle"]})["grant"]
            return {writes: message}

        return run

    def post(self, path: str, body: JSON) -> JSON:
        # Unlike urllib, http.client hands the token to no proxy and follows no redirect.
        connection = HTTPConnection(urlsplit(self.url).netloc, timeout=TIMEOUT_SECONDS)
        try:
            with closing(connection):
                connection.request("POST", path, json.dumps(body), {"Authorization": f"Bearer {self.token}"})
                response = connection.getresponse()
                answer: JSON = json.load(response)
        except (OSError, HTTPException, json.JSONDecodeError) as error:
            raise AttestError(f"no answer from the sidecar at {self.url}: {error}") from error
        if response.status != 200:
            raise AttestError(f"{path} answered {response.status}: {answer.get('detail')}")
        return answer


class Turn:
    """One run of a node. Any number of threads may call tools through it."""

    def __init__(self, sidecar: Sidecar, system: str, inputs: Sequence[Message]) -> None:
        for message in inputs:
            _check_output(message)
        self.salts: dict[str, str] = {}
        """The salt of each call, by call id. No receipt contains it, so keep it to prove the arguments."""
        self.output_salts: dict[str, str] = {}
        """The salts that prove the input and the tool results, by receipt id. No receipt contains them."""
        self._sidecar, self._system = sidecar, system
        self._lock = threading.Lock()
        self._bundle = inputs[0].get("bundle")
        # A grant beside one of our own receipts is meant for a partner's branch.
        foreign = self._bundle is not None and _leaf(self._bundle)["deployer"] != sidecar.deployer
        self._sign(
            {"type": "input"},
            output="\n\n".join(message["output"] for message in inputs),
            joins=[message["bundle"] for message in inputs[1:] if "bundle" in message],
            grant=inputs[0].get("grant") if foreign else None,
        )

    def call(self, tool: Tool, /, **arguments: object) -> str:
        """Signs the call, runs the tool, and signs what it returned or raised."""
        signed = self._sign(
            {
                "type": "tool_call",
                "tool": {"name": tool.run.__name__, "version": tool.version},
                "policy": {"id": tool.policy, "version": tool.policy_version, "decision": "allow"},
                "arguments": arguments,
                "clear_arguments": list(tool.clear),
            }
        )
        self.salts[signed["call_id"]] = signed["arguments_salt"]
        event = {"type": "tool_result", "call_id": signed["call_id"]}
        try:
            result = tool.run(**arguments)
        except Exception as error:
            self._sign({**event, "status": 500}, output=repr(error))
            raise
        self._sign({**event, "status": 200}, output=result)
        return result

    def close(self, output: str) -> Message:
        return {"output": output, "bundle": self._sign({"type": "output"}, output=output)["bundle"]}

    def _sign(self, event: JSON, **members: object) -> JSON:
        # A turn is one chain. Two steps signed under one parent would fork it, and one would be lost.
        with self._lock:
            request = {"system_id": self._system, "parent": self._bundle, "event": event, **members}
            answer = self._sidecar.post("/sign", request)
            self._bundle = answer["bundle"]
            if "output_salt" in answer:
                self.output_salts[answer["receipt_id"]] = answer["output_salt"]
            return answer


def _leaf(bundle: JSON) -> JSON:
    payload: JSON = bundle["chain"][-1]["payload"]
    return payload


def _check_output(message: Message) -> None:
    """Raises AttestError if the message's text is not what its bundle's leaf signed."""
    if "bundle" in message:
        leaf = _leaf(message["bundle"])
        if hashlib.sha256(message["output"].encode()).hexdigest() != leaf["output_hash"].lower():
            raise AttestError(f"the input is not what {leaf['system_id']!r} signed")
