package server_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

const pythonCommands = `
import os, sys, threading
from dataclasses import dataclass
from typing import List, Optional

import helper
from agent_sandbox.declarative import sandbox
from agent_sandbox.server import CapabilityGroup, command, default_table, serve, start

default_table().enable_group(CapabilityGroup.DEV_TOOLS)
calls = []
meeting = threading.Barrier(3)

@dataclass
class Unused:
    name: str

@command("greet", description="Say hello")
def hello(who, count: int = 2, ratio: float = 0.5, loud: bool = True, tags: List[str] = ["a"], note: Optional[str] = None):
    print("noise")
    os.system("echo more noise")
    calls.append(who)
    return [helper.WORD, who, count, repr(ratio), loud, tags, note, len(calls)]

@sandbox.register
async def environment(name: str):
    """Reads a variable.

    More."""
    return os.environ.get(name)

@command()
def meet() -> int:
    return meeting.wait(120) * 0

@command
def fail(how: os.PathLike, **unused):
    return {"key": lambda: {}["k"], "exit": sys.exit, "set": set, "die": lambda: os._exit(9)}[how]()

start(9000)
if __name__ == "__main__":
    raise SystemExit("not as a script")
`

func TestPythonCommands(t *testing.T) {
	testbed.Need(t, "python3")
	for name, source := range map[string]string{
		"plain":                                 pythonCommands,
		"postponed annotations, a BOM and CRLF": strings.ReplaceAll("\ufefffrom __future__ import annotations"+pythonCommands, "\n", "\r\n"),
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.write("app/commands.py", source)
			s.write("app/helper.py", "WORD = 'hi'")
			cmd := s.serving("--commands", "app/commands.py")
			cmd.Env = append(cmd.Env, "ABX_SERVER_TOKEN=t")
			s.launch(cmd)
			s.want("POST /commands/greet", "", 401, `{}`)
			s = s.with("X-Access-Token", "t")
			s.want("GET /capabilities", "", 200, `{"groups":{"dev_tools":true,"browser":false}}`)
			s.want("GET /process/list", "", 200, `{"processes":[]}`)
			s.want("GET /commands", "", 200, `{"commands":[{"name":"greet","description":"Say hello","args":[
				{"name":"who","type":"string","required":true,"default":null},{"type":"integer","default":"2"},{"type":"float","default":"0.5"},
				{"type":"boolean","default":"True"},{"type":"string_array","default":"[\"a\"]"},{"type":"string","required":false,"default":null}]},
				{"name":"environment","description":"Reads a variable."},{"name":"meet","args":[]},{"name":"fail"}]}`)
			s.want("POST /commands/greet", `{"who":"é"}`, 200, `{"result":["hi","é",2,"0.5",true,["a"],null,1]}`)
			s.want("POST /commands/greet", `{"who":1,"count":"3","ratio":2,"loud":"no","tags":[],"note":"n"}`, 200, `{"result":["hi","1",3,"2.0",false,[],"n",2]}`)
			testbed.Eventually(t, "what it prints reaches the log", func() bool { return strings.Contains(s.audit.String(), "more noise") })

			s.want("POST /env", `{"vars":{"LATER":"set"}}`, 200, `{}`)
			s.want("POST /commands/environment", `{"name":"LATER"}`, 200, `{"result":"set"}`)
			s.want("POST /commands/environment", `{"name":"ABX_SERVER_TOKEN"}`, 200, `{"result":null}`)
			var callers sync.WaitGroup
			for range 3 {
				callers.Go(func() { s.want("POST /commands/meet", "", 200, `{"result":0}`) })
			}
			callers.Wait()

			for _, c := range [][2]string{{"key", "KeyError"}, {"exit", "SystemExit"}, {"set", "TypeError"}, {"die", "RuntimeError"}} {
				s.want("POST /commands/fail", fmt.Sprintf(`{"how":%q}`, c[0]), 500, fmt.Sprintf(`{"type":%q,"kind":"command_failed"}`, c[1]))
			}
			s.want("POST /commands/greet", `{"who":""}`, 200, `{"result":["hi","",2,"0.5",true,["a"],null,1]}`)
		})
	}
}

