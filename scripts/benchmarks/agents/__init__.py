"""One Pydantic AI agent on Perdure, DBOS and Temporal and with no durability, and our own ``Agent``."""
