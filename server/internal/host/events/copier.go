package events

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/scrub"
)

const (
	// longWait is how long the server may keep a request while it has nothing to report.
	longWait = 10 * time.Minute
	// rest follows each page, so that a busy server's events come many at a time. It is also how
	// much is lost if the server dies.
	rest = 20 * time.Millisecond
	// restPerByte keeps any server to about 2 MB a second of the host's disk and attention.
	restPerByte = 500 * time.Nanosecond
	// longestRetry is the most time between attempts to reach a server that does not answer.
	longestRetry = time.Second
	// catchUpTimeout is how long a server can hold up a pause or the sandbox's end.
	catchUpTimeout = time.Second
)

// Copier copies a server's journal into a record, each event once. It does not trust the server.
type Copier struct {
	record    *Record
	token     string
	transport *http.Transport
	scrubber  func() *scrub.Scrubber

	mu   sync.Mutex
	last uint64 // the journal's number for the last event that was copied
	// lastAt is the time of that event, or at first of the creation. No later event is older.
	lastAt time.Time
}

// NewCopier returns a copier for the server that dial reaches. It masks the secrets, which the
// server does not know.
func NewCopier(record *Record, dial func(context.Context) (net.Conn, error), token string, secrets []string) *Copier {
	return &Copier{
		record: record, token: token, lastAt: time.Now(),
		scrubber: sync.OnceValue(func() *scrub.Scrubber { return scrub.New(false, append(secrets, token)...) }),
		transport: &http.Transport{
			DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
			DisableCompression: true, MaxResponseHeaderBytes: 4 << 10,
		},
	}
}

// Run copies events as they happen, until ctx ends. While a machine is paused it simply waits.
func (c *Copier) Run(ctx context.Context) {
	defer c.transport.CloseIdleConnections()
	for pause := rest; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		page, err := c.copyPage(ctx, longWait)
		switch {
		case errors.Is(err, contract.ErrFeatureNotSupported):
			return
		case len(page.GetEvents()) == 0:
			pause = min(2*pause, longestRetry)
		default:
			pause = rest + time.Duration(proto.Size(page))*restPerByte
		}
	}
}

// CatchUp returns when all that the server has done so far is in the record, or has not been
// had within a second.
func (c *Copier) CatchUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	// A connection that was kept may have broken, so one failure is tried again.
	for failures := 0; failures < 2; {
		page, err := c.copyPage(ctx, 0)
		if err != nil {
			failures++
		} else if !page.GetMore() {
			return
		}
	}
}

// Rewind is for a server that has been started again, and so numbers its events anew.
func (c *Copier) Rewind() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = 0
}

func (c *Copier) copyPage(ctx context.Context, wait time.Duration) (*controlv1.JournalPage, error) {
	c.mu.Lock()
	after := c.last
	c.mu.Unlock()
	page, err := control.ReadJournal(ctx, c.send, "http://localhost", after, wait)
	if err != nil {
		return nil, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	var fresh []*controlv1.Event
	for _, event := range page.GetEvents() {
		if event.GetSequence() <= c.last {
			continue // another request has brought it meanwhile
		}
		c.last = event.GetSequence()
		event.Message, event.Path = c.scrubber().Text(event.GetMessage()), c.scrubber().Text(event.GetPath())
		if event.GetTime().AsTime().Before(c.lastAt) {
			event.Time = timestamppb.New(c.lastAt)
		}
		c.lastAt = event.GetTime().AsTime()
		fresh = append(fresh, event)
	}
	c.record.addReported(fresh)
	return page, nil
}

func (c *Copier) send(request *http.Request) (*http.Response, error) {
	request.Header.Set("Authorization", "Bearer "+c.token)
	return c.transport.RoundTrip(request)
}
