"""A LangGraph agent whose tool is a step. Needs `fencepost dev` and `pip install langgraph`.

The agent runs in a child process, which is killed with SIGKILL just after its tool has sent a
refund. A second process runs the graph from the start, and gets the tool's recorded result.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from fencepost import Attempt, Client, Effect

client = Client()


def model(messages: list[AnyMessage], attempt: Attempt) -> AIMessage:
    """A script that stands in for a chat model."""
    if not isinstance(messages[-1], ToolMessage):
        call = {"name": "refund", "args": {"order": "A-17", "cents": 1250}, "id": "call-1"}
        return AIMessage("", tool_calls=[call])
    if attempt.number == 1:
        attempt.progress("writing the answer")
        attempt.wait_cancelled()  # A long model call, during which the process is killed.
    return AIMessage(f"Done: {messages[-1].content}.")


def support(question: str, attempt: Attempt, ledger: Path) -> str:
    @tool
    def refund(order: str, cents: int) -> str:
        """Refunds an order."""

        def send(effect: Effect) -> str:
            with ledger.open("a") as lines:
                print(effect.idempotency_key, order, cents, file=lines)
            return f"refunded {cents} cents on {order}"

        return attempt.step(f"refund {order}", send, input=cents)

    def think(state: MessagesState) -> dict[str, list[AIMessage]]:
        # A real model answers differently each time, so its turns are steps too.
        messages = state["messages"]
        turn = attempt.step(f"model {len(messages)}", lambda: model(messages, attempt).model_dump())
        return {"messages": [AIMessage(**turn)]}

    graph = StateGraph(MessagesState)
    graph.add_node("model", think)
    graph.add_node("tools", ToolNode([refund], handle_tool_errors=False))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    start: Any = {"messages": [HumanMessage(question)]}
    return str(graph.compile().invoke(start)["messages"][-1].content)


def demonstrate(subject: str, ledger: Path) -> None:
    command = [sys.executable, __file__, subject, str(ledger)]
    task = client.submit(subject, "Please refund order A-17.", deadline="3m")

    agent = subprocess.Popen(command)
    try:
        next(seen for seen in task.follow() if seen.progress)
    finally:
        agent.kill()
        agent.wait()
    print("killed the agent after its tool call")

    agent = subprocess.Popen(command)
    try:
        print(task.result())
    finally:
        agent.terminate()
        agent.wait()
    print(f"{task.status().attempts} attempts, {len(ledger.read_text().splitlines())} refund")


if len(sys.argv) == 3:
    client.worker(sys.argv[1], lambda q, attempt: support(q, attempt, Path(sys.argv[2]))).run()
else:
    with TemporaryDirectory() as folder:
        demonstrate(f"support.{uuid4().hex}", Path(folder, "ledger"))
