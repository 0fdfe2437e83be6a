"""Posts each run that parks or fails to $ALERT_URL. Name it in perdure.toml:

on_parked = "alerts.py:alert"
on_failed = "alerts.py:alert"
"""

import json
import os
import urllib.request

from actors import Context, actor, idempotency_key, tool


@tool(idempotent=True, retries=8)
def post(text: str) -> None:
    headers = {"Content-Type": "application/json", "Idempotency-Key": idempotency_key()}
    body = json.dumps({"text": text}).encode()
    request = urllib.request.Request(os.environ["ALERT_URL"], body, headers)
    urllib.request.urlopen(request, timeout=10).close()


@actor
async def alert(ctx: Context, run: dict) -> None:
    await ctx.call(post, f"{run['actor']} {run['id']}: {run['reason']}")
