// Package plugin makes a provider of an installed plugin.
package plugin

import (
	"log/slog"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/envd"
	"github.com/agent-sandbox-go/abx/client/internal/plugin/manifest"
	"github.com/agent-sandbox-go/abx/client/internal/plugin/store"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// Open checks a plugin's files and its settings. It runs nothing yet.
func Open(installed *store.Plugin, settings provider.Settings) (provider.Provider, error) {
	m := installed.Manifest
	if err := installed.Verify(); err != nil {
		return nil, err
	}
	if err := m.CheckHost(); err != nil {
		return nil, err
	}
	given, err := readSettings(installed, settings)
	if err != nil {
		return nil, err
	}
	if installed.Receipt.Trust == store.Linked {
		slog.Warn("abx: the plugin " + m.Provider.ID + " is linked to " + installed.Dir + ", and its files are not checked")
	}
	if m.Runtime.Kind == manifest.REST {
		return openREST(m, given, settings)
	}
	return openProgram(installed, given)
}

// declared is what a plugin's provider knows from the manifest alone.
type declared struct{ manifest *manifest.Manifest }

func (d declared) Name() string { return d.manifest.Provider.ID }

func (d declared) Features() []provider.Feature {
	if d.manifest.Has(manifest.Pause) {
		return []provider.Feature{provider.FeaturePause}
	}
	return nil
}

// need refuses a call unless the plugin declares one of the features.
func (d declared) need(features ...manifest.Feature) error {
	if d.manifest.Has(features...) {
		return nil
	}
	return contract.ErrFeatureNotSupported.Errorf("the plugin %s does not declare the feature %s", d.Name(), features[0])
}

// Admit is asked by the client before each request into a sandbox.
func (d declared) Admit(port int, path string) error {
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(path, part) })
	}
	switch {
	case path == "" || port == provider.ServerPort || has(control.TunnelPath):
		return d.need(manifest.Ports)
	case port == provider.InterpreterPort:
		return d.need(manifest.Code)
	case path == envd.SignedURLPath:
		return d.need(manifest.Transfer)
	case path == envd.TerminalPath:
		return d.need(manifest.Terminal)
	case has("/process.Process/List"):
		return d.need(manifest.Processes)
	case has("/process.Process/"):
		return d.need(manifest.Run, manifest.Stream, manifest.Terminal)
	case has("/filesystem.Filesystem/") && has("Watch"):
		return d.need(manifest.Watch)
	case has("/filesystem.Filesystem/") || strings.HasSuffix(path, wire.FilesPath):
		return d.need(manifest.Files)
	}
	return nil
}
