package e2bapi

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// deadlineSlack is how far a deadline may fall short of the one asked for. It covers the
// whole seconds of the Date header, and clocks that differ among the cloud's own machines.
const deadlineSlack = 30 * time.Second

// SetLifetime moves a sandbox's deadline.
func (p *Plane) SetLifetime(ctx context.Context, id string, lifetime time.Duration) error {
	began := time.Now()
	header, err := p.Do(ctx, Call{Method: http.MethodPost, Path: Path(id, "/timeout"), Body: Timeout{Seconds(lifetime)}})
	// E2B keeps paused sandboxes apart from running ones, and this route looks only among those.
	if errors.Is(err, contract.ErrSandboxNotFound) && p.isIn(ctx, id, provider.StatePaused) {
		return contract.ErrConflict.Errorf("the sandbox %s is paused", id).Suggest("Resume it first.")
	}
	if err != nil || header.Get(ServeHeader) != "" {
		return err
	}
	// The request was sent at about this time by the cloud's clock, which may differ from ours.
	if answered, err := http.ParseTime(header.Get("Date")); err == nil {
		began = answered.Add(-time.Since(began))
	}
	return p.checkDeadline(ctx, id, began.Add(lifetime))
}

// checkDeadline reads a deadline back. E2B cuts one short at the account's maximum, and reports success.
func (p *Plane) checkDeadline(ctx context.Context, id string, wanted time.Time) error {
	handle, err := p.Connect(ctx, id)
	if err != nil {
		return nil // the deadline was set, and a near one may have passed already
	}
	granted := handle.Info.Deadline
	if granted.IsZero() || granted.After(wanted.Add(-deadlineSlack)) {
		return nil
	}
	return contract.ErrInvalidArgument.Errorf("%s lets the sandbox %s live only until %s, which is now its deadline", p.ProviderName, id, granted.UTC().Format(time.RFC3339)).
		Suggest("Ask for less, or have the account's maximum lifetime raised.")
}

func (p *Plane) isIn(ctx context.Context, id string, state provider.State) bool {
	handle, err := p.Connect(ctx, id)
	return err == nil && handle.Info.State == state
}

// Kill ends a sandbox.
func (p *Plane) Kill(ctx context.Context, id string) error {
	_, err := p.Do(ctx, Call{Method: http.MethodDelete, Path: Path(id, "")})
	return unknownID(id, err)
}

// Pause stops a sandbox, and keeps its memory.
func (p *Plane) Pause(ctx context.Context, id string) error {
	_, err := p.Do(ctx, Call{Method: http.MethodPost, Path: Path(id, "/pause"), Body: map[string]bool{"memory": true}, Slow: true})
	// A conflict also means that the sandbox is busy, as with a snapshot, and goes on running.
	if errors.Is(err, contract.ErrConflict) && p.isIn(ctx, id, provider.StatePaused) {
		return nil
	}
	return err
}

// Resume continues a paused sandbox, which then has five minutes at least. A running one is left as it is.
func (p *Plane) Resume(ctx context.Context, id string) error {
	handle, err := p.Connect(ctx, id)
	if err != nil || handle.Info.State == provider.StateRunning {
		return err
	}
	paths := []string{Path(id, "/connect"), Path(id, "/resume")}
	if p.Versioned {
		paths = append([]string{"/v2" + paths[0]}, paths...)
	}
	var calls []Call
	for _, path := range paths {
		calls = append(calls, Call{Method: http.MethodPost, Path: path, Body: Timeout{Seconds(provider.DefaultLifetime)}, Slow: true})
	}
	_, err = p.Do(ctx, calls...)
	if errors.Is(err, contract.ErrConflict) && p.isIn(ctx, id, provider.StateRunning) {
		return nil // another caller was quicker
	}
	return err
}
