// Package stagecmd starts stages with package os/exec, which package stage must not import.
package stagecmd

import (
	"os/exec"

	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

// New returns a command that enters the named stage with an empty environment.
func New(name string, args ...string) *exec.Cmd {
	return &exec.Cmd{Path: stage.Self, Args: stage.Args(name, args...), Env: []string{}}
}

// Hold returns a command that does nothing until its standard input ends. Such a process
// keeps a namespace or a login session in being.
func Hold() *exec.Cmd { return New(stage.HoldStage) }
