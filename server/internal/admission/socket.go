package admission

import (
	"context"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
)

// CheckSocket applies the URL rules to a connection that is no HTTP request. raw is a ws or wss
// URL, and a rule may name it so or as the http or https URL that it corresponds to.
//
// A wss URL has no path, because TLS hides that. It passes only if the rules would
// admit every path at that host and port.
func (g *Gate) CheckSocket(ctx context.Context, raw string) error {
	params := &g.config.Policy.Rule(contract.EndpointBrowserNavigate).Params
	web := "http" + strings.TrimPrefix(raw, "ws")
	allows, denies := policy.Glob, policy.Glob
	if strings.HasPrefix(raw, "wss:") {
		allows, denies = coversOrigin, touchesOrigin
	}
	matches := func(patterns []string, match func(pattern, url string) bool) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool { return match(pattern, raw) || match(pattern, web) })
	}
	if matches(params.URLDeny, denies) || len(params.URLAllow) > 0 && !matches(params.URLAllow, allows) {
		return contract.ErrURLNotAllowed.Errorf("the policy's URL rules refuse this URL")
	}
	return g.checkAddress(ctx, web)
}

// coversOrigin reports whether a pattern matches every URL that begins with origin.
func coversOrigin(pattern, origin string) bool {
	return strings.HasSuffix(pattern, "*") && policy.Glob(pattern, origin+"/")
}

// touchesOrigin reports whether a pattern is about origin, or about some path at it.
func touchesOrigin(pattern, origin string) bool {
	hostStart := 0
	if at := strings.Index(pattern, "://"); at >= 0 {
		hostStart = at + len("://")
	}
	beforePath := pattern
	if at := strings.IndexByte(pattern[hostStart:], '/'); at >= 0 {
		beforePath = pattern[:hostStart+at]
	}
	return policy.Glob(beforePath, origin) || policy.Glob(pattern, origin+"/")
}
