package publicnet

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"time"
)

const (
	dialTimeout = 30 * time.Second
	idleTimeout = 90 * time.Second
)

// Transport sends requests to public addresses only, through the proxy that the
// environment names if there is one.
func Transport() http.RoundTripper {
	// The dialer checks each address as it connects to it, so a name cannot change its
	// meaning after a check.
	checked := &net.Dialer{Timeout: dialTimeout, Control: func(_, address string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		return checkAddr(target.Addr())
	}}
	direct := newTransport(checked)
	proxied := newTransport(&net.Dialer{Timeout: dialTimeout})
	proxied.Proxy = http.ProxyFromEnvironment
	return &transport{direct, proxied}
}

func newTransport(dialer *net.Dialer) *http.Transport {
	return &http.Transport{
		DialContext: dialer.DialContext, TLSHandshakeTimeout: dialTimeout, ForceAttemptHTTP2: true,
		DisableCompression: true, MaxIdleConns: 32, MaxIdleConnsPerHost: 8, IdleConnTimeout: idleTimeout,
	}
}

type transport struct{ direct, proxied *http.Transport }

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if proxy, err := http.ProxyFromEnvironment(r); proxy == nil && err == nil {
		return t.direct.RoundTrip(r)
	}
	if err := checkName(r.Context(), r.URL.Hostname()); err != nil {
		if r.Body != nil {
			r.Body.Close()
		}
		return nil, err
	}
	return t.proxied.RoundTrip(r)
}

// checkName is for a host that a proxy will resolve again. The proxy picks the address, so
// all of them must be public. A name that only the proxy can resolve is passed on.
func checkName(ctx context.Context, host string) error {
	if _, isAddr := ParseAddr(host); !isAddr && !IsDomain(Canonical(host)) {
		return fmt.Errorf("abx refused %s: it is neither a domain nor an address", host)
	}
	addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for _, addr := range addrs {
		if err := checkAddr(addr); err != nil {
			return err
		}
	}
	return nil
}

func checkAddr(addr netip.Addr) error {
	addr = addr.Unmap().WithZone("")
	if closed, isClosed := ClosedRange(addr); isClosed {
		return fmt.Errorf("abx refused %s: the address is %s (%s)", addr, closed.Kind, closed.Prefix)
	}
	own, err := net.InterfaceAddrs()
	if err != nil {
		return err
	}
	if IsAmong(addr, own) {
		return fmt.Errorf("abx refused %s: the address is this machine's own", addr)
	}
	return nil
}
