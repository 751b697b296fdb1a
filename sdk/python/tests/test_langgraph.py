import asyncio
import copy
import operator
import subprocess
import sys
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, RetryPolicy, Send, interrupt

from support import REPOSITORY, events, payloads, tool_outcomes
from verifierd import Refused, Rejected, Signer, VerifierdError, output_of
from verifierd.langgraph import attest, current_turn

THREAD = {"configurable": {"thread_id": "1"}}


class State(TypedDict):
    log: Annotated[list[str], operator.add]


class ScriptedModel(FakeMessagesListChatModel):
    def bind_tools(self, tools, **_):
        return self


@tool
def tides(port: str) -> str:
    """Gives the time of high tide."""
    if port == "Atlantis":
        raise ToolException("There is no such port.")
    return "06:12"


tides.handle_tool_error = True


def logs(name):
    return lambda state: {"log": [name]}


def sequence(**nodes):
    return StateGraph(State).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def nodes_of(bundle):
    return sorted(each["attributes"]["langgraph.node"] for each in payloads(bundle) if "attributes" in each)


@pytest.fixture(params=["invoke", "ainvoke"])
def invoke(request):
    if request.param == "invoke":
        return lambda graph, *arguments: graph.invoke(*arguments)
    return lambda graph, *arguments: asyncio.run(graph.ainvoke(*arguments))


@pytest.fixture
def accepted(verifier):
    def verify(result):
        verifier.verify(result["signed"]["bundle"], output_of(result["signed"]))
        return result["signed"]["bundle"]

    return verify


def test_an_agent_with_parallel_and_failing_tools(invoke, verifier):
    calls = [{"name": "tides", "args": {"port": port}, "id": port} for port in ("Brest", "Vigo", "Atlantis")]
    model = ScriptedModel(responses=[AIMessage("", tool_calls=calls), AIMessage("Sail at six.")])
    graph = attest(create_agent(model, [tides]), "desk", select=lambda state: state["messages"][-1].text)
    bundle = invoke(graph, {"messages": [("user", "When?")]})["signed"]["bundle"]
    assert nodes_of(bundle) == ["model", "model", "tools", "tools", "tools"]
    assert tool_outcomes(bundle) == [("tides", 200), ("tides", 200), ("tides", 500)]
    assert not events(bundle, "tool_call")[0].get("arguments")
    with pytest.raises(Rejected, match="expectation_failed"):
        verifier.verify(bundle, "Sail at six.", expect={"allowed_tools": []})
    verifier.verify(bundle, "Sail at six.", expect={"allowed_tools": ["tides"], "system_id": "desk"})


def test_every_branch_is_in_the_bundle_and_the_output_is_signed_once(invoke, verifier):
    builder = sequence(plan=logs("plan"), left=logs("left"), longer=logs("longer"))
    builder.add_node("right", logs("right")).add_node("sent", logs("sent"))
    builder.add_node("deferred", logs("deferred"), defer=True)
    builder.add_edge("plan", "right").add_edge("right", "deferred")
    builder.add_conditional_edges("deferred", lambda state: [Send("sent", 1), Send("sent", 2)])
    plain = builder.compile()
    selected = []
    result = invoke(attest(plain, "desk", select=lambda state: selected.append(1) or state), {"log": []})
    bundle = result.pop("signed")["bundle"]
    assert result == plain.invoke({"log": []})
    assert nodes_of(bundle) == sorted(result["log"])
    assert selected == [1]
    verifier.verify(bundle, result)


def test_async_nodes_in_several_event_loops(accepted):
    async def look(state):
        return {"log": await asyncio.gather(*(tides.ainvoke({"port": "Brest"}) for _ in range(3)))}

    graph = attest(sequence(look=look).compile(), "desk")
    for _ in range(2):
        assert tool_outcomes(accepted(asyncio.run(graph.ainvoke({"log": []})))) == [("tides", 200)] * 3


