"""Runs a template's commands.py for abx-server.

It loads the file, and then reads calls from descriptor 3 and writes replies to
descriptor 4, as one line of JSON each. Its arguments are the file's path, the
server's facts as JSON, and the source of abx_packages.py.
"""

# ruff: noqa: E402
from __future__ import annotations

import sys

# Files in the working directory must not stand in for the standard library.
sys.path[:] = [entry for entry in sys.path if entry]

import ast
import base64
import inspect
import json
import os
import threading
import traceback
import types
from typing import Any, Callable, Iterator

sys.modules["abx_packages"] = types.ModuleType("abx_packages")
exec(compile(sys.argv[3], "abx_packages.py", "exec"), vars(sys.modules["abx_packages"]))

import abx_packages as packages

MAX_RESULT_BYTES = 64 << 20
GROUPS_VARIABLES = ("ABX_SERVER_ENABLED_GROUPS", "EBX_SERVER_ENABLED_GROUPS")
FROM_TEXT: dict[str, Callable[[str], object]] = {
    "string": str,
    "integer": int,
    "float": float,
    "boolean": lambda text: text.lower() in ("true", "yes", "1"),
    "string_array": json.loads,
}

path = sys.argv[1]
inherited = dict(os.environ)
streams: dict[str, Iterator[str | bytes]] = {}

for descriptor in (3, 4):
    os.set_inheritable(descriptor, False)
requests, replies = os.fdopen(3, "rb"), os.fdopen(4, "wb")
replying, serving = threading.Lock(), threading.Lock()


def imported_names(nodes: list[ast.AST]) -> dict[str, str]:
    """Maps each name that a file takes from the server's packages to the name that it has there."""
    names: dict[str, str] = {}
    for node in nodes:
        if not isinstance(node, (ast.Import, ast.ImportFrom)):
            continue
        for alias in node.names:
            source = getattr(node, "module", None) or alias.name
            if source.partition(".")[0] not in packages.PACKAGE_NAMES:
                continue
            if alias.name == "*":
                names.update(start="start", serve="serve", server="server")
            else:
                names[alias.asname or alias.name.partition(".")[0]] = alias.name
    return names


def configures_start(call: ast.Call, ours: dict[str, str]) -> bool:
    """Tells start(policy=...) from another library's call, such as websockets.serve(a, b, c)."""
    root = call.func
    while isinstance(root, ast.Attribute):
        root = root.value
    name = getattr(root, "id", "")
    if (getattr(call.func, "attr", None) or ours.get(name, name)) not in ("start", "serve"):
        return False
    keywords = {keyword.arg for keyword in call.keywords}
    if name not in ours:  # It may be ours all the same, by way of another module.
        return "policy" in keywords
    unpacks = None in keywords or any(isinstance(given, ast.Starred) for given in call.args)
    return unpacks or len(call.args) > 2 or bool(keywords & {"policy", "registry"})


def builds_a_server(tree: ast.Module) -> bool:
    """Such a file may say only under `if __name__ == "__main__"` what it serves, and to whom."""
    nodes = list(ast.walk(tree))
    ours = imported_names(nodes)
    for node in nodes:
        if isinstance(node, ast.alias) and node.name == "SandboxServer":
            return True
        if isinstance(node, ast.Call):
            called = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
            if called == "SandboxServer" or configures_start(node, ours):
                return True
    return False


def load() -> None:
    packages.install()
    sys.argv[:] = [path]
    sys.path.insert(0, os.path.dirname(path))
    with open(path, "rb") as source:
        tree = ast.parse(source.read(), path)
    name = os.path.splitext(os.path.basename(path))[0]
    name = "commands" if name in sys.modules else name
    module = types.ModuleType("__main__" if builds_a_server(tree) else name)
    module.__file__ = path
    # A module that loses its last reference may have its variables cleared.
    sys.modules["abx_worker"] = sys.modules["__main__"]
    sys.modules[name] = sys.modules[module.__name__] = module
    exec(compile(tree, path, "exec", dont_inherit=True), module.__dict__)


