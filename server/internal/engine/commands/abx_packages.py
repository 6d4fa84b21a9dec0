"""Stands in for the Python server's packages, which a commands.py imports.

Nothing here listens or enforces. It only records what the file asks for, which
worker.py then hands to abx-server.
"""

from __future__ import annotations

import copy
import dataclasses
import enum
import inspect
import json
import re
import sys
import types
from dataclasses import dataclass, field
from typing import Any, Callable, Iterable, NoReturn

Function = Callable[..., Any]

# The second is the name that the package had at first.
PACKAGE_NAMES = ("agent_sandbox", "easy_sandbox")
SCALAR_TYPES = {"int": "integer", "float": "float", "bool": "boolean"}
ARRAY_TYPES = {"list[str]", "List[str]", "Sequence[str]"}
ARGUMENT_TYPES = ("string", "integer", "float", "boolean", "string_array")
COMMON_LIMITS = frozenset({"max_request_bytes", "rate_per_minute", "max_concurrency"})
TRANSFER_ENDPOINTS = ("upload", "download", "files_upload_stream", "files_download_stream")

# The server's version, groups and endpoints.
facts = json.loads(sys.argv[2])
CapabilityGroup: Any = enum.Enum(  # type: ignore[misc]
    "CapabilityGroup", {name.upper(): name for name in facts["Groups"]}
)


@dataclass(frozen=True)
class EndpointSpec:
    scopes: tuple[str, ...] = ()
    limits: frozenset[str] = frozenset()
    params: frozenset[str] = frozenset()
    paths: bool = False
    exec: bool = False


@dataclass(frozen=True)
class Endpoint:
    name: str
    method: str
    path: str
    group: Any
    spec: EndpointSpec
    summary: str = ""
    streaming: bool = False
    auth_required: bool = True
    virtual: bool = False


def read_endpoint(row: dict[str, Any]) -> Endpoint:
    spec = EndpointSpec(
        scopes=tuple(row["Scopes"] or ()),
        limits=COMMON_LIMITS.union(limit["Key"] for limit in row["Limits"] or ()),
        params=frozenset(row["Params"] or ()),
        paths=bool(row["PathOp"]),
        exec=row["RunsPrograms"],
    )
    return Endpoint(
        row["ID"],
        row["Method"],
        row["Path"],
        CapabilityGroup(row["Group"]),
        spec,
        summary=row["Summary"],
        streaming=row["Streaming"],
        auth_required=not row["Public"],
        virtual=row["Method"] == "WS",
    )


# It is read-only, since a change here would not reach the server.
ENDPOINTS = types.MappingProxyType({row["ID"]: read_endpoint(row) for row in facts["Endpoints"]})


def endpoints_of(group: object) -> tuple[str, ...]:
    chosen = CapabilityGroup(group)
    return tuple(name for name, endpoint in ENDPOINTS.items() if endpoint.group is chosen)


def as_scopes(scopes: Iterable[str]) -> tuple[str, ...]:
    return (scopes,) if isinstance(scopes, str) else tuple(scopes)


@dataclass
class CommandArg:
    name: str
    type: str = "string"
    required: bool = False
    default: str | None = None
    description: str = ""

    def __post_init__(self) -> None:
        if self.type not in ARGUMENT_TYPES:
            raise ValueError(f"argument {self.name}: {self.type!r} is not one of {ARGUMENT_TYPES}")


@dataclass
class RegisteredCommand:
    name: str
    fn: Function
    args: list[CommandArg] = field(default_factory=list)
    description: str = ""
    hidden: bool = False
    scopes: tuple[str, ...] = ()
    # Arguments that were read from the signature get their defaults from it.
    from_signature: bool = False


def argument_type(parameter: inspect.Parameter) -> str:
    """Reads the annotation as text, which it is under `from __future__ import annotations`."""
    annotation = parameter.annotation
    plain_class = type(annotation) is type and not hasattr(annotation, "__origin__")
    text = annotation.__name__ if plain_class else str(annotation)
    text = re.sub(r"""[\s'"]|typing\.|collections\.abc\.""", "", text)
    text = re.sub(r"^Optional\[(.*)\]$|^Union\[(.*),None(?:Type)?\]$", r"\1\2", text)
    text = re.sub(r"^None\||\|None$", "", text)
    return "string_array" if text in ARRAY_TYPES else SCALAR_TYPES.get(text, "string")


