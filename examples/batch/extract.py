"""Reads a folder of invoices, with one agent for each, under one rate limit and one budget."""

from pathlib import Path

from pydantic import BaseModel

from actors import Context, actor, tool
from actors.agent import Agent, Budget


class Invoice(BaseModel):
    customer: str
    cents: int


class Report(BaseModel):
    invoices: dict[str, Invoice]  # By file name.
    failures: dict[str, str]


reader = Agent(
    "Extract the invoice.", model="claude-opus-4-7", output=Invoice, max_tokens=200, queue="model"
)


@tool(idempotent=True)
def read_folder(folder: str) -> dict[str, str]:
    return {file.name: file.read_text("utf-8-sig") for file in sorted(Path(folder).glob("*.txt"))}


@actor(budget=Budget(max_cost_usd=20))
async def extract(ctx: Context, folder: str) -> Report:
    texts = await ctx.call(read_folder, folder)
    ends = await ctx.map(reader, texts.values(), limit=16, return_exceptions=True)
    report = Report(invoices={}, failures={})
    for name, end in zip(texts, ends, strict=True):
        if isinstance(end, Exception):
            report.failures[name] = str(end)
        else:
            report.invoices[name] = end.output
    return report
