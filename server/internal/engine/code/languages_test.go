package code_test

import (
	"os"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/server/internal/engine/code"
)

func TestJavaScript(t *testing.T) {
	t.Parallel()
	s := open(t, "JS", code.Options{})
	s.expect("const x = 1; let y = 2", outcome{})
	s.expect("const x = 40; x + y", outcome{main: "42"})
	s.expect("console.log('o'); console.error('e')", outcome{stdout: "o\n", stderr: "e\n"})
	s.expect("const z = await Promise.resolve('awaited'); z", outcome{main: "awaited"})
	s.expect("new Promise(done => setTimeout(done, 1, 10n))", outcome{main: "10n"})
	s.expect("null", outcome{main: "null"})
	s.expect("require('node:path').basename('/a/b') // a comment", outcome{main: "b"})
	s.expect("import fs from 'node:fs'\nimport { sep as s, join } from \"path\";\nimport * as os from 'os'\nimport 'util'\n"+
		"typeof fs.read + s + typeof join + typeof os.cpus", outcome{main: "function/functionfunction"})
	s.expect("(await import('node:path')).sep", outcome{main: "/"})
	s.expect("console.log('✓'.repeat(300000))", outcome{stdout: strings.Repeat("✓", 300000) + "\n"})
	s.expect("import 'fs'\nconsole.log(`import('a')\nimport b from 'b'`)", outcome{stdout: "import('a')\nimport b from 'b'\n"})
	s.expect("let (", outcome{failure: "SyntaxError"})
	s.expect("throw 'text\\ud800'", outcome{failure: "Error: text\uFFFD"})
	s.expect("await Promise.reject(new RangeError('far'))", outcome{failure: "RangeError: far"})
	s.expect("await new Promise(done => { setTimeout(() => { throw new Error('stray') }); setTimeout(done, 2) })", outcome{stderr: "stray"})
	got := s.expect("function f() { null.a }\nf()", outcome{failure: "TypeError"})
	if !strings.Contains(got.traceback, "at f (cell-") || strings.Contains(got.traceback, "kernel") {
		t.Errorf("the traceback is\n%s", got.traceback)
	}
	if got := s.run("({a: [1]})"); got.results[0].GetJson().GetStructValue().GetFields()["a"] == nil {
		t.Errorf("the object is %v", got.results)
	}
	s.expect("console.log('interrupt me'); for (;;);", outcome{stdout: "interrupt me\n", failure: "Interrupted"})
	s.expect("setTimeout(console.log, 1, 'interrupt me'); await new Promise(() => {})", outcome{stdout: "interrupt me\n", failure: "Interrupted"})
	s.expect("x + y", outcome{main: "42"})
}

func TestTypeScriptWhereNodeHasIt(t *testing.T) {
	t.Parallel()
	s := open(t, "javascript", code.Options{})
	supported := s.run("typeof require('node:module').stripTypeScriptTypes").main == "function"
	spec := s.Spec()
	spec.Language, _ = code.LookupLanguage("ts")
	var err error
	if s.Context, err = s.engine.Create(t.Context(), spec); !supported {
		if err == nil || !strings.Contains(err.Error(), "needs Node.js 22.13") {
			t.Errorf("an old Node.js gave %v", err)
		}
		return
	}
	if err != nil {
		t.Fatal(err)
	}
	s.expect("import path from 'node:path'\ninterface E { a: 2 }\nconst f = async (n: number): Promise<number> => n * 2", outcome{})
	s.expect("path.sep + await f(21)", outcome{main: "/42"})
	s.expect("let x: = 1", outcome{failure: "SyntaxError"})
}

func TestBash(t *testing.T) {
	t.Parallel()
	s := open(t, "bash", code.Options{})
	s.expect("cat >file <<'END'\n$kept\nEND", outcome{})
	s.expect("echo 'unclosed", outcome{stderr: "unexpected EOF", failure: "SyntaxError"})
	s.expect("echo $(if", outcome{stderr: "line", failure: "SyntaxError"})
	s.expect("echo ok\r\n", outcome{stdout: "ok\n"})
	if content, _ := os.ReadFile(s.Spec().Dir + "/file"); string(content) != "$kept\n" {
		t.Errorf("the file has %q", content)
	}
	s.expect("cd /tmp; export A=1; declare -a list=(a b); f() { echo in f; }", outcome{})
	s.expect("echo $PWD $A ${list[1]}; f; cat", outcome{stdout: "/tmp 1 b\nin f\n"})
	s.expect("echo o; echo e >&2; (exit 3)", outcome{stdout: "o\n", stderr: "e\n", failure: "ExitStatus: 3"})
	s.expect("set -euo pipefail; g() { (exit 4); echo no; }; g; echo no", outcome{failure: "ExitStatus: 4"})
	s.expect("set -e; false || true; if false; then :; fi; (false; echo no) | cat; echo yes", outcome{stdout: "yes\n"})
	s.expect("set -e; false && true", outcome{failure: "ExitStatus: 1"})
	s.expect("false; echo $unset on", outcome{stdout: "on\n"})
	s.expect("break", outcome{})
	s.expect("sleep 600 & until grep -q sleep /proc/$!/comm; do :; done", outcome{})
	for _, stuck := range []string{"sleep 600", "while :; do :; done", "h() { while :; do sleep 1; done; }; while :; do h; done"} {
		s.expect("echo interrupt me; "+stuck+"; echo no", outcome{stdout: "interrupt me\n", failure: "Interrupted"})
	}
	s.expect("echo $A; kill -0 $!", outcome{stdout: "1\n"})
	if got := s.run(`printf '\377\376'; printf '\342\234'`); string(got.events[1].GetRaw()) == "" {
		t.Errorf("invalid UTF-8 gave %v", got.events)
	}

	other := s
	var err error
	if other.Context, err = s.engine.Create(t.Context(), s.Spec()); err != nil {
		t.Fatal(err)
	}
	other.expect(`echo $PWD "[$A]"`, outcome{stdout: s.Spec().Dir + " []\n"})
}

func TestShellCellsWithoutBash(t *testing.T) {
	t.Parallel()
	s := open(t, "sh", code.Options{})
	if argv := s.processes.List()[0].Spec().Argv; argv[0] != "/bin/sh" {
		t.Fatalf("the kernel is %q", argv[0])
	}
	s.expect("PATH=/usr/bin:/bin; cat <<'END'\r\n$kept \\n \\c\nEND", outcome{stdout: "$kept \\n \\c\n"})
	s.expect("echo 'unclosed", outcome{stderr: "nterminated", failure: "SyntaxError"})
	s.expect("cd /tmp; A=1; f() { echo in f; }", outcome{})
	s.expect("echo $PWD $A; f; cat; break", outcome{stdout: "/tmp 1\nin f\n"})
	s.expect("echo o; echo e >&2; (exit 3)", outcome{stdout: "o\n", stderr: "e\n", failure: "ExitStatus: 3"})
	if got := s.execute(code.Cell{Source: "printenv A B", Env: map[string]string{"A": "it's\n$x", "B": "b"}}); got.stdout != "it's\n$x\nb\n" {
		t.Errorf("a cell's own variables gave %q", got.outcome)
	}
	for _, stuck := range []string{"sleep 600", "while :; do :; done"} {
		s.expect("echo interrupt me; "+stuck+"; echo no", outcome{stdout: "interrupt me\n", failure: "Interrupted"})
	}
	s.expect("echo $A ${B-unset}", outcome{stdout: "1 unset\n"})
}
