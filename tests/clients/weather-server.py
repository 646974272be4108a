"""A Model Context Protocol server on standard input and output, with one tool for the agents."""

import json
import sys

TOOL = {
    "name": "get_weather",
    "description": "The weather in a city.",
    "inputSchema": {"type": "object", "properties": {"city": {"type": "string"}}},
    "annotations": {"readOnlyHint": True},
}


def result_of(method, parameters):
    if method == "initialize":
        server = {"serverInfo": {"name": "weather", "version": "1"}, "capabilities": {"tools": {}}}
        return server | {"protocolVersion": parameters["protocolVersion"]}
    if method == "tools/call":
        weather = "snow" if parameters["arguments"] == {"city": "Oslo"} else "unknown"
        return {"content": [{"type": "text", "text": weather}]}
    return {"tools": [TOOL]} if method == "tools/list" else {}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = result_of(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
