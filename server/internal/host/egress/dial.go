package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/publicnet"
)

const dialTimeout = 30 * time.Second

// World is what lies outside the proxy. Tests replace it.
type World struct {
	Lookup func(ctx context.Context, name string) ([]netip.Addr, error)
	Dial   func(ctx context.Context, address string) (net.Conn, error)
	// OwnAddrs returns this machine's addresses.
	OwnAddrs func() ([]net.Addr, error)
	// Upstream returns the proxy through which this machine reaches a URL, or nil.
	Upstream func(*http.Request) (*url.URL, error)
	// TLS verifies servers. Nil trusts this machine's roots.
	TLS *tls.Config
}

// Host is the world of this machine, with the proxy that its environment names.
func Host() World {
	return World{
		Lookup: func(ctx context.Context, name string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		},
		Dial: func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		},
		OwnAddrs: net.InterfaceAddrs,
		Upstream: http.ProxyFromEnvironment,
	}
}

// destination is a host and the address that was checked for it. The address is not
// valid if only an upstream proxy can resolve the name.
type destination struct {
	host string
	addr netip.Addr
	own  bool
}

func (r *Rules) check(d destination) error {
	if err := r.checkHost(d.host); err != nil {
		return err
	}
	if d.addr.IsValid() {
		return r.checkAddr(d.host, d.addr, d.own)
	}
	if len(r.allow) > 0 && !r.allow.matchName(d.host).found() {
		return &refusal{d.host, notListed}
	}
	return nil
}

// resolve returns the addresses of a host that the rules allow. An upstream proxy picks
// the address itself, so for it all of them must be allowed.
func (p *Proxy) resolve(ctx context.Context, host string, viaUpstream bool) ([]destination, error) {
	rules := p.currentRules()
	if err := rules.checkHost(host); err != nil {
		return nil, err
	}
	literal, isAddr := publicnet.ParseAddr(host)
	addrs := []netip.Addr{literal}
	if !isAddr {
		var err error
		if addrs, err = p.world.Lookup(ctx, host); err != nil || len(addrs) == 0 {
			if viaUpstream {
				return []destination{{host: host}}, rules.check(destination{host: host})
			}
			return nil, cmp.Or(rules.check(destination{host: host}), err, fmt.Errorf("%s has no address", host))
		}
	}
	own, err := p.world.OwnAddrs()
	if err != nil {
		return nil, err
	}
	var allowed []destination
	var refused error
	for _, addr := range addrs {
		d := destination{host: host, addr: addr.Unmap().WithZone("")}
		d.own = publicnet.IsAmong(d.addr, own)
		if err := rules.check(d); err != nil {
			refused = err
			continue
		}
		allowed = append(allowed, d)
	}
	if len(allowed) == 0 || viaUpstream && refused != nil {
		return nil, refused
	}
	return allowed, nil
}

// dial connects to an address that it has just checked, so that a name cannot change
// its meaning in between. scheme chooses the upstream proxy.
func (p *Proxy) dial(ctx context.Context, scheme, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	upstream, err := p.world.Upstream(&http.Request{URL: &url.URL{Scheme: scheme, Host: address}})
	if err != nil {
		return nil, errors.New("the host's proxy variables are malformed")
	}
	destinations, err := p.resolve(ctx, publicnet.Canonical(host), upstream != nil)
	if err != nil {
		return nil, err
	}
	if upstream != nil {
		conn, err := p.dialThrough(ctx, upstream, net.JoinHostPort(destinations[0].host, port))
		if err != nil {
			return nil, fmt.Errorf("the host's proxy: %w", err)
		}
		return p.track(conn, destinations[0])
	}
	for i, d := range destinations {
		// Each address gets a share of the time, so that a dead one does not hide the rest.
		attempt, cancel := context.WithTimeout(ctx, max(dialTimeout/time.Duration(len(destinations)-i), 2*time.Second))
		var conn net.Conn
		conn, err = p.world.Dial(attempt, net.JoinHostPort(d.addr.String(), port))
		cancel()
		if err == nil {
			return p.track(conn, d)
		}
	}
	return nil, err
}

func (p *Proxy) dialThrough(ctx context.Context, upstream *url.URL, address string) (net.Conn, error) {
	defaultPort, known := map[string]string{"http": "80", "https": "443"}[upstream.Scheme]
	if !known {
		return nil, fmt.Errorf("it is a %s proxy, and only http and https ones can be used", upstream.Scheme)
	}
	conn, err := p.world.Dial(ctx, net.JoinHostPort(upstream.Hostname(), cmp.Or(upstream.Port(), defaultPort)))
	if err != nil {
		return nil, err
	}
	if upstream.Scheme == "https" {
		config := cmp.Or(p.world.TLS, &tls.Config{}).Clone()
		config.ServerName = upstream.Hostname()
		conn = tls.Client(conn, config)
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if user := upstream.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	reader := bufio.NewReader(conn)
	var response *http.Response
	if err = request.Write(conn); err == nil {
		response, err = http.ReadResponse(reader, request)
	}
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New("it answered " + response.Status)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &readAhead{halfCloser{conn}, reader}, nil
}

// track registers a connection, so that rules which change can end it.
func (p *Proxy) track(conn net.Conn, d destination) (net.Conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.rules.check(d); err != nil {
		conn.Close()
		return nil, err
	}
	p.open[conn] = d
	return &closeHook{halfCloser{conn}, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.open, conn)
	}}, nil
}