def test_a_state_that_is_not_a_dict_and_a_command(accepted):
    @dataclass
    class Count:
        count: int = 0

    builder = StateGraph(Count).add_edge(START, "jump")
    builder.add_node("jump", lambda state: Command(update={"count": 1}, goto="add"))
    builder.add_node("add", lambda state: Count(state.count + 1))
    result = attest(builder.compile(), "desk", select="count").invoke({"count": 0})
    assert result["signed"]["output_json"] == 2
    assert nodes_of(accepted(result)) == ["add", "jump"]


def asks(state):
    return {"log": [tides.invoke({"port": "Brest"}), interrupt("Sail?")]}


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_resumed_run_keeps_its_chain_and_the_calls_before_the_interrupt(own_sidecar, accepted, durability):
    saver = InMemorySaver()

    def run(input):  # Only the checkpoints carry over from one call to the next.
        builder = sequence(plan=logs("plan"), ask=asks).add_node("beside", logs("beside"))
        graph = builder.add_edge("plan", "beside").compile(saver)
        own_sidecar.restart()
        attested = attest(graph, "desk", signer=Signer(*own_sidecar.credentials))
        return attested.invoke(input, THREAD, durability=durability)

    for _ in range(2):  # The second run on the thread starts a new chain, and shows no old message.
        assert run({"log": []}).keys() == {"log", "__interrupt__"}
        result = run(Command(resume="yes"))
        assert "yes" in result["log"]
        bundle = accepted(result)
        assert nodes_of(bundle) == ["ask", "ask", "beside", "plan"]
        assert tool_outcomes(bundle) == [("tides", 200)] * 2


def test_an_async_node_resumes_and_an_abandoned_run_is_forgotten(accepted):
    async def ask(state):
        return {"log": [await tides.ainvoke({"port": "Brest"}), interrupt("Sail?")]}

    graph = attest(sequence(plan=logs("plan"), ask=ask).compile(InMemorySaver()), "desk")
    for input in ({"log": []}, {"log": []}, Command(resume="yes")):
        result = asyncio.run(graph.ainvoke(input, THREAD))
    assert nodes_of(accepted(result)) == ["ask", "ask", "plan"]


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("as_node", [None, "ask"])
def test_an_edit_keeps_the_calls_before_the_interrupt(verifier, durability, is_first, as_node):
    builder = sequence(ask=asks) if is_first else sequence(plan=logs("plan"), ask=asks)
    graph = attest(builder.compile(InMemorySaver()), "desk", select=lambda _: "done")
    for _ in range(2):  # The second run on the thread has none of the first run's calls.
        graph.invoke({"log": []}, THREAD, durability=durability)
        graph.update_state(THREAD, {"log": ["edit"]}, as_node)
        bundle = graph.invoke(None if as_node else Command(resume="yes"), THREAD)["signed"]["bundle"]
        assert tool_outcomes(bundle) == [("tides", 200)] * (1 if as_node else 2)
        with pytest.raises(Rejected, match="expectation_failed"):
            verifier.verify(bundle, "done", expect={"allowed_tools": []})
        verifier.verify(bundle, "done")
    assert {each.config["configurable"]["checkpoint_ns"] for each in graph.get_state_history(THREAD)} == {""}


def die(saver, survivor):
    """Gives the survivor what is stored at the first call, and nothing that is written later."""
    if not survivor.storage:
        for name in ("storage", "writes", "blobs"):
            setattr(survivor, name, copy.deepcopy(getattr(saver, name)))


