package egress

import (
	"net/http"
	"slices"
	"strings"
)

// PublicTransport sends a server's own requests, to public addresses only. It checks
// each address as it dials it, so a name cannot change its meaning after a check.
func PublicTransport(world World) http.RoundTripper {
	p := New(world, &Rules{}, nil)
	return byScheme{"http": p.direct, "https": p.secure}
}

type byScheme map[string]*http.Transport

func (t byScheme) RoundTrip(r *http.Request) (*http.Response, error) {
	return t[r.URL.Scheme].RoundTrip(r)
}

// MayBePublic reports false for a host that is known to be private without looking it up.
func MayBePublic(host string) bool {
	host = canonical(host)
	if addr, ok := parseAddr(host); ok {
		_, closed := closedRange(addr)
		return !closed
	}
	return isDomain(host) && !slices.Contains([]string{"localhost", "local", "internal"}, host[strings.LastIndexByte(host, '.')+1:])
}
