"""Signs the runs of a LangGraph graph: see `attest`.

Each run of a node is a turn, from the state that it read to the update that it returned. A private
channel, which is checkpointed with the state, holds the bundles that no later node has used yet.
A node extends the first of them, and joins the others. A last node signs the graph's output.
"""

import asyncio
import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, cast
from uuid import UUID, uuid4
from weakref import WeakKeyDictionary

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import merge_configs
from langchain_core.tools import base as langchain_tools
from langchain_core.tracers.context import register_configure_hook
from langgraph._internal._constants import (
    CONFIG_KEY_CHECKPOINT_MAP,
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_READ,
    CONFIG_KEY_RESUMING,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_SEND,
    CONFIG_KEY_TASK_ID,
    NS_SEP,
)
from langgraph._internal._runnable import RunnableCallable
from langgraph.channels import BinaryOperatorAggregate, EphemeralValue
from langgraph.constants import START
from langgraph.errors import ParentCommand
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command
from typing_extensions import TypedDict, Unpack

from . import _json
from ._errors import VerifierdError
from ._langgraph_journal import Journal
from ._message import payload_of, receipt_id
from ._sidecar_types import Bundle, SignRequest
from ._signer import Signer
from ._steps import FAILED, Call, failure_text
from ._turn import Turn

__all__ = ["attest", "current_turn"]

_SIGNED = "signed"
_LAST_NODE = "attest"
_TRAIL = "verifierd_trail"
_ATTEMPT = "verifierd_attempt"
_FIRST_RECEIPT_MEMBERS = ("parent", "joins", "answers", "grant")

Graph = CompiledStateGraph[Any, Any, Any, Any]


def attest(
    graph: Graph,
    system_id: str,
    /,
    *,
    signer: Signer | None = None,
    select: str | Callable[[dict[str, Any]], object] | None = None,
    **members: Unpack[SignRequest],
) -> Graph:
    """Returns a copy of a compiled graph that signs its nodes, their tool calls and its output.

    A finished run's result has the key "signed", which is the message to send to a consumer. Its
    output is the whole result as JSON, or the key that `select` names, or what `select` returns.

    `members` are those of /sign, such as `context`. A run can add its own as
    `config["configurable"]["verifierd"]`. A node that cannot be signed raises, and updates nothing.
    """
    if not isinstance(graph, CompiledStateGraph) or isinstance(graph.output_channels, str):
        raise TypeError("attest needs a compiled StateGraph whose state has named keys")
    if {_SIGNED, _LAST_NODE} & {*graph.builder.channels, *graph.builder.nodes}:
        raise ValueError(f"attest adds the key {_SIGNED!r} and the node {_LAST_NODE!r}: rename yours")
    if isinstance(select, str) and select not in graph.output_channels:
        raise ValueError(f"the graph's output has no key {select!r}")
    if graph.cache is not None and any(node.cache_policy for node in graph.builder.nodes.values()):
        raise ValueError("a cached node would bring in another run's receipts: compile without a cache")

    agent = _Agent(signer or Signer(), system_id, members)
    builder = copy.copy(graph.builder)
    builder.compiled = False
    builder.schemas = dict(builder.schemas)
    builder.edges = {*builder.edges, (START, _LAST_NODE)}
    builder.channels = {
        **builder.channels,
        _TRAIL: BinaryOperatorAggregate(dict, _update_trail),
        _SIGNED: EphemeralValue(dict),  # A later run on the thread must not show this run's message.
    }
    builder.nodes = {
        name: dataclasses.replace(node, runnable=_Node(agent, name, cast(Runnable[Any, Any], node.runnable)))
        for name, node in builder.nodes.items()
    }
    builder.branches = copy.copy(builder.branches)
    for source, branches in graph.builder.branches.items():
        builder.branches[source] = {
            name: branch._replace(path=branch.path.with_config(callbacks=[_ToolRefuser()]))
            for name, branch in branches.items()
        }
    builder.add_node(_LAST_NODE, _last_node(agent, list(graph.output_channels), select), defer=True)

    attested = builder.compile(
        graph.checkpointer,
        store=graph.store,
        interrupt_before=_names(graph.interrupt_before_nodes, graph),
        interrupt_after=_names(graph.interrupt_after_nodes, graph),
        debug=graph.debug,
        name=graph.name,
    )
    attested.nodes[START].writers.append(RunnableCallable(_start_run, trace=False))
    for name, node in graph.nodes.items():
        attested.nodes[name].subgraphs = node.subgraphs
    attested.output_channels = [*graph.output_channels, _SIGNED]
    attested.stream_channels = [*graph.stream_channels_list, _SIGNED]
    attested.config = graph.config
    attested.step_timeout = graph.step_timeout
    attested.retry_policy = graph.retry_policy
    return attested