def describe_argument(name: str, parameter: inspect.Parameter) -> CommandArg:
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
    return CommandArg(parameter.name, kind, required, default)


class CommandRegistry:
    def __init__(self) -> None:
        self._commands: dict[str, RegisteredCommand] = {}
        self._frozen = False

    def register(
        self,
        name: str,
        fn: Function,
        *,
        args: Iterable[CommandArg] | None = None,
        description: str | None = None,
        hidden: bool = False,
        scopes: Iterable[str] = (),
    ) -> None:
        if self._frozen:
            raise RuntimeError(f"the command {name} comes after the registry was frozen")
        if name in self._commands:
            raise ValueError(f"the command {name} is registered twice")
        if description is None:
            description = (inspect.getdoc(fn) or "").partition("\n")[0]
        from_signature = args is None
        if args is None:
            args = [
                describe_argument(name, parameter)
                for parameter in inspect.signature(fn).parameters.values()
                if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            ]
        self._commands[name] = RegisteredCommand(
            name, fn, list(args), description, hidden, as_scopes(scopes), from_signature
        )

    def command(
        self, name: str | Function | None = None, description: str | None = None, **options: Any
    ) -> Function:
        """Registers a function, as @command or as @command("name", description="...")."""

        def decorate(function: Function) -> Function:
            chosen = name if isinstance(name, str) and name else function.__name__
            self.register(chosen, function, description=description, **options)
            return function

        return decorate(name) if callable(name) else decorate

    def freeze(self) -> None:
        self._frozen = True

    def get(self, name: str) -> RegisteredCommand | None:
        return self._commands.get(name)

    def list_all(self) -> dict[str, RegisteredCommand]:
        return dict(self._commands)

    def list_visible(self) -> dict[str, RegisteredCommand]:
        return {name: entry for name, entry in self._commands.items() if not entry.hidden}

    def __contains__(self, name: str) -> bool:
        return name in self._commands

    def __len__(self) -> int:
        return len(self._commands)


@dataclass
class ServerRequest:
    method: str
    path: str
    query: dict[str, list[str]] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    body: dict[str, Any] | None = None
    path_params: dict[str, str] = field(default_factory=dict)
    context: dict[str, Any] = field(default_factory=dict)


@dataclass
class ServerResponse:
    status: int
    body: dict[str, Any] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def ok(cls, data: dict[str, Any]) -> ServerResponse:
        return cls(200, data)

    @classmethod
    def error(cls, status: int, message: str, error_type: str = "ValueError") -> ServerResponse:
        return cls(status, {"error": message, "type": error_type})


@dataclass
class SSEResponse:
    status: int = 200
    headers: dict[str, str] = field(default_factory=lambda: {"Content-Type": "text/event-stream"})
    event_iterator: Iterable[str | bytes] | None = None


