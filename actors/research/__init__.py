"""A research agent, and its tools, written on the public API alone."""

from actors.research._agent import research
from actors.research._tools import fetch_page, synthesize_findings, web_search

__all__ = ["fetch_page", "research", "synthesize_findings", "web_search"]
