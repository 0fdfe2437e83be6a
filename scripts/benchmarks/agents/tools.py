"""What every agent is given. It imports no framework."""

import os

MODEL = "claude-opus-4-7"
MAX_TOKENS = 1024


async def look_up(item: int) -> str:
    """Look an item up."""
    return os.urandom(100).hex()


async def order(item: int) -> str:
    """Order an item."""
    return os.urandom(100).hex()