func TestBadPythonStopsTheStart(t *testing.T) {
	testbed.Need(t, "python3")
	s := newSite(t)
	const imports = "from agent_sandbox.server import *\n"
	for source, want := range map[string]string{
		"from agent_sandbox.server import PtySession":                                 "does not offer agent_sandbox.server.PtySession",
		imports + "SandboxServer(route_table=RouteTable())":                           "default_table()",
		imports + "default_table().register('GET', '/process/{n}', id, group='core')": "process_detail",
		imports + "default_table().register('GET', '/a*', id, group='core')":          "needs a path",
		imports + "start(policy=ServerPolicy.only('shell', limits={'max_bites': 1}))": "max_bites",
		"import agent_sandbox.client":                                                 "agent_sandbox.client",
		imports + "default_table().add()":                                             "does not offer default_table().add",
		imports + "start(policy={'presett': 'locked'})":                               "presett",
		imports + "@command\ndef f(a, /): pass":                                       "command f: a cannot",
		imports + "@command\n@command\ndef f(): pass":                                 "registered twice",
		"def (":                  "SyntaxError",
		"import os; os._exit(3)": "exit status 3",
	} {
		s.write("commands.py", source)
		if output, status := s.run("--port", "0", "--pty-port", "-1", "--commands", "commands.py"); status != 1 || !strings.Contains(output, want) {
			t.Errorf("%q gave %d:\n%s", source, status, output)
		}
	}
}

const pythonServer = `
import os
from agent_sandbox.server import (
    CapabilityGroup, CommandArg, CommandRegistry, PolicyDenied, SandboxServer, ServerPolicy, ServerResponse, SSEResponse, default_table)
from agent_sandbox.server.endpoints import ENDPOINTS

table, registry, closed = default_table(), CommandRegistry(), []
table.disable_group(CapabilityGroup.SYSTEM)
for name, endpoint in ENDPOINTS.items():
    if name.startswith("git_"):
        table.enable_group(endpoint.group)

registry.register("add", lambda a, b: a + b, args=[CommandArg("a", "integer", required=True), CommandArg("b", "integer", default="2")])

@registry.command(hidden=True)
def state():
    return [os.environ.get("READER"), closed, ENDPOINTS["shell"].spec.scopes]

@table.route("POST", "/echo/{word}", group=CapabilityGroup.COMMANDS, scopes=["echo:use"])
def echo(request):
    if request.path_params["word"] == "no":
        raise PolicyDenied("rude", "not that word")
    return ServerResponse(201, {"got": [request.path_params["word"], request.query, request.body, "X-Access-Token" in request.headers]})

table.register("GET", "/open", lambda _: ServerResponse.ok({"open": True}), group=CapabilityGroup.COMMANDS, auth_required=False)
table.register("GET", "/off", lambda _: ServerResponse.ok({}), group=CapabilityGroup.SYSTEM)
table.register("GET", "/broken", lambda _: {}["k"], group=CapabilityGroup.COMMANDS)

@table.route("GET", "/stream", group=CapabilityGroup.COMMANDS, streaming=True)
def stream(request):
    def events():
        yield from ('{"n":', "", b"1}")
        closed.append(True)
    return SSEResponse(event_iterator=events())

registry.freeze()
if __name__ == "__main__":
    tokens = [{"id": "reader", "scopes": ["commands:*"], "token_env": "READER"}]
    policy = ServerPolicy.from_dict({"auth": {"tokens": tokens, "legacy_scopes": ["*"]}}).with_endpoint("shell", enabled=False)
    SandboxServer(registry=registry, policy=policy).serve(port=9000)
    closed.append("serve returned")
`

