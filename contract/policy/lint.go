package policy

import (
	"fmt"
	"slices"

	"github.com/agent-sandbox-go/abx/contract"
)

// Lint returns warnings about rules that protect less than they seem to. Each
// begins with its number, L1 to L4, L6 or L7.
func (p *Policy) Lint() []string {
	warnings := p.reachWarnings()
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }

	var identities []Identity
	for _, t := range p.tokens {
		identities = append(identities, t.identity)
	}
	if len(identities) > 1 {
		for _, identity := range identities {
			if identity.Has("*") && identity.ID != ownerID {
				warn("L3: the token %q has every scope, beside narrower tokens; give it only those that it needs", identity.ID)
			}
		}
	}
	if !p.HasTokens() || p.allowAnonymous {
		identities = append(identities, p.anonymous)
	}
	for _, identity := range identities {
		var restricted, runner contract.EndpointID
		for _, endpoint := range contract.Endpoints() {
			rule := p.rules[endpoint.ID]
			switch {
			case !rule.Enabled || identity.Missing(rule.Scopes) != "":
			case endpoint.RunsPrograms:
				runner = endpoint.ID
			case len(rule.Paths.Allow)+len(rule.Paths.Deny) > 0 || rule.Paths.ReadOnly:
				restricted = endpoint.ID
			}
		}
		if restricted != "" && runner != "" {
			warn("L1: %q can use %s, whose programs ignore the path rules of %s; turn it off or narrow the scopes", identity.ID, runner, restricted)
		}
	}
	for _, endpoint := range contract.Endpoints() {
		rule := p.rules[endpoint.ID]
		if !rule.Enabled {
			continue
		}
		if slices.Contains(rule.Paths.Allow, "/") {
			warn("L2: paths.allow of %s holds /, which allows every path", endpoint.ID)
		}
		if forbidsOverwrite(rule) && len(rule.Paths.Allow) == 0 {
			warn("L4: %s may not overwrite, but may create files anywhere in the base directory; set paths.allow", endpoint.ID)
		}
	}
	slices.Sort(warnings)
	return warnings
}
