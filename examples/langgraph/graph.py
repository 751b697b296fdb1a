"""A planner, two branches and another company's writer. Plain functions stand where models would."""

from collections.abc import Callable
from typing import Any, TypedDict

from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from verifierd import Delegation, Message, Signer, Verifier
from verifierd.langgraph import attest, current_turn

HIGH_TIDES = {"Brest": "06:12", "A Coruña": "05:47"}


class State(TypedDict, total=False):
    question: str
    ports: list[str]
    tides: str
    weather: str
    article: str


@tool
def high_tide(port: str) -> str:
    """Looks up the time of high tide."""
    return f"High tide in {port} is at {HIGH_TIDES[port]}."


def planner(state: State) -> State:
    return {"ports": [port for port in HIGH_TIDES if port in state["question"]]}


def researcher(state: State) -> State:
    return {"tides": " ".join(high_tide.batch([{"port": port} for port in state["ports"]]))}


def forecaster(state: State) -> State:
    return {"weather": f"Light wind from {' to '.join(state['ports'])}."}


def build(
    signer: Signer, verifier: Verifier, ask_globex: Callable[[str, Delegation], Message]
) -> CompiledStateGraph[Any, Any, Any, Any]:
    def writer(state: State) -> State:
        task = f"{state['tides']} {state['weather']}"
        turn = current_turn()
        delegation = turn.delegate("globex", "writer", task)
        answer = ask_globex(task, delegation)
        verifier.verify(answer["bundle"], answer["output"], expect={"deployers": ["acme", "globex"]})
        turn.join(answer["bundle"], delegation)
        return {"article": answer["output"]}

    graph = StateGraph(State)
    for node in (planner, researcher, forecaster, writer):
        graph.add_node(node)
    graph.add_edge(START, "planner")
    graph.add_edge("planner", "researcher")
    graph.add_edge("planner", "forecaster")
    graph.add_edge(["researcher", "forecaster"], "writer")
    return attest(graph.compile(), "newsroom", signer=signer, select="article")
