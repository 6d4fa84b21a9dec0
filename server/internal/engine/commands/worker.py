"""Runs a template's commands.py for abx-server.

It stands in for the agent_sandbox packages, loads the file, and then reads calls
from descriptor 3 and writes replies to descriptor 4, as one line of JSON each.
"""

# ruff: noqa: E402
from __future__ import annotations

import sys

# Files in the working directory must not stand in for the standard library.
sys.path[:] = [entry for entry in sys.path if entry]

import enum
import inspect
import json
import os
import re
import threading
import traceback
import types
from typing import Any, Callable, NoReturn

Function = Callable[..., Any]

MAX_RESULT_BYTES = 64 << 20
SCALAR_TYPES = {"int": "integer", "float": "float", "bool": "boolean"}
ARRAY_TYPES = {"list[str]", "List[str]", "Sequence[str]"}

path, group_names = sys.argv[1], json.loads(sys.argv[2])
functions: dict[str, Function] = {}
listing: list[dict[str, Any]] = []
groups: dict[str, bool] = {}

for descriptor in (3, 4):
    os.set_inheritable(descriptor, False)
requests, replies = os.fdopen(3, "rb"), os.fdopen(4, "wb")
replying = threading.Lock()


def argument_type(parameter: inspect.Parameter) -> str:
    """Reads the annotation as text, which it is under `from __future__ import annotations`."""
    annotation = parameter.annotation
    plain_class = type(annotation) is type and not hasattr(annotation, "__origin__")
    text = annotation.__name__ if plain_class else str(annotation)
    text = re.sub(r"""[\s'"]|typing\.|collections\.abc\.""", "", text)
    text = re.sub(r"^Optional\[(.*)\]$|^Union\[(.*),None(?:Type)?\]$", r"\1\2", text)
    text = re.sub(r"^None\||\|None$", "", text)
    return "string_array" if text in ARRAY_TYPES else SCALAR_TYPES.get(text, "string")


def describe_argument(name: str, parameter: inspect.Parameter) -> dict[str, Any]:
    kind = argument_type(parameter)
    if parameter.kind is parameter.POSITIONAL_ONLY:
        raise TypeError(f"command {name}: {parameter.name} cannot be passed by name")
    required = parameter.default is parameter.empty
    default = None
    if not required and parameter.default is not None:
        default = (
            json.dumps(list(parameter.default))
            if kind == "string_array"
            else str(parameter.default)
        )
    return {"name": parameter.name, "type": kind, "required": required, "default": default}


def command(
    name: str | Function | None = None,
    description: str | None = None,
    *,
    hidden: bool = False,
    scopes: tuple[str, ...] = (),
) -> Function:
    """Registers a function, as @command or as @command("name", description="...")."""
    if callable(name):
        registered: Function = command()(name)
        return registered
    given_name = name

    def register(function: Function) -> Function:
        chosen = given_name or function.__name__
        summary = (inspect.getdoc(function) or "").partition("\n")[0]
        parameters = [
            parameter
            for parameter in inspect.signature(function).parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        functions[chosen] = function
        listing.append(
            {
                "name": chosen,
                "description": summary if description is None else description,
                "hidden": hidden,
                "scopes": [scopes] if isinstance(scopes, str) else list(scopes),
                "args": [describe_argument(chosen, parameter) for parameter in parameters],
            }
        )
        return function

    return register


def start(port: int | None = None, host: str | None = None, **options: object) -> None:
    """Does nothing, since abx-server is the one that listens."""
    for option in options:
        raise TypeError(
            f"abx-server does not take {option}= from Python: use its flags or a policy file"
        )


def unsupported(name: str) -> NoReturn:
    # Unlike an AttributeError, this keeps its message through `from ... import`.
    raise ImportError(f"abx-server does not offer {name}")


class Offer(types.ModuleType):
    """A module or object that has only the given names, and refuses any other by name."""

    def __init__(self, name: str, **members: object) -> None:
        super().__init__(name)
        self.__dict__.update(members, __path__=[], __all__=list(members))

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        unsupported(f"{self.__name__}.{name}")


def install_packages() -> None:
    group = enum.Enum("group", {name.upper(): name for name in group_names})  # type: ignore[misc]
    group.__name__ = group.__qualname__ = "CapabilityGroup"

    def enable_group(chosen: object) -> None:
        groups[group(chosen).value] = True

    table = Offer("default_table()", enable_group=enable_group)
    server = Offer(
        "agent_sandbox.server",
        command=command,
        start=start,
        serve=start,
        default_table=lambda: table,
        CapabilityGroup=group,
    )
    declarative = Offer("agent_sandbox.declarative", sandbox=Offer("sandbox", register=command))
    package = Offer("agent_sandbox", server=server, declarative=declarative)
    sys.modules.update({module.__name__: module for module in (package, server, declarative)})


def load() -> None:
    install_packages()
    sys.argv[:] = [path]
    sys.path.insert(0, os.path.dirname(path))
    name = os.path.splitext(os.path.basename(path))[0]
    module = types.ModuleType("commands" if name in sys.modules else name)
    module.__file__ = path
    sys.modules[module.__name__] = module
    with open(path, "rb") as source:
        code = compile(source.read(), path, "exec", dont_inherit=True)
    exec(code, module.__dict__)


def encode(message: dict[str, Any]) -> bytes:
    line = json.dumps(message, allow_nan=False, separators=(",", ":")).encode()
    if len(line) > MAX_RESULT_BYTES:
        raise OverflowError(f"the result is above {MAX_RESULT_BYTES} bytes: write it to a file")
    return line


def reply(identifier: int, work: Callable[[], dict[str, Any]]) -> bool:
    succeeded = False
    try:
        line = encode({"id": identifier, **work()})
        succeeded = True
    except BaseException as error:  # A command's sys.exit() fails only that call.
        traceback.print_exc()
        kind = type(error).__name__
        line = encode({"id": identifier, "type": kind, "error": (str(error) or kind)[: 1 << 20]})
    with replying:
        replies.write(line + b"\n")
        replies.flush()
    return succeeded


def describe() -> dict[str, Any]:
    load()
    return {"commands": listing, "groups": groups}


def answer(request: dict[str, Any]) -> None:
    def run() -> dict[str, Any]:
        function = functions[request["name"]]
        parameters = inspect.signature(function).parameters
        # JSON does not tell 2.0 from 2.
        arguments = {
            name: float(value) if argument_type(parameters[name]) == "float" else value
            for name, value in request["args"].items()
        }
        result = function(**arguments)
        if inspect.iscoroutine(result):
            import asyncio

            result = asyncio.run(result)
        return {"result": result}

    reply(request["id"], run)


def main() -> None:
    if reply(0, describe):
        for line in requests:
            request = json.loads(line)
            os.environ.update(request["env"])
            threading.Thread(target=answer, args=(request,), daemon=True).start()
    # Threads that the file started must not keep the worker alive.
    os._exit(0)


main()
