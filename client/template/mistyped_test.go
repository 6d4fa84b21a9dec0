package template_test

import (
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
)

//nolint:misspell // the misspellings are the input
func TestMistypedKeysAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"policy: {preset: locked}":                      "t.yaml:2: policy: the policy belongs under server",
		"image: debian":                                 "t.yaml:2: image: write this key as base",
		"envs: {A: b}":                                  "t.yaml:2: envs: write this key as env",
		"capabilites: [files]":                          "t.yaml:2: capabilites: write this key as capabilities",
		"sever:\n  preset: locked":                      "t.yaml:2: sever: write this key as server",
		"server:\npreset: locked":                       "t.yaml:3: preset: this is part of the policy; indent it under server",
		"srv: {preset: locked}":                         "t.yaml:2: srv: this holds preset",
		"memory: 512":                                   "t.yaml:2: memory: write this key as memory_mb",
		"allowInternetAccess: false":                    "t.yaml:2: allowInternetAccess: this looks like a restriction",
		"netwrok: none":                                 "t.yaml:2: netwrok: this looks like a restriction",
		"terminal: false":                               "t.yaml:2: terminal: this looks like a restriction",
		"shell: off":                                    "t.yaml:2: shell: this looks like a restriction",
		"Terminal: No":                                  "t.yaml:2: Terminal: this looks like a restriction",
		"upload: {enabled: false}":                      "t.yaml:2: upload: this holds enabled",
		"read_only: true":                               "t.yaml:2: read_only: this looks like a restriction",
		"resources: {cpu:1}":                            "t.yaml:2: resources.cpu: put a space after the colon",
		"resources: {cpu:\u00a01}":                      "t.yaml:2: resources.cpu: it holds a no-break space",
		"resources: {cpus: 1}":                          "t.yaml:2: resources.cpus: write this key as cpu",
		"resources: {disk: 100}":                        "t.yaml:2: resources.disk: resources has only cpu and memory",
		"resources: {memory: 1,5G}":                     "t.yaml:2: resources.5G: a comma ends a value",
		"server:\n\u00a0\u00a0preset: locked":           "t.yaml:3: preset: it holds a no-break space",
		"server: {preset:locked}":                       "t.yaml:2: server.preset: put a space after the colon",
		"server: {groups: {process}}":                   "t.yaml:2: server.groups.process: has no value",
		"server:\n  defaults: {paths: {deny: [*.key]}}": "Line 3 has a pattern that starts with *",
		"env:\n  A: b\n  memory_mb: 512":                "t.yaml:4: env.memory_mb: this sets a variable",
	} {
		if _, err := template.Parse("t.yaml", []byte("name: a\n"+text)); !errors.Is(err, contract.ErrTemplateParse) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestOtherUnknownKeysAreWarnings(t *testing.T) {
	for _, line := range []string{
		"homepage: https://example.com", "maintainer:", "x:notes: a", "wave: 1", "application: {limits: {}, sandbox: {}}",
		"provides: {server: {port: 9000}}", "limits: &shared {timeout_seconds: 9}",
	} {
		got, err := template.Parse("t.yaml", []byte("name: a\n"+line))
		if err != nil || len(got.Warnings) != 1 || !strings.HasPrefix(got.Warnings[0], "t.yaml:2: "+line[:4]) {
			t.Errorf("%q: got %+v, %v", line, got, err)
		}
	}
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	got, err := template.Parse("t.yaml", []byte("name: a\nenv: {PORT: 8080, DEBUG: true, MASK: 0022, V: 1.10}\nresources: {cpu: 1, memory: 2G}\n"+
		"server:\n  endpoints:\n    group:process:\n"))
	if err != nil {
		t.Fatal(err)
	}
	if want := map[string]string{"PORT": "8080", "DEBUG": "true", "MASK": "0022", "V": "1.10"}; !maps.Equal(got.Env, want) || got.CPUs != 1 || got.MemoryMiB != 2048 {
		t.Errorf("got %s", encode(got))
	}
}
