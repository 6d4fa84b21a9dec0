package main

import (
	"strings"

	"github.com/spf13/cobra"
)

// examples has the lines that a command's help shows, by the words after "abx". A command whose
// example needs an explanation sets cobra's Example itself, beside that explanation.
var examples = map[string][]string{
	"completion bash":       {"abx completion bash > ~/.local/share/bash-completion/completions/abx"},
	"completion zsh":        {"abx completion zsh > ~/.zfunc/_abx"},
	"completion fish":       {"abx completion fish > ~/.config/fish/completions/abx.fish"},
	"completion powershell": {"abx completion powershell | Out-String | Invoke-Expression"},
	"create": {
		"id=$(abx create)",
		"abx create --image python:3.13-slim --allow pypi.org,files.pythonhosted.org --timeout 1h",
		"abx create --no-network --memory 512 --upload ./project",
	},
	"list":   {"abx list", "abx list --status paused --json"},
	"info":   {"abx info $id"},
	"extend": {"abx extend $id 30m"},
	"kill":   {"abx kill $id", "abx kill --all --yes"},

	"pause":           {"abx pause $id"},
	"resume":          {"abx resume $id"},
	"fork":            {"abx fork $id --count 3"},
	"snapshot":        {"saved=$(abx snapshot $id)", "abx create --snapshot $saved"},
	"snapshot list":   {"abx snapshot list"},
	"snapshot delete": {"abx snapshot delete $saved --yes"},
	"network":         {"abx network $id --allow github.com:443", "abx network $id --no-network"},

	"exec": {
		"abx exec $id -- uname -a",
		"abx exec $id --timeout 10m -- 'cd project && make test'",
		"abx exec $id --background -- python3 -m http.server 8000",
	},
	"connect":        {"abx connect $id", "abx connect $id -- python3"},
	"forward":        {"abx forward $id 8000 --listen 127.0.0.1:8080"},
	"process list":   {"abx process list $id --all"},
	"process info":   {"abx process info $id 42"},
	"process attach": {"abx process attach $id 42"},
	"process signal": {"abx process signal $id 42 --signal INT"},

	"upload":       {"abx upload $id ./project project --exclude node_modules"},
	"download":     {"abx download $id project/report.txt .", "abx download $id project/report.txt -"},
	"cp":           {"abx cp notes.txt $id:notes.txt", "abx cp $id:project ./copy"},
	"files list":   {"abx files list $id project --recursive"},
	"files stat":   {"abx files stat $id project/Makefile"},
	"files mkdir":  {"abx files mkdir $id build/out"},
	"files mv":     {"abx files mv $id draft.txt final.txt"},
	"files rm":     {"abx files rm $id build --yes"},
	"files search": {"abx files search $id project --pattern '*.go' --content TODO"},

	"run":             {"abx run $id hello --arg name=Go"},
	"command list":    {"abx command list $id"},
	"command run":     {`abx command run $id hello --json-args '{"name": "Go"}'`},
	"capabilities":    {"abx capabilities $id"},
	"system info":     {"abx system info $id"},
	"system env":      {"abx system env $id --filter PATH,HOME"},
	"system ports":    {"abx system ports $id"},
	"system packages": {"abx system packages $id --manager pip"},
	"system metrics":  {"abx system metrics $id --json"},

	"image pull":  {"abx image pull python:3.13-slim"},
	"image list":  {"abx image list"},
	"image prune": {"abx image prune --yes"},

	"template build":   {"abx template build greeter", "abx template build greeter --builder local --build-arg VERSION=2"},
	"template check":   {"abx template check greeter"},
	"template install": {"abx template install ./greeter", "abx template install OWNER/REPO//templates/python@v1"},
	"template search":  {"abx template search python"},
	"template push":    {"abx template push registry.example.com/team/greeter:1"},
	"template prune":   {"abx template prune --yes"},
	"conformance":      {"abx conformance $id", "abx conformance --template greeter --junit results.xml"},

	"provider list":   {"abx provider list"},
	"provider info":   {"abx provider info microvm"},
	"provider doctor": {"abx provider doctor docker --image busybox"},
	"config list":     {"abx config list"},
	"config get":      {"abx config get provider"},
	"config set":      {"abx config set provider docker", "abx config set e2b.api_key <key.txt"},
	"config delete":   {"abx config delete provider"},
	"mcp install":     {"abx mcp install --target cursor"},
	"version":         {"abx version"},
}

// addExamples fills in the example of every command under parent. One that only holds others shows
// a line from each of its first few.
func addExamples(parent *cobra.Command) {
	const mostBorrowed = 4
	var borrowed []string
	for _, command := range parent.Commands() {
		name := strings.TrimPrefix(strings.TrimPrefix(command.CommandPath(), "abx "), "sandbox ")
		if lines, found := examples[name]; found {
			command.Example = "  " + strings.Join(lines, "\n  ")
		}
		addExamples(command)
		for line := range strings.SplitSeq(command.Example, "\n") {
			if strings.Contains(line, "abx "+name) && !strings.HasSuffix(line, `\`) {
				borrowed = append(borrowed, line)
				break
			}
		}
	}
	if parent.Example == "" {
		parent.Example = strings.Join(borrowed[:min(len(borrowed), mostBorrowed)], "\n")
	}
}