def current_turn() -> Turn:
    """Returns the turn of the node that is running, to delegate, join, or record a plain function."""
    recorder = _recorder.get()
    if recorder is None:
        raise VerifierdError("no node of an attested graph is running in this thread or task")
    return recorder.turn


def _names(nodes: Any, graph: Graph) -> list[str]:
    return list(graph.builder.nodes if nodes == "*" else nodes)


class _TrailUpdate(TypedDict, total=False):
    reset: bool
    run: str
    """The id of the run's journal. Only a reset replaces it."""
    used: list[str]
    """The ids of the tips that a node extended or joined."""
    tips: dict[str, Bundle]
    """The bundles that no node has used yet, by the ids of their leaves."""
    seen: list[str]
    """The ids of the tips when the last node last ran."""


def _update_trail(trail: Mapping[str, Any], update: Mapping[str, Any]) -> dict[str, Any]:
    if update.get("reset"):
        trail = {}
    used = set(update.get("used", ()))
    tips = {leaf: bundle for leaf, bundle in trail.get("tips", {}).items() if leaf not in used}
    return {
        "run": trail.get("run") or update.get("run"),
        "tips": tips | update.get("tips", {}),
        "seen": update.get("seen", trail.get("seen")),
    }


def _start_run(input: Any, config: RunnableConfig) -> Any:
    """Starts a new chain for a new input, even if the thread's last run was left unfinished."""
    if CONFIG_KEY_SCRATCHPAD in config["configurable"]:
        # This id is the same if the process dies, and the run resumes from its input.
        _write_trail(config, {"reset": True, "run": _checkpoint_of(config)["checkpoint_id"]})
    else:  # This is update_state, which acts as the input until a node has finished.
        _write_trail(config, {"run": str(uuid4())})
    return input


def _checkpoint_of(config: RunnableConfig) -> dict[str, Any]:
    """Returns the address of the checkpoint that a task started from."""
    settings = config["configurable"]
    namespace = settings["checkpoint_ns"].rpartition(NS_SEP)[0]
    return {
        "thread_id": settings.get("thread_id"),
        "checkpoint_ns": namespace,
        "checkpoint_id": settings[CONFIG_KEY_CHECKPOINT_MAP].get(namespace),
    }


def _read(config: RunnableConfig, channels: str | list[str]) -> Any:
    return config["configurable"][CONFIG_KEY_READ](channels, False)


def _write_trail(config: RunnableConfig, update: _TrailUpdate) -> None:
    config["configurable"][CONFIG_KEY_SEND]([(_TRAIL, update)])


@dataclasses.dataclass(frozen=True)
class _Agent:
    signer: Signer
    system_id: str
    members: SignRequest

    def members_after(self, tips: Mapping[str, Bundle], config: RunnableConfig) -> SignRequest:
        """Returns the members of a receipt that follows the tips."""
        members: dict[str, Any] = {**self.members, **config["configurable"].get("verifierd", {})}
        if tips:
            (parent_id, parent), *others = tips.items()
            members = {name: value for name, value in members.items() if name not in _FIRST_RECEIPT_MEMBERS}
            members.update(parent=parent, parent_receipt_id=parent_id, joins=[each for _, each in others])
        return cast(SignRequest, members)


def _as_tip(bundle: Bundle) -> dict[str, Bundle]:
    return {receipt_id(payload_of(bundle)): bundle}


