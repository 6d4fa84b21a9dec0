package server_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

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
		"from agent_sandbox.server import SandboxServer": "does not offer agent_sandbox.server.SandboxServer",
		"import agent_sandbox.client":                    "agent_sandbox.client",
		imports + "default_table().add()":                "does not offer default_table().add",
		imports + "start(policy={})":                     "policy=",
		imports + "@command\ndef f(a, /): pass":          "command f: a cannot",
		imports + "@command\n@command\ndef f(): pass":    "registered twice",
		"def (":                  "SyntaxError",
		"import os; os._exit(3)": "exit status 3",
	} {
		s.write("commands.py", source)
		if output, status := s.run("--port", "0", "--pty-port", "-1", "--commands", "commands.py"); status != 1 || !strings.Contains(output, want) {
			t.Errorf("%q gave %d:\n%s", source, status, output)
		}
	}
}
