package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

// Warnings returns the part of [Policy.Lint] that the document alone decides: L6, about a
// restriction that another endpoint gets around, and L7, about one that has no effect.
func (d *Document) Warnings() []string {
	p, err := Compile(d, Options{})
	if err != nil {
		return []string{err.Error()} // only options can make a checked document fail
	}
	return p.reachWarnings()
}

func (p *Policy) reachWarnings() []string {
	return slices.Concat(p.twinWarnings(), p.commandListWarnings(), p.idleRuleWarnings(), p.emptyListWarnings())
}

// twins are sets of endpoints that do the same job, so that a caller who is restricted on
// one can use another.
var twins = [][]contract.EndpointID{
	{contract.EndpointShell, contract.EndpointShellStream, contract.EndpointProcessStart},
	{contract.EndpointUpload, contract.EndpointFilesUploadStream},
	{contract.EndpointDownload, contract.EndpointFilesDownloadStream, contract.EndpointFilesArchive},
}

func (p *Policy) twinWarnings() (warnings []string) {
	for _, set := range twins {
		for _, open := range set {
			for _, restricted := range set {
				if gap := p.gapBetween(restricted, open); gap != "" {
					warnings = append(warnings, fmt.Sprintf(
						"L6: %s %s, but its twin %s does the same job and is not; give it the same rule, or turn it off", restricted, gap, open))
					break
				}
			}
		}
	}
	return warnings
}

// gapBetween says how one endpoint is restricted and its twin is not, or returns "".
func (p *Policy) gapBetween(restricted, twin contract.EndpointID) string {
	strict, loose := p.rules[restricted], p.rules[twin]
	if !loose.Enabled || restricted == twin {
		return ""
	}
	// An archive gets around a rule on downloads, but a download makes no archive.
	pathsOnly := restricted == contract.EndpointFilesArchive
	if !strict.Enabled {
		// After "*": {enabled: false}, whatever is on was turned on by name.
		selector, byName := strings.CutPrefix(strict.DisabledBy, "policy:endpoints.")
		if pathsOnly || !byName || strings.HasPrefix(selector, groupPrefix) || Glob(selector, string(twin)) {
			return ""
		}
		return "is off"
	}

	var keys []string
	lacks := func(key string, lacking bool) {
		if lacking {
			keys = append(keys, key)
		}
	}
	lacksAllowList := func(key string, strict, loose []string) { lacks(key, len(strict) > 0 && len(loose) == 0) }
	lacksDenial := func(key string, strict, loose []string) {
		lacks(key, len(union(loose, strict)) > len(loose))
	}
	lacksAllowList("paths.allow", strict.Paths.Allow, loose.Paths.Allow)
	lacksDenial("paths.deny", strict.Paths.Deny, loose.Paths.Deny)
	lacks("paths.read_only", strict.Paths.ReadOnly && !loose.Paths.ReadOnly)
	lacks("paths.symlinks", strict.Paths.Symlinks == "never" && loose.Paths.Symlinks != "never")
	if !pathsOnly {
		lacksAllowList("allow_commands", strict.Params.AllowCommands, loose.Params.AllowCommands)
		lacksDenial("deny_commands", strict.Params.DenyCommands, loose.Params.DenyCommands)
		lacksAllowList("allow_extensions", strict.Params.AllowExtensions, loose.Params.AllowExtensions)
		lacksDenial("deny_extensions", strict.Params.DenyExtensions, loose.Params.DenyExtensions)
		lacks("overwrite", forbidsOverwrite(strict) && !forbidsOverwrite(loose))

		// Twins need the same scopes unless a policy says otherwise.
		endpoint, _ := contract.LookupEndpoint(twin)
		lacks("scopes", slices.Equal(loose.Scopes, endpoint.Scopes) && Identity{Scopes: loose.Scopes}.Missing(strict.Scopes) != "")
		for _, key := range sortedKeys(strict.Limits) {
			_, isSet := loose.Limits[key]
			lowEnough := slices.ContainsFunc(endpoint.Limits, func(limit contract.Limit) bool {
				return limit.Key == key && limit.Default > 0 && limit.Default <= strict.Limits[key]
			})
			lacks(key, takesLimit(&endpoint, key) && !isSet && !lowEnough)
		}
	}
	if len(keys) == 0 {
		return ""
	}
	return "is bound by " + strings.Join(keys, ", ")
}

