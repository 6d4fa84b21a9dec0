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
	"strconv"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/layout/sandboxaddr"
	"github.com/agent-sandbox-go/abx/server/internal/publicnet"
)

const dialTimeout = 30 * time.Second

// World is what lies outside the proxy. Tests replace it.
type World struct {
	Lookup  func(ctx context.Context, name string) ([]netip.Addr, error)
	Records Records
	Dial    func(ctx context.Context, address string) (net.Conn, error)
	// OwnAddrs returns this machine's addresses.
	OwnAddrs func() ([]net.Addr, error)
	// Upstream returns the proxy through which this machine reaches a URL, or nil.
	Upstream func(*http.Request) (*url.URL, error)
	// TLS verifies servers. Nil trusts this machine's roots.
	TLS *tls.Config
	// Refused, if not nil, is told of each connection or lookup that the rules refuse.
	Refused func(what string)
}

func (w World) record(what string) {
	if w.Refused != nil {
		w.Refused(what)
	}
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
		Records:  net.DefaultResolver,
		OwnAddrs: net.InterfaceAddrs,
		Upstream: http.ProxyFromEnvironment,
	}
}

// resolve returns the addresses of a host that the rules allow. An upstream proxy picks
// the address itself, so for it all of them must be allowed.
func (p *Proxy) resolve(ctx context.Context, host string, port uint16, viaUpstream bool) ([]destination, error) {
	rules := p.currentRules()
	if err := rules.checkLookup(host, port); err != nil {
		return nil, err
	}
	addrs, lookupErr := p.lookUp(ctx, host)
	if lookupErr != nil {
		unresolved := destination{host: host, port: port}
		if err := rules.check(unresolved); err != nil {
			return nil, err
		}
		if viaUpstream {
			return []destination{unresolved}, nil
		}
		return nil, lookupErr
	}
	own, err := p.world.OwnAddrs()
	if err != nil {
		return nil, err
	}
	var allowed []destination
	var refused error
	for _, addr := range addrs {
		d := destination{host: host, port: port, addr: addr.Unmap().WithZone("")}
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

// lookUp returns at least one address, or an error.
func (p *Proxy) lookUp(ctx context.Context, host string) ([]netip.Addr, error) {
	if literal, isAddr := publicnet.ParseAddr(host); isAddr {
		return []netip.Addr{literal}, nil
	}
	addrs, err := p.world.Lookup(ctx, host)
	if err == nil && len(addrs) == 0 {
		err = fmt.Errorf("%s has no address", host)
	}
	return addrs, err
}

// dial is dialHost for the HOST:PORT of a request to the proxy. It records a refusal.
func (p *Proxy) dial(ctx context.Context, scheme, address string) (net.Conn, error) {
	host, port, err := splitAddress(address)
	if err != nil {
		return nil, err
	}
	conn, err := p.dialHost(ctx, scheme, host, port)
	p.recordRefusal(err, port)
	return conn, err
}

func splitAddress(address string) (host string, port uint16, err error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, err
	}
	number, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return "", 0, errBadPort
	}
	return publicnet.Canonical(host), uint16(number), nil
}

// requestAddress returns the HOST:PORT of a URL that may leave its port out.
func requestAddress(target *url.URL, defaultPort string) string {
	return net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), defaultPort))
}

var errBadPort = errors.New("the port is not a number from 1 to 65535")

// dialHost connects to an address that it has just checked, so that a name cannot change
// its meaning in between. scheme chooses the upstream proxy.
func (p *Proxy) dialHost(ctx context.Context, scheme, host string, port uint16) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if p.currentRules().isHostPort(host, port) {
		return p.dialFirst(ctx, []destination{{host: host, port: port, addr: sandboxaddr.Localhost}})
	}
	upstream, err := p.upstreamFor(scheme, joinHostPort(host, port))
	if err != nil {
		return nil, err
	}
	if port == anyPort {
		return nil, errBadPort
	}
	destinations, err := p.resolve(ctx, host, port, upstream != nil)
	if err != nil {
		return nil, err
	}
	if upstream == nil {
		return p.dialFirst(ctx, destinations)
	}
	conn, err := p.dialThrough(ctx, upstream, joinHostPort(host, port))
	if err != nil {
		return nil, fmt.Errorf("the host's proxy: %w", err)
	}
	return p.track(conn, destinations[0])
}

// dialFirst returns a connection to the first of the checked destinations that answers.
func (p *Proxy) dialFirst(ctx context.Context, destinations []destination) (conn net.Conn, err error) {
	for i, d := range destinations {
		// Each address gets a share of the time, so that a dead one does not hide the rest.
		attempt, cancel := context.WithTimeout(ctx, max(dialTimeout/time.Duration(len(destinations)-i), 2*time.Second))
		conn, err = p.world.Dial(attempt, joinHostPort(d.addr.String(), d.port))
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