def _last_node(
    agent: _Agent, keys: list[str], select: str | Callable[[dict[str, Any]], object] | None
) -> Any:
    def sign_output(_: object, config: RunnableConfig) -> Any:
        trail = _read(config, _TRAIL)
        tips = trail.get("tips", {})
        # A deferred node can run beside other deferred nodes, and beside those that a Send starts.
        # The run is over only once a step has passed in which no other node finished.
        if trail.get("seen") != list(tips):
            _write_trail(config, {"seen": list(tips)})
            return Command(goto=_LAST_NODE)
        for bundle in Journal(config, trail["run"]).missing_from(tips.values()):
            tips = tips | _as_tip(bundle)
        result = _read(config, keys)
        output = result if select is None else result[select] if isinstance(select, str) else select(result)
        if not isinstance(output, bytes):
            output = _json.describe(output)
        message = agent.signer.sign(agent.system_id, output, **agent.members_after(tips, config))
        _write_trail(config, {"reset": True})
        return {_SIGNED: message}

    return sign_output


class _ToolRefuser(BaseCallbackHandler):
    """Stops a tool in a conditional edge, which runs after its node's turn has closed."""

    raise_error = True

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **_: Any) -> None:
        raise VerifierdError(f"an edge cannot sign the tool {serialized['name']!r}: call it in a node")


# A tool that handles its own error reports plain text, unless a model asked for the call. Only the
# function that formats that text, just before the report, is told that the tool failed.
_tool_status: ContextVar[str] = ContextVar("verifierd_tool_status", default="success")
_format_output = langchain_tools._format_output


def _note_status(content: Any, artifact: Any, tool_call_id: str | None, name: str, status: str) -> Any:
    _tool_status.set(status)
    return _format_output(content, artifact, tool_call_id, name, status)


langchain_tools._format_output = _note_status


class _ToolRecorder(BaseCallbackHandler):
    """Records in a turn each LangChain tool that runs under a node."""

    raise_error = True  # A call that cannot be recorded must not run.
    ignore_chain = True
    ignore_chat_model = True
    ignore_llm = True

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self._calls: dict[UUID, Call] = {}

    def on_tool_start(
        self,
        serialized: dict[str, Any],
        input_str: str,
        *,
        run_id: UUID,
        inputs: dict[str, Any] | None = None,
        **_: Any,
    ) -> None:
        arguments = {"input": input_str} if inputs is None else inputs
        self._calls[run_id] = self.turn.call(serialized["name"], arguments)

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        status = FAILED if _tool_status.get() == "error" else 200
        if isinstance(output, ToolMessage):
            status = FAILED if output.status == "error" else 200
            output = output.content
        self.turn.result(self._calls.pop(run_id), output, status=status)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self.turn.result(self._calls.pop(run_id), failure_text(error), status=FAILED)


# Through this variable, LangChain also reports a tool that a node invokes without its config.
_recorder: ContextVar[_ToolRecorder | None] = ContextVar("verifierd_recorder", default=None)
register_configure_hook(cast(Any, _recorder), inheritable=True)


class _Attempt(TypedDict):
    task: str
    bundle: Bundle
    joins: list[Bundle]
    """What the attempt joined after its last receipt."""


class _Attempts:
    """Keeps a node's attempt that called tools or joined, and then failed or was interrupted.

    LangGraph discards such an attempt's writes, but its tools have run. The next attempt extends
    it, which keeps the bundle smaller than a join from the journal would. A retry finds it in
    memory, and a resumed run finds it among the checkpoint's pending writes.
    """

    _in_memory: "WeakKeyDictionary[object, _Attempt]" = WeakKeyDictionary()

    def __init__(self, config: RunnableConfig) -> None:
        settings = config["configurable"]
        self._task = settings[CONFIG_KEY_READ]  # This object lives as long as its task.
        self._task_id = settings[CONFIG_KEY_TASK_ID]
        self._is_resuming = settings.get(CONFIG_KEY_RESUMING)
        self._checkpointer = settings.get(CONFIG_KEY_CHECKPOINTER)
        self._checkpoint = {"configurable": _checkpoint_of(config)}

    def latest(self) -> _Attempt | None:
        if self._task in self._in_memory or not (self._checkpointer and self._is_resuming):
            return self._in_memory.get(self._task)
        saved = self._checkpointer.get_tuple(self._checkpoint)
        attempts: list[_Attempt] = [
            value
            for _, channel, value in (saved.pending_writes if saved else ())
            if channel == _ATTEMPT and value["task"] == self._task_id
        ]
        return max(attempts, key=lambda attempt: len(attempt["bundle"]["chain"]), default=None)

    def keep(self, bundle: Bundle, joins: list[Bundle]) -> None:
        attempt: _Attempt = {"task": self._task_id, "bundle": bundle, "joins": joins}
        self._in_memory[self._task] = attempt
        if self._checkpointer:
            # Under the task's own id, this write would mark the task as done.
            self._checkpointer.put_writes(self._checkpoint, [(_ATTEMPT, attempt)], str(uuid4()))


