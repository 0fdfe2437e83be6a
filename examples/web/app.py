"""A Starlette app that submits runs and awaits them. In this folder:

    perdure serve &
    uvicorn app:app
    curl -X PUT localhost:8000/tallies/a -d '{"texts": ["to be or not to be"]}'
    curl localhost:8000/tallies/a

The id in the path is the run's id, so a PUT that is retried starts nothing twice. Either process
may be killed at any moment.
"""

import contextlib

from jobs import tally
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from actors import UsageError
from supervisor.api import RunCancelled, RunFailed, RunParked, connect_async

PATIENCE_S = 20


@contextlib.asynccontextmanager
async def lifespan(app: Starlette):
    async with connect_async() as perdure:
        yield {"perdure": perdure}


async def submit(request: Request) -> JSONResponse:
    try:
        input = await request.json()
        id = await request.state.perdure.start(tally, input, id=request.path_params["id"])
    except ValueError as error:  # Bad JSON, a bad input, or an id that has another input.
        return JSONResponse({"error": str(error)}, 400)
    return JSONResponse({"id": id}, 202)


async def result(request: Request) -> JSONResponse:
    try:
        value = await request.state.perdure.wait(request.path_params["id"], timeout=PATIENCE_S)
    except TimeoutError:
        return JSONResponse({"status": "unfinished; ask again"}, 202)
    except UsageError as error:
        return JSONResponse({"error": str(error)}, 404)
    except (RunFailed, RunParked, RunCancelled) as error:
        return JSONResponse({"error": str(error)}, 409)
    return JSONResponse({"result": value})


app = Starlette(
    lifespan=lifespan,
    routes=[Route("/tallies/{id}", submit, methods=["PUT"]), Route("/tallies/{id}", result)],
)
