package microvm

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/capture"
	"github.com/agent-sandbox-go/abx/server/internal/relay"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

// serveClients joins each client's connection to a stream that leads to the server.
func (v *vm) serveClients(listener net.Listener) {
	go func() {
		<-v.ended
		listener.Close()
		if _, l := v.current(); l != nil {
			l.close()
		}
	}()
	select {
	case <-v.linked:
	case <-v.ended:
	}
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, until some connection closes
			continue
		}
		go func() {
			_, l := v.current()
			stream, err := l.dial(context.Background(), vmlink.ToServer)
			if err != nil {
				conn.Close()
				return
			}
			relay.Join(relay.End{Conn: conn}, relay.End{Conn: stream})
		}()
	}
}

// serveGuest hands egress what the guest wants to send out. Egress judges it as it does for a
// local sandbox, so a guest that lies about its purpose gains nothing.
func (v *vm) serveGuest(l *link, stream *vmlink.Stream) {
	egress, ctx := v.config.Egress, context.Background()
	purpose, err := vmlink.ReadPurpose(stream)
	if errors.Is(err, vmlink.ErrGarbage) {
		l.condemn("it sent garbage on its channel to the host")
	}
	switch purpose.Kind {
	case vmlink.Proxy:
		select {
		case v.proxy.streams <- stream:
			return
		case <-v.ended:
		}
	case vmlink.Connection:
		outbound, err := egress.Open(ctx, purpose.To)
		if err == nil {
			_, _ = stream.Write([]byte{byte(vmlink.Dialled)}) // if this fails, so does the carrying
			outbound.Carry(stream)
			return
		}
		if errors.Is(err, capture.ErrStaysInside) {
			_, _ = stream.Write([]byte{byte(vmlink.StaysInside)})
		}
	case vmlink.Query:
		if query, err := io.ReadAll(io.LimitReader(stream, vmlink.MaxQueryBytes)); err == nil {
			_, _ = stream.Write(egress.Resolve(ctx, query)) // the program asks again if this is lost
		}
	case vmlink.Datagram:
		egress.RefuseDatagram(purpose.To)
	}
	stream.Close()
}

// streamListener gives the HTTP proxy the streams that are meant for it.
type streamListener struct{ streams chan net.Conn }

func newStreamListener() *streamListener { return &streamListener{make(chan net.Conn)} }

func (l *streamListener) Accept() (net.Conn, error) { return <-l.streams, nil }
func (l *streamListener) Close() error              { return nil }
func (l *streamListener) Addr() net.Addr            { return &net.UnixAddr{Name: "proxy"} }
