package egress

import (
	"net/netip"
	"slices"
	"sync"
)

const (
	// maxRemembered bounds each of the book's tables. Past it, old entries are forgotten, and
	// a program that still uses such an address must look its name up again.
	maxRemembered = 1 << 14
	// maxNamesPerAddr bounds the names that share one address, as on a content network.
	maxNamesPerAddr = 32
)

// ownRange holds the sandbox's own addresses and the stand-ins, so no real address in it can
// be given to the sandbox.
var ownRange = netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, 0, 0}), 15)

// addressBook remembers which name the sandbox was given each address for. A connection
// names only an address, and the rules need the name. The zero value is ready.
type addressBook struct {
	mu sync.Mutex
	// current and previous have the names of real addresses, newest first. When current is
	// full it takes the place of previous, so a recent answer is never forgotten.
	current, previous map[netip.Addr][]string

	standIns     map[string]netip.Addr
	standInNames map[netip.Addr]string
	issued       int
}

// note records that the sandbox was given a name's real address.
func (b *addressBook) note(addr netip.Addr, name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	names := slices.DeleteFunc(slices.Clone(b.namesLocked(addr)), func(other string) bool { return other == name })
	if b.current == nil || len(b.current) >= maxRemembered {
		b.current, b.previous = map[netip.Addr][]string{}, b.current
	}
	b.current[addr] = append([]string{name}, names[:min(len(names), maxNamesPerAddr-1)]...)
}

// names returns the names that a real address was given for, newest first.
func (b *addressBook) names(addr netip.Addr) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.namesLocked(addr)
}

func (b *addressBook) namesLocked(addr netip.Addr) []string {
	if names, ok := b.current[addr]; ok {
		return names
	}
	return b.previous[addr]
}

// standIn returns a made-up address in 198.19.0.0/16 that means this name and no other.
func (b *addressBook) standIn(name string) netip.Addr {
	b.mu.Lock()
	defer b.mu.Unlock()
	if addr, ok := b.standIns[name]; ok {
		return addr
	}
	if b.standIns == nil {
		b.standIns, b.standInNames = map[string]netip.Addr{}, map[netip.Addr]string{}
	}
	number := b.issued%maxRemembered + 1
	b.issued++
	addr := netip.AddrFrom4([4]byte{198, 19, byte(number >> 8), byte(number)})
	delete(b.standIns, b.standInNames[addr])
	b.standIns[name], b.standInNames[addr] = addr, name
	return addr
}

// standsFor returns the name that a stand-in means.
func (b *addressBook) standsFor(addr netip.Addr) (name string, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	name, ok = b.standInNames[addr]
	return name, ok
}
