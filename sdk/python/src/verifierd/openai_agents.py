"""Signs runs of the OpenAI Agents SDK: see `run`, and `AttestHooks`."""

import asyncio
from collections import defaultdict
from contextlib import ExitStack
from typing import Any

from agents import Agent, FunctionTool, ModelResponse, RunContextWrapper, RunHooks, Runner, RunResult, Tool
from agents.result import RunResultBase
from agents.tool import (
    ToolErrorFunction,
    default_tool_timeout_error_message,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from typing_extensions import Unpack

from . import _json
from ._errors import VerifierdError
from ._message import Message
from ._sidecar_types import Bundle, SignRequest
from ._signer import Signer
from ._steps import FAILED, Call
from ._turn import Turn

__all__ = ["AttestHooks", "run"]

_FAILED_MARK = "_verifierd_failed"
_LOCAL_CALLS = {"function_call", "computer_call", "local_shell_call", "shell_call", "apply_patch_call"}
"""The kinds of call that the SDK runs itself. The model's provider runs the others."""


async def run(
    agent: Agent[Any], input: Any, *, hooks: "AttestHooks | None" = None, **options: Any
) -> tuple[RunResult, Message]:
    """Is like `Runner.run`, but also returns the signed final output.

    For a run that streams, or that may pause for an approval, use `AttestHooks` directly.
    """
    with ExitStack() as scope:
        hooks = hooks or AttestHooks(scope.enter_context(Signer()))
        try:
            result = await Runner.run(agent, input, hooks=hooks, **options)
        except BaseException as error:
            await asyncio.to_thread(hooks._scope.__exit__, type(error), error, error.__traceback__)
            raise
        return result, await hooks.sign(result)


class AttestHooks(RunHooks[Any]):
    """Records one run. Each agent has a turn, and a handoff is the output that leads to the next.

    `members` are those of /sign, such as `context` or `parent`. An agent's name is its `system_id`.
    To add hooks of your own, subclass this and call `super()`. It signs in a thread, so one Signer
    serves every event loop.
    """

    def __init__(self, signer: Signer | None = None, /, **members: Unpack[SignRequest]) -> None:
        self._signer = signer or Signer()
        self._members = members
        self._has_parent = bool(members.get("parent"))
        self._scope = ExitStack()
        self._turn: Turn | None = None
        self._beginning = asyncio.Lock()
        self._calls: defaultdict[str, list[Call]] = defaultdict(list)
        self._responses = 0

    @property
    def turn(self) -> Turn:
        """The turn of the agent that is running, with which a tool can delegate and join."""
        if self._turn is None:
            raise VerifierdError("no agent has started under these hooks")
        return self._turn

    @property
    def bundle(self) -> Bundle:
        """The run so far. To resume a paused run in another process, give it to new hooks as `parent`."""
        return self.turn.bundle

    async def sign(self, result: RunResultBase) -> Message:
        """Signs the final output of a finished run, and returns the message to send to a consumer."""
        if getattr(result, "interruptions", None) or not getattr(result, "is_complete", True):
            raise VerifierdError("the run has not finished: resume it with the same hooks, and then sign it")
        if result.final_output is None:
            raise VerifierdError("the run has no final output: it failed, or was cancelled")
        if self._responses < len(result.raw_responses) and not self._has_parent:
            raise VerifierdError("these hooks missed part of the run: give them its earlier bundle as parent")
        return await asyncio.to_thread(self._close_turn, _json.describe(result.final_output))

    async def on_agent_start(self, context: RunContextWrapper[Any], agent: Agent[Any]) -> None:
        await self._begin(context, agent)

    async def on_llm_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse
    ) -> None:
        self._responses += 1
        for item in response.output:
            # No tool hook reports what the provider ran, such as a web search.
            is_hosted = item.type.endswith(("_call", "_call_output")) and item.type not in _LOCAL_CALLS
            if is_hosted:
                turn = await self._begin(context, agent)
                name = getattr(item, "name", None) or item.type.rpartition("_call")[0]
                call = await asyncio.to_thread(turn.call, name)
                status = FAILED if getattr(item, "status", None) == "failed" else 200
                await asyncio.to_thread(turn.result, call, item, status=status)

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool) -> None:
        turn = await self._begin(context, agent)  # A resumed run starts with its approved tools.
        if isinstance(tool, FunctionTool):
            _mark_failures(tool)
        call = await asyncio.to_thread(turn.call, tool.name, _arguments(context))
        self._calls[_call_key(context, tool)].append(call)

    async def on_tool_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool, result: str
    ) -> None:
        call = self._calls[_call_key(context, tool)].pop(0)
        status = FAILED if hasattr(context, _FAILED_MARK) else 200
        await asyncio.to_thread(self.turn.result, call, result, status=status)

    async def on_handoff(
        self, context: RunContextWrapper[Any], from_agent: Agent[Any], to_agent: Agent[Any]
    ) -> None:
        await self._begin(context, from_agent)
        handoff = await asyncio.to_thread(self._close_turn, {"handoff_to": to_agent.name})
        self._members = {
            **self._members,
            "parent": handoff["bundle"],
            "joins": [],
            "answers": [],
            "grant": None,
        }
        self._turn = None

    async def _begin(self, context: RunContextWrapper[Any], agent: Agent[Any]) -> Turn:
        async with self._beginning:
            if self._turn is None:
                opening = self._signer.turn(agent.name, _json.describe(context.turn_input), **self._members)
                self._turn = await asyncio.to_thread(lambda: self._scope.enter_context(opening))
            return self._turn

    def _close_turn(self, output: object) -> Message:
        with self._scope:
            self.turn.fail_open_calls("the agent finished before this call did")
            return self.turn.output(output)


def _call_key(context: RunContextWrapper[Any], tool: Tool) -> str:
    """Returns what pairs a call with its result. Only function tools have an id, or run in parallel."""
    return context.tool_call_id if isinstance(context, ToolContext) else tool.name


def _arguments(context: RunContextWrapper[Any]) -> dict[str, Any]:
    if not isinstance(context, ToolContext):
        return {}
    try:
        arguments = _json.parse(context.tool_arguments)
    except ValueError:
        arguments = None
    return arguments if isinstance(arguments, dict) else {"input": context.tool_arguments}


class _FailureMarker:
    """Wraps the function that turns a tool's exception into text, and marks the call's context."""

    def __init__(self, to_text: ToolErrorFunction) -> None:
        self._to_text = to_text

    def __call__(self, context: RunContextWrapper[Any], error: Exception) -> Any:
        setattr(context, _FAILED_MARK, True)
        return self._to_text(context, error)


def _mark_failures(tool: FunctionTool) -> None:
    """Makes a tool's failures visible. The SDK reports them to hooks as if they were results."""
    to_text = resolve_function_tool_failure_error_function(tool)
    if to_text is not None and not isinstance(to_text, _FailureMarker):
        set_function_tool_failure_error_function(tool, _FailureMarker(to_text))
    if tool.timeout_seconds is not None and not isinstance(tool.timeout_error_function, _FailureMarker):
        text = default_tool_timeout_error_message(tool_name=tool.name, timeout_seconds=tool.timeout_seconds)
        tool.timeout_error_function = _FailureMarker(tool.timeout_error_function or (lambda *_: text))
