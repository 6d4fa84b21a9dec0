package testbed

import (
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"testing"

	"github.com/agent-sandbox-go/abx/client/provider"
)

// Verdict is what a [Proxy] does with a chunk.
type Verdict int

// The verdicts.
const (
	Pass      Verdict = iota
	Cut               // close both sides without passing the chunk
	CutInside         // pass the chunk up to a random offset, then close both sides
	Swallow           // pass nothing, and close nothing
)

// Proxy is a provider whose sandboxes are reached through a TCP proxy on loopback.
type Proxy struct {
	provider.Provider
	t testing.TB

	mu    sync.Mutex
	judge func(toServer bool, chunk []byte) Verdict
	conns map[net.Conn]bool
}

// NewProxy puts a proxy in front of a provider's sandboxes. It passes everything at first.
func NewProxy(t testing.TB, behind provider.Provider) *Proxy {
	p := &Proxy{Provider: behind, t: t, conns: map[net.Conn]bool{}}
	t.Cleanup(p.CutAll)
	return p
}

// Judge sets what happens to each chunk from now on. Calls to judge do not overlap. Nil passes all.
func (p *Proxy) Judge(judge func(toServer bool, chunk []byte) Verdict) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.judge = judge
}

// CutAll closes every open connection.
func (p *Proxy) CutAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.conns {
		conn.Close()
	}
	clear(p.conns)
}

// Create returns a sandbox whose route goes through the proxy.
func (p *Proxy) Create(ctx context.Context, spec provider.Spec) (*provider.Handle, error) {
	handle, err := p.Provider.Create(ctx, spec)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p.t.Cleanup(func() { listener.Close() })
	go p.serve(listener, handle.Server.Dial)
	handle.Server.Dial = func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	}
	return handle, nil
}

func (p *Proxy) serve(listener net.Listener, dial func(context.Context) (net.Conn, error)) {
	for {
		near, err := listener.Accept()
		if err != nil {
			return
		}
		far, err := dial(context.Background())
		if err != nil {
			near.Close()
			continue
		}
		p.mu.Lock()
		p.conns[near], p.conns[far] = true, true
		p.mu.Unlock()
		go p.carry(far, near, true)
		go p.carry(near, far, false)
	}
}

func (p *Proxy) carry(to, from net.Conn, toServer bool) {
	defer func() {
		to.Close()
		from.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, from)
	}()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		verdict := Pass
		p.mu.Lock()
		if p.judge != nil {
			verdict = p.judge(toServer, buffer[:n])
		}
		p.mu.Unlock()
		switch verdict {
		case Pass:
			if _, err := to.Write(buffer[:n]); err != nil {
				return
			}
		case CutInside:
			_, _ = to.Write(buffer[:rand.IntN(n+1)])
			return
		case Cut:
			return
		}
	}
}
