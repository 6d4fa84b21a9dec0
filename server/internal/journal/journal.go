// Package journal keeps, in the server's memory, the newest of what it has done: commands,
// cells, changes to files, and limits hit. A sandbox's supervisor copies it to the event record
// outside, and where there is no supervisor the client reads it.
package journal

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

const (
	// maxBytes bounds a journal. Past it, the oldest entries are dropped.
	maxBytes = 1 << 20
	// entryOverhead is more than an entry takes beside its texts, in memory and in a page.
	entryOverhead = 128
	// repeatWindow is how long a limit or a denial stands for others just like it.
	repeatWindow = time.Second
)

type entry struct {
	kind                     controlv1.EventKind
	exitCode                 int32
	at                       time.Time
	message, commandID, path string
	duration                 time.Duration
}

func (e *entry) size() int { return entryOverhead + len(e.message) + len(e.commandID) + len(e.path) }

// Journal is safe for concurrent use. A nil Journal records nothing.
type Journal struct {
	mu      sync.Mutex
	secrets *secrets
	entries []entry
	bytes   int
	// dropped is the sequence number of the entry before entries[0]. Those up to cleared
	// were dropped on purpose, and are no gap.
	dropped, cleared uint64
	// grown, unless nil, is closed by the next entry.
	grown chan struct{}
}

// New returns an empty journal, which masks these secrets wherever they occur.
func New(secrets ...string) *Journal { return &Journal{secrets: newSecrets(secrets)} }

// Hide adds to the secrets that are masked in later entries.
func (j *Journal) Hide(secrets ...string) {
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.secrets = j.secrets.with(secrets)
}

// Reset forgets every entry, for a copy of a machine that becomes a sandbox of its own. A reader
// that starts from 0 then gets only what follows, and no gap. Give the new token to [Journal.Hide].
func (j *Journal) Reset() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.dropped += uint64(len(j.entries))
	j.entries, j.bytes, j.cleared = nil, 0, j.dropped
}

func (j *Journal) add(e entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	e.at = time.Now()
	if j.isRepeat(&e) {
		return
	}
	j.entries = append(j.entries, e)
	for j.bytes += e.size(); j.bytes > maxBytes; j.dropped++ {
		j.bytes -= j.entries[0].size()
		j.entries[0] = entry{} // lets go of its texts
		j.entries = j.entries[1:]
	}
	if j.grown != nil {
		close(j.grown)
		j.grown = nil
	}
}

// isRepeat keeps a caller who retries in a loop from pushing everything else out.
func (j *Journal) isRepeat(e *entry) bool {
	if e.kind != controlv1.EventKind_EVENT_KIND_LIMIT && e.kind != controlv1.EventKind_EVENT_KIND_DENIED || len(j.entries) == 0 {
		return false
	}
	last := &j.entries[len(j.entries)-1]
	return last.kind == e.kind && last.message == e.message && last.commandID == e.commandID && e.at.Sub(last.at) < repeatWindow
}

// Read returns a page of the entries after a sequence number. If there are none, it waits for
// one until ctx ends.
func (j *Journal) Read(ctx context.Context, after uint64) *controlv1.JournalPage {
	j.mu.Lock()
	defer j.mu.Unlock()
	for max(after, j.cleared) >= j.dropped+uint64(len(j.entries)) && ctx.Err() == nil {
		if j.grown == nil {
			j.grown = make(chan struct{})
		}
		grown := j.grown
		j.mu.Unlock()
		select {
		case <-grown:
		case <-ctx.Done():
		}
		j.mu.Lock()
	}
	return j.page(max(after, j.cleared))
}

func (j *Journal) page(after uint64) *controlv1.JournalPage {
	page := &controlv1.JournalPage{Now: timestamppb.Now()}
	if after < j.dropped {
		after = j.dropped
		page.Events = append(page.Events, &controlv1.Event{Sequence: after, Time: timestamppb.New(j.entries[0].at), Kind: controlv1.EventKind_EVENT_KIND_GAP})
	}
	room := control.MaxJournalPageBytes - 2*entryOverhead // for the gap and the page's own fields
	for e := range slices.Values(j.entries[min(after-j.dropped, uint64(len(j.entries))):]) {
		if room -= e.size(); room < 0 {
			page.More = true
			break
		}
		after++
		event := &controlv1.Event{
			Sequence: after, Time: timestamppb.New(e.at), Kind: e.kind,
			Message: e.message, CommandId: e.commandID, Path: e.path, DurationNanos: int64(e.duration),
		}
		if e.kind == controlv1.EventKind_EVENT_KIND_EXIT {
			event.ExitCode = new(e.exitCode)
		}
		page.Events = append(page.Events, event)
	}
	return page
}