class _NodeRun:
    """The turn of one attempt at a node."""

    def __init__(self, agent: _Agent, name: str, state: object, config: RunnableConfig) -> None:
        self._config = config
        self._attempts = _Attempts(config)
        trail = _read(config, _TRAIL)
        self._journal = Journal(config, trail.get("run"))
        tips = trail.get("tips", {})
        self._used = list(tips)
        earlier = self._attempts.latest()
        if earlier is None:
            members = agent.members_after(tips, config)
        else:
            members = agent.members_after(_as_tip(earlier["bundle"]), config)
            members["joins"] = earlier["joins"]
        members["attributes"] = {**(members.get("attributes") or {}), "langgraph.node": name}
        self._scope = ExitStack()
        self._turn = self._scope.enter_context(
            agent.signer.turn(agent.system_id, _json.describe(state), **members)
        )
        self._turn._after_step = self._store

    def _store(self) -> None:
        bundle = self._turn.bundle
        joins = self._turn._steps.unsigned_joins()
        # An attempt that only has an input and an output ran no tool.
        if joins or payload_of(bundle)["event"]["type"] in ("tool_call", "tool_result"):
            self._journal.write(bundle, joins)

    @contextmanager
    def recording(self) -> Iterator[RunnableConfig]:
        """Gives the config under which to run the node."""
        recorder = _ToolRecorder(self._turn)
        token = _recorder.set(recorder)
        try:
            yield merge_configs(self._config, {"callbacks": [recorder]})
        finally:
            _recorder.reset(token)

    def finish(self, update: Any) -> Any:
        if isinstance(update, dict) and _SIGNED in update:  # It is from a subgraph that is attested too.
            update = {key: value for key, value in update.items() if key != _SIGNED}
        self._turn.fail_open_calls("the node returned before this call did")
        bundle = self._turn.output(_json.describe(update))["bundle"]
        self._scope.close()
        _write_trail(self._config, {"used": self._used, "tips": _as_tip(bundle)})
        return update

    def fail(self, error: BaseException) -> None:
        if isinstance(error, ParentCommand):  # This is how a subgraph returns a command to its parent.
            self.finish(error.args[0])
            return
        self._scope.__exit__(type(error), error, error.__traceback__)
        bundle = self._turn.bundle
        joins = self._turn._steps.unsigned_joins()
        if joins or payload_of(bundle)["event"]["type"] != "input":
            self._attempts.keep(bundle, joins)


class _Node(Runnable[Any, Any]):
    """Runs a node as a turn. Under asyncio it signs in a thread, so one Signer serves every loop."""

    def __init__(self, agent: _Agent, name: str, node: Runnable[Any, Any]) -> None:
        self.name = name
        self._agent = agent
        self._node = node

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        run = _NodeRun(self._agent, self.get_name(), input, config or {})
        try:
            with run.recording() as config:
                return run.finish(self._node.invoke(input, config, **kwargs))
        except BaseException as error:
            run.fail(error)
            raise

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        run = await asyncio.to_thread(_NodeRun, self._agent, self.get_name(), input, config or {})
        try:
            with run.recording() as config:
                return await asyncio.to_thread(run.finish, await self._node.ainvoke(input, config, **kwargs))
        except BaseException as error:
            await asyncio.to_thread(run.fail, error)
            raise
