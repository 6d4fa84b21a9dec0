package policy

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

const groupPrefix = "group:"

// kind ranks selectors, weakest first.
type kind int

const (
	kindDefaults kind = iota
	kindGroup
	kindGlob
	kindExact
)

// source ranks where a rule came from, weakest first.
type source int

const (
	sourceBuiltIn source = iota
	sourceCode
	sourcePreset
	sourceDocument
	sourceEnvironment
)

// layer is one rule with its rank.
type layer struct {
	kind     kind
	source   source
	selector string // for kindGroup, the group's name
	name     string // what a disabled endpoint reports
	patch    *patch
}

func groupLayers(groups map[contract.Group]bool, from source, prefix string) []layer {
	var layers []layer
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		layers = append(layers, layer{kindGroup, from, string(group), prefix + string(group), &patch{Enabled: new(groups[group])}})
	}
	return layers
}

func (b *body) layers(from source, prefix string) []layer {
	layers := groupLayers(b.Groups, from, prefix+"groups.")
	if b.Defaults != nil {
		layers = append(layers, layer{kindDefaults, from, "", prefix + "defaults", b.Defaults})
	}
	for _, entry := range b.Endpoints {
		l := layer{kindExact, from, entry.selector, prefix + "endpoints." + entry.selector, entry.patch}
		if group, ok := strings.CutPrefix(entry.selector, groupPrefix); ok {
			l.kind, l.selector = kindGroup, group
		} else if isGlob(entry.selector) {
			l.kind = kindGlob
		}
		layers = append(layers, l)
	}
	return layers
}

func sortLayers(layers []layer) {
	literalPrefix := func(l layer) int {
		prefix, _, _ := strings.Cut(l.selector, "*")
		return len(prefix)
	}
	slices.SortStableFunc(layers, func(a, b layer) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.source, b.source), cmp.Compare(literalPrefix(a), literalPrefix(b)))
	})
}

func (l *layer) selects(endpoint *contract.Endpoint) bool {
	switch l.kind {
	case kindDefaults:
		return true
	case kindGroup:
		return l.selector == string(endpoint.Group)
	}
	return Glob(l.selector, string(endpoint.ID))
}

// ruleFor applies sorted layers to an endpoint.
func ruleFor(endpoint *contract.Endpoint, layers []layer) *Rule {
	rule := &Rule{
		Enabled: true, Scopes: append([]string{}, endpoint.Scopes...), Audit: AuditDeny,
		Paths: Paths{Allow: []string{}, Deny: []string{}, Symlinks: "within"}, Limits: map[string]float64{},
	}
	var decider *layer
	for i := range layers {
		l := &layers[i]
		if !l.selects(endpoint) {
			continue
		}
		l.patch.apply(rule, endpoint)
		if l.patch.Enabled == nil || endpoint.Group == contract.GroupCore {
			continue
		}
		// Among rules of one rank, the first false stands.
		if !rule.Enabled && decider.kind == l.kind && decider.source == l.source {
			continue
		}
		decider, rule.Enabled = l, *l.patch.Enabled
	}
	if !rule.Enabled {
		rule.DisabledBy = decider.name
	}
	if endpoint.Public {
		// A liveness probe must not fail because of a rule that was meant for everything else.
		rule.Scopes = []string{}
		clear(rule.Limits)
	}
	return rule
}
