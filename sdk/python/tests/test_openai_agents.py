import asyncio
import json
from uuid import uuid4

import agents
import pytest
from agents import Agent, Model, ModelResponse, Runner, RunState, Usage, UserError, function_tool
from agents.mcp import MCPServer
from mcp.types import CallToolResult, Tool
from openai.types.responses import (
    Response,
    ResponseApplyPatchToolCall,
    ResponseCompletedEvent,
    ResponseComputerToolCall,
    ResponseFunctionShellToolCall,
    ResponseFunctionToolCall,
    ResponseFunctionWebSearch,
    ResponseOutputMessage,
)
from pydantic import BaseModel

from support import payloads, tool_outcomes
from verifierd import Refused, Signer, VerifierdError
from verifierd.openai_agents import AttestHooks, run


class ScriptedModel(Model):
    def __init__(self, *outputs):
        self.outputs = list(outputs)

    async def get_response(self, *_, **__):
        return ModelResponse(self.outputs.pop(0), Usage(), None)

    async def stream_response(self, *_, **__):
        response = Response.model_construct(id="r", output=self.outputs.pop(0), usage=None)
        yield ResponseCompletedEvent.model_construct(type="response.completed", response=response)


def calls(name, **arguments):
    return ResponseFunctionToolCall(
        type="function_call", call_id=uuid4().hex, name=name, arguments=json.dumps(arguments)
    )


