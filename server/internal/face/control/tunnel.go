package control

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/relay"
)

func tunnel(w http.ResponseWriter, r *http.Request, port string) {
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		refuse(w, contract.ErrInvalidArgument.Errorf("the port %q is not a number from 1 to 65535", port))
		return
	}
	if r.ProtoMajor != 1 || !strings.EqualFold(r.Header.Get("Upgrade"), control.TunnelProtocol) {
		refuse(w, contract.ErrInvalidArgument.Errorf("a tunnel is an HTTP/1.1 upgrade to %s", control.TunnelProtocol))
		return
	}
	inner, err := dialLoopback(r.Context(), port)
	if err != nil {
		refuse(w, contract.ErrConnection.Errorf("port %s of the sandbox does not answer: %w", port, err).
			Suggest("Start a program that listens on that port, on localhost or on all addresses."))
		return
	}
	defer inner.Close()
	outer, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		refuse(w, err)
		return
	}
	defer outer.Close()
	_ = outer.SetDeadline(time.Time{})
	reply := "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + control.TunnelProtocol + "\r\n"
	client := relay.End{Conn: outer, Ahead: buffered.Reader}
	if r.Header.Get(control.TunnelChunksHeader) != "" {
		reply += control.TunnelChunksHeader + ": 1\r\n"
		ahead, _ := buffered.Peek(buffered.Reader.Buffered())
		client = relay.End{Conn: chunked{outer, httputil.NewChunkedReader(io.MultiReader(bytes.NewReader(ahead), outer))}}
	}
	if _, err := io.WriteString(outer, reply+"\r\n"); err == nil {
		relay.Join(client, relay.End{Conn: inner})
	}
}

// chunked is the connection of a client that writes chunks. It has no CloseWrite, which
// would not reach that client either.
type chunked struct {
	net.Conn
	content io.Reader
}

func (c chunked) Read(p []byte) (int, error) { return c.content.Read(p) }

// dialLoopback tries both families, since Node and others take "localhost" for ::1 alone.
func dialLoopback(ctx context.Context, port string) (net.Conn, error) {
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, "tcp", "127.0.0.1:"+port)
	if err != nil {
		if conn, err6 := dialer.DialContext(ctx, "tcp", "[::1]:"+port); err6 == nil {
			return conn, nil
		}
		// The server of a local sandbox leaves its ports to the workload, and answers for them
		// only while that does not listen there.
		if socket := map[string]string{"9000": layout.ServerSocket, "9001": layout.TerminalSocket}[port]; socket != "" {
			if conn, ownErr := dialer.DialContext(ctx, "unix", socket); ownErr == nil {
				return conn, nil
			}
		}
	}
	return conn, err
}

func refuse(w http.ResponseWriter, err error) {
	coded := contract.AsError(err)
	w.Header().Set(control.TunnelErrorHeader, string(coded.Kind))
	http.Error(w, coded.Message+"\n"+coded.Suggestion, cmp.Or(coded.Status, http.StatusInternalServerError))
}
