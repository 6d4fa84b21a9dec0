package policy

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

// patch is a rule as a document writes it: what it leaves out stays as it was.
type patch struct {
	Enabled *bool              `json:"enabled,omitzero"`
	Scopes  []string           `json:"scopes,omitzero"`
	Audit   Audit              `json:"audit,omitzero"`
	Paths   *pathsPatch        `json:"paths,omitzero"`
	Limits  map[string]float64 `json:"limits,omitzero"`
	Params  Params             `json:"params,omitzero"`
}

type pathsPatch struct {
	Allow    []string `json:"allow,omitzero"`
	Deny     []string `json:"deny,omitzero"`
	ReadOnly *bool    `json:"read_only,omitzero"`
	Symlinks string   `json:"symlinks,omitzero"`
}

// Lists that refuse grow across rules, so that a narrower rule cannot lose a refusal.
var unitedParams = []string{"deny_extensions", "deny_commands", "deny_vars", "env_deny", "url_deny"}

func takesLimit(endpoint *contract.Endpoint, key string) bool {
	return slices.Contains(universalLimits, key) ||
		slices.ContainsFunc(endpoint.Limits, func(limit contract.Limit) bool { return limit.Key == key })
}

// patch reads a rule. With exact set, what that endpoint does not take is an error.
func (v value) patch(exact *contract.Endpoint) *patch {
	p := &patch{}
	v.fields(map[string]func(value){
		"enabled": func(v value) { p.Enabled = new(v.boolean()) },
		"scopes":  func(v value) { p.Scopes = list(v, value.scope) },
		"audit": func(v value) {
			p.Audit = Audit(v.oneOf("audit mode", string(AuditOff), string(AuditDeny), string(AuditAll)))
		},
		"paths": func(v value) {
			if exact != nil && exact.PathOp == "" {
				v.fail("%s takes no path rules", exact.ID)
			}
			p.Paths = v.paths()
		},
		"limits": func(v value) { p.Limits = v.limits(exact) },
		"params": func(v value) { p.Params = v.params(exact) },
	})
	return p
}

func (v value) paths() *pathsPatch {
	p := &pathsPatch{}
	v.fields(map[string]func(value){
		"allow":     func(v value) { p.Allow = list(v, value.directory) },
		"deny":      func(v value) { p.Deny = list(v, value.deniedPath) },
		"read_only": func(v value) { p.ReadOnly = new(v.boolean()) },
		"symlinks":  func(v value) { p.Symlinks = v.oneOf("symlink mode", "within", "never") },
	})
	return p
}

func (v value) limits(exact *contract.Endpoint) map[string]float64 {
	known := slices.Clone(universalLimits)
	for _, endpoint := range contract.Endpoints() {
		for _, limit := range endpoint.Limits {
			known = append(known, limit.Key)
		}
	}
	slices.Sort(known)
	limits := map[string]float64{}
	v.entries(among("limit", slices.Compact(known)), func(key string, v value) {
		var n float64
		switch {
		case exact != nil && !takesLimit(exact, key):
			v.fail("%s does not take this limit", exact.ID)
		case strings.HasSuffix(key, "_bytes"):
			n = v.size()
		case strings.HasSuffix(key, "_seconds"):
			if v.node.Decode(&n) != nil || n > 1e9 {
				v.fail("must be a number of seconds, 1000000000 at most")
			}
		default:
			n = float64(v.integer())
		}
		if !(n > 0 && n <= 1<<53) {
			v.fail("must be above zero and below 2^53; leave it out for the default")
		}
		limits[key] = n
	})
	return limits
}

func (v value) size() float64 {
	text := strings.ToLower(strings.TrimSpace(v.node.Value))
	number := strings.TrimRight(text, lowerLetters)
	unit := map[string]float64{"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}[text[len(number):]]
	number = strings.TrimSpace(number)
	n, err := strconv.ParseFloat(number, 64)
	if err != nil || unit == 0 || !only(number, digits+".") {
		v.fail("must be a size, such as 1048576, 500KB or 1.5GiB")
	}
	return math.Floor(n * unit)
}

func (v value) params(exact *contract.Endpoint) Params {
	var params Params
	fields := params.fields()
	v.entries(among("param", sortedKeys(fields)), func(key string, v value) {
		switch field := fields[key].(type) {
		case **bool:
			*field = new(v.boolean())
		case *[]int:
			*field = list(v, value.integer)
		case *[]string:
			*field = list(v, func(v value) string { return v.paramEntry(key) })
		}
		if exact != nil && !slices.Contains(exact.Params, key) {
			v.fail("%s does not take this param", exact.ID)
		}
	})
	return params
}

// apply lays p over rule, skipping what the endpoint does not take.
func (p *patch) apply(rule *Rule, endpoint *contract.Endpoint) {
	if p.Scopes != nil {
		rule.Scopes = p.Scopes
	}
	if p.Audit != "" {
		rule.Audit = p.Audit
	}
	if paths := p.Paths; paths != nil && endpoint.PathOp != "" {
		if paths.Allow != nil {
			rule.Paths.Allow = paths.Allow
		}
		rule.Paths.Deny = union(rule.Paths.Deny, paths.Deny)
		if paths.ReadOnly != nil {
			rule.Paths.ReadOnly = *paths.ReadOnly
		}
		if paths.Symlinks != "" {
			rule.Paths.Symlinks = paths.Symlinks
		}
	}
	for key, n := range p.Limits {
		if takesLimit(endpoint, key) {
			rule.Limits[key] = n
		}
	}
	if len(endpoint.Params) == 0 {
		return
	}
	from, to := p.Params.fields(), rule.Params.fields()
	for _, key := range endpoint.Params {
		switch field := from[key].(type) {
		case **bool:
			if *field != nil {
				*to[key].(**bool) = *field
			}
		case *[]int:
			if *field != nil {
				*to[key].(*[]int) = *field
			}
		case *[]string:
			if target := to[key].(*[]string); slices.Contains(unitedParams, key) {
				*target = union(*target, *field)
			} else if *field != nil {
				*target = *field
			}
		}
	}
}

func union(have, more []string) []string {
	if len(more) == 0 {
		return have
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(have, more))))
}
