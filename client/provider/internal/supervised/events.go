package supervised

import (
	"context"
	"errors"
	"iter"
	"net"

	"github.com/agent-sandbox-go/abx/client/internal/eventrecord"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// Events yields a sandbox's record, while it lives and for a day after.
func (p *Provider) Events(ctx context.Context, id string) iter.Seq2[provider.Event, error] {
	return p.eventRecord(id).Events(ctx, false)
}

// FollowEvents is [Provider.Events], and then yields new events until the sandbox has ended.
func (p *Provider) FollowEvents(ctx context.Context, id string) iter.Seq2[provider.Event, error] {
	return p.eventRecord(id).Events(ctx, true)
}

func (p *Provider) eventRecord(id string) eventrecord.File {
	return eventrecord.File{
		ID: id, Dir: p.dir(id),
		Find: func(ctx context.Context) error {
			_, err := p.find(ctx, id)
			return err
		},
		DialSupervisor: func(ctx context.Context) (net.Conn, error) { return p.dialSupervisor(ctx, id) },
	}
}

// explainEnd returns the error for a sandbox that is not there, with the reason if one is on record.
func (p *Provider) explainEnd(id string) error {
	if reason := p.eventRecord(id).EndReason(); reason != "" {
		return p.endedBecause(id, errors.New(reason))
	}
	return p.notFound(id)
}

func (p *Provider) endedBecause(id string, reason error) error {
	return contract.ErrSandboxNotFound.Errorf("the sandbox %s:%s has ended: %w", p.kind.Name, id, reason)
}
