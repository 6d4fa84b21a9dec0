package egress

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/publicnet"
)

const maxRules = 10_000

// Rules say what a sandbox may reach. The zero value allows the public internet.
type Rules struct {
	off         bool
	allow, deny patterns
}

// NewRules checks the lists. An entry is a domain, "*.domain", "*", an address or a CIDR.
func NewRules(off bool, allow, deny []string) (*Rules, error) {
	if off && len(allow) > 0 {
		return nil, contract.ErrInvalidArgument.Errorf("the network is off, yet it has an allow-list").Suggest("Give one or the other.")
	}
	rules := &Rules{off: off}
	var err error
	if rules.allow, err = parsePatterns(allow); err != nil {
		return nil, err
	}
	rules.deny, err = parsePatterns(deny)
	return rules, err
}

// pattern matches names or, if prefix is valid, addresses.
type pattern struct {
	text   string
	prefix netip.Prefix
}

type patterns []pattern

func parsePatterns(texts []string) (patterns, error) {
	if len(texts) > maxRules {
		return nil, contract.ErrInvalidArgument.Errorf("a list of hosts has %d entries, and the limit is %d", len(texts), maxRules)
	}
	var parsed patterns
	for _, raw := range texts {
		text := publicnet.Canonical(strings.TrimSpace(raw))
		prefix, err := netip.ParsePrefix(text)
		if addr, ok := publicnet.ParseAddr(text); ok {
			prefix, err = addr.Prefix(addr.BitLen())
		}
		switch {
		case err == nil:
			parsed = append(parsed, pattern{text, prefix.Masked()})
		case text == "*":
			parsed = append(parsed, pattern{text: text},
				pattern{text, netip.PrefixFrom(netip.IPv4Unspecified(), 0)}, pattern{text, netip.PrefixFrom(netip.IPv6Unspecified(), 0)})
		case publicnet.IsDomain(strings.TrimPrefix(text, "*.")):
			parsed = append(parsed, pattern{text: text})
		default:
			return nil, contract.ErrInvalidArgument.Errorf("%q is not a domain, an address or a CIDR", raw).
				Suggest(`Write "example.com", "*.example.com", "192.0.2.7" or "10.1.0.0/16", without a scheme, port or path.`)
		}
	}
	return parsed, nil
}

// match is the narrowest pattern that fits. Its narrowness is 0 if there is none.
type match struct {
	text       string
	narrowness int
}

func (m match) found() bool { return m.narrowness > 0 }

func (ps patterns) matchName(name string) (best match) {
	for _, p := range ps {
		suffix, wild := strings.CutPrefix(p.text, "*")
		fits := !p.prefix.IsValid() && (p.text == name || wild && strings.HasSuffix(name, suffix))
		if fits && len(suffix)+1 > best.narrowness {
			best = match{p.text, len(suffix) + 1}
		}
	}
	return best
}

func (ps patterns) matchAddr(addr netip.Addr) (best match) {
	for _, p := range ps {
		if p.prefix.Contains(addr) && p.prefix.Bits()+1 > best.narrowness {
			best = match{p.text, p.prefix.Bits() + 1}
		}
	}
	return best
}

func (ps patterns) matchHost(host string) match {
	if addr, ok := publicnet.ParseAddr(host); ok {
		return ps.matchAddr(addr)
	}
	return ps.matchName(host)
}

// refusal says which rule keeps a sandbox from a host.
type refusal struct{ host, rule string }

func (r *refusal) Error() string { return "abx refused " + r.host + ": " + r.rule }

const notListed = "it is not on the sandbox's allow-list"

func deniedBy(rule match) string { return fmt.Sprintf("the sandbox's deny-list has %q", rule.text) }

// checkHost decides what can be decided before a name is looked up, since a lookup
// already carries data out.
func (r *Rules) checkHost(host string) error {
	_, isAddr := publicnet.ParseAddr(host)
	allowed, denied := r.allow.matchHost(host), r.deny.matchHost(host)
	mayFitByAddress := !isAddr && slices.ContainsFunc(r.allow, func(p pattern) bool { return p.prefix.IsValid() })
	switch {
	case r.off:
		return &refusal{host, "the sandbox's network is off"}
	case !isAddr && !publicnet.IsDomain(host):
		return &refusal{host, "it is neither a domain nor an address"}
	case denied.narrowness > allowed.narrowness && (denied.text != "*" || !mayFitByAddress):
		return &refusal{host, deniedBy(denied)}
	case len(r.allow) > 0 && !allowed.found() && !mayFitByAddress:
		return &refusal{host, notListed}
	}
	return nil
}

// checkAddr decides on an address of a host that has passed checkHost. own is whether
// the address is one of this machine's.
func (r *Rules) checkAddr(host string, addr netip.Addr, own bool) error {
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
	case denied.narrowness > allowed.narrowness && (denied.narrowness > 1 || !named):
		return &refusal{host, deniedBy(denied)}
	case len(r.allow) > 0 && !named && !allowed.found():
		return &refusal{host, notListed}
	// Only an entry that lies within a closed range opens it, so "0.0.0.0/0" does not.
	case isClosed && allowed.narrowness <= closed.Prefix.Bits():
		return &refusal{host, fmt.Sprintf("the address is %s (%s), and the sandbox's allow-list does not open it", closed.Kind, closed.Prefix)}
	}
	return nil
}
