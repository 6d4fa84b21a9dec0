package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/agent-sandbox-go/abx/contract"
)

// Options are what a server adds to a document.
type Options struct {
	// Preset, if set, replaces the document's.
	Preset string
	// Groups are switches from code, which a preset or a document overrides.
	Groups map[contract.Group]bool
	// EnabledGroups are turned on from the environment, over the document's groups.
	EnabledGroups []string
	// Token has every scope, but counts only if the document has no tokens. If the document has
	// auth.legacy_scopes, it has those instead, and counts beside any tokens.
	Token string
	// OwnerToken has every scope, whatever the document says. With one, a
	// token_env that is empty is skipped instead of being an error.
	OwnerToken string
	// Getenv reads the variables that token_env names. Nil leaves them unread,
	// which is enough to look at the rules.
	Getenv func(string) string
	// Homes are the directories that ~ stands for in a deny pattern, beside /root
	// and those under /home.
	Homes []string
}

// Policy is a document's meaning for every endpoint. It must not be changed,
// and is safe for concurrent use.
type Policy struct {
	Preset string
	// Revision is a short digest of the document.
	Revision string
	// Configured is false for the empty policy.
	Configured bool
	// BaseDir is empty unless the document sets it.
	BaseDir string
	// ForbidsRoot is set by allow_root: false. No call and no command may then act as root.
	ForbidsRoot bool
	// Audit is the mode for calls that are refused before an endpoint's rule applies.
	Audit Audit
	// SecretVariables are the names that token_env gives.
	SecretVariables []string

	rules  map[contract.EndpointID]*Rule
	layers []layer
	tokens []token
	// renewed is nil unless the first token is the owner's. Once set, it takes the place of tokens.
	renewed        *atomic.Pointer[[]token]
	anonymous      Identity
	allowAnonymous bool
}

// Compile works out a document's meaning. A nil document is the empty policy.
func Compile(document *Document, options Options) (*Policy, error) {
	var b body
	if document != nil {
		b = document.body
	}
	b.Preset = cmp.Or(options.Preset, b.Preset)
	p := &Policy{Preset: cmp.Or(b.Preset, defaultPreset), BaseDir: b.BaseDir, Audit: AuditDeny}
	if presets[p.Preset] == nil {
		return nil, contract.ErrPolicyInvalid.Errorf("%s", unknown("preset", p.Preset, presetNames()))
	}
	p.ForbidsRoot = b.AllowRoot != nil && !*b.AllowRoot
	if b.Defaults != nil {
		p.Audit = cmp.Or(b.Defaults.Audit, p.Audit)
	}
	if err := p.setTokens(&b, options); err != nil {
		return nil, err
	}

	fromEnvironment := map[contract.Group]bool{}
	for _, name := range options.EnabledGroups {
		if name = strings.TrimSpace(name); name != "" {
			fromEnvironment[contract.Group(name)] = true
		}
	}
	optIn := map[contract.Group]bool{}
	for _, group := range contract.Groups() {
		if group.OptIn() {
			optIn[group] = false
		}
	}
	preset := presets[p.Preset]()
	layers := slices.Concat(
		groupLayers(optIn, sourceBuiltIn, "default:opt-in:"),
		groupLayers(options.Groups, sourceCode, "code:enable_group:"),
		preset.layers(sourcePreset, "preset:"+p.Preset+":"),
		b.layers(sourceDocument, "policy:"),
		groupLayers(fromEnvironment, sourceEnvironment, ""),
	)
	for _, l := range layers {
		if l.kind == kindGroup && !slices.Contains(groupNames(), l.selector) {
			return nil, contract.ErrPolicyInvalid.Errorf("%s", unknown("group", l.selector, groupNames())).Suggest("Correct the list of groups to turn on.")
		}
	}
	sortLayers(layers)
	p.layers, p.rules = layers, map[contract.EndpointID]*Rule{}
	for _, endpoint := range contract.Endpoints() {
		rule := ruleFor(&endpoint, layers)
		rule.Paths.Deny = withHomes(rule.Paths.Deny, options.Homes)
		p.rules[endpoint.ID] = rule
	}

	b.Version = 1
	const empty = `{"version":1}`
	normal := []byte(empty)
	if !reflect.DeepEqual(b, body{Version: 1}) { // Most servers have no policy, and start sooner without the encoder.
		var err error
		if normal, err = json.Marshal(b); err != nil {
			return nil, err
		}
	}
	digest := sha256.Sum256(normal)
	p.Revision, p.Configured = hex.EncodeToString(digest[:8]), string(normal) != empty
	return p, nil
}

// Rule returns an endpoint's rule, or nil if there is no such endpoint.
func (p *Policy) Rule(id contract.EndpointID) *Rule { return p.rules[id] }

// RuleFor returns the rule of an endpoint that is not in the table, such as a template's own route.
// The defaults, its group and the globs that match its id apply to it.
func (p *Policy) RuleFor(endpoint contract.Endpoint) *Rule { return ruleFor(&endpoint, p.layers) }
