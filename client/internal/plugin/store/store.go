// Package store installs provider plugins under ABX_HOME/providers, and finds them there.
//
// Nothing of a plugin runs while it is installed. Its files are checked against a digest whenever
// it is started.
package store

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/plugin/manifest"
	"github.com/agent-sandbox-go/abx/contract"
)

// The names in a plugin's directory that are not its own files.
const (
	receiptFile = ".abx-install.json"
	dataDir     = "data"
)

// Store is the plugins of one ABX_HOME.
type Store struct{ dir string }

// At returns the store under home.
func At(home string) Store { return Store{filepath.Join(home, "providers")} }

// Trust says how the user has vouched for a plugin's files.
type Trust string

// The kinds of trust.
const (
	Pinned   Trust = "pinned"   // by a commit or a digest
	Unpinned Trust = "unpinned" // whatever a branch, a tag or an index had at the time
	Local    Trust = "local"    // a copy of a directory
	Linked   Trust = "link"     // a directory in its own place, which is never checked
)

// Receipt is the record of an install. The original writes the same file.
type Receipt struct {
	Version     int       `json:"receipt_version"`
	ID          string    `json:"id"`
	Release     string    `json:"version"`
	Source      Origin    `json:"source"`
	Digest      string    `json:"tree_sha256"`
	Trust       Trust     `json:"trust"`
	Consented   Consent   `json:"consented"`
	InstalledAt time.Time `json:"installed_at"`
}

// Origin is where a plugin came from.
type Origin struct {
	// Type is local, link, git or registry.
	Type   string `json:"type"`
	Path   string `json:"path,omitempty"`
	URL    string `json:"url,omitempty"`
	Ref    string `json:"ref,omitempty"`
	Commit string `json:"commit,omitempty"`
	Subdir string `json:"subdir,omitempty"`
}

// Consent is what the user has agreed to. An update that changes any of it asks again.
type Consent struct {
	Runtime  []string           `json:"runtime"`
	Security manifest.Security  `json:"security"`
	Features []manifest.Feature `json:"features"`
	Inherit  []string           `json:"inherit"`
	// Variables are those that the plugin's fields are also read from.
	Variables []string `json:"variables,omitempty"`
}

// Plugin is one that is installed, or about to be.
type Plugin struct {
	Manifest *manifest.Manifest
	Receipt  Receipt
	// Dir has its files. DataDir is for its own state, and outlasts an update.
	Dir, DataDir string
}

// IDs lists the installed plugins.
func (s Store) IDs() (ids []string) {
	entries, _ := os.ReadDir(s.dir) // it is missing until the first install
	for _, entry := range entries {
		if manifest.IsID(entry.Name()) {
			ids = append(ids, entry.Name())
		}
	}
	return ids
}

// Has reports whether a plugin is installed.
func (s Store) Has(id string) bool {
	_, err := os.Lstat(filepath.Join(s.dir, id))
	return manifest.IsID(id) && err == nil
}

// Receipt reads that of an installed plugin.
func (s Store) Receipt(id string) (receipt Receipt, err error) {
	if !s.Has(id) {
		return receipt, contract.ErrProviderNotFound.Errorf("no plugin named %q is installed", id).Suggest("See `abx provider list`.")
	}
	content, err := os.ReadFile(filepath.Join(s.dir, id, receiptFile))
	if err == nil {
		err = json.Unmarshal(content, &receipt)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return receipt, contract.ErrPluginIntegrity.Errorf("the plugin %s was not put in its place by `abx provider install`", id)
	case err != nil:
		return receipt, contract.ErrPluginIntegrity.Errorf("the receipt of the plugin %s is damaged: %w", id, err)
	case receipt.Version != 1:
		return receipt, contract.ErrPluginVersion.Errorf("the receipt of the plugin %s has version %d, and this abx reads version 1", id, receipt.Version)
	}
	return receipt, nil
}

// Find reads an installed plugin. Call [Plugin.Verify] before trusting it.
func (s Store) Find(id string) (_ *Plugin, err error) {
	p := &Plugin{Dir: filepath.Join(s.dir, id), DataDir: filepath.Join(s.dir, id, dataDir)}
	if p.Receipt, err = s.Receipt(id); err != nil {
		return nil, err
	}
	if p.Receipt.Trust == Linked {
		p.Dir = p.Receipt.Source.Path
	}
	if p.Manifest, err = manifest.Read(p.Dir); err != nil {
		return nil, errors.Join(p.Verify(), err) // a changed file is the news, if that is the cause
	}
	if p.Manifest.Provider.ID != id {
		return nil, contract.ErrPluginIntegrity.Errorf("the plugin that was installed as %s now calls itself %s", id, p.Manifest.Provider.ID)
	}
	return p, nil
}

// Verify refuses a plugin whose files have changed since it was installed.
func (p *Plugin) Verify() error {
	if p.Receipt.Trust == Linked {
		return nil
	}
	if digest, err := digestOf(p.Dir); err != nil || digest != p.Receipt.Digest {
		return contract.ErrPluginIntegrity.Errorf("the files of the plugin %s have changed since it was installed", p.Receipt.ID)
	}
	return nil
}
