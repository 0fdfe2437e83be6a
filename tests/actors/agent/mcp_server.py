"""An MCP server in plain JSON-RPC, which starts in milliseconds and misbehaves on request.

    python mcp_server.py FOLDER NAME [mute|chatty|endless|odd|shrinking]

It appends "NAME start PID" to FOLDER/starts, and "NAME TOOL" to FOLDER/ledger for each call.
"""

import json
import os
import sys
import threading
import time

OBJECT = {"type": "object", "properties": {}}
PLAIN = [
    {"name": "read", "inputSchema": OBJECT, "annotations": {"readOnlyHint": True}},
    {"name": "put", "inputSchema": OBJECT, "annotations": {"idempotentHint": True}},
    {"name": "send", "inputSchema": OBJECT, "description": "Send it."},
]
ODD = [
    *({"name": name, "inputSchema": OBJECT} for name in ("a.b", "a_b", "x/y", "long" * 40)),
    {"name": "either", "inputSchema": {"type": "object", "oneOf": [OBJECT, OBJECT]}},
    {"name": "untyped", "inputSchema": {}},
]


class Server:
    def __init__(self, folder, name, mode=""):
        self.folder, self.name, self.mode = str(folder), name, mode
        self.tools = ODD if mode == "odd" else PLAIN
        if mode == "shrinking" and not self.first_time("start"):
            self.tools = PLAIN[:2]

    def append(self, file, line):
        with open(os.path.join(self.folder, file), "a") as out:
            out.write(f"{self.name} {line}\n")

    def first_time(self, what):
        try:
            open(os.path.join(self.folder, f"once-{self.name}-{what}"), "x").close()
        except FileExistsError:
            return False
        return True

    def answer(self, request):
        params = request.get("params") or {}
        match request["method"]:
            case "initialize":
                about = {"name": self.name, "version": "1"}
                result = {"capabilities": {"tools": {}}, "serverInfo": about}
                body = {"result": {**result, "protocolVersion": params["protocolVersion"]}}
            case "tools/list":
                body = {"result": self.page(int(params.get("cursor") or 0))}
            case "tools/call":
                body = self.call(params["name"], **params.get("arguments", {}))
            case _:
                body = {"error": {"code": -32601, "message": "Method not found"}}
        return json.dumps({"jsonrpc": "2.0", "id": request["id"], **body})

    def page(self, at):
        more = self.mode == "endless" or at + 2 < len(self.tools)
        return {"tools": self.tools[at : at + 2], **({"nextCursor": str(at + 2)} if more else {})}

    def call(self, tool, gate=None, die=None, reply=None, variable=None, **_):
        if tool not in [known["name"] for known in self.tools]:
            return {"error": {"code": -32602, "message": f"Unknown tool: {tool}"}}
        self.append("ledger", tool)
        if die and self.first_time(die):
            os._exit(1)
        while gate and not os.path.exists(os.path.join(self.folder, gate)):
            time.sleep(0.02)
        text = os.environ.get(variable, "unset") if variable else f"{self.name} did {tool}"
        return reply or {"result": {"content": [{"type": "text", "text": text}]}}


def main():
    server = Server(*sys.argv[1:])
    server.append("starts", f"start {os.getpid()}")
    print(f"{server.name} is up", file=sys.stderr, flush=True)
    noise = "Listening...\n" if server.mode == "chatty" else ""

    def reply(request):
        os.write(1, f"{noise}{server.answer(request)}\n".encode())

    for line in sys.stdin:
        if "id" in (request := json.loads(line)) and server.mode != "mute":
            # Not a daemon: like a real server, it outlives its stdin while a call is busy.
            threading.Thread(target=reply, args=[request]).start()


if __name__ == "__main__":
    main()
