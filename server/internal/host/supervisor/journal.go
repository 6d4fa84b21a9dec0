package supervisor

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server/internal/host/events"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

// journal brings what the server reports into the event record. It reaches the server as a
// client does, so it works with any machine.
type journal struct {
	*events.Copier
	// paused says that the server cannot answer, and that its events were copied before.
	paused atomic.Bool
}

func (s *supervisor) newJournal() *journal {
	dial := func(ctx context.Context) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "unix", stage.FDPath(s.dirFD)+"/"+control.ServerSocket)
	}
	var secrets []string
	for _, secret := range s.description.GetSecrets() {
		secrets = append(secrets, secret.GetValue())
	}
	return &journal{Copier: events.NewCopier(s.events, dial, s.description.GetLaunch().GetToken(), secrets)}
}

// flush brings the record up to date.
func (j *journal) flush(ctx context.Context) {
	if !j.paused.Load() {
		j.CatchUp(ctx)
	}
}

// flushingBeforePause returns m with a Pause that first brings the record up to date, since a
// sandbox may end without running again.
func (j *journal) flushingBeforePause(m machine.Machine) machine.Machine {
	return flushingMachine{m, j}
}

type flushingMachine struct {
	machine.Machine
	journal *journal
}

func (m flushingMachine) Pause(ctx context.Context) error {
	m.journal.flush(ctx)
	m.journal.paused.Store(true)
	return m.Machine.Pause(ctx)
}

func (m flushingMachine) Resume() error {
	defer m.journal.paused.Store(false)
	return m.Machine.Resume()
}
