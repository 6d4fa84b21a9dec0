package policy

import (
	"net/url"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

// Audit says which calls get an audit line.
type Audit string

// The audit modes.
const (
	AuditOff  Audit = "off"
	AuditDeny Audit = "deny"
	AuditAll  Audit = "all"
)

// Rule is what a policy comes to for one endpoint. It must not be changed.
type Rule struct {
	Enabled bool `json:"enabled"`
	// DisabledBy names the rule that turned the endpoint off.
	DisabledBy string   `json:"rule,omitempty"`
	Scopes     []string `json:"scopes"`
	Audit      Audit    `json:"audit"`
	Paths      Paths    `json:"paths"`
	// Limits and Params hold only what the policy sets. Sizes are in bytes.
	Limits map[string]float64 `json:"limits"`
	Params Params             `json:"params"`
}

// Paths are an endpoint's path rules.
type Paths struct {
	// Allow takes the place of the base directory, unless it is empty.
	Allow    []string `json:"allow"`
	Deny     []string `json:"deny"`
	ReadOnly bool     `json:"read_only"`
	// Symlinks is "within" or "never".
	Symlinks string `json:"symlinks"`
}

// Params are an endpoint's params. Nil means unset.
type Params struct {
	Overwrite            *bool    `json:"overwrite,omitzero"`
	AllowExtensions      []string `json:"allow_extensions,omitzero"`
	DenyExtensions       []string `json:"deny_extensions,omitzero"`
	AllowCommands        []string `json:"allow_commands,omitzero"`
	DenyCommands         []string `json:"deny_commands,omitzero"`
	AllowVars            []string `json:"allow_vars,omitzero"`
	DenyVars             []string `json:"deny_vars,omitzero"`
	EnvDeny              []string `json:"env_deny,omitzero"`
	URLAllow             []string `json:"url_allow,omitzero"`
	URLDeny              []string `json:"url_deny,omitzero"`
	BlockPrivateNetworks *bool    `json:"block_private_networks,omitzero"`
	AllowLoopback        *bool    `json:"allow_loopback,omitzero"`
	AllowedSignals       []int    `json:"allowed_signals,omitzero"`
	Shells               []string `json:"shells,omitzero"`
	Languages            []string `json:"languages,omitzero"`
}

// fields maps each param's name to its field: a **bool, a *[]string or a *[]int.
func (p *Params) fields() map[string]any {
	return map[string]any{
		"overwrite": &p.Overwrite, "allow_extensions": &p.AllowExtensions, "deny_extensions": &p.DenyExtensions,
		"allow_commands": &p.AllowCommands, "deny_commands": &p.DenyCommands,
		"allow_vars": &p.AllowVars, "deny_vars": &p.DenyVars, "env_deny": &p.EnvDeny,
		"url_allow": &p.URLAllow, "url_deny": &p.URLDeny,
		"block_private_networks": &p.BlockPrivateNetworks, "allow_loopback": &p.AllowLoopback,
		"allowed_signals": &p.AllowedSignals, "shells": &p.Shells, "languages": &p.Languages,
	}
}

// names lists the params that are set.
func (p *Params) names() []string {
	fields := p.fields()
	return slices.DeleteFunc(sortedKeys(fields), func(name string) bool { return reflect.ValueOf(fields[name]).Elem().IsNil() })
}

// Denies reports whether a deny pattern matches the clean absolute path or one
// of its ancestors. /proc, /sys and /dev are always denied.
func (p Paths) Denies(name string) bool {
	for _, system := range []string{"/proc", "/sys", "/dev"} {
		if rest, ok := strings.CutPrefix(name, system); ok && (rest == "" || rest[0] == '/') {
			return true
		}
	}
	for _, pattern := range p.Deny {
		pattern = path.Clean(strings.TrimPrefix(pattern, "**/"))
		if !strings.Contains(pattern, "/") {
			for component := range strings.SplitSeq(name[1:], "/") {
				if Glob(pattern, component) {
					return true
				}
			}
			continue
		}
		if pattern[0] != '/' {
			pattern = "*/" + pattern
		}
		if Glob(pattern, name) || Glob(strings.TrimSuffix(pattern, "/")+"/*", name) {
			return true
		}
	}
	return false
}

// CheckExtension applies allow_extensions and deny_extensions to a file's name.
func (r *Rule) CheckExtension(name string) error {
	extension := path.Ext(strings.TrimLeft(path.Base(name), "."))
	has := func(list []string) bool {
		return slices.ContainsFunc(list, func(listed string) bool {
			return strings.EqualFold(strings.TrimPrefix(listed, "."), strings.TrimPrefix(extension, "."))
		})
	}
	// A denied extension may have several parts, as .tar.gz has.
	hasLong := slices.ContainsFunc(r.Params.DenyExtensions, func(listed string) bool {
		listed = strings.TrimPrefix(listed, ".")
		return strings.Contains(listed, ".") && strings.HasSuffix(strings.ToLower(name), "."+strings.ToLower(listed))
	})
	if hasLong || has(r.Params.DenyExtensions) || len(r.Params.AllowExtensions) > 0 && !has(r.Params.AllowExtensions) {
		return contract.ErrExtensionNotAllowed.Errorf("files with the extension %q are not allowed", extension)
	}
	return nil
}

// AllowsVariable applies allow_vars, deny_vars and env_deny to a variable's name.
func (r *Rule) AllowsVariable(name string) bool {
	return !slices.Contains(r.Params.EnvDeny, name) && !anyGlob(r.Params.EnvDeny, name) && admits(r.Params.AllowVars, r.Params.DenyVars, name)
}

// AllowsURL applies url_allow and url_deny. A pattern that denies may also leave out the
// scheme, or name only the host.
func (r *Rule) AllowsURL(url string) bool {
	for _, form := range shortForms(url) {
		if slices.ContainsFunc(r.Params.URLDeny, func(pattern string) bool { return Glob(strings.ToLower(pattern), form) }) {
			return false
		}
	}
	return admits(r.Params.URLAllow, r.Params.URLDeny, url)
}

// shortForms returns the ways in which people name a URL's site, with the host in lower case.
func shortForms(address string) []string {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" {
		return nil
	}
	var forms []string
	for _, host := range []string{parsed.Host, strings.TrimSuffix(parsed.Hostname(), ".")} {
		for _, site := range []string{strings.ToLower(host), parsed.Scheme + "://" + strings.ToLower(host)} {
			forms = append(forms, site, site+parsed.RequestURI())
		}
	}
	return forms
}

func admits(allow, deny []string, text string) bool {
	return !anyGlob(deny, text) && (len(allow) == 0 || anyGlob(allow, text))
}
