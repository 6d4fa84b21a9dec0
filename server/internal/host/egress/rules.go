package egress

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/publicnet"
)

const maxHostPorts = 128

// Rules say what a sandbox may reach. The zero value allows the public internet.
type Rules struct {
	off         bool
	allow, deny patterns
	hostPorts   []uint16
	requests    []requestRule
}

// NewRules checks the lists. An entry is a domain, "*.domain", "*", an address or a CIDR, and
// may end in a port. hostPorts are open on the host's 127.0.0.1, whatever the rest says.
func NewRules(off bool, allow, deny []string, hostPorts ...uint32) (*Rules, error) {
	if off && len(allow) > 0 {
		return nil, contract.ErrInvalidArgument.Errorf("the network is off, yet it has an allow-list").Suggest("Give one or the other.")
	}
	if len(hostPorts) > maxHostPorts {
		return nil, contract.ErrInvalidArgument.Errorf("there are %d host ports, and the limit is %d", len(hostPorts), maxHostPorts)
	}
	rules := &Rules{off: off}
	for _, port := range hostPorts {
		if port == 0 || port > 0xffff {
			return nil, contract.ErrInvalidArgument.Errorf("the host port %d is not from 1 to 65535", port)
		}
		if port == layout.ProxyPort || port == layout.CapturePort {
			return nil, contract.ErrInvalidArgument.Errorf("the host port %d cannot be shown, since abx has that port inside the sandbox", port).
				Suggest("Move the host's server to another port.")
		}
		rules.hostPorts = append(rules.hostPorts, uint16(port))
	}
	var err error
	if rules.allow, err = parsePatterns(allow); err != nil {
		return nil, err
	}
	rules.deny, err = parsePatterns(deny)
	return rules, err
}

// HostPorts returns the ports of the host's loopback that the sandbox sees on its own.
func (r *Rules) HostPorts() []uint16 { return r.hostPorts }

func (r *Rules) isHostPort(host string, port uint16) bool {
	return (host == "127.0.0.1" || host == "localhost") && slices.Contains(r.hostPorts, port)
}

// destination is a host and port, and the address that was checked for them. The address is
// not valid if it has not been looked up, or only an upstream proxy can do that.
type destination struct {
	host string
	// port is anyPort for a DNS query, which passes if some port would.
	port uint16
	addr netip.Addr
	// own says that the address is one of this machine's.
	own bool
}

// refusal says which rule keeps a sandbox from a host.
type refusal struct{ host, rule string }

func (r *refusal) Error() string { return "abx refused " + r.host + ": " + r.rule }

const notListed = "it is not on the sandbox's allow-list"

func deniedBy(rule match) string { return fmt.Sprintf("the sandbox's deny-list has %q", rule.entry) }

// portRules are the entries of [Rules] that apply to one port.
type portRules struct {
	off bool
	// restricted says that there is an allow-list, even if none of its entries is for this port.
	restricted  bool
	allow, deny patterns
}

func (r *Rules) forPort(port uint16) portRules {
	applying := portRules{off: r.off, restricted: len(r.allow) > 0, allow: r.allow, deny: r.deny.forPort(port)}
	if port != anyPort {
		applying.allow = r.allow.forPort(port)
	}
	return applying
}

// check is the one judge of every connection, whichever way it was asked for.
func (r *Rules) check(d destination) error {
	if r.isHostPort(d.host, d.port) {
		return nil
	}
	applying := r.forPort(d.port)
	if err := applying.checkHost(d.host); err != nil {
		return err
	}
	if err := applying.checkDeniedPort(d); err != nil {
		return err
	}
	if d.addr.IsValid() {
		return applying.checkAddr(d.host, d.addr, d.own)
	}
	if applying.restricted && !applying.allow.matchName(d.host).found() {
		return &refusal{d.host, notListed}
	}
	return nil
}

