package envd

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/agent-sandbox-go/abx/contract/wire"
)

// change is a call that changes files. An attempt whose connection was lost may still reach
// the server, so each one tells the server which earlier ones must no longer take effect.
type change struct {
	name     string
	attempts int
	// told are the abandoned changes that the latest attempt named.
	told []string
	// unanswered says that the server may still have one of the attempts to come.
	unanswered bool
}

type changeKey struct{}

// abandoned are the changes that failed and may yet take effect, oldest first.
type abandoned struct {
	mu    sync.Mutex
	names []string
}

// changeFiles runs call, each of whose requests is an attempt at one change.
func (c *Client) changeFiles(ctx context.Context, call func(context.Context) error) error {
	ch := &change{name: rand.Text()[:16]}
	err := call(context.WithValue(ctx, changeKey{}, ch))

	list := &c.abandoned
	list.mu.Lock()
	defer list.mu.Unlock()
	if err == nil {
		list.names = slices.DeleteFunc(list.names, func(name string) bool { return slices.Contains(ch.told, name) })
	} else if ch.unanswered {
		list.names = append(list.names[max(0, len(list.names)+1-wire.MaxAbandoned):], ch.name)
	}
	return err
}

// send sends a request, with the headers of the change that it is an attempt at, if any.
func (c *Client) send(request *http.Request) (*http.Response, error) {
	ch, ok := request.Context().Value(changeKey{}).(*change)
	if !ok {
		return c.Link.RoundTrip(request)
	}
	ch.attempts++
	request.Header.Set(wire.ChangeHeader, ch.name+" "+strconv.Itoa(ch.attempts))
	c.abandoned.mu.Lock()
	ch.told = slices.Clone(c.abandoned.names)
	c.abandoned.mu.Unlock()
	if len(ch.told) > 0 {
		request.Header.Set(wire.AbandonedHeader, strings.Join(ch.told, " "))
	}
	response, err := c.Link.RoundTrip(request)
	// A status from 500 up may be a gateway's, which has given up on a server that has not.
	if err != nil || response.StatusCode >= http.StatusInternalServerError {
		ch.unanswered = true
	}
	return response, err
}
