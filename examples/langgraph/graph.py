"""A planner, two branches and another company's writer. Plain functions stand where models would."""

from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from attested import Message, Sidecar, Tool, Turn

HIGH_TIDES = {"Brest": "06:12", "A Coruña": "05:47"}


class State(TypedDict, total=False):
    question: Message
    plan: Message
    tides: Message
    weather: Message
    article: Message


def high_tide(port: str, account: str) -> str:
    return f"High tide in {port} is at {HIGH_TIDES[port]}."


TIDE_TABLE = Tool(high_tide, version="2", policy="read-only", policy_version="1", clear=["port"])


def planner(turn: Turn, question: str) -> str:
    return "\n".join(port for port in HIGH_TIDES if port in question)


def researcher(turn: Turn, plan: str) -> str:
    with ThreadPoolExecutor() as pool:
        return " ".join(
            pool.map(lambda port: turn.call(TIDE_TABLE, port=port, account="acct-4711"), plan.splitlines())
        )


def forecaster(turn: Turn, plan: str) -> str:
    return f"Light wind from {' to '.join(plan.splitlines())}."


def writer(turn: Turn, tides: str, weather: str) -> str:
    return f"Sail early. {tides} {weather}"


def build(acme: Sidecar, globex: Sidecar) -> CompiledStateGraph[State, None, State, State]:
    to_writer = {"deployer": "globex", "system_id": "writer"}
    graph = StateGraph(State)
    graph.add_node("planner", acme.node(planner, reads=["question"], writes="plan"))
    graph.add_node("researcher", acme.node(researcher, reads=["plan"], writes="tides", grant=to_writer))
    graph.add_node("forecaster", acme.node(forecaster, reads=["plan"], writes="weather"))
    graph.add_node("writer", globex.node(writer, reads=["tides", "weather"], writes="article"))
    graph.add_edge(START, "planner")
    graph.add_edge("planner", "researcher")
    graph.add_edge("planner", "forecaster")
    graph.add_edge(["researcher", "forecaster"], "writer")
    graph.add_edge("writer", END)
    return graph.compile()
