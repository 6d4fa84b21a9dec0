package app

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// maxConnections gives each of the most commands that can run one for its output and one for its input.
const maxConnections = 8192

// connections turns away those above a limit, which would otherwise take the
// descriptors and the memory that calls in progress need.
type connections struct {
	limit int64
	open  atomic.Int64
}

// track is a ConnState of [http.Server].
func (c *connections) track(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		if c.open.Add(1) > c.limit {
			c.refuse(conn)
		}
	case http.StateClosed, http.StateHijacked:
		c.open.Add(-1)
	}
}

// refuse cannot block, since a new socket has room for so short a reply.
func (c *connections) refuse(conn net.Conn) {
	defer conn.Close()
	status, body := wire.MarshalError("", contract.ErrConcurrencyLimited.Errorf("the server has %d connections, which is the limit", c.limit).
		Suggest("Close some, or use each for more than one call."))
	reply := http.Response{
		StatusCode: status, ProtoMajor: 1, ProtoMinor: 1, Close: true, Header: http.Header{"Content-Type": {"application/json"}},
		ContentLength: int64(len(body)), Body: io.NopCloser(bytes.NewReader(body)),
	}
	var whole bytes.Buffer
	_ = reply.Write(&whole)
	_, _ = whole.WriteTo(conn) // A caller who has gone needs no reply.
}
