package code

import (
	_ "embed"
	"encoding/binary"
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
	//go:embed kernels/r.R
	rKernel string
	//go:embed kernels/Kernel.java
	javaKernel string

	// The Python kernel loads these when it needs them.
	//go:embed kernels/charts.py
	chartsModule string
	//go:embed kernels/frames.py
	framesModule string
	//go:embed kernels/jupyter.py
	jupyterModule string
	//go:embed kernels/spawned.py
	spawnedModule string
)

// Language is one that cells can be written in.
type Language struct {
	Name string
	// PolicyName is what a policy's languages param calls it.
	PolicyName string
	// Argv starts the kernel, which is in a variable so that process lists stay short.
	Argv []string

	kernel string
	// modules are further variables with source code, which the kernel removes.
	modules map[string]string
	encode  func(Cell) []byte
}

const (
	pythonLoader = `import os, sys; sys.path[:] = filter(None, sys.path); exec(compile(os.environ.pop("ABX_KERNEL"), "<kernel>", "exec"), {})`
	nodeLoader   = `new Function("require", process.env.ABX_KERNEL + "//# sourceURL=<kernel>")(require)`
	rLoader      = `eval(parse(text=Sys.getenv("ABX_KERNEL")),new.env(parent=baseenv()))`
	// Java runs source only from a file, which the kernel then removes.
	javaLoader = `file=$(mktemp) && printf %s "$ABX_KERNEL" >"$file" && exec java -XX:+UseSerialGC ` +
		`-Dfile.encoding=UTF-8 -Dstdout.encoding=UTF-8 -Dstderr.encoding=UTF-8 ` +
		`--add-opens java.base/java.io=ALL-UNNAMED --add-opens java.base/java.util=ALL-UNNAMED --source 11 "$file" "$file"`
)

// LookupLanguage finds a built-in language by a name in any letter case. The empty name is Python.
func LookupLanguage(name string) (Language, error) {
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "", "python", "python3", "py":
		return python("python"), nil
	case "javascript", "js", "node":
		return Language{"javascript", "node", []string{"node", "-e", nodeLoader}, javascriptKernel, nil, encodeJSON}, nil
	case "typescript", "ts":
		return Language{"typescript", "node", []string{"node", "-e", nodeLoader, "typescript"}, javascriptKernel, nil, encodeJSON}, nil
	case "bash", "sh", "shell":
		return Language{"bash", "bash", []string{"bash", "-c", `eval "$ABX_KERNEL"`}, bashKernel, nil, encodeFields}, nil
	case "r":
		return Language{"r", "r", []string{"Rscript", "-e", rLoader}, rKernel, nil, encodeSized}, nil
	case "java":
		return Language{"java", "java", []string{"/bin/sh", "-c", javaLoader}, javaKernel, nil, encodeSized}, nil
	}
	return Language{}, contract.ErrCodeExecution.Errorf("unknown language %q", name).
		Suggest("Use python, javascript, typescript, bash, r, java, or the name of a Jupyter kernel that is installed.")
}

var pythonModules = map[string]string{
	"ABX_KERNEL_charts": chartsModule, "ABX_KERNEL_frames": framesModule, "ABX_KERNEL_jupyter": jupyterModule, "ABX_KERNEL_spawned": spawnedModule,
}

// python returns a language that the Python kernel runs, with these arguments.
func python(name string, args ...string) Language {
	return Language{name, name, append([]string{"python3", "-c", pythonLoader}, args...), pythonKernel, pythonModules, encodeJSON}
}

// program is what must be installed for the language.
func (l Language) program() string {
	if l.Name == "java" {
		return "java"
	}
	return l.Argv[0]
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

// encodeSized gives the number of texts, and then each after its length: the source, and the
// variables' names and values in turn. The numbers have four bytes, the highest first.
func encodeSized(cell Cell) []byte {
	texts := []string{strings.ReplaceAll(cell.Source, "\r\n", "\n")} // R's parser refuses a carriage return
	for name, value := range cell.Env {
		texts = append(texts, name, value)
	}
	request := binary.BigEndian.AppendUint32(nil, uint32(len(texts)))
	for _, text := range texts {
		request = append(binary.BigEndian.AppendUint32(request, uint32(len(text))), text...)
	}
	return request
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
