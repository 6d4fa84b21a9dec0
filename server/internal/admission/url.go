package admission

import (
	"context"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

// URL applies the URL rules of browser_navigate, whichever endpoint the call
// is for, since a click or a script loads pages too.
func (c *Call) URL(ctx context.Context, raw string) error { return c.label(c.gate.CheckURL(ctx, raw)) }

// CheckURL is [Call.URL] for requests that a page makes between calls.
func (g *Gate) CheckURL(ctx context.Context, raw string) error {
	rule := g.config.Policy.Rule(contract.EndpointBrowserNavigate)
	params := &rule.Params
	blockPrivate := params.BlockPrivateNetworks != nil && *params.BlockPrivateNetworks

	parsed, err := url.Parse(raw)
	web := err == nil && (parsed.Scheme == "http" || parsed.Scheme == "https")
	// Messages leave the URL out, since its query may be a secret.
	if inForce := blockPrivate || len(params.URLAllow)+len(params.URLDeny) > 0; inForce && (!web || !rule.AllowsURL(raw)) {
		return contract.ErrURLNotAllowed.Errorf("the policy's URL rules refuse this URL")
	}
	return g.checkAddress(ctx, raw)
}

// checkAddress applies the rules about where an http or https URL may lead.
func (g *Gate) checkAddress(ctx context.Context, raw string) error {
	params := &g.config.Policy.Rule(contract.EndpointBrowserNavigate).Params
	blockPrivate := params.BlockPrivateNetworks != nil && *params.BlockPrivateNetworks
	allowLoopback := params.AllowLoopback != nil && *params.AllowLoopback

	parsed, err := url.Parse(raw)
	web := err == nil && (parsed.Scheme == "http" || parsed.Scheme == "https")
	if !web || strings.ContainsFunc(raw, func(r rune) bool { return r <= ' ' || r == 0x7f }) || parsed.Hostname() == "" {
		return contract.ErrURLInvalid.Errorf("the URL must be http or https, with a host and without spaces")
	}
	if port := parsed.Port(); port != "" {
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return contract.ErrURLInvalid.Errorf("the port %s is not from 1 to 65535", port)
		}
	}

	host := strings.TrimSuffix(strings.ToLower(parsed.Hostname()), ".")
	address, err := netip.ParseAddr(host)
	if host == "localhost" || strings.HasSuffix(host, ".localhost") {
		address = netip.IPv6Loopback()
	} else if _, numeric := strconv.ParseUint(host[strings.LastIndexByte(host, '.')+1:], 0, 64); err != nil && numeric == nil {
		// A browser reads 2130706433 and 0x7f.1 as addresses.
		return contract.ErrURLInvalid.Errorf("write the address %s as four decimal numbers", host)
	}
	refused := func(address netip.Addr, test func(netip.Addr) bool) bool {
		address = address.Unmap()
		return test(address) && (!allowLoopback || !address.IsLoopback())
	}
	if blockPrivate {
		addresses := []netip.Addr{address}
		if !address.IsValid() {
			addresses, _ = g.config.Resolve(ctx, host) // what does not resolve cannot be loaded either
		}
		if slices.ContainsFunc(addresses, func(a netip.Addr) bool { return refused(a, notPublic) }) {
			return contract.ErrURLNotAllowed.Errorf("%s is not a public address, and block_private_networks is set", host)
		}
	}
	if refused(address, isLocal) {
		return contract.ErrURLDenied.Errorf("%s is a local or private address", host)
	}
	return nil
}

func isLocal(a netip.Addr) bool {
	return a.IsLoopback() || a.IsPrivate() || a.IsLinkLocalUnicast() || a.IsUnspecified()
}

var reservedRanges = []string{
	"0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "192.0.2.0/24", "198.18.0.0/15", "198.51.100.0/24",
	"203.0.113.0/24", "240.0.0.0/4", "64:ff9b::/96", "2001:db8::/32",
}

func notPublic(a netip.Addr) bool {
	return isLocal(a) || a.IsMulticast() ||
		slices.ContainsFunc(reservedRanges, func(prefix string) bool { return netip.MustParsePrefix(prefix).Contains(a) })
}
