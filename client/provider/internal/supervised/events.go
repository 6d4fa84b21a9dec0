package supervised

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// Events yields a sandbox's record, while it lives and for a day after.
func (p *Provider) Events(ctx context.Context, id string) iter.Seq2[provider.Event, error] {
	return func(yield func(provider.Event, error) bool) {
		_, findErr := p.find(ctx, id) // this files the record of a sandbox whose supervisor has crashed
		events, err := p.readEvents(id)
		if errors.Is(err, fs.ErrNotExist) {
			err = findErr // a sandbox that an older abx-server runs has no record
		}
		for _, event := range events {
			if !yield(event, nil) {
				return
			}
		}
		if err != nil {
			yield(provider.Event{}, contract.AsError(err))
		}
	}
}

// explainEnd returns the error for a sandbox that is not there, with the reason if one is on record.
func (p *Provider) explainEnd(id string) error {
	events, _ := p.readEvents(id)
	if len(events) == 0 || events[len(events)-1].Kind != provider.EventEnded {
		return p.notFound(id)
	}
	return p.endedBecause(id, errors.New(events[len(events)-1].Message))
}

func (p *Provider) endedBecause(id string, reason error) error {
	return contract.ErrSandboxNotFound.Errorf("the sandbox %s:%s has ended: %w", p.kind.Name, id, reason)
}

func (p *Provider) readEvents(id string) ([]provider.Event, error) {
	file, err := p.openEvents(id)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var events []provider.Event
	for reader := bufio.NewReader(file); ; {
		var stored controlv1.Event
		err := protodelim.UnmarshalFrom(reader, &stored)
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF): // the last one may be half written
			return events, nil
		case err != nil:
			return events, contract.ErrProvider.Errorf("%s is damaged: %w", file.Name(), err)
		case stored.GetVersion() != control.Version:
			return events, contract.ErrProvider.Errorf("%s has format version %d, and this abx reads version %d", file.Name(), stored.GetVersion(), control.Version).
				Suggest("Use the release of abx that wrote it.")
		}
		kind := strings.ToLower(strings.TrimPrefix(stored.GetKind().String(), "EVENT_KIND_"))
		events = append(events, provider.Event{Time: stored.GetTime().AsTime(), Kind: provider.EventKind(kind), Message: stored.GetMessage()})
	}
}

// openEvents looks in the sandbox's own directory first, since a record only moves out of it.
func (p *Provider) openEvents(id string) (*os.File, error) {
	if !ids.Valid(id) {
		return nil, fs.ErrNotExist
	}
	if file, err := os.Open(filepath.Join(p.dir(id), control.EventsFile)); !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	all := control.EndedEventsDir(p.dir(id))
	hours, err := os.ReadDir(all)
	if err != nil {
		return nil, err
	}
	// A retry key gives the same id again, so take the newest.
	for _, hour := range slices.Backward(hours) {
		path := filepath.Join(all, hour.Name(), id)
		if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) < control.EndedEventsLifetime {
			return os.Open(path)
		}
	}
	return nil, fs.ErrNotExist
}
