package template_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
)

const everyKey = `
shared: &rule {limits: {timeout_seconds: 9}}
name: kit
version: 1.10
description: A
  kit
author: me
license: MIT
tags: [a]
alias: one
aliases: two
capabilities: []
ports: [9000]
generation: 2
base: python:3.12-slim
env: {A: "1", B: ""}
user: ann
workdir: /srv
cpu_count: 4
resources: {cpu: 1, memory: 512}
server:
  endpoints:
    shell: {<<: *rule, enabled: true}
    "*": {enabled: false}
start_cmd: serve
ready_cmd: probe
smoke: [{command: c, args: {n: 1}, expect: {ok: true}}, {command: d, expect: 4.10}]
provides: {later: key}
`

func encode(t *template.Template) string {
	encoded, _ := json.Marshal(t)
	return string(encoded)
}

func TestAccountsKey(t *testing.T) {
	if got, err := template.Parse("t.yaml", []byte("name: db\naccounts: true")); err != nil || !strings.Contains(encode(got), `"accounts":true`) {
		t.Errorf("got %s, %v", encode(got), err)
	}
	for _, mistaken := range []string{"accounts: [postgres]", "acounts: true", "allow_root: false"} {
		if _, err := template.Parse("t.yaml", []byte("name: db\n"+mistaken)); err == nil {
			t.Errorf("%q was taken", mistaken)
		}
	}
}

func TestEveryKey(t *testing.T) {
	const want = `{"name":"kit","version":"1.10","description":"A kit","author":"me","license":"MIT","tags":["a"],"aliases":["one","two"],` +
		`"capabilities":[],"ports":[9000],"generation":2,"base":"python:3.12-slim","env":{"A":"1","B":""},"user":"ann","workdir":"/srv",` +
		`"cpu_count":4,"memory_mb":512,"server":{"version":1,"endpoints":{"shell":{"enabled":true,"limits":{"timeout_seconds":9}},"*":{"enabled":false}}},` +
		`"start_cmd":"serve","ready_cmd":"probe","smoke":[{"command":"c","args":{"n":1},"expect":{"ok":true}},{"command":"d","expect":"4.10"}]}`
	for _, text := range []string{everyKey, "\ufeff" + strings.ReplaceAll(everyKey, "\n", " \r\n"), "---" + everyKey + "---\n", want} {
		if got, err := template.Parse("t.yaml", []byte(text)); err != nil || encode(got) != want {
			t.Errorf("got %s, %v", encode(got), err)
		}
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"":                                             "t.yaml is empty",
		"```yaml\nname: a":                             "Line 1 starts a Markdown fence",
		"name: a\nenv:\n\tA: b":                        "Line 3 is indented with a tab",
		"name:\u00a0a\nuser: b":                        "Line 1 has a no-break space",
		"- a":                                          "t.yaml:1: must be a map",
		"name: [":                                      "t.yaml: line 1",
		"version: '1'":                                 "name is missing",
		"name: a\nname: b":                             "t.yaml:2: name: appears twice",
		"name: a\n---\nname: b":                        "second document",
		"name: a\ncustom_commands:":                    "t.yaml:2: custom_commands",
		"name: a\nspecVersion: 1":                      "nested `specVersion: 1` format",
		"name: a\nenv:\n  PORT: [80]":                  `t.yaml:3: env.PORT: must be a string`,
		"name: a\nports: [80, '81']":                   "t.yaml:2: ports.1: must be an integer",
		"name: a\nresources: {memory: 2 gigs}":         "resources.memory",
		"name: a\ncapabilities: [shell, gpu]":          `capabilities.1: "gpu"`,
		"name: a\ngeneration: 3":                       "from 1 to 2",
		"name: a\nworkdir: app":                        "absolute",
		"name: a\nsmoke: [{expect: x}]":                "smoke.0: the key command",
		"name: a\nServer: {preset: locked}":            "write this key as server",
		"name: a\nserver: locked":                      "server: must be a map",
		"name: a\nx: &x [*x]":                          "levels",
		strings.Repeat("#", 1<<20+1):                   "larger than 1 MiB",
		"name: a\nserver:\n  groups:\n    core: false": "t.yaml:4: server.groups.core:",
		"name: a\nserver:\n  endpoints:\n    shel: {}": "t.yaml:4: server.endpoints.shel:",
		"name: a\nserver:\n  endpoints:\n    agents_models_get: {enable: 1}": "t.yaml:4: server.endpoints.agents_models_get.enable:",
	} {
		if _, err := template.Parse("t.yaml", []byte(text)); !errors.Is(err, contract.ErrTemplateParse) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}

func TestPublishedTemplates(t *testing.T) {
	const variable = "ABX_TEST_TEMPLATE_SAMPLES"
	if os.Getenv(variable) == "" {
		t.Skipf("set %s to a directory of other people's template files", variable)
	}
	files, _ := filepath.Glob(filepath.Join(os.Getenv(variable), "*.yaml"))
	if len(files) == 0 {
		t.Fatal("there are no samples")
	}
	for _, file := range files {
		if got, err := template.Load(file); err != nil || got.Name+".yaml" != filepath.Base(file) {
			t.Errorf("%s: got %s, %v", file, encode(got), err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(everyKey)
	f.Fuzz(func(t *testing.T, text string) {
		got, err := template.Parse("t.yaml", []byte(text))
		if err == nil {
			_, err = json.Marshal(got)
		}
		if err != nil && !errors.Is(err, contract.ErrTemplateParse) {
			t.Error(err)
		}
	})
}

func ExampleParse() {
	t, _ := template.Parse("template.yaml", []byte("name: kit\nresources: {memory: 512}"))
	fmt.Println(t.Name, t.MemoryMiB, t.Capabilities)
	// Output: kit 512 [shell files code]
}