def encode(message: dict[str, Any]) -> bytes:
    line = json.dumps(message, allow_nan=False, separators=(",", ":")).encode()
    if len(line) > MAX_RESULT_BYTES:
        raise OverflowError(f"the result is above {MAX_RESULT_BYTES} bytes: write it to a file")
    return line


def send(line: bytes) -> None:
    with replying:
        replies.write(line + b"\n")
        replies.flush()


def send_failure(identifier: int, error: BaseException) -> None:
    traceback.print_exc()
    kind = type(error).__name__
    send(encode({"id": identifier, "type": kind, "error": (str(error) or kind)[: 1 << 20]}))


def awaited(result: Any) -> Any:
    if inspect.iscoroutine(result):
        import asyncio

        return asyncio.run(result)
    return result


def run_command(server: packages.SandboxServer, name: str, given: dict[str, Any]) -> object:
    command = server.registry.list_all()[name]
    for argument in command.args:
        if argument.name in given:
            if argument.type == "float":  # JSON does not tell 2.0 from 2.
                given[argument.name] = float(given[argument.name])
        elif argument.default is not None and not command.from_signature:
            given[argument.name] = FROM_TEXT[argument.type](str(argument.default))
    return awaited(command.fn(**given))


def run_route(server: packages.SandboxServer, name: str, given: dict[str, Any]) -> object:
    route = next(route for route in server.route_table.routes if route.name == name)
    stream = given.pop("stream")
    context = {"registry": server.registry, "route_table": server.route_table}
    try:
        response = awaited(route.handler(packages.ServerRequest(**given, context=context)))
    except packages.PolicyDenied as denial:
        response = packages.ServerResponse(denial.status, denial.to_body())
    if not isinstance(response, (packages.ServerResponse, packages.SSEResponse)):
        raise TypeError(f"the route {name} must return a ServerResponse or an SSEResponse")
    headers = {header: str(value) for header, value in response.headers.items()}
    if isinstance(response, packages.ServerResponse):
        body = json.dumps(response.body, default=str)
        return {"status": response.status, "headers": headers, "body": body}
    streams[stream] = iter(response.event_iterator or ())
    return {"status": response.status, "headers": headers, "streams": True}


def next_event(server: packages.SandboxServer, stream: str, given: object) -> str | None:
    event = next(streams[stream], None)
    if event is None:
        return None
    return base64.b64encode(event.encode() if isinstance(event, str) else event).decode()


def close_stream(server: packages.SandboxServer, stream: str, given: object) -> None:
    # A generator that nothing refers to is closed, once the step that it is in has ended.
    streams.pop(stream, None)


OPERATIONS: dict[str, Callable[[packages.SandboxServer, str, Any], object]] = {
    "command": run_command,
    "route": run_route,
    "next": next_event,
    "close": close_stream,
}


def answer(server: packages.SandboxServer, request: dict[str, Any]) -> None:
    try:
        result = OPERATIONS[request["op"]](server, request["name"], request["args"])
        line = encode({"id": request["id"], "result": result})
    except BaseException as error:  # A command's sys.exit() fails only that call.
        send_failure(request["id"], error)
    else:
        send(line)


def take_calls() -> None:
    """Says what the file offers, and answers calls until the server has gone."""
    serving.acquire()  # for good: a file may also call serve() on a thread of its own
    try:
        server = packages.SandboxServer.chosen or packages.SandboxServer()
        for variable in GROUPS_VARIABLES:
            if os.environ.get(variable) != inherited.get(variable):
                for group in os.environ.get(variable, "").replace(",", " ").split():
                    server.route_table.enable_group(group)
        send(encode({"id": 0, **packages.describe(server)}))
    except Exception as error:
        send_failure(0, error)
    else:
        for line in requests:
            request = json.loads(line)
            os.environ.update(request["env"])
            threading.Thread(target=answer, args=(server, request), daemon=True).start()
    # Threads that the file started must not keep the worker alive.
    os._exit(0)


def main() -> None:
    packages.SandboxServer.take_calls = take_calls
    try:
        load()
    except BaseException as error:
        send_failure(0, error)
        os._exit(0)
    take_calls()


main()