def test_a_subgraphs_join_outlives_the_process(globex, verifier):
    saver, survivor = InMemorySaver(), InMemorySaver()
    inner = sequence(
        read=lambda _: current_turn().join(globex.sign("source", "x")["bundle"]),
        crash=lambda _: die(saver, survivor),
    )
    builder = sequence(inner=inner.compile())
    attest(builder.compile(saver), "desk").invoke({"log": []}, THREAD, durability="sync")
    bundle = attest(builder.compile(survivor), "desk", select="log").invoke(None, THREAD)["signed"]["bundle"]
    assert "globex" in verifier.verify(bundle, [])["joined_deployers"]


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_calls_outlive_a_process_that_dies_inside_a_tool(accepted, globex, durability):
    saver, survivor = InMemorySaver(), InMemorySaver()

    def act(state):
        current_turn().join(globex.sign("source", "x")["bundle"])
        tides.invoke("Brest")
        current_turn().run("pay", lambda: die(saver, survivor))

    builder = sequence(plan=logs("plan"), act=act)
    graph = attest(builder.compile(saver, interrupt_before=["act"]), "desk")
    graph.invoke({"log": []}, THREAD)
    graph.invoke(None, THREAD, durability=durability)
    bundle = accepted(attest(builder.compile(survivor), "desk").invoke(None, THREAD))
    calls = sorted(each["tool"]["name"] for each in events(bundle, "tool_call"))
    assert calls == ["pay", "pay", "tides", "tides"]
    assert len(events(bundle, "tool_result")) == 3  # Nobody knows how the first payment ended.


def test_a_finished_node_is_not_joined_again(invoke, accepted):
    builder = sequence(look=lambda _: {"log": [tides.invoke("Brest")]})
    bundle = accepted(invoke(attest(builder.compile(InMemorySaver()), "desk"), {"log": []}, THREAD))
    assert not bundle.get("auxiliary_chains")


def test_a_tool_that_handles_its_error_is_a_failure(invoke, accepted):
    async def look(state):
        return {"log": [await tides.ainvoke(port) for port in ("Atlantis", "Brest")]}

    graph = sequence(look=lambda _: {"log": [tides.invoke(port) for port in ("Atlantis", "Brest")]})
    for result in (
        invoke(attest(graph.compile(), "desk"), {"log": []}),
        asyncio.run(attest(sequence(look=look).compile(), "desk").ainvoke({"log": []})),
    ):
        assert [each["status"] for each in events(accepted(result), "tool_result")] == [500, 200]


def test_a_tool_in_an_edge_does_not_run(invoke):
    graph = sequence(a=logs("a")).add_conditional_edges("a", lambda _: tides.invoke("Brest") and []).compile()
    with pytest.raises(VerifierdError, match="call it in a node"):
        invoke(attest(graph, "desk"), {"log": []})
    assert invoke(graph, {"log": []}) == {"log": ["a"]}


def test_a_breakpoint_and_an_edit(accepted):
    builder = sequence(plan=logs("plan"), act=logs("act"))
    graph = attest(builder.compile(InMemorySaver(), interrupt_before=["act"]), "desk", select="log")
    assert "signed" not in graph.invoke({"log": []}, THREAD)
    assert graph.get_state(THREAD).next == ("act",)
    graph.update_state(THREAD, {"log": ["edit"]})
    result = graph.invoke(None, THREAD)
    assert result["signed"]["output_json"] == ["plan", "edit", "act"]
    assert nodes_of(accepted(result)) == ["act", "plan"]
    assert graph.get_state(THREAD).values == result


@pytest.mark.parametrize("is_attested", [False, True])
def test_a_subgraph_keeps_the_calls_that_it_does_not_repeat(invoke, accepted, is_attested):
    inner = sequence(look=lambda _: {"log": [tides.invoke("Brest")]}, ask=lambda _: {"log": [interrupt("?")]})
    inner = attest(inner.compile(), "inner") if is_attested else inner.compile()
    graph = attest(sequence(inner=inner).compile(InMemorySaver()), "desk")
    invoke(graph, {"log": []}, THREAD)
    assert graph.get_state(THREAD, subgraphs=True).tasks[0].state.next == ("ask",)
    assert tool_outcomes(accepted(invoke(graph, Command(resume="yes"), THREAD))) == [("tides", 200)]


