package serverclient

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/watchdog"
	"github.com/agent-sandbox-go/abx/contract"
)

// minSilence keeps a short Timeout from ending streams that are only quiet.
const minSilence = 2 * time.Second

// watching is a transport that notices silence itself, as that of a sandbox does.
type watching interface{ Silence() time.Duration }

// silence returns how long a stream may be quiet before its connection is doubted.
func (c *Client) silence() time.Duration {
	if own, ok := c.transport.(watching); ok {
		return own.Silence()
	}
	return min(max(c.timeout, minSilence), defaultTimeout)
}

// watchedTransport returns the transport for calls that no timeout ends.
func (c *Client) watchedTransport() http.RoundTripper {
	if _, ok := c.transport.(watching); ok {
		return c.transport
	}
	return &watchdog.Transport{Base: c.transport, Silence: c.silence(), Health: func(ctx context.Context) (*http.Request, error) {
		health, _ := contract.LookupEndpoint(contract.EndpointHealth)
		target, err := c.base.resolve(health.Path, nil)
		if err != nil {
			return nil, err
		}
		probe := call{client: c, endpoint: health, target: target, ctx: ctx}
		return probe.newRequest(nil), nil
	}}
}

// pingedReader reads a WebSocket's connection. When that is quiet it has the server pinged,
// and if the server stays quiet it ends the call.
type pingedReader struct {
	call *call
	conn io.Reader
}

func (r pingedReader) Read(p []byte) (int, error) {
	silence := r.call.client.silence()
	defer time.AfterFunc(silence/3, func() {
		if ping := r.call.ping.Load(); ping != nil {
			(*ping)()
		}
	}).Stop()
	defer time.AfterFunc(silence, func() { r.call.cancel(watchdog.ErrSilent) }).Stop()
	return r.conn.Read(p)
}