class PolicyDenied(Exception):
    """A route raises it to refuse a request."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        status: int = 403,
        error_type: str = "PolicyDenied",
        **extra: object,
    ) -> None:
        super().__init__(message)
        self.code, self.message, self.status = code, message, status
        self._body = {"error": message, "type": error_type, "code": code, **extra}

    def to_body(self) -> dict[str, Any]:
        return dict(self._body)


@dataclass
class RouteInfo:
    method: str
    path_pattern: str
    handler: Function
    group: Any
    auth_required: bool = True
    streaming: bool = False
    name: str = ""
    scopes: tuple[str, ...] = ()
    summary: str = ""


class RouteTable:
    def __init__(self, built_in: bool = False) -> None:
        self.routes: list[RouteInfo] = []
        self.group_overrides: dict[Any, bool] = {}
        # Only the default table and its copies have the server's own endpoints.
        self.built_in = built_in

    def copy(self) -> RouteTable:
        table = RouteTable(self.built_in)
        table.routes, table.group_overrides = list(self.routes), dict(self.group_overrides)
        return table

    def register(
        self,
        method: str,
        path_pattern: str,
        handler: Function,
        *,
        group: object,
        name: str = "",
        scopes: Iterable[str] = (),
        **options: Any,
    ) -> None:
        method = method.upper()
        options.update(name=name or f"{method} {path_pattern}", scopes=as_scopes(scopes))
        self.routes.append(
            RouteInfo(method, path_pattern, handler, CapabilityGroup(group), **options)
        )

    def route(self, method: str, path_pattern: str, **options: Any) -> Function:
        def decorate(function: Function) -> Function:
            self.register(method, path_pattern, function, **options)
            return function

        return decorate

    def enable_group(self, group: object) -> None:
        self.group_overrides[CapabilityGroup(group)] = True

    def disable_group(self, group: object) -> None:
        if CapabilityGroup(group).value == "core":
            raise ValueError("the core group cannot be turned off")
        self.group_overrides[CapabilityGroup(group)] = False

    def clear_group_overrides(self) -> None:
        self.group_overrides.clear()

    def __getattr__(self, name: str) -> object:
        return refuse("default_table()", name)


def merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = {**base, **over}
    for key in base.keys() & over.keys():
        if isinstance(base[key], dict) and isinstance(over[key], dict):
            both[key] = merged(base[key], over[key])
    return both


class ServerPolicy:
    """Builds a policy document. The server checks it when the file has been loaded."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._document = copy.deepcopy(config)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> ServerPolicy:
        return cls(data)

    @classmethod
    def from_json(cls, text: str) -> ServerPolicy:
        return cls(json.loads(text))

    @classmethod
    def from_file(cls, path: str) -> ServerPolicy:
        with open(path, encoding="utf-8-sig") as file:
            if str(path).endswith((".yaml", ".yml")):
                return cls(__import__("yaml").safe_load(file))
            return cls(json.load(file))

    @classmethod
    def from_environment(cls) -> None:
        """Gives None, which leaves the policy to the server. That reads the same sources."""

    @classmethod
    def preset(cls, name: str, **keys: object) -> ServerPolicy:
        return cls({"preset": name, **keys})

    @classmethod
    def only(cls, *chosen: str, **rule: Any) -> ServerPolicy:
        """Turns on only these endpoints, each with as much of the rule as it takes."""
        names: list[str] = []
        for item in chosen:
            if item.startswith("group:"):
                names += endpoints_of(item.partition(":")[2])
            else:
                names += TRANSFER_ENDPOINTS if item == "transfer" else [item]
        known = [ENDPOINTS[name].spec for name in names if name in ENDPOINTS]
        taken = {key for spec in known for key in spec.limits}
        rules: dict[str, Any] = {"*": {"enabled": False}}
        for name in names:
            own = rules[name] = {**rule, "enabled": True}
            if name not in ENDPOINTS:
                continue
            spec = ENDPOINTS[name].spec
            if not (spec.paths and own.get("paths")):
                own.pop("paths", None)
            if "limits" in own:
                # A limit that none of them takes stays, so that the server refuses it.
                own["limits"] = {
                    key: value
                    for key, value in own["limits"].items()
                    if key in spec.limits or key not in taken
                }
        return cls({"endpoints": rules})

    def with_endpoint(self, selector: str, **rule: object) -> ServerPolicy:
        return ServerPolicy(merged(self._document, {"endpoints": {selector: rule}}))

    def with_options(self, **keys: object) -> ServerPolicy:
        return ServerPolicy({**self._document, **keys})

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._document)


default_registry, default_table = CommandRegistry(), RouteTable(built_in=True)


class SandboxServer:
    """Says what abx-server is to serve. Where it listens is left to its flags."""

    # The one that serves, or else the last that was made.
    chosen: SandboxServer | None = None
    # The worker sets this to its own loop, which never returns.
    take_calls: Callable[[], None]

    def __init__(
        self,
        host: str | None = None,
        registry: CommandRegistry | None = None,
        route_table: RouteTable | None = None,
        pty_port: int | None = None,
        policy: ServerPolicy | dict[str, Any] | None = None,
    ) -> None:
        self.registry = default_registry if registry is None else registry
        self.route_table = default_table if route_table is None else route_table
        if not self.route_table.built_in:
            raise ValueError(
                "abx-server always has its own endpoints: use default_table() or a copy of it, "
                "and turn endpoints off with a policy"
            )
        self.policy = policy if policy is None else ServerPolicy(as_document(policy))
        SandboxServer.chosen = self

    def serve(self, port: int | None = None) -> None:
        SandboxServer.chosen = self
        SandboxServer.take_calls()


