package process

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/journal"
)

// maxLineBytes is more of a command line than the journal looks at.
const maxLineBytes = 8 << 10

// Journal returns where the engine records its commands, which may be nil.
func (e *Engine) Journal() *journal.Journal { return e.options.Journal }

// recordStart comes before the start itself, so that a command which brings the server down
// is the likelier to be on record.
func (p *Process) recordStart() {
	if j := p.engine.options.Journal; j != nil && p.spec.Recorded {
		p.run = j.Command(p.id, commandLine(p.spec.Argv), p.spec.Env)
	}
}

func (p *Process) recordFailedStart() {
	p.run.End(-1, "could not start ("+contract.AsError(p.startErr).Message+")")
}

// recordEnd takes sawOOM, which says that the memory limit killed some process while this one ran.
func (p *Process) recordEnd(exit Exit, sawOOM bool) {
	switch {
	case exit.Reason == OutOfMemory:
		p.run.Limit("killed by the memory limit")
	case exit.Reason == TimedOut, exit.Reason == OwnerTimedOut, exit.Reason == Killed && p.run.NearlyUsed(p.spec.OwnerTimeout) && !p.Released():
		p.run.Limit("killed by its time limit")
	case exit.Reason == OutputLimit:
		p.run.Limit("killed by its output limit")
	case sawOOM:
		p.run.Limit("the memory limit killed a process while this ran")
	}
	p.run.End(exit.Code, exit.String())
}

// commandLine returns what a person would type to run argv.
func commandLine(argv []string) string {
	argv, _ = wire.PlainArgv(argv)
	if shell, last := filepath.Base(argv[0]), len(argv)-1; (shell == "bash" || shell == "sh") && last > 1 {
		if flags := argv[1:last]; slices.Equal(flags, []string{"-c"}) || slices.Equal(flags, []string{"-l", "-c"}) {
			return argv[last]
		}
	}
	var line strings.Builder
	for i, word := range argv {
		if line.Len() > maxLineBytes {
			break
		}
		if i > 0 {
			line.WriteByte(' ')
		}
		word = word[:min(len(word), maxLineBytes)]
		if word == "" || strings.ContainsAny(word, " \t\r\n'\"\\$`&|;<>()*?[]{}#~!") {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		line.WriteString(word)
	}
	return line.String()
}
