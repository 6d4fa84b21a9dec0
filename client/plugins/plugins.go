// Package plugins lets a program use the provider plugins that `abx provider install` has put under
// ABX_HOME. Import it for that effect:
//
//	import _ "github.com/agent-sandbox-go/abx/client/plugins"
//
// A plugin is then chosen by its id, as any provider is by its name. It runs with the program's own
// rights. docs/plugins.md says how to install one, and how to write one.
package plugins

import (
	"cmp"

	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/client/internal/plugin"
	"github.com/agent-sandbox-go/abx/client/internal/plugin/manifest"
	"github.com/agent-sandbox-go/abx/client/internal/plugin/store"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
)

func init() {
	provider.RegisterFinder(installed{})
	config.PluginKeys = declaredKeys
	for id, m := range manifests() {
		if t := m.Template; t != nil {
			template.RegisterProfile(id, func(provider.Settings) template.Profile {
				return template.Profile{
					Base: t.BaseImage, Workdir: t.Workdir, Platform: t.Arch, StartsByCommand: t.ServerStart == "platform_start_cmd", ReservedPorts: t.ReservedPorts,
				}
			})
		}
	}
}

type installed struct{}

func (installed) Names() []string { return store.At(config.DefaultHome()).IDs() }

func (installed) Open(name string, settings provider.Settings) (provider.Provider, error) {
	plugins := store.At(cmp.Or(settings(contract.ConfigHome), config.DefaultHome()))
	if !plugins.Has(name) {
		return nil, nil
	}
	found, err := plugins.Find(name)
	if err != nil {
		return nil, contract.AsError(err)
	}
	return plugin.Open(found, settings)
}

// manifests leaves out a plugin that is damaged, which says so when it is opened.
func manifests() map[string]*manifest.Manifest {
	all, plugins := map[string]*manifest.Manifest{}, store.At(config.DefaultHome())
	for _, id := range plugins.IDs() {
		if found, err := plugins.Find(id); err == nil {
			all[id] = found.Manifest
		}
	}
	return all
}

func declaredKeys() map[string]bool {
	isSecret := map[string]bool{}
	for id, m := range manifests() {
		for _, name := range manifest.SharedSettings {
			isSecret[id+"."+name] = name == contract.ConfigSandboxAPIKey
		}
		for name, field := range m.Config.Fields {
			isSecret[id+"."+name] = field.Secret
		}
	}
	return isSecret
}
