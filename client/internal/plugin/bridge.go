package plugin

import (
	"context"
	"crypto/subtle"
	"io"
	"log"
	"net"
	"net/http"
	"strings"

	"connectrpc.com/connect"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1/envdv1connect"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// bridge plays envd, in this process, for a sandbox whose plugin runs its commands and keeps its
// files itself. So the client works on it as on any other, within what EPP/1 can say.
type bridge struct {
	*program
	about
}

type userKey struct{}

func (b bridge) dial(context.Context) (net.Conn, error) {
	ours, theirs := net.Pipe()
	server := &http.Server{Handler: b, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(&oneConn{theirs, theirs.LocalAddr()}) }() // it returns at once, and the connection is served on
	return ours, nil
}

func (b bridge) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	fail := func(err error) { _ = connect.NewErrorWriter().Write(w, r, wire.ToRPCError(err)) } // or the caller has gone
	service, procedure, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	var prefix string
	var handler http.Handler
	switch {
	case r.URL.Path == "/health":
		w.WriteHeader(http.StatusNoContent)
		return
	case subtle.ConstantTimeCompare([]byte(r.Header.Get("X-Access-Token")), []byte(b.tokenOf(b.SandboxID))) != 1:
		fail(contract.ErrUnauthorized.Errorf("that is not the sandbox's token"))
		return
	case r.URL.Path == wire.FilesPath:
		files{bridge: b}.transfer(w, r)
		return
	case service == "process.Process":
		prefix, handler = envdv1connect.NewProcessHandler(processes{bridge: b})
	case service == "filesystem.Filesystem":
		prefix, handler = envdv1connect.NewFilesystemHandler(files{bridge: b})
	default:
		http.NotFound(w, r)
		return
	}
	user, _, _ := r.BasicAuth()
	r = r.Clone(context.WithValue(r.Context(), userKey{}, user))
	r.URL.Path = prefix + procedure
	handler.ServeHTTP(w, r)
}

// unsupported is the error for what the protocol cannot carry.
func (b bridge) unsupported(what string) error {
	return wire.ToRPCError(contract.ErrFeatureNotSupported.Errorf("the plugin %s gives no envd_url, and over EPP/1 %s", b.Name(), what))
}

// oneConn lets an http.Server serve a single connection.
type oneConn struct {
	conn    net.Conn
	address net.Addr
}

func (l *oneConn) Accept() (conn net.Conn, err error) {
	if conn, l.conn = l.conn, nil; conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.address }
