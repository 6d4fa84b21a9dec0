package egress

import (
	"bufio"
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"

	"github.com/agent-sandbox-go/abx/server/internal/capture"
	"github.com/agent-sandbox-go/abx/server/internal/layout/sandboxaddr"
	"github.com/agent-sandbox-go/abx/server/internal/publicnet"
	"github.com/agent-sandbox-go/abx/server/internal/relay"
)

// Open judges and dials a connection that a program has made straight to an address, knowing
// nothing of the proxy.
func (p *Proxy) Open(ctx context.Context, to netip.AddrPort) (capture.Outbound, error) {
	if to == netip.AddrPortFrom(sandboxaddr.Resolver, 53) {
		return dnsStream{p}, nil
	}
	host, remote, err := p.dialAddress(ctx, to)
	if err == nil {
		return &outbound{p, remote, host, to.Port()}, nil
	}
	// An address such as 127.0.0.2 is the sandbox's own, unless it leads to something of the host's.
	if to.Addr().IsLoopback() {
		return nil, capture.ErrStaysInside
	}
	p.recordRefusal(err, to.Port())
	return nil, err
}

// dialAddress also returns the host that the sandbox meant by the address.
func (p *Proxy) dialAddress(ctx context.Context, to netip.AddrPort) (host string, remote net.Conn, err error) {
	if name, isStandIn := p.book.standsFor(to.Addr()); isStandIn {
		remote, err = p.dialHost(ctx, "https", name, to.Port())
		return name, remote, err
	}
	names := p.book.names(to.Addr())
	if len(names) == 0 {
		remote, err = p.dialHost(ctx, "https", to.Addr().String(), to.Port())
		return to.Addr().String(), remote, err
	}
	d, err := p.firstAllowed(names, to)
	if err != nil {
		return "", nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	remote, err = p.dialFirst(ctx, []destination{d})
	return d.host, remote, err
}

// firstAllowed judges an address by the names that the sandbox was given it for. It passes if
// one of them does, since the sandbox could have asked for that one.
func (p *Proxy) firstAllowed(names []string, to netip.AddrPort) (destination, error) {
	own, err := p.world.OwnAddrs()
	if err != nil {
		return destination{}, err
	}
	rules := p.currentRules()
	d := destination{port: to.Port(), addr: to.Addr(), own: publicnet.IsAmong(to.Addr(), own)}
	var newestRefusal error
	for _, d.host = range names {
		err := rules.check(d)
		if err == nil {
			return d, nil
		}
		if newestRefusal == nil {
			newestRefusal = err
		}
	}
	return destination{}, newestRefusal
}

// RefuseDatagram records a UDP datagram that was not a DNS query.
func (p *Proxy) RefuseDatagram(to netip.AddrPort) {
	host, isStandIn := p.book.standsFor(to.Addr())
	if names := p.book.names(to.Addr()); len(names) > 0 {
		host = names[0]
	} else if !isStandIn {
		host = to.Addr().String()
	}
	p.recordRefusal(&refusal{host, "UDP is not carried, except for DNS"}, to.Port())
}

// recordRefusal does nothing unless err is a refusal.
func (p *Proxy) recordRefusal(err error, port uint16) {
	if refused, ok := errors.AsType[*refusal](err); ok {
		p.world.record("port " + strconv.Itoa(int(port)) + " of " + refused.host + ": " + refused.rule)
	}
}

// outbound is a connection to the outside that waits for its other half.
type outbound struct {
	proxy  *Proxy
	remote net.Conn
	host   string
	port   uint16
}

func (o *outbound) Close() { o.remote.Close() }

func (o *outbound) Carry(inside net.Conn) {
	o.proxy.carry(relay.End{Conn: inside}, o.remote, o.host, o.port)
}

// carry joins the two halves of a connection until it ends. If it is to a host that has
// secrets or request rules, it is opened up so that they can be put in.
func (p *Proxy) carry(inside relay.End, remote net.Conn, host string, port uint16) {
	outside := relay.End{Conn: remote}
	if !p.readsRequestsTo(host, port) {
		relay.Join(inside, outside)
		return
	}
	if inside.Ahead == nil {
		inside.Ahead = bufio.NewReader(inside.Conn)
	}
	opened := &readAhead{halfCloser{inside.Conn}, inside.Ahead}
	switch {
	case opensWithTLS(inside, &outside):
		p.intercept(opened, remote, "https", host, port)
	case opensWithHTTP(inside.Ahead) && p.currentRules().headersFor(host, port) != nil:
		p.intercept(opened, remote, "http", host, port)
	default:
		relay.Join(inside, outside)
	}
}

func joinHostPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// upstreamFor returns the proxy through which this machine reaches a host, or nil.
func (p *Proxy) upstreamFor(scheme, address string) (*url.URL, error) {
	upstream, err := p.world.Upstream(&http.Request{URL: &url.URL{Scheme: scheme, Host: address}})
	if err != nil {
		return nil, errors.New("the host's proxy variables are malformed") // err would quote their password
	}
	return upstream, nil
}
