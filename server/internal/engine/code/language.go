package code

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

var (
	//go:embed kernels/python.py
	pythonKernel string
	//go:embed kernels/javascript.js
	javascriptKernel string
	//go:embed kernels/bash.sh
	bashKernel string
	//go:embed kernels/posix.sh
	posixKernel string
)

// Language is one that cells can be written in.
type Language struct {
	Name string
	// PolicyName is what a policy's languages param calls it.
	PolicyName string
	// Argv starts the kernel, which is in a variable so that process lists stay short.
	Argv []string

	kernel string
	encode func(Cell) []byte
}

const (
	pythonLoader = `import os, sys; sys.path[:] = filter(None, sys.path); exec(compile(os.environ.pop("ABX_KERNEL"), "<kernel>", "exec"), {})`
	nodeLoader   = `new Function("require", process.env.ABX_KERNEL + "//# sourceURL=<kernel>")(require)`
)

// LookupLanguage finds a language by a name in any letter case. The empty name is Python.
func LookupLanguage(name string) (Language, error) {
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "", "python", "python3", "py":
		return Language{"python", "python", []string{"python3", "-c", pythonLoader}, pythonKernel, encodeJSON}, nil
	case "javascript", "js", "node":
		return Language{"javascript", "node", []string{"node", "-e", nodeLoader}, javascriptKernel, encodeJSON}, nil
	case "typescript", "ts":
		return Language{"typescript", "node", []string{"node", "-e", nodeLoader, "typescript"}, javascriptKernel, encodeJSON}, nil
	case "bash", "sh", "shell":
		return Language{"bash", "bash", []string{"bash", "-c", `eval "$ABX_KERNEL"`}, bashKernel, encodeFields}, nil
	}
	return Language{}, contract.ErrCodeExecution.Errorf("unknown language %q", name).
		Suggest("Use python, javascript, typescript or bash.")
}

// withoutBash returns the language as it is run on a system that has no bash.
func (l Language) withoutBash() Language {
	if l.Name == "bash" {
		l.Argv, l.kernel, l.encode = []string{"/bin/sh", "-c", `eval "$ABX_KERNEL"`}, posixKernel, encodeLines
	}
	return l
}

func encodeJSON(cell Cell) []byte {
	request, _ := json.Marshal(struct {
		Code string            `json:"code"`
		Env  map[string]string `json:"env"`
	}{cell.Source, cell.Env})
	return append(request, '\n')
}

func encodeFields(cell Cell) (request []byte) {
	for name, value := range cell.Env {
		request = append(request, name+"="+value+"\x00"...)
	}
	// Bash would take a carriage return for part of a word.
	return append(request, "\x00"+strings.ReplaceAll(cell.Source, "\r\n", "\n")+"\x00"...)
}

func encodeLines(cell Cell) []byte {
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	var before, after strings.Builder
	for name, value := range cell.Env { // admission has checked that each name is a plain one
		fmt.Fprintf(&before, "__abx_had_%[1]s=${%[1]s+yes} __abx_was_%[1]s=${%[1]s-}; export %[1]s=%[2]s; ", name, quote(value))
		fmt.Fprintf(&after, `if [ "$__abx_had_%[1]s" ]; then export %[1]s="$__abx_was_%[1]s"; else unset %[1]s; fi; `, name)
	}
	oneLine := strings.NewReplacer(`\`, `\\`, "\n", `\n`).Replace
	return []byte(oneLine(before.String()) + "\n" + oneLine(strings.ReplaceAll(cell.Source, "\r\n", "\n")) + "\n" + oneLine(after.String()) + "\n")
}