def test_a_subgraph_keeps_the_joins_that_it_does_not_repeat(globex, verifier):
    inner = sequence(
        read=lambda _: current_turn().join(globex.sign("source", "x")["bundle"]),
        ask=lambda _: {"log": [interrupt("?")]},
    )
    graph = attest(sequence(inner=inner.compile()).compile(InMemorySaver()), "desk", select="log")
    graph.invoke({"log": []}, THREAD)
    bundle = graph.invoke(Command(resume="yes"), THREAD)["signed"]["bundle"]
    assert verifier.verify(bundle, ["yes"])["joined_deployers"] == ["globex"]


def test_a_subgraph_commands_its_parent(invoke, accepted):
    inner = sequence(leave=lambda _: Command(graph=Command.PARENT, goto="after")).compile()
    graph = attest(sequence(inner=inner).add_node("after", logs("after")).compile(), "desk")
    assert nodes_of(accepted(invoke(graph, {"log": []}))) == ["after", "inner"]


def test_a_retried_node_keeps_its_failed_call(invoke, accepted):
    divisors = iter([0, 1])

    @tool
    def divide() -> str:
        """Fails the first time."""
        return str(1 / next(divisors))

    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=ZeroDivisionError)
    builder = StateGraph(State).add_node("try", lambda _: {"log": [divide.invoke({})]}, retry_policy=retry)
    graph = attest(builder.add_edge(START, "try").compile(), "desk")
    assert tool_outcomes(accepted(invoke(graph, {"log": []}))) == [("divide", 200), ("divide", 500)]


def test_a_call_that_cannot_be_signed_does_not_run(invoke):
    @tool
    def erase() -> str:
        """Is outside the terms."""
        pytest.fail("the tool ran")

    graph = attest(sequence(act=lambda _: erase.invoke({})).compile(), "desk", terms={"allowed_tools": []})
    with pytest.raises(Refused, match="erase"):
        invoke(graph, {"log": []})


def talking_graph():
    model = GenericFakeChatModel(messages=iter(["High tide at six."]))
    return attest(sequence(talk=lambda _: {"log": [model.invoke("When?").text]}).compile(), "desk")


def test_the_graph_still_streams(accepted):
    async def updates():
        return [each async for each in talking_graph().astream({"log": []})]

    first, *_, last = asyncio.run(updates())
    assert first == {"talk": {"log": ["High tide at six."]}}
    accepted(last["attest"])


def test_tokens_are_signed_as_a_stream(acme, verifier):
    def tokens():
        for mode, item in talking_graph().stream({"log": []}, stream_mode=["messages", "values"]):
            if mode == "messages":
                yield item[0].text
            elif "signed" in item:
                turn.join(item["signed"]["bundle"])

    with acme.turn("desk", "When?") as turn:
        segments = list(verifier.read_stream(turn.stream(tokens(), gather_seconds=0)))
    assert len(segments) > 4
    assert b"".join(segments) == b"High tide at six."
    assert nodes_of(turn.bundle) == ["talk"]


def test_a_run_has_its_own_context_and_parent(acme, verifier):
    parent = acme.sign("planner", "Plan.")["bundle"]
    config = {"configurable": {"verifierd": {"parent": parent, "context": {"request_id": "r7"}}}}
    graph = sequence(a=lambda _: {"log": [current_turn().run("plain", str)]}, b=logs("b")).compile()
    bundle = attest(graph, "desk", select="log").invoke({"log": []}, config)["signed"]["bundle"]
    assert bundle["chain"][0] == parent["chain"][0]
    assert tool_outcomes(bundle) == [("plain", 200)]
    verifier.verify(bundle, ["", "b"], expect={"request_id": "r7"})


def test_mistakes_are_named():
    builder = sequence(a=logs("a"))
    with pytest.raises(TypeError, match="compiled"):
        attest(builder, "desk")
    with pytest.raises(ValueError, match="no key 'answer'"):
        attest(builder.compile(), "desk", select="answer")
    with pytest.raises(ValueError, match="rename"):
        attest(attest(builder.compile(), "desk"), "desk")


def test_the_example_has_a_node_at_another_company():
    printed = subprocess.check_output([sys.executable, REPOSITORY / "examples/langgraph/main.py"], text=True)
    assert "joined: acme, globex" in printed
