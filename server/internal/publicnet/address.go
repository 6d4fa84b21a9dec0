// Package publicnet tells the public internet from the addresses that are closed to a
// sandbox. The egress rules on the host and the server's own requests, such as webhooks,
// both go by it.
package publicnet

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
)

// Canonical returns a host name in lower case, without a final dot.
func Canonical(host string) string { return strings.TrimSuffix(strings.ToLower(host), ".") }

// ParseAddr returns the address that a host spells, with no zone and no IPv6 wrapping.
func ParseAddr(host string) (netip.Addr, bool) {
	addr, err := netip.ParseAddr(host)
	return addr.Unmap().WithZone(""), err == nil
}

// IsDomain reports whether a canonical name is well formed. It refuses a last label that
// starts with a digit, because other resolvers, such as an upstream proxy's, read
// "2130706433" and "0x7f.1" as addresses.
func IsDomain(name string) bool {
	labels := strings.Split(name, ".")
	for _, label := range labels {
		if label == "" || len(label) > 63 || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	first := labels[len(labels)-1][0]
	return len(name) <= 253 && (first < '0' || first > '9')
}

// MayBePublic reports false for a host that is known to be private without looking it up.
func MayBePublic(host string) bool {
	host = Canonical(host)
	if addr, ok := ParseAddr(host); ok {
		_, closed := ClosedRange(addr)
		return !closed
	}
	lastLabel := host[strings.LastIndexByte(host, '.')+1:]
	return IsDomain(host) && !slices.Contains([]string{"localhost", "local", "internal"}, lastLabel)
}

// IsAmong reports whether addr is one of a machine's own, as net.InterfaceAddrs lists them.
func IsAmong(addr netip.Addr, own []net.Addr) bool {
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(addr.AsSlice())
	})
}

// Range is a block of addresses that is not part of the public internet.
type Range struct {
	Prefix netip.Prefix
	// Kind completes the sentence "the address is ...".
	Kind string
}

// closedRanges has the narrowest first.
var closedRanges = sync.OnceValue(func() []Range {
	var ranges []Range
	for kind, prefixes := range map[string]string{
		"loopback":   "127.0.0.0/8 ::1/128",
		"private":    "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 fc00::/7",
		"link-local": "169.254.0.0/16 fe80::/10",
		// Azure serves its instances from a public address.
		"a cloud's instance service": "168.63.129.16/32",
		// Those of IPv6 are all but 2000::/3, and the tunnels that wrap an IPv4 address.
		"reserved": "0.0.0.0/8 192.0.0.0/24 198.18.0.0/15 224.0.0.0/3 ::/3 4000::/2 8000::/1 2001::/32 2002::/16",
	} {
		for prefix := range strings.FieldsSeq(prefixes) {
			ranges = append(ranges, Range{netip.MustParsePrefix(prefix), kind})
		}
	}
	slices.SortFunc(ranges, func(a, b Range) int { return b.Prefix.Bits() - a.Prefix.Bits() })
	return ranges
})

// ClosedRange returns the range that holds addr, or false if addr is public.
func ClosedRange(addr netip.Addr) (Range, bool) {
	// On a NAT64 network, 64:ff9b::/96 stands for the IPv4 address in its last bytes.
	if raw := addr.As16(); addr.Is6() && [12]byte(raw[:12]) == [12]byte{1: 0x64, 2: 0xff, 3: 0x9b} {
		inner, closed := ClosedRange(netip.AddrFrom4([4]byte(raw[12:])))
		return Range{netip.PrefixFrom(addr, addr.BitLen()), inner.Kind}, closed
	}
	for _, r := range closedRanges() {
		if r.Prefix.Contains(addr) {
			return r, true
		}
	}
	return Range{}, false
}
