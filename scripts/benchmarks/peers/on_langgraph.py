"""LangGraph: one node that loops, with each checkpoint written before the next step begins."""

import sqlite3
from collections.abc import Sequence
from typing import Annotated, Any, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph

from scripts.benchmarks.peers.job import Job, require_sync, time_runs, work


def _append(transcript: list[str], writes: Sequence[list[str]]) -> list[str]:
    return [*transcript, *(result for write in writes for result in write)]


class Latest(TypedDict):
    index: int
    steps: int
    result: str


class Whole(TypedDict):
    index: int
    steps: int
    # With an ordinary reducer, every checkpoint would hold the whole list again.
    transcript: Annotated[list[str], DeltaChannel(_append, snapshot_frequency=1000)]


def drive(job: Job) -> float:
    def step(state: Any) -> dict[str, Any]:
        result = work(state["index"])
        kept = {"transcript": [result]} if job.transcript else {"result": result}
        return {"index": state["index"] + 1, **kept}

    plan = StateGraph(Whole if job.transcript else Latest)
    plan.add_node("step", step)
    plan.add_edge(START, "step")
    plan.add_conditional_edges("step", lambda x: END if x["index"] == x["steps"] else "step")
    db = sqlite3.connect(job.store, check_same_thread=False)
    graph = plan.compile(checkpointer=SqliteSaver(db))

    def run(id: str, steps: int) -> None:
        config: Any = {"configurable": {"thread_id": id}, "recursion_limit": steps + 10}
        resuming = job.crash and graph.get_state(config).created_at
        state: Any = None if resuming else {"index": 0, "steps": steps}
        graph.invoke(state, config, durability="sync")

    seconds = time_runs(job, run)
    require_sync(db)
    return seconds