def as_document(policy: object) -> dict[str, Any]:
    if isinstance(policy, ServerPolicy):
        return policy.to_dict()
    if isinstance(policy, dict):
        return policy
    raise TypeError(f"a policy is a ServerPolicy or a dict, not a {type(policy).__name__}")


def start(
    port: int | None = None,
    host: str | None = None,
    registry: CommandRegistry | None = None,
    policy: ServerPolicy | dict[str, Any] | None = None,
) -> None:
    """Returns at once, unless it has a registry or a policy to serve."""
    if registry is not None or policy is not None:
        SandboxServer(registry=registry, policy=policy).serve()


def describe(server: SandboxServer) -> dict[str, Any]:
    """Returns what the file has asked for, in the form of the Go type workerReply."""
    table = server.route_table
    return {
        "commands": [
            {
                "name": entry.name,
                "description": entry.description,
                "hidden": entry.hidden,
                "scopes": entry.scopes,
                "args": [dataclasses.asdict(argument) for argument in entry.args],
            }
            for entry in server.registry.list_all().values()
        ],
        "routes": [
            {
                "id": route.name,
                "method": route.method,
                "path": route.path_pattern,
                "group": route.group.value,
                "scopes": route.scopes,
                "public": not route.auth_required,
            }
            for route in table.routes
        ],
        "groups": {group.value: on for group, on in table.group_overrides.items()},
        "policy": "" if server.policy is None else json.dumps(server.policy.to_dict()),
    }


def refuse(owner: str, name: str) -> NoReturn:
    if name.startswith("_"):
        raise AttributeError(name)
    # Unlike an AttributeError, this keeps its message through `from ... import`.
    raise ImportError(f"abx-server does not offer {owner}.{name}")


class Offer(types.ModuleType):
    """A module or object that has only the given names, and refuses any other by name."""

    def __init__(self, name: str, **members: object) -> None:
        super().__init__(name)
        self.__dict__.update(members, __path__=[], __all__=list(members))

    def __getattr__(self, name: str) -> object:
        return refuse(self.__name__, name)


def install() -> None:
    """Makes the packages importable. Each module of the server's has all of its names."""
    classes = (
        *(CapabilityGroup, Endpoint, EndpointSpec, CommandArg, CommandRegistry, RegisteredCommand),
        *(ServerRequest, ServerResponse, SSEResponse, RouteInfo, RouteTable),
        *(PolicyDenied, ServerPolicy, SandboxServer),
    )
    names: dict[str, object] = {
        **{offered.__name__: offered for offered in classes},
        "__version__": facts["Version"],
        "ENDPOINTS": ENDPOINTS,
        "CORE_ENDPOINTS": endpoints_of("core"),
        "TRANSFER_ENDPOINTS": TRANSFER_ENDPOINTS,
        "OPT_IN_GROUPS": frozenset(map(CapabilityGroup, facts["OptInGroups"])),
        "endpoints_of": endpoints_of,
        "command": default_registry.command,
        "default_registry": lambda: default_registry,
        "default_table": lambda: default_table,
        "start": start,
        "serve": start,
    }
    for root in PACKAGE_NAMES:
        parts = {
            part: Offer(f"{root}.server.{part}", **names)
            for part in ("app", "endpoints", "policy", "registry", "router", "types")
        }
        server = Offer(f"{root}.server", **names)
        vars(server).update(parts)  # `import *` must not bring these, which hide the file's names
        sandbox = Offer("sandbox", register=default_registry.command)
        declarative = Offer(f"{root}.declarative", sandbox=sandbox)
        package = Offer(root, server=server, declarative=declarative)
        for module in (package, server, declarative, *parts.values()):
            sys.modules[module.__name__] = module
