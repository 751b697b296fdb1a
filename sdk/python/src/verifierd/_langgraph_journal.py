"""A write-ahead record of the tool calls in one run of a LangGraph graph.

LangGraph drops a node's writes if the process dies, or if `update_state` replaces the checkpoint,
but the node's tools have run. So each call is stored before its tool runs, and the run's output
joins whatever the state has lost. The journal is the pending writes of an empty checkpoint, in a
namespace of its own, because the graph's checkpoints may be replaced or never saved.
"""

import asyncio
from collections.abc import Iterable
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER
from langgraph.checkpoint.base import empty_checkpoint
from typing_extensions import TypedDict

from ._errors import VerifierdError
from ._sidecar_types import Bundle, Receipt

_CHANNEL = "verifierd_journal"


class _Entry(TypedDict):
    attempt: str
    index: int
    receipts: list[Receipt]
    """What the attempt's chain has gained since its previous entry."""
    auxiliary: list[list[Receipt]] | None
    """The auxiliary chains, if they have changed."""
    joins: list[Bundle]
    """What the attempt has joined after its last receipt."""


class Journal:
    """One attempt's access to the journal of a run. Without a checkpointer, it keeps nothing."""

    def __init__(self, config: RunnableConfig, run_id: str | None) -> None:
        settings = config["configurable"]
        # A node that a command starts after the run's end has no run, and leads to no signed output.
        self._checkpointer = settings.get(CONFIG_KEY_CHECKPOINTER) if run_id else None
        self._run_id = run_id
        self._namespace = {"thread_id": settings.get("thread_id"), "checkpoint_ns": f"{_CHANNEL}:{run_id}"}
        self._checkpoint = {"configurable": {**self._namespace, "checkpoint_id": run_id}}
        self._attempt = str(uuid4())
        self._entries = 0
        self._stored: Bundle = {"chain": []}

    def write(self, bundle: Bundle, joins: list[Bundle]) -> None:
        """Stores the attempt's latest bundle, and what it has joined since."""
        if not self._checkpointer:
            return
        # An async checkpointer's blocking methods wait for its loop, so there they would never return.
        if getattr(self._checkpointer, "loop", False) is asyncio._get_running_loop():
            raise VerifierdError("the turn blocks: in an async node, use it through asyncio.to_thread")
        if self._entries == 0:
            checkpoint = {**empty_checkpoint(), "id": self._run_id}
            self._checkpointer.put({"configurable": self._namespace}, checkpoint, {"step": -1}, {})
        auxiliary = bundle.get("auxiliary_chains")
        entry: _Entry = {
            "attempt": self._attempt,
            "index": self._entries,
            "receipts": bundle["chain"][len(self._stored["chain"]) :],
            "auxiliary": None if auxiliary == self._stored.get("auxiliary_chains") else auxiliary,
            "joins": joins,
        }
        self._checkpointer.put_writes(self._checkpoint, [(_CHANNEL, entry)], str(uuid4()))
        self._entries += 1
        self._stored = bundle

    def missing_from(self, bundles: Iterable[Bundle]) -> list[Bundle]:
        """Returns the stored bundles, of any attempt in the run, that the given ones do not contain."""
        known = {signature for bundle in bundles for signature in _signatures(bundle)}
        missing = []
        for bundle in self._read():
            if bundle["chain"][-1]["signature_hex"] not in known:
                missing.append(bundle)
                known.update(_signatures(bundle))
        return missing

    def _read(self) -> list[Bundle]:
        """Returns the attempts, each before those that it extends, and then their unsigned joins."""
        saved = self._checkpointer.get_tuple(self._checkpoint) if self._checkpointer else None
        entries: list[_Entry] = [entry for _, _, entry in (saved.pending_writes if saved else ())]
        attempts: dict[str, Bundle] = {}
        joins: dict[str, list[Bundle]] = {}
        for entry in sorted(entries, key=lambda entry: entry["index"]):
            bundle = attempts.setdefault(entry["attempt"], {"chain": []})
            bundle["chain"] += entry["receipts"]
            if entry["auxiliary"]:
                bundle["auxiliary_chains"] = entry["auxiliary"]
            joins[entry["attempt"]] = entry["joins"]
        longest_first = sorted(attempts.values(), key=lambda bundle: -len(bundle["chain"]))
        return longest_first + [bundle for each in joins.values() for bundle in each]


def _signatures(bundle: Bundle) -> list[str]:
    chains = [bundle["chain"], *(bundle.get("auxiliary_chains") or ())]
    return [receipt["signature_hex"] for chain in chains for receipt in chain]
