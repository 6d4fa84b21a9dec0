package policy

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/typo"
)

// Document is a policy that [Parse] has checked. The zero value is the empty policy.
type Document struct{ body body }

// body is the normal form of a document. Its JSON is a document again.
type body struct {
	Version     int                     `json:"version"`
	Description string                  `json:"description,omitzero"`
	Preset      string                  `json:"preset,omitzero"`
	BaseDir     string                  `json:"base_dir,omitzero"`
	AllowRoot   *bool                   `json:"allow_root,omitzero"`
	Groups      map[contract.Group]bool `json:"groups,omitzero"`
	Defaults    *patch                  `json:"defaults,omitzero"`
	Endpoints   selections              `json:"endpoints,omitzero"`
	Auth        *auth                   `json:"auth,omitzero"`
}

type selection struct {
	selector string
	patch    *patch
}

// selections keep the document's order, which settles ties.
type selections []selection

func (s selections) MarshalJSON() ([]byte, error) {
	var entries []string
	for _, entry := range s {
		encoded, err := json.Marshal(map[string]*patch{entry.selector: entry.patch})
		if err != nil {
			return nil, err
		}
		entries = append(entries, string(encoded[1:len(encoded)-1]))
	}
	return []byte("{" + strings.Join(entries, ",") + "}"), nil
}

type auth struct {
	Tokens          []tokenEntry `json:"tokens,omitzero"`
	AllowAnonymous  bool         `json:"allow_anonymous,omitzero"`
	AnonymousScopes []string     `json:"anonymous_scopes,omitzero"`
	LegacyScopes    []string     `json:"legacy_scopes,omitzero"`
}

type tokenEntry struct {
	ID     string   `json:"id"`
	Scopes []string `json:"scopes"`
	Env    string   `json:"token_env,omitzero"`
	SHA256 string   `json:"token_sha256,omitzero"`
}

// Parse reads a policy in JSON or YAML. An error is contract.ErrPolicyInvalid,
// and wraps a [KeyError] if one key is at fault.
func Parse(data []byte) (*Document, error) {
	root, err := readRoot(data)
	if err != nil {
		return nil, contract.ErrPolicyInvalid.Errorf("policy: %w", err)
	}
	var b body
	v := value{reading: &reading{lines: strings.Split(string(data), "\n")}, node: root}
	v.fields(map[string]func(value){
		"version": func(v value) {
			if v.integer() != 1 {
				v.fail("this release reads version 1 only")
			}
		},
		"description": func(v value) { b.Description = v.text() },
		"preset":      func(v value) { b.Preset = v.oneOf("preset", presetNames()...) },
		"base_dir":    func(v value) { b.BaseDir = v.directory() },
		"allow_root":  func(v value) { b.AllowRoot = new(v.boolean()) },
		"groups":      func(v value) { b.Groups = v.groups() },
		"defaults":    func(v value) { b.Defaults = v.patch(nil) },
		"endpoints":   func(v value) { b.Endpoints = v.selections() },
		"auth":        func(v value) { b.Auth = v.auth() },
	})
	if v.problem != nil {
		return nil, contract.ErrPolicyInvalid.Errorf("policy: %w", v.problem)
	}
	return &Document{b}, nil
}

// MarshalJSON gives the document in normal form, which [Parse] reads back.
func (d *Document) MarshalJSON() ([]byte, error) {
	b := d.body
	b.Version = 1
	return json.Marshal(b)
}

func (v value) directory() string {
	dir := v.entry()
	if !path.IsAbs(dir) || strings.ContainsRune(dir, 0) {
		v.fail("must be an absolute path, such as /home/user/work")
	}
	return path.Clean(dir)
}

func groupNames() []string {
	var names []string
	for _, group := range contract.Groups() {
		names = append(names, string(group))
	}
	return names
}

func (v value) groups() map[contract.Group]bool {
	groups := map[contract.Group]bool{}
	if v.node.Kind == yaml.SequenceNode {
		for _, name := range list(v, func(v value) string { return v.oneOf("group", groupNames()...) }) {
			groups[contract.Group(name)] = true
		}
		return groups
	}
	v.entries(among("group", groupNames()), func(name string, v value) {
		groups[contract.Group(name)] = v.boolean()
		if on, set := groups[contract.GroupCore]; set && !on {
			v.fail("the core group cannot be turned off")
		}
	})
	return groups
}

