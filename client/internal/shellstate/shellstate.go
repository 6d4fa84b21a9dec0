// Package shellstate carries a shell's directory and variables from one process to the next.
//
// Each line of a client.Shell runs in a new shell process, so that a timeout kills exactly
// what that line started, and no line can break the shell for the next one:
//
//	client                                  shell
//	  arguments: the line               ->
//	  first line of stdin: the state    ->  restores it, and runs the line
//	                                    <-  frames on stderr: the new state
//
// The state never touches the sandbox's disk, which may be full or read-only, nor an
// argument list, since variables may hold secrets.
package shellstate

import (
	_ "embed"
	"fmt"
	"strings"

	"github.com/agent-sandbox-go/abx/contract/wire"
)

var (
	//go:embed bash.sh
	bashScript string
	//go:embed posix.sh
	posixScript string
)

// State is what a line leaves to the next. The zero value is a new shell.
type State struct {
	Dir string
	// Script restores all but the directory. Only the shell that wrote it can read it.
	Script string
}

// Args returns the arguments with which a shell, such as /bin/bash, runs a line.
func Args(shell, line string) []string {
	return []string{"-c", wire.ShellBootstrap, shell[strings.LastIndexByte(shell, '/')+1:], line}
}

// Start is what a shell is told before it runs a line.
type Start struct {
	State
	// Marker starts each frame of the reply. It is random, and has only letters and digits.
	Marker string
	// Status is the value of $?.
	Status int
	// Input says that the rest of standard input is the line's.
	Input bool
}

// Encode returns the first line of the shell's standard input.
func (s Start) Encode(shell string) string {
	script := posixScript
	if strings.HasSuffix(shell, "/bash") {
		script = bashScript
	}
	return fmt.Sprintf("__abx_marker=%s __abx_status=%d __abx_input=%t __abx_dir=%s __abx_state=%s; eval %s\n",
		s.Marker, s.Status, s.Input, quote(s.Dir), quote(s.Script), quote(withoutComments(script)))
}

// Decode reads what [Start.Encode] wrote, for a fake shell. Its state must have no quote or newline.
func Decode(line string) (marker, script string) {
	marker, _, _ = strings.Cut(strings.TrimPrefix(line, "__abx_marker="), " ")
	_, script, _ = strings.Cut(line, " __abx_state='")
	script, _, _ = strings.Cut(script, "'")
	return marker, script
}

// A new shell's IFS is a space, a tab and a newline, which spells a newline without writing one.
var quoting = strings.NewReplacer(`'`, `'\''`, "\n", `'"${IFS#??}"'`)

func quote(text string) string { return "'" + quoting.Replace(text) + "'" }

// withoutComments saves time: a shell reads its input one byte at a time.
func withoutComments(script string) string {
	var kept strings.Builder
	for line := range strings.Lines(script) {
		if line = strings.TrimLeft(line, "\t"); line != "\n" && !strings.HasPrefix(line, "#") {
			kept.WriteString(line)
		}
	}
	return kept.String()
}
