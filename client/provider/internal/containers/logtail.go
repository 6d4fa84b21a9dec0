package containers

import (
	"bytes"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// MaxLogBytes is how much of a server's log an error quotes.
const MaxLogBytes = 4 << 10

// LogTail keeps the end of a server's log. The zero value is ready.
type LogTail struct{ last []byte }

func (l *LogTail) Write(p []byte) (int, error) {
	l.last = append(l.last, p...)
	l.last = l.last[max(len(l.last)-MaxLogBytes, 0):]
	return len(p), nil
}

func (l *LogTail) String() string { return string(bytes.ToValidUTF8(bytes.TrimSpace(l.last), nil)) }

// StartError is the error for a server that ended before it was ready.
func (l *LogTail) StartError() error {
	if err := control.OutcomeError(l.Outcome()); err != nil {
		return err
	}
	return contract.ErrSandboxCreation.Errorf("the server ended before it was ready: %s", l).
		Suggest("Mend what it names. If it names nothing, check the memory limit, and that it is an abx-server of release " + contract.Version + ".")
}
