"""The web tier of a support chat. It keeps nothing, so it may be killed at any moment.

`python demo.py` runs it on a mock model. With a real one, in this folder:

    ANTHROPIC_API_KEY=... perdure serve &
    uvicorn app:app

It has no sign-in: whoever knows a chat's id can read it and approve its refunds.
"""

import contextlib
import json
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, Header, Request
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from pydantic import BaseModel
from support import support

from actors import UsageError
from supervisor.api import connect_async


class Message(BaseModel):
    text: str
    key: str  # The page makes one for each message, so that sending it again is safe.


class Answer(BaseModel):
    step: str
    approved: bool


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI):
    async with connect_async() as app.state.perdure:
        yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(UsageError)
async def refuse(request: Request, error: UsageError):
    return JSONResponse({"detail": str(error)}, 400)


@app.get("/")
async def page():
    return FileResponse(Path(__file__).with_name("index.html"))


@app.post("/chats/{id}/messages")
async def send(id: str, message: Message):
    await app.state.perdure.send(id, message.text, key=message.key, start=support)


@app.post("/chats/{id}/stop")
async def stop(id: str):
    await app.state.perdure.interrupt(id)


@app.post("/chats/{id}/approvals")
async def answer(id: str, answer: Answer):
    verb = app.state.perdure.approve if answer.approved else app.state.perdure.deny
    await verb(id, step=answer.step, by="the chat page")


@app.get("/chats/{id}/stream")
async def stream(id: str, last_event_id: Annotated[str | None, Header()] = None):
    """A browser that loses its connection comes back by itself, with the last id that it saw."""
    await app.state.perdure.show(id)  # An unknown chat is refused before the response begins.

    async def events():
        items = app.state.perdure.stream(id, last_event_id, also=["message", "log"])
        async with contextlib.aclosing(items):
            yield "retry: 500\n\n"
            async for item in items:
                yield f"id: {item['cursor']}\ndata: {json.dumps(item)}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")
