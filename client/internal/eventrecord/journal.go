package eventrecord

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/controlclient"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

const (
	// journalWait is below the time after which proxies cut a silent request.
	journalWait = 20 * time.Second
	// journalPatience is how long a running sandbox may fail to answer.
	journalPatience = 30 * time.Second
	retryInterval   = 250 * time.Millisecond
	// maxPages is more than a full journal has. It ends the reading of one that never does.
	maxPages = 256
)

// FromServer yields the events of a sandbox whose provider keeps no record, from the journal of
// its server. With follow it goes on until the sandbox has ended. Of a sandbox that is gone
// there is only the reason, and that only if the provider knows it.
func FromServer(ctx context.Context, p provider.Provider, id string, follow bool) iter.Seq2[provider.Event, error] {
	return func(yield func(provider.Event, error) bool) {
		j := &journal{provider: p, id: id, follow: follow, yield: yield}
		err := j.read(ctx)
		if errors.Is(err, contract.ErrSandboxNotFound) {
			if reason := j.endReason(ctx); reason != "" {
				yield(provider.Event{Time: time.Now(), Kind: provider.EventEnded, Message: reason}, nil)
				return
			}
		}
		if err != nil {
			yield(provider.Event{}, contract.AsError(err))
		}
	}
}

// journal is one reading of a server's journal.
type journal struct {
	provider provider.Provider
	id       string
	follow   bool
	yield    func(provider.Event, error) bool

	begun        bool      // the sandbox was found alive
	last         uint64    // the sequence number of the last event yielded
	failingSince time.Time // zero while the server answers, or is paused
}

// read finds the sandbox again after each broken connection, which is also how it learns of the end.
func (j *journal) read(ctx context.Context) error {
	for {
		handle, err := j.provider.Connect(ctx, j.id)
		if err != nil {
			return err
		}
		err = j.readFrom(ctx, handle)
		if handle.Release != nil {
			handle.Release()
		}
		if j.failingSince.IsZero() {
			j.failingSince = time.Now()
		}
		if !errors.Is(err, contract.ErrConnection) || time.Since(j.failingSince) > journalPatience {
			return err
		}
		if err := sleep(ctx, retryInterval); err != nil {
			return err
		}
	}
}

func (j *journal) readFrom(ctx context.Context, handle *provider.Handle) error {
	if handle.Info.State == provider.StatePaused {
		if !j.follow {
			return contract.ErrConflict.Errorf("the sandbox is paused, and on %s its events are kept inside it", j.provider.Name()).Suggest("Resume it first.")
		}
		j.failingSince = time.Time{}
		return contract.ErrConnection
	}
	server := controlclient.Client{Route: handle.Server, Token: handle.Token}
	if hosted := handle.Hosted; hosted != nil {
		if !hosted.Ours {
			return contract.ErrFeatureNotSupported.Errorf("this cloud keeps no record of a sandbox's events")
		}
		server.Route = hosted.Port(provider.EnvdPort)
	}
	if !j.begun {
		j.begun = true
		if !j.yield(provider.Event{Time: handle.Info.CreatedAt, Kind: provider.EventCreated, Message: "the sandbox was created"}, nil) {
			return nil
		}
	}
	for pages := 0; j.follow || pages < maxPages; pages++ {
		goOn, err := j.readPage(ctx, server)
		if !goOn {
			return err
		}
	}
	return nil
}

func (j *journal) readPage(ctx context.Context, server controlclient.Client) (goOn bool, err error) {
	var wait time.Duration
	if j.follow {
		wait = journalWait
	}
	bounded, cancel := context.WithTimeout(ctx, wait+journalPatience/2)
	defer cancel()
	page, err := control.ReadJournal(bounded, server.Do, server.Route.URL, j.last, wait)
	if err != nil {
		return false, controlclient.CallError(ctx, err)
	}
	j.failingSince = time.Time{}
	for _, event := range page.GetEvents() {
		if j.last = event.GetSequence(); !j.yield(toEvent(event), nil) {
			return false, nil
		}
	}
	if page.GetMore() || !j.follow {
		return page.GetMore(), nil
	}
	err = sleep(ctx, followInterval)
	return err == nil, err
}

func (j *journal) endReason(ctx context.Context) (reason string) {
	if reporter, ok := j.provider.(provider.EndReporter); ok {
		reason, _ = reporter.EndReason(ctx, j.id) // without one, the sandbox is still gone
	}
	if j.begun {
		return cmp.Or(reason, "its provider does not say why")
	}
	return reason
}