func forbidsOverwrite(rule *Rule) bool {
	return rule.Params.Overwrite != nil && !*rule.Params.Overwrite
}

// commandListWarnings names the endpoints that run any command although the shell may not.
func (p *Policy) commandListWarnings() (warnings []string) {
	shell := p.rules[contract.EndpointShell]
	if !shell.Enabled || len(shell.Params.AllowCommands)+len(shell.Params.DenyCommands) == 0 {
		return nil
	}
	for _, id := range []contract.EndpointID{contract.EndpointPtyCreateSession, contract.EndpointCodeRun} {
		if endpoint, _ := contract.LookupEndpoint(id); p.rules[id].Enabled && slices.Equal(p.rules[id].Scopes, endpoint.Scopes) {
			warnings = append(warnings, fmt.Sprintf(
				"L6: shell has a list of commands, but %s runs any; turn it off with groups: {%s: false}, or give it scopes of its own", id, endpoint.Group))
		}
	}
	return warnings
}

// idleRuleWarnings names the settings under a glob or a group that none of its endpoints takes.
// Under an endpoint's id, such a setting is an error.
func (p *Policy) idleRuleWarnings() (warnings []string) {
	for _, l := range p.layers {
		if l.source != sourceDocument {
			continue
		}
		selected := slices.DeleteFunc(contract.Endpoints(), func(e contract.Endpoint) bool { return !l.selects(&e) })
		check := func(key string, takes func(contract.Endpoint) bool) {
			if !slices.ContainsFunc(selected, takes) {
				warnings = append(warnings, fmt.Sprintf("L7: %s of %s has no effect, since none of those endpoints takes it", key, strings.TrimPrefix(l.name, "policy:")))
			}
		}
		if l.patch.Paths != nil {
			check("paths", func(e contract.Endpoint) bool { return e.PathOp != "" })
		}
		for _, key := range sortedKeys(l.patch.Limits) {
			check(key, func(e contract.Endpoint) bool { return takesLimit(&e, key) })
		}
		for _, key := range l.patch.Params.names() {
			check(key, func(e contract.Endpoint) bool { return slices.Contains(e.Params, key) })
		}
	}
	return warnings
}

// emptyListWarnings names the allow lists that are empty. Such a list allows everything, which
// is of use only to lift another rule's list, and whoever writes it alone means the opposite.
func (p *Policy) emptyListWarnings() (warnings []string) {
	isFilled := map[string]bool{}
	for _, l := range p.layers {
		for key, entries := range l.patch.allowLists() {
			isFilled[key] = isFilled[key] || len(entries) > 0
		}
	}
	for _, l := range p.layers {
		lists := l.patch.allowLists()
		for _, key := range sortedKeys(lists) {
			if lists[key] != nil && !isFilled[key] {
				warnings = append(warnings, fmt.Sprintf(
					"L7: %s of %s is empty, and so restricts nothing; to allow nothing, turn the endpoints off", key, strings.TrimPrefix(l.name, "policy:")))
			}
		}
	}
	return warnings
}

// allowLists returns the lists that restrict only if they have an entry. One that is unset is nil.
func (p *patch) allowLists() map[string][]string {
	lists := map[string][]string{
		"allow_commands": p.Params.AllowCommands, "allow_extensions": p.Params.AllowExtensions,
		"allow_vars": p.Params.AllowVars, "url_allow": p.Params.URLAllow,
	}
	if p.Paths != nil {
		lists["paths.allow"] = p.Paths.Allow
	}
	return lists
}
