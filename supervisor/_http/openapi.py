"""The OpenAPI document, made from the table of routes and their types."""

from __future__ import annotations

import inspect
from collections import defaultdict
from typing import Any

import msgspec

from actors._release import VERSION
from supervisor._http import shapes as s
from supervisor._http.errors import ErrorBody
from supervisor._http.routes import ROUTES, Route
from supervisor._views.results import StreamItem

Json = dict[str, Any]


def document() -> Json:
    shapes = (shape for route in ROUTES for shape in (route.takes, route.gives))
    _, schemas = msgspec.json.schema_components(
        dict.fromkeys([*shapes, ErrorBody, s.Health]), ref_template="#/components/schemas/{name}"
    )
    paths: defaultdict[str, Json] = defaultdict(dict)
    for route in ROUTES:
        paths[route.path][route.method.lower()] = _operation(route, schemas)
    refused = {"default": _json("It was refused.", ErrorBody)}
    paths["/healthz"]["get"] = {
        "operationId": "health",
        "summary": "Whether the daemon has started, and its journal can write.",
        "security": [],
        "responses": {"200": _json("It can work.", s.Health), **refused},
    }
    this = {"description": "It.", "content": {"application/json": {"schema": {"type": "object"}}}}
    paths["/v1/openapi.json"]["get"] = {
        "operationId": "openapi",
        "summary": "This document.",
        "responses": {"200": this, **refused},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Perdure", "version": VERSION},
        "paths": paths,
        "security": [{"token": []}],
        "components": {
            "schemas": {k: v for k, v in schemas.items() if not k.endswith("Query")},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, schemas: Json) -> Json:
    query = route.takes if route.method == "GET" else s.Query
    fields = schemas[query.__name__]["properties"].items()
    parameters: list[Json] = [{"name": k, "in": "query", "schema": v} for k, v in fields]
    if "{id}" in route.path:
        parameters.append({"name": "id", "in": "path", "required": True, "schema": _TEXT})
    responses = {"200": _json("It is done.", route.gives)}
    if route.creates:
        responses = {
            "200": _json("It exists.", route.gives),
            "201": _json("It is new.", route.gives),
        }
    if route.gives is StreamItem:
        parameters.append({"name": "Last-Event-ID", "in": "header", "schema": _TEXT})
        responses = {
            "200": {
                "description": "Each event's data is a StreamItem, with its cursor as the event's id.",
                "content": {"text/event-stream": {"schema": _TEXT}},
            },
            "204": {"description": "The run has ended, and nothing follows the cursor."},
        }
    operation: Json = {
        "operationId": route.handler.__name__,
        "summary": inspect.getdoc(route.handler),
        "description": f"For tokens of these roles: {', '.join(route.roles)}.",
        "parameters": parameters,
        "responses": responses | {"default": _json("It was refused.", ErrorBody)},
    }
    if route.method == "POST":
        is_needed = bool(schemas[route.takes.__name__]["required"])
        operation["requestBody"] = {"required": is_needed, **_json("JSON.", route.takes)}
    return operation


_TEXT = {"type": "string"}


def _json(description: str, shape: type) -> Json:
    schema = {"$ref": f"#/components/schemas/{shape.__name__}"}
    return {"description": description, "content": {"application/json": {"schema": schema}}}