// checkLookup decides whether a host may be looked up for a connection to a port. A lookup
// already carries data out, so whatever can be refused by the name alone is refused here.
func (r *Rules) checkLookup(host string, port uint16) error {
	applying := r.forPort(port)
	if err := applying.checkHost(host); err != nil {
		return err
	}
	if _, isAddr := publicnet.ParseAddr(host); isAddr || r.allow.matchName(host).found() {
		return nil
	}
	if !applying.restricted {
		// Denying every address is a common way to close the network, and must close DNS too.
		// Programs that ask DNS have only IPv4. The proxy can also reach IPv6.
		everyIPv4 := applying.deny.matchFamily(netip.IPv4Unspecified())
		if everyIPv4.found() && (port == anyPort || applying.deny.matchFamily(netip.IPv6Unspecified()).found()) {
			return &refusal{host, deniedBy(everyIPv4)}
		}
		return nil
	}
	// The name is not listed, but may turn out to have an address that is. It gets that chance
	// only through the proxy, and only if the list was plainly written to choose hosts by address.
	// A single address beside names is usually there to open a private address for one of them.
	hasRange := slices.ContainsFunc(r.allow, func(p pattern) bool { return p.prefix.IsValid() && !p.prefix.IsSingleIP() })
	hasName := slices.ContainsFunc(r.allow, func(p pattern) bool { return !p.prefix.IsValid() })
	if port != anyPort && (hasRange || !hasName) {
		return nil
	}
	return &refusal{host, notListed}
}

// checkHost decides what can be decided without a name's addresses.
func (r portRules) checkHost(host string) error {
	_, isAddr := publicnet.ParseAddr(host)
	allowed, denied := r.allow.matchHost(host), r.deny.matchHost(host)
	mayFitByAddress := !isAddr && slices.ContainsFunc(r.allow, func(p pattern) bool { return p.prefix.IsValid() })
	switch {
	case r.off:
		return &refusal{host, "the sandbox's network is off"}
	case !isAddr && !publicnet.IsDomain(host):
		return &refusal{host, "it is neither a domain nor an address"}
	case denied.narrowness > allowed.narrowness && (!denied.everything || !mayFitByAddress):
		return &refusal{host, deniedBy(denied)}
	case r.restricted && !allowed.found() && !mayFitByAddress:
		return &refusal{host, notListed}
	}
	return nil
}

// checkDeniedPort lets a denial that names a port win over every allowance that names none.
// So denying "*:22" closes that port on the allowed hosts too.
func (r portRules) checkDeniedPort(d destination) error {
	matchWithPort := func(list patterns) match {
		list = list.where(func(p pattern) bool { return p.port != anyPort })
		return cmp.Or(list.matchHost(d.host), list.matchAddr(d.addr))
	}
	if denied := matchWithPort(r.deny); denied.found() && !matchWithPort(r.allow).found() {
		return &refusal{d.host, deniedBy(denied)}
	}
	return nil
}

// checkAddr decides on an address of a host that has passed checkHost.
func (r portRules) checkAddr(host string, addr netip.Addr, own bool) error {
	_, isAddr := publicnet.ParseAddr(host)
	named := !isAddr && r.allow.matchName(host).found()
	allowed, denied := r.allow.matchAddr(addr), r.deny.matchAddr(addr)
	if !isAddr {
		host += " (" + addr.String() + ")"
	}
	closed, isClosed := publicnet.ClosedRange(addr)
	if own && !addr.IsLoopback() {
		closed, isClosed = publicnet.Range{Prefix: netip.PrefixFrom(addr, addr.BitLen()), Kind: "the host's own"}, true
	}
	switch {
	// Denying everything leaves the allowed names, as in other products' rules.
	case denied.narrowness > allowed.narrowness && (!denied.everything || !named):
		return &refusal{host, deniedBy(denied)}
	case r.restricted && !named && !allowed.found():
		return &refusal{host, notListed}
	// Only an entry that lies within a closed range opens it, so "0.0.0.0/0" does not.
	case isClosed && allowed.narrowness <= closed.Prefix.Bits():
		return &refusal{host, fmt.Sprintf("the address is %s (%s), and the sandbox's allow-list does not open it", closed.Kind, closed.Prefix)}
	}
	return nil
}
