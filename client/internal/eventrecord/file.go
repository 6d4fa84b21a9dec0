// Package eventrecord reads a sandbox's events: from the file that its supervisor writes, or
// from the journal of its server.
package eventrecord

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"math"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/agent-sandbox-go/abx/client/internal/controlclient"
	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

const (
	followInterval = 100 * time.Millisecond
	// flushTimeout is more than a supervisor gives its server.
	flushTimeout = 3 * time.Second
)

// File is the record of a sandbox that has a supervisor on this machine.
type File struct {
	// ID is the sandbox's bare id, and Dir is its directory, which may be gone.
	ID, Dir string
	// Find fails unless the sandbox lives. It files the record of one whose supervisor has crashed.
	Find func(context.Context) error
	// DialSupervisor connects to the sandbox's supervisor.
	DialSupervisor func(context.Context) (net.Conn, error)
}

// Events yields the events so far. With follow it goes on until the sandbox has ended.
func (f File) Events(ctx context.Context, follow bool) iter.Seq2[provider.Event, error] {
	return func(yield func(provider.Event, error) bool) {
		f.flush(ctx)
		r := &reader{File: f}
		defer r.close()
		for {
			findErr := f.Find(ctx)
			events, err := r.next()
			for _, event := range events {
				if !yield(event, nil) || event.Kind == provider.EventEnded {
					return
				}
			}
			switch {
			case errors.Is(err, fs.ErrNotExist):
				err = findErr // a sandbox that an older abx-server runs has no record
			case err == nil && follow && findErr != nil:
				err = findErr // it is gone, and its end could not be written
			case err == nil && follow:
				if err = sleep(ctx, followInterval); err == nil {
					continue
				}
			}
			if err != nil {
				yield(provider.Event{}, contract.AsError(err))
			}
			return
		}
	}
}

// EndReason returns why the sandbox has ended, or "" if that is not on record.
func (f File) EndReason() string {
	r := &reader{File: f}
	defer r.close()
	events, _ := r.next()
	if len(events) == 0 || events[len(events)-1].Kind != provider.EventEnded {
		return ""
	}
	return events[len(events)-1].Message
}

// flush has the supervisor fetch the server's newest events, so that a command which has
// returned is in the record. If that fails, the record is still worth reading.
func (f File) flush(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost"+control.FlushEventsPath, nil)
	if err != nil {
		return
	}
	if response, err := (controlclient.Client{Route: provider.Route{Dial: f.DialSupervisor}}).Do(request); err == nil {
		response.Body.Close()
	}
}

// open looks in the sandbox's own directory first, since a record only moves out of it.
func (f File) open() (*os.File, error) {
	if !ids.Valid(f.ID) {
		return nil, fs.ErrNotExist
	}
	if file, err := os.Open(filepath.Join(f.Dir, control.EventsFile)); !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	all := control.EndedEventsDir(f.Dir)
	hours, err := os.ReadDir(all)
	if err != nil {
		return nil, err
	}
	// A retry key gives the same id again, so take the newest.
	for _, hour := range slices.Backward(hours) {
		path := filepath.Join(all, hour.Name(), f.ID)
		if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) < control.EndedEventsLifetime {
			return os.Open(path)
		}
	}
	return nil, fs.ErrNotExist
}

// reader reads a record that grows, and is replaced by a shorter one when it is full.
type reader struct {
	File
	file   *os.File
	offset int64  // the end of the last whole event that was read from file
	last   uint64 // the highest sequence number that was read
}

func (r *reader) close() {
	if r.file != nil {
		r.file.Close()
	}
}

// next returns the events that it has not returned before, in the order in which they happened.
func (r *reader) next() ([]provider.Event, error) {
	current, err := r.open()
	if err != nil {
		return nil, err
	}
	if r.file == nil || !sameFile(r.file, current) {
		r.offset = 0
	}
	r.close() // only now, since an open file's inode cannot be given to another
	r.file = current

	events, err := r.readOn()
	// The server's events reach the file a moment after the supervisor's own.
	middle := events
	if len(middle) > 0 && middle[len(middle)-1].Kind == provider.EventEnded {
		middle = middle[:len(middle)-1]
	}
	slices.SortStableFunc(middle, func(a, b provider.Event) int { return a.Time.Compare(b.Time) })
	return events, err
}

func (r *reader) readOn() (events []provider.Event, err error) {
	start, seen := r.offset, r.last
	rest := io.NewSectionReader(r.file, start, math.MaxInt64-start)
	for buffered := bufio.NewReader(rest); ; {
		var stored controlv1.Event
		err := protodelim.UnmarshalFrom(buffered, &stored)
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF): // the last one may be half written
			return events, nil
		case err != nil:
			return events, contract.ErrProvider.Errorf("%s is damaged: %w", r.file.Name(), err)
		case stored.GetVersion() != control.Version:
			return events, contract.ErrProvider.Errorf("%s has format version %d, and this abx reads version %d", r.file.Name(), stored.GetVersion(), control.Version).
				Suggest("Use the release of abx that wrote it.")
		}
		read, _ := rest.Seek(0, io.SeekCurrent) // this cannot fail
		r.offset = start + read - int64(buffered.Buffered())
		if sequence := stored.GetSequence(); sequence == 0 || sequence > seen {
			events, r.last = append(events, toEvent(&stored)), max(r.last, sequence)
		}
	}
}

func sameFile(a, b *os.File) bool {
	aInfo, aErr := a.Stat()
	bInfo, bErr := b.Stat()
	return aErr == nil && bErr == nil && os.SameFile(aInfo, bInfo)
}

func toEvent(stored *controlv1.Event) provider.Event {
	event := provider.Event{
		Time: stored.GetTime().AsTime(), Kind: provider.EventKind(strings.ToLower(strings.TrimPrefix(stored.GetKind().String(), "EVENT_KIND_"))),
		Message: stored.GetMessage(), CommandID: stored.GetCommandId(), Duration: time.Duration(stored.GetDurationNanos()), Path: stored.GetPath(),
	}
	if stored.ExitCode != nil {
		event.ExitCode = new(int(stored.GetExitCode()))
	}
	return event
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
