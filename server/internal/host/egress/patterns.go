package egress

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/publicnet"
)

const maxRules = 10_000

// anyPort is the port of an entry that names none.
const anyPort = 0

// pattern is one entry of a list. It matches names or, if prefix is valid, addresses.
type pattern struct {
	// entry is as the user wrote it, tidied, and host is that without its port.
	entry, host string
	prefix      netip.Prefix
	port        uint16
}

type patterns []pattern

func parsePatterns(entries []string) (patterns, error) {
	if len(entries) > maxRules {
		return nil, contract.ErrInvalidArgument.Errorf("a list of hosts has %d entries, and the limit is %d", len(entries), maxRules)
	}
	var parsed patterns
	for _, entry := range entries {
		some, ok := parseEntry(strings.ToLower(strings.TrimSpace(entry)))
		if !ok {
			return nil, contract.ErrInvalidArgument.Errorf("%q is not a domain, an address or a CIDR, with or without a port", entry).
				Suggest(`Write "example.com", "*.example.com", "db.example.com:5432", "192.0.2.7", "10.1.0.0/16" or "[2001:db8::1]:443", without a scheme or a path.`)
		}
		parsed = append(parsed, some...)
	}
	return parsed, nil
}

func parseEntry(entry string) (patterns, bool) {
	host, port, ok := splitPort(entry)
	if !ok {
		return nil, false
	}
	p := pattern{entry: publicnet.Canonical(entry), host: publicnet.Canonical(host), port: port}
	withPrefix := func(prefix netip.Prefix) pattern {
		p := p
		p.prefix = prefix.Masked()
		return p
	}
	if addr, isAddr := publicnet.ParseAddr(p.host); isAddr {
		return patterns{withPrefix(netip.PrefixFrom(addr, addr.BitLen()))}, true
	}
	if prefix, err := netip.ParsePrefix(p.host); err == nil {
		return patterns{withPrefix(prefix)}, true
	}
	if p.host == "*" {
		return patterns{p, withPrefix(netip.PrefixFrom(netip.IPv4Unspecified(), 0)), withPrefix(netip.PrefixFrom(netip.IPv6Unspecified(), 0))}, true
	}
	return patterns{p}, publicnet.IsDomain(strings.TrimPrefix(p.host, "*."))
}

// splitPort takes "HOST", "HOST:PORT" and, for IPv6, "[HOST]:PORT". It refuses port 0, which
// would widen the entry to every port.
func splitPort(entry string) (host string, port uint16, ok bool) {
	var portText string
	if inBrackets, found := strings.CutPrefix(entry, "["); found {
		host, portText, _ = strings.Cut(inBrackets, "]:")
	} else if strings.Count(entry, ":") == 1 {
		host, portText, _ = strings.Cut(entry, ":")
	} else {
		return entry, anyPort, true
	}
	number, err := strconv.ParseUint(portText, 10, 16)
	return host, uint16(number), err == nil && number != anyPort
}

// where returns the patterns that keep accepts.
func (ps patterns) where(keep func(pattern) bool) patterns {
	drop := func(p pattern) bool { return !keep(p) }
	if !slices.ContainsFunc(ps, drop) {
		return ps
	}
	return slices.DeleteFunc(slices.Clone(ps), drop)
}

// forPort returns the patterns that apply to a port.
func (ps patterns) forPort(port uint16) patterns {
	return ps.where(func(p pattern) bool { return p.port == anyPort || p.port == port })
}

// match is the narrowest pattern that fits. Its narrowness is 0 if there is none.
type match struct {
	entry      string
	narrowness int
	everything bool // the pattern is "*"
}

func (m match) found() bool { return m.narrowness > 0 }

func (ps patterns) matchName(name string) (best match) {
	for _, p := range ps {
		suffix, wild := strings.CutPrefix(p.host, "*")
		fits := !p.prefix.IsValid() && (p.host == name || wild && strings.HasSuffix(name, suffix))
		if fits && len(suffix)+1 > best.narrowness {
			best = match{p.entry, len(suffix) + 1, p.host == "*"}
		}
	}
	return best
}

func (ps patterns) matchAddr(addr netip.Addr) (best match) {
	for _, p := range ps {
		if p.prefix.Contains(addr) && p.prefix.Bits()+1 > best.narrowness {
			best = match{p.entry, p.prefix.Bits() + 1, p.prefix.Bits() == 0}
		}
	}
	return best
}

// matchFamily finds a pattern that covers all addresses of the same kind as addr, IPv4 or IPv6.
func (ps patterns) matchFamily(addr netip.Addr) match {
	return ps.where(func(p pattern) bool { return p.prefix.Bits() == 0 }).matchAddr(addr)
}

func (ps patterns) matchHost(host string) match {
	if addr, ok := publicnet.ParseAddr(host); ok {
		return ps.matchAddr(addr)
	}
	return ps.matchName(host)
}