def says(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return [
        ResponseOutputMessage(type="message", id="m", role="assistant", status="completed", content=content)
    ]


@function_tool
def tides(port: str) -> str:
    return {"Brest": "06:12"}[port]


@function_tool(timeout=0.01)
async def hang() -> str:
    await asyncio.Event().wait()


@function_tool(needs_approval=True)
def book() -> str:
    return "booked"


def desk():
    script = [calls("tides", port="Brest"), calls("tides", port="Atlantis"), calls("hang")]
    pilot = Agent("pilot", model=ScriptedModel(script, says("Sail at six.")), tools=[tides, hang])
    return Agent("desk", model=ScriptedModel([calls("transfer_to_pilot")]), handoffs=[pilot])


async def streamed(agent, prompt):
    hooks = AttestHooks()
    result = Runner.run_streamed(agent, prompt, hooks=hooks)
    with pytest.raises(VerifierdError, match="not finished"):
        await hooks.sign(result)
    async for _ in result.stream_events():
        pass
    return result, await hooks.sign(result)


@pytest.mark.parametrize("runner", [run, streamed])
def test_a_handoff_and_parallel_tools_that_fail(runner, verifier):
    result, message = asyncio.run(runner(desk(), "When?"))
    verifier.verify(message["bundle"], result.final_output, expect={"system_id": "pilot"})
    assert [each["system_id"] for each in payloads(message["bundle"])] == ["desk"] * 2 + ["pilot"] * 8
    assert tool_outcomes(message["bundle"]) == [("hang", 500), ("tides", 200), ("tides", 500)]


@pytest.mark.parametrize("runner", [run, streamed])
@pytest.mark.parametrize("form", ["as_tool", "streamed", "by hand"])
def test_an_agent_inside_a_tool_has_its_calls_recorded(runner, form, verifier):
    seen = []

    class Own(agents.RunHooks):
        async def on_tool_start(self, context, agent, tool):
            seen.append(tool.name)

    @function_tool(name_override="ask")
    async def by_hand(input: str) -> str:
        return (await Runner.run(desk(), input, hooks=Own())).final_output

    on_stream = (lambda _: None) if form == "streamed" else None
    ask = by_hand if form == "by hand" else desk().as_tool("ask", "Asks.", hooks=Own(), on_stream=on_stream)
    agent = Agent("front", model=ScriptedModel([calls("ask", input="When?")], says("Six.")), tools=[ask])
    bundle = asyncio.run(runner(agent, "When?"))[1]["bundle"]
    assert tool_outcomes(bundle) == [("ask", 200), ("hang", 500), ("tides", 200), ("tides", 500)]
    assert sorted(seen) == ["hang", "tides", "tides"]
    verifier.verify(bundle, "Six.", expect={"system_id": "front"})
    assert asyncio.run(Runner.run(desk(), "When?")).final_output == "Sail at six."


@pytest.mark.parametrize("kind", ["shell", "patch", "computer"])
def test_a_tool_whose_call_the_hooks_cannot_see_does_not_run(kind):
    ran = []

    def act(*arguments):
        ran.append(arguments)
        return ""

    methods = dict.fromkeys([*agents.Computer.__abstractmethods__, "delete_file"], act)
    driver = type("Driver", (agents.Computer,), methods)()
    common = {"id": "1", "call_id": "1", "status": "completed"}
    if kind == "shell":
        tool = agents.ShellTool(act)
        call = ResponseFunctionShellToolCall(type="shell_call", action={"commands": ["true"]}, **common)
    elif kind == "patch":
        tool = agents.ApplyPatchTool(driver)
        operation = {"type": "delete_file", "path": "a"}
        call = ResponseApplyPatchToolCall(type="apply_patch_call", operation=operation, **common)
    else:
        tool = agents.ComputerTool(driver)
        call = ResponseComputerToolCall(
            type="computer_call", action={"type": "wait"}, pending_safety_checks=[], **common
        )
    with pytest.raises(VerifierdError, match="cannot be signed"):
        asyncio.run(run(Agent("desk", model=ScriptedModel([call], says("Done.")), tools=[tool]), "Go."))
    assert not ran


def test_an_mcp_error_is_a_failure():
    class Server(MCPServer):
        name = "catalogue"
        connect = cleanup = list_prompts = get_prompt = None

        async def list_tools(self, *_):
            return [Tool(name=name, inputSchema={"type": "object"}) for name in ("good", "bad")]

        async def call_tool(self, name, arguments):
            return CallToolResult(content=[{"type": "text", "text": name}], isError=name == "bad")

    model = ScriptedModel([calls("good"), calls("bad")], says("Done."))
    _, message = asyncio.run(run(Agent("desk", model=model, mcp_servers=[Server()]), "Go."))
    assert tool_outcomes(message["bundle"]) == [("bad", 500), ("good", 200)]


def test_the_result_is_the_tools_and_not_a_guardrails():
    censor = agents.tool_output_guardrail(lambda _: agents.ToolGuardrailFunctionOutput.reject_content("no"))
    tool = function_tool(lambda: "06:12", name_override="look", tool_output_guardrails=[censor])
    agent = Agent("desk", model=ScriptedModel([calls("look")], says("Done.")), tools=[tool])
    contents = []
    asyncio.run(run(agent, "Go.", hooks=AttestHooks(Signer(on_salt=lambda *each: contents.append(each[2])))))
    assert contents[-1] == b"06:12"


def test_a_cancelled_run_is_not_signed():
    async def main():
        hooks = AttestHooks()
        result = Runner.run_streamed(desk(), "When?", hooks=hooks)
        result.cancel()
        await hooks.sign(result)

    with pytest.raises(VerifierdError, match="no final output"):
        asyncio.run(main())


def test_a_hosted_tool_and_a_structured_output(verifier):
    class Tide(BaseModel):
        hour: int

    action = {"type": "search", "query": "tides"}
    search = ResponseFunctionWebSearch(type="web_search_call", id="w", status="completed", action=action)
    agent = Agent("desk", model=ScriptedModel([search, *says('{"hour": 6}')]), output_type=Tide)
    _, message = asyncio.run(run(agent, "When?"))
    verifier.verify(message["bundle"], {"hour": 6})
    assert tool_outcomes(message["bundle"]) == [("web_search", 200)]


def test_a_tool_that_ends_the_run_is_recorded():
    @function_tool(failure_error_function=None)
    def crash() -> str:
        raise OSError

    hooks = AttestHooks()
    with pytest.raises(UserError):
        asyncio.run(
            run(Agent("desk", model=ScriptedModel([calls("crash")]), tools=[crash]), "Go.", hooks=hooks)
        )
    assert tool_outcomes(hooks.bundle) == [("crash", 500)]


def test_a_call_that_cannot_be_signed_does_not_run():
    ran = []
    tool = function_tool(lambda: ran.append(1), name_override="erase")
    agent = Agent("desk", model=ScriptedModel([calls("erase")], says("Done.")), tools=[tool])
    with pytest.raises(UserError) as caught:
        asyncio.run(run(agent, "Go.", hooks=AttestHooks(terms={"allowed_tools": []})))
    assert isinstance(caught.value.__cause__, Refused)
    assert not ran


@pytest.mark.parametrize("resume_with", ["the same hooks", "the bundle", "nothing"])
def test_a_run_that_pauses_for_approval(resume_with, verifier):
    async def main():
        model = ScriptedModel([calls("tides", port="Brest")], [calls("book")], says("Booked."))
        agent = Agent("desk", model=model, tools=[tides, book])
        hooks = AttestHooks()
        paused = await Runner.run(agent, "Book.", hooks=hooks)
        with pytest.raises(VerifierdError, match="not finished"):
            await hooks.sign(paused)
        state = await RunState.from_string(agent, paused.to_state().to_string())
        state.approve(state.get_interruptions()[0])
        if resume_with != "the same hooks":
            hooks = AttestHooks(parent=hooks.bundle if resume_with == "the bundle" else None)
        return (await run(agent, state, hooks=hooks))[1]["bundle"]

    if resume_with == "nothing":
        with pytest.raises(VerifierdError, match="missed part"):
            asyncio.run(main())
        return
    bundle = asyncio.run(main())
    verifier.verify(bundle, "Booked.")
    assert tool_outcomes(bundle) == [("book", 200), ("tides", 200)]


def test_an_approval_inside_a_tool_keeps_every_call(verifier):
    async def main():
        model = ScriptedModel([calls("tides", port="Brest")], [calls("book")], says("Booked."))
        ask = Agent("clerk", model=model, tools=[tides, book]).as_tool("ask", "Asks.")
        agent = Agent("desk", model=ScriptedModel([calls("ask", input="Book.")], says("Done.")), tools=[ask])
        hooks = AttestHooks()
        state = (await Runner.run(agent, "Book.", hooks=hooks)).to_state()
        state.approve(state.get_interruptions()[0])
        return (await run(agent, state, hooks=hooks))[1]["bundle"]

    bundle = asyncio.run(main())
    verifier.verify(bundle, "Done.")
    assert [each for each in tool_outcomes(bundle) if each[0] != "ask"] == [("book", 200), ("tides", 200)]


@pytest.mark.parametrize("is_stale", [False, True])
def test_only_the_latest_pauses_bundle_resumes_a_run(is_stale):
    refuse = agents.tool_input_guardrail(lambda _: agents.ToolGuardrailFunctionOutput.reject_content("no"))
    barred = function_tool(lambda: "ran", name_override="barred", tool_input_guardrails=[refuse])

    async def main():
        model = ScriptedModel([calls("barred")], [calls("book")], [calls("book")], says("Done."))
        agent = Agent("desk", model=model, tools=[book, barred])
        input, bundles = "Book.", [None]
        for decide in (RunState.approve, RunState.reject):
            hooks = AttestHooks(parent=bundles[-1])
            paused = await Runner.run(agent, input, hooks=hooks)
            input = await RunState.from_string(agent, paused.to_state().to_string())
            decide(input, input.get_interruptions()[0])
            bundles.append(hooks.bundle)
        return (await run(agent, input, hooks=AttestHooks(parent=bundles[-2 if is_stale else -1])))[1]

    if is_stale:
        with pytest.raises(VerifierdError, match="latest pause"):
            asyncio.run(main())
    else:
        assert tool_outcomes(asyncio.run(main())["bundle"]) == [("book", 200)]
