"""Signs runs of the OpenAI Agents SDK: see `run`, and `AttestHooks`."""

import asyncio
from contextlib import ExitStack
from functools import partial
from typing import Any

from agents import Agent, FunctionTool, ModelResponse, RunContextWrapper, RunHooks, Runner, RunResult, Tool
from agents.result import RunResultBase
from agents.tool_context import ToolContext
from typing_extensions import Unpack

from . import _json
from ._errors import VerifierdError
from ._message import Message, member
from ._openai_agents_watch import watch
from ._sidecar_types import Bundle, SignRequest
from ._signer import Signer
from ._steps import FAILED
from ._turn import Turn

__all__ = ["AttestHooks", "run"]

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
        if self._has_parent and _signed_calls(self.bundle) < _executed_calls(result):
            raise VerifierdError("the parent lacks some of the run's calls: give the latest pause's bundle")
        return await asyncio.to_thread(self._close_turn, _json.describe(result.final_output))

    async def on_agent_start(self, context: RunContextWrapper[Any], agent: Agent[Any]) -> None:
        await self._begin(context, agent)

    async def on_llm_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse
    ) -> None:
        self._responses += 1
        await self._record_hosted(context, agent, response)

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool) -> None:
        await self._record_call(context, agent, tool)

    async def on_tool_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool, result: str
    ) -> None:
        await self._record_result(context, agent, tool, result)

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

    async def _record_hosted(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse
    ) -> None:
        for item in response.output:
            # No tool hook reports what the provider ran, such as a web search.
            is_hosted = item.type.endswith(("_call", "_call_output")) and item.type not in _LOCAL_CALLS
            if is_hosted:
                turn = await self._begin(context, agent)
                name = getattr(item, "name", None) or item.type.rpartition("_call")[0]
                call = await asyncio.to_thread(turn.call, name, _arguments(getattr(item, "arguments", "{}")))
                has_failed = getattr(item, "status", None) == "failed" or getattr(item, "error", None)
                await asyncio.to_thread(turn.result, call, item, status=FAILED if has_failed else 200)

    async def _record_call(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool) -> None:
        if not isinstance(tool, FunctionTool) or not isinstance(context, ToolContext):
            # The SDK tells hooks neither the arguments of such a call, nor whether it failed.
            raise VerifierdError(
                f"the tool {tool.name!r} cannot be signed, so it was not run: "
                "use a function tool or an MCP server"
            )
        turn = await self._begin(context, agent)  # A resumed run starts with its approved tools.
        watched = watch(context, agent, tool)
        watched.wrap_hooks.append(partial(_InnerHooks, self))
        arguments = _arguments(context.tool_arguments)
        watched.calls[self] = await asyncio.to_thread(turn.call, tool.name, arguments)

    async def _record_result(
        self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool, text: str
    ) -> None:
        assert isinstance(tool, FunctionTool)
        watched = watch(context, agent, tool)
        status = 200 if watched.has_returned and not watched.has_failed else FAILED
        output = watched.output if watched.has_returned else text
        await asyncio.to_thread(self.turn.result, watched.calls[self], output, status=status)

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


class _InnerHooks(RunHooks[Any]):
    """Records the calls of a run inside a tool in the enclosing turn, and calls that run's own hooks."""

    def __init__(self, outer: AttestHooks, own: RunHooks[Any] | None) -> None:
        self._outer = outer
        self._own: RunHooks[Any] = RunHooks() if own is None or own is outer else own

    async def on_agent_start(self, *arguments: Any, **named: Any) -> None:
        await self._own.on_agent_start(*arguments, **named)

    async def on_agent_end(self, *arguments: Any, **named: Any) -> None:
        await self._own.on_agent_end(*arguments, **named)

    async def on_handoff(self, *arguments: Any, **named: Any) -> None:
        await self._own.on_handoff(*arguments, **named)

    async def on_llm_start(self, *arguments: Any, **named: Any) -> None:
        await self._own.on_llm_start(*arguments, **named)

    async def on_llm_end(self, *arguments: Any, **named: Any) -> None:
        await self._outer._record_hosted(*arguments, **named)
        await self._own.on_llm_end(*arguments, **named)

    async def on_tool_start(self, *arguments: Any, **named: Any) -> None:
        await self._outer._record_call(*arguments, **named)
        await self._own.on_tool_start(*arguments, **named)

    async def on_tool_end(self, *arguments: Any, **named: Any) -> None:
        await self._outer._record_result(*arguments, **named)
        await self._own.on_tool_end(*arguments, **named)


def _signed_calls(bundle: Bundle) -> int:
    return sum(member(receipt, "payload", "event", "type") == "tool_call" for receipt in bundle["chain"])


def _executed_calls(result: RunResultBase) -> int:
    """Counts the calls that have an output, across every pause, and that nobody rejected."""
    items: list[Any] = result.new_items
    answered = {member(item.raw_item, "call_id") for item in items if item.type == "tool_call_output_item"}
    calls = [item.to_input_item() for item in items if item.type == "tool_call_item"]
    approved = {
        call["call_id"]
        for call in calls
        if call["type"] == "function_call"
        and result.context_wrapper.get_approval_status(call["name"], call["call_id"]) is not False
    }
    guardrails = result.tool_input_guardrail_results
    return len(answered & approved) - sum(each.output.behavior["type"] != "allow" for each in guardrails)


def _arguments(text: str) -> dict[str, Any]:
    """A model may write arguments that are no JSON object, and its call is still signed."""
    try:
        arguments = _json.parse(text)
    except ValueError:
        arguments = None
    return arguments if isinstance(arguments, dict) else {"input": text}
