package app

import (
	"context"
	"net"
	"net/http"
	"time"
)

const (
	headerTime     = 20 * time.Second
	maxHeaderBytes = 256 << 10
	// idleTime is above that of the proxies in front, so that they close a connection first.
	idleTime = 11 * time.Minute
	// shutdownGrace is how long calls in flight have to send their last bytes.
	shutdownGrace = time.Second
)

// Listener is a listener and what is served on it.
type Listener struct {
	net.Listener
	// Handler is nil for every face.
	Handler http.Handler
}

// Serve serves HTTP/1.1 and cleartext HTTP/2 until ctx ends or a listener fails,
// and returns only that failure. It then closes the App and the listeners.
func (a *App) Serve(ctx context.Context, listeners ...Listener) error {
	// Calls outlive ctx for a moment, so that a command's caller is told of its end.
	calls, endCalls := context.WithCancel(context.WithoutCancel(ctx))
	defer endCalls()
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)

	failed := make(chan error, len(listeners))
	open := &connections{limit: maxConnections}
	var servers []*http.Server
	for _, l := range listeners {
		server := &http.Server{
			Handler: a, Protocols: &protocols, ConnState: open.track,
			ReadHeaderTimeout: headerTime, MaxHeaderBytes: maxHeaderBytes, IdleTimeout: idleTime,
			BaseContext: func(l net.Listener) context.Context { return context.WithValue(calls, listenAddress{}, l.Addr()) },
		}
		if l.Handler != nil {
			server.Handler = l.Handler
		}
		servers = append(servers, server)
		go func() { failed <- server.Serve(l.Listener) }()
	}
	var err error
	select {
	case <-ctx.Done():
	case err = <-failed:
	}

	a.Close()
	grace, cancel := context.WithTimeout(calls, shutdownGrace)
	defer cancel()
	for i, server := range servers {
		if server.Shutdown(grace) != nil {
			server.Close()
		}
		listeners[i].Close()
	}
	return err
}
