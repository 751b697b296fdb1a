"""Observes what the OpenAI Agents SDK does not tell a run's hooks.

It reports a tool's failure, or a guardrail's replacement, as if that were the result, and gives no
hooks to a run inside a tool. The wrappers here stay in place, and do nothing for an unwatched call.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from agents import Agent, FunctionTool, RunContextWrapper, RunHooks
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from ._steps import Call

_WATCH = "_verifierd_watch"


@dataclass
class Watch:
    """One call of a function tool."""

    calls: dict[object, Call] = field(default_factory=dict)
    """The signed call, by the hooks that signed it."""
    wrap_hooks: list[Callable[[RunHooks[Any] | None], RunHooks[Any]]] = field(default_factory=list)
    """Each adds to the hooks of a run that starts inside the tool."""
    has_returned: bool = False
    has_failed: bool = False
    output: object = None


_running: ContextVar[Watch | None] = ContextVar("verifierd_watch", default=None)


def watch(context: RunContextWrapper[Any], agent: Agent[Any], tool: FunctionTool) -> Watch:
    """Returns the watch on a call. It must first be asked for before the tool runs."""
    if not hasattr(context, _WATCH):
        setattr(context, _WATCH, Watch())
        _install(agent, tool)
    found: Watch = getattr(context, _WATCH)
    return found


def _install(agent: Agent[Any], tool: FunctionTool) -> None:
    # The SDK's own invoker turns an exception into text, so the wrapper goes inside it.
    if hasattr(tool.on_invoke_tool, "_invoke_tool_impl"):
        _wrap_once(tool.on_invoke_tool, "_invoke_tool_impl", _WatchedTool)
    else:
        _wrap_once(tool, "on_invoke_tool", _WatchedTool)
    for server in agent.mcp_servers:
        _wrap_once(server, "call_tool", _WatchedServer)
    if not isinstance(get_default_agent_runner(), _WatchedRunner):
        set_default_agent_runner(_WatchedRunner(get_default_agent_runner()))


def _wrap_once(owner: object, name: str, wrapper: type[Any]) -> None:
    if not isinstance(getattr(owner, name), wrapper):
        setattr(owner, name, wrapper(getattr(owner, name)))


@dataclass
class _WatchedTool:
    invoke: Callable[[Any, str], Awaitable[Any]]

    async def __call__(self, context: Any, arguments: str) -> Any:
        watched: Watch | None = getattr(context, _WATCH, None)
        if watched is None or watched is _running.get():  # A tool may pass its context to another.
            return await self.invoke(context, arguments)
        token = _running.set(watched)
        try:
            watched.output = await self.invoke(context, arguments)
        finally:
            _running.reset(token)
        watched.has_returned = True
        return watched.output


@dataclass
class _WatchedServer:
    call_tool: Callable[..., Awaitable[Any]]

    async def __call__(self, *arguments: Any, **options: Any) -> Any:
        result = await self.call_tool(*arguments, **options)
        if (watched := _running.get()) is not None:
            watched.has_failed = bool(result.isError)
        return result


class _WatchedRunner(AgentRunner):
    def __init__(self, runner: AgentRunner) -> None:
        self._runner = runner

    async def run(self, *arguments: Any, **options: Any) -> Any:
        return await self._runner.run(*arguments, **_with_hooks(options))

    def run_sync(self, *arguments: Any, **options: Any) -> Any:
        return self._runner.run_sync(*arguments, **_with_hooks(options))

    def run_streamed(self, *arguments: Any, **options: Any) -> Any:
        return self._runner.run_streamed(*arguments, **_with_hooks(options))


def _with_hooks(options: dict[str, Any]) -> dict[str, Any]:
    if (watched := _running.get()) is not None:
        for wrap in watched.wrap_hooks:
            options["hooks"] = wrap(options.get("hooks"))
    return options
