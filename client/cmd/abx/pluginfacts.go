package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/plugin/store"
)

// pluginFacts is what a person should know of a plugin before trusting it.
type pluginFacts struct {
	store.Receipt
	Description string   `json:"description,omitempty"`
	Settings    []string `json:"settings,omitempty"`
	Operations  []string `json:"operations,omitempty"`
}

func factsOfPlugin(p *store.Plugin) *pluginFacts {
	m := p.Manifest
	facts := &pluginFacts{Receipt: p.Receipt, Description: cmp.Or(m.Provider.Description, m.Provider.Name)}
	for _, name := range slices.Sorted(maps.Keys(m.Config.Fields)) {
		if m.Config.Fields[name].Secret {
			name += " (secret)"
		}
		facts.Settings = append(facts.Settings, name)
	}
	for _, command := range m.Commands.Entries {
		facts.Operations = append(facts.Operations, command.ID)
	}
	return facts
}

func (f *pluginFacts) rows() (rows [][]string) {
	list := func(words ...string) string { return strings.Join(words, ", ") }
	agreed, touches := f.Consented, f.Consented.Security
	var shared string
	if len(agreed.Inherit) > 0 {
		shared = "your " + list(agreed.Inherit...) + ", which may be those of another provider"
	}
	for _, line := range [][2]string{
		{"version", f.Release}, {"about", f.Description},
		{"source", strings.TrimSuffix(cmp.Or(f.Source.URL, f.Source.Path)+"//"+f.Source.Subdir, "//")}, {"commit", f.Source.Commit},
		{"digest", f.Digest}, {"trust", string(f.Trust)}, {"runs", strings.Join(agreed.Runtime, " ")},
		{"declares", strings.Trim(fmt.Sprint(agreed.Features), "[]")}, {"operations", list(f.Operations...)}, {"settings", list(f.Settings...)},
		{"is given", shared}, {"reads", list(slices.Concat(touches.EnvPassthrough, agreed.Variables)...)},
		{"says it uses", fmt.Sprintf("network %v, files %v, other programs: %v", touches.Network, touches.Filesystem, touches.SpawnsProcesses)},
	} {
		if line[1] != "" {
			// A line break could pass for a further row of the table.
			rows = append(rows, row(line[0], strings.Join(strings.Fields(line[1]), " ")))
		}
	}
	return rows
}
