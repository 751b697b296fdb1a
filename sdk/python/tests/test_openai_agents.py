import asyncio
import json
from uuid import uuid4

import pytest
from agents import Agent, Model, ModelResponse, Runner, RunState, Usage, UserError, function_tool
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseFunctionWebSearch,
    ResponseOutputMessage,
)
from pydantic import BaseModel

from support import payloads, tool_outcomes
from verifierd import Refused, VerifierdError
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