func TestPythonFileBuildsItsServer(t *testing.T) {
	testbed.Need(t, "python3")
	s := newSite(t)
	s.write("commands.py", pythonServer)
	if output, status := s.run("--port", "0", "--commands", "commands.py", "--preset", "locked"); status != 1 || !strings.Contains(output, "keep one of the two") {
		t.Errorf("two policies gave %d:\n%s", status, output)
	}
	cmd := s.serving("--commands", "commands.py")
	cmd.Env = append(cmd.Env, "ABX_SERVER_TOKEN=t", "READER=r")
	s.launch(cmd)
	s.want("GET /open", "", 200, `{"open":true}`)
	s.want("POST /echo/hi", "", 401, `{}`)
	s.with("X-Access-Token", "r").want("POST /echo/hi", "", 403, `{"code":"missing_scope"}`)
	s = s.with("X-Access-Token", "t")
	s.want("GET /capabilities", "", 200, `{"groups":{"dev_tools":true,"system":false}}`)
	s.want("POST /shell", `{"command":"true"}`, 404, `{"code":"endpoint_disabled"}`)
	s.want("GET /off", "", 404, `{"code":"endpoint_disabled"}`)
	s.want("POST /commands/add", `{"a":"3"}`, 200, `{"result":5}`)
	s.want("POST /echo/h%C3%A9?q=1", `{"k":[1]}`, 201, `{"got":["hé",{"q":["1"]},{"k":[1]},false]}`)
	s.want("POST /echo/hi", `[]`, 400, `{}`)
	s.want("POST /echo/no", "", 403, `{"code":"rude"}`)
	s.want("GET /broken", "", 500, `{"type":"KeyError"}`)
	// Only at the stream's end has its generator run to its last line.
	if got := s.text("GET /stream", ""); got != `{"n":1}` {
		t.Errorf("the stream was %q", got)
	}
	s.want("POST /commands/state", "", 200, `{"result":[null,[true],["process:run"]]}`)
}

func TestPythonFileIsAScriptOnlyIfItConfiguresTheServer(t *testing.T) {
	testbed.Need(t, "python3")
	s := newSite(t)
	const asScript, imported = "ran as __main__", "ran as commands"
	for source, want := range map[string]string{
		"from agent_sandbox.server import start as run\ndef f(): run(policy={})":                  asScript,
		"from agent_sandbox.server import *\ndef f(options): start(**options)":                    asScript,
		"import agent_sandbox.server\ndef f(mine): agent_sandbox.server.serve(9000, None, mine)":  asScript,
		"from agent_sandbox import server as s\ndef f(mine): s.start(registry=mine)":              asScript,
		"def f(helper): helper.start(policy={})":                                                  asScript,
		"from agent_sandbox.server import *\ndef f(websockets): websockets.serve(f, 'host', 80)":  imported,
		"from agent_sandbox.server import start\ndef f(metrics): metrics.start(registry=start())": imported,
	} {
		s.write("commands.py", source+"\nraise SystemExit('ran as ' + __name__)")
		if output, _ := s.run("--port", "0", "--pty-port", "-1", "--commands", "commands.py"); !strings.Contains(output, want) {
			t.Errorf("%q gave:\n%s", source, output)
		}
	}
}

func TestPoliciesThatDifferOnlyForAFilesRouteConflict(t *testing.T) {
	testbed.Need(t, "python3")
	s := newSite(t)
	document := "endpoints:\n"
	for _, endpoint := range contract.Endpoints() {
		if endpoint.Group == contract.GroupSystem {
			document += fmt.Sprintf("  %s: {enabled: false}\n", endpoint.ID)
		}
	}
	s.write("policy.yaml", document)
	const imports, closes = "from agent_sandbox.server import *\n", "start(policy={'groups': {'system': False}})"
	s.write("commands.py", imports+"default_table().register('GET', '/mine', id, group='system')\n"+closes)
	if output, status := s.run("--port", "0", "--pty-port", "-1", "--commands", "commands.py", "--policy", "policy.yaml"); status != 1 || !strings.Contains(output, "keep one of the two") {
		t.Errorf("got %d:\n%s", status, output)
	}
	s.write("commands.py", imports+closes)
	s.launch(s.serving("--commands", "commands.py", "--policy", "policy.yaml"))
	s.want("GET /capabilities", "", 200, `{"groups":{"system":false}}`)
}
