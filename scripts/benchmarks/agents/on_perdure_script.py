"""The same from a program that imports the app itself, before the spawner does."""

from scripts.benchmarks.agents import on_perdure
from scripts.benchmarks.agents.app import shop
from scripts.benchmarks.peers.job import Job


def drive(job: Job) -> float:
    return on_perdure.drive(job, shop)