func (v value) selections() selections {
	all := selections{}
	v.entries(checkSelector, func(selector string, v value) {
		var exact *contract.Endpoint
		if endpoint, ok := contract.LookupEndpoint(contract.EndpointID(selector)); ok {
			exact = &endpoint
		}
		rule := v.patch(exact)
		// A glob may turn on endpoints of a later release, but a restriction must bind something.
		if isGlob(selector) && !matchesEndpoint(selector) && !reflect.DeepEqual(rule, &patch{Enabled: new(true)}) {
			v.fail("%s", idleGlob(selector))
		}
		all = append(all, selection{selector, rule})
	})
	return all
}

func endpointIDs() []string {
	var ids []string
	for _, endpoint := range contract.Endpoints() {
		ids = append(ids, string(endpoint.ID))
	}
	return ids
}

func checkSelector(selector string) (problem string) {
	if group, ok := strings.CutPrefix(selector, groupPrefix); ok {
		return among("group", groupNames())(group)
	}
	if isGlob(selector) && !strings.ContainsAny(selector, ":\u00a0") {
		return ""
	}
	if slices.Contains(groupNames(), selector) {
		return fmt.Sprintf("%q is a group; write %q", selector, groupPrefix+selector)
	}
	return among("endpoint", endpointIDs())(selector)
}

func matchesEndpoint(glob string) bool {
	return slices.ContainsFunc(endpointIDs(), func(id string) bool { return Glob(glob, id) })
}

// idleGlob describes a glob that matches no endpoint, with the nearest one that does.
func idleGlob(glob string) string {
	const problem = "matches no endpoint; "
	if cure := typo.InKey(glob); cure != "" {
		return problem + cure
	}
	var globs []string
	for _, id := range endpointIDs() {
		if first, _, ok := strings.Cut(id, "_"); ok {
			globs = append(globs, first+"_*")
		}
	}
	nearest := typo.Nearest(glob, globs)
	if group := typo.Nearest(strings.Trim(glob, "*"), groupNames()); nearest == "" && group != "" {
		nearest = groupPrefix + group
	}
	if nearest == "" {
		return problem + "`abx-server check-config` lists them"
	}
	return fmt.Sprintf(problem+"did you mean %q?", nearest)
}

func (v value) auth() *auth {
	a := &auth{}
	ids := map[string]bool{}
	v.fields(map[string]func(value){
		"allow_anonymous":  func(v value) { a.AllowAnonymous = v.boolean() },
		"anonymous_scopes": func(v value) { a.AnonymousScopes = list(v, value.scope) },
		"legacy_scopes":    func(v value) { a.LegacyScopes = list(v, value.scope) },
		"tokens": func(v value) {
			a.Tokens = list(v, func(v value) tokenEntry {
				token := v.token()
				if ids[token.ID] {
					v.fail("two tokens have the id %q", token.ID)
				}
				ids[token.ID] = true
				return token
			})
		},
	})
	if a.LegacyScopes != nil && ids[legacyID] {
		v.fail("with legacy_scopes, the id %q is that of ABX_SERVER_TOKEN; give the token another", legacyID)
	}
	return a
}

func (v value) token() tokenEntry {
	var t tokenEntry
	v.fields(map[string]func(value){
		"id":        func(v value) { t.ID = v.text() },
		"scopes":    func(v value) { t.Scopes = list(v, value.scope) },
		"token_env": func(v value) { t.Env = v.text() },
		"token_sha256": func(v value) {
			t.SHA256 = strings.ToLower(strings.TrimSpace(v.node.Value))
			if digest, err := hex.DecodeString(t.SHA256); err != nil || len(digest) != 32 {
				v.fail("must be the 64 hex digits of the token's SHA-256")
			}
		},
	})
	switch {
	case t.ID == "":
		v.fail("a token needs an id")
	case t.ID == anonymousID || t.ID == ownerID:
		v.fail("the id %q is built in, and the token would share that caller's objects; choose another", t.ID)
	case t.Scopes == nil:
		v.fail("a token needs scopes")
	case (t.Env == "") == (t.SHA256 == ""):
		v.fail("a token needs exactly one of token_env and token_sha256")
	}
	return t
}

func (v value) scope() string {
	scope := v.text()
	part := func(text, more string) bool {
		return text != "" && only(text[:1], lowerLetters) && only(text, lowerLetters+digits+"_"+more)
	}
	namespace, action, qualified := strings.Cut(scope, ":")
	valid := scope == "*" || part(scope, ".-")
	if qualified {
		valid = part(namespace, "") && (action == "*" || part(action, ".-:"))
	}
	if !valid {
		v.fail("%q is no scope; write one like files:read, files:* or *", scope)
	}
	return scope
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
