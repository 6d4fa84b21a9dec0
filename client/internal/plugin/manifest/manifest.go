// Package manifest reads abx-provider.toml, in which a provider plugin says what it is and what it needs.
package manifest

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/pelletier/go-toml/v2"

	"github.com/agent-sandbox-go/abx/contract"
)

// FileName is that of a manifest, at the top of a plugin.
const FileName = "abx-provider.toml"

const maxBytes = 256 << 10

// Kind says how a plugin runs.
type Kind string

// The kinds of plugin.
const (
	REST Kind = "rest" // a manifest alone, for a service that speaks E2B's protocol
	Exec Kind = "exec" // a program that speaks EPP/1
	Node Kind = "node" // a module for Node.js
)

// Feature is something that a plugin declares it can do.
type Feature string

// The features that abx can use. A manifest may declare others.
const (
	Lifecycle Feature = "sandbox.lifecycle"
	Timeout   Feature = "sandbox.timeout"
	Pause     Feature = "sandbox.pause"
	Run       Feature = "exec.run"
	Stream    Feature = "exec.stream"
	Processes Feature = "process.manage"
	Terminal  Feature = "pty"
	Files     Feature = "files.rw"
	Watch     Feature = "files.watch"
	Transfer  Feature = "files.transfer"
	Code      Feature = "code.interpret"
	Ports     Feature = "ports.url"
)

// Manifest is a whole file. Tables and keys that are not here are ignored, since a later release may know them.
type Manifest struct {
	Version  int `toml:"manifest_version"`
	Provider struct{ ID, Name, Version, Description string }
	Compat   struct {
		Protocol string
		Requires struct{ CLI string }
	}
	Runtime  Runtime
	Features struct{ Supported []Feature }
	Security Security
	Core     struct{ Inherit []string }
	Auth     struct {
		AnyOf [][]string `toml:"any_of"`
	}
	Config   struct{ Fields map[string]Field }
	Endpoint Endpoint
	Commands struct{ Entries []Command }
	Template *Template
}

// Runtime says what runs.
type Runtime struct {
	Kind             Kind
	Command          []string
	Entry            string
	Platforms        []string
	StartupTimeoutMS int `toml:"startup_timeout_ms"`
	CallTimeoutMS    int `toml:"call_timeout_ms"`
}

// Security is what a plugin says that it touches. Only EnvPassthrough is enforced.
type Security struct {
	Network         []string `json:"network"`
	Filesystem      []string `json:"filesystem"`
	EnvPassthrough  []string `toml:"env_passthrough" json:"env_passthrough"`
	SpawnsProcesses bool     `toml:"spawns_processes" json:"spawns_processes"`
}

// Field is one of a plugin's own settings.
type Field struct {
	Type, Description            string
	Required, Secret, Credential bool
	// Default is any TOML value, or nil.
	Default any
	Choices []string
	// Env are further variables that set it.
	Env []string
}

// Endpoint is where a [REST] plugin's service is.
type Endpoint struct {
	BaseURL string `toml:"base_url"`
	Domain  string
	Auth    struct{ Scheme, Header string }
	// Derive has defaults for the shared settings, in which {name} stands for a field.
	Derive map[string]string
}

// Command is an operation of the plugin's own, such as a check of its account.
type Command struct{ ID, Description, Effect string }

// Template is what the plugin's service expects of an image.
type Template struct {
	BaseImage     string `toml:"base_image"`
	ServerStart   string `toml:"server_start"`
	Arch, Workdir string
	ReservedPorts []int `toml:"reserved_ports"`
}

// SharedSettings are those of abx's own that a plugin may ask for in [core] inherit.
var SharedSettings = []string{contract.ConfigSandboxAPIKey, contract.ConfigSandboxBaseURL, contract.ConfigSandboxDomain}

// Has reports whether the plugin declares at least one of the features.
func (m *Manifest) Has(features ...Feature) bool {
	return slices.ContainsFunc(features, func(f Feature) bool { return slices.Contains(m.Features.Supported, f) })
}

// Read reads the manifest of the plugin in dir.
func Read(dir string) (*Manifest, error) {
	file, err := os.Open(filepath.Join(dir, FileName))
	if err != nil {
		return nil, contract.ErrPluginManifest.Errorf("the plugin has no %s at its top: %w", FileName, errors.Unwrap(err)).
			Suggest("Name the directory that has it. In a repository, add --subdir.")
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if err != nil {
		return nil, contract.ErrPluginManifest.Errorf("read %s: %w", FileName, err)
	}
	return Parse(content)
}

// Parse checks a manifest.
func Parse(content []byte) (*Manifest, error) {
	if len(content) > maxBytes {
		return nil, invalid("it is larger than 256 KiB")
	}
	m := &Manifest{}
	if err := toml.Unmarshal(bytes.TrimPrefix(content, []byte("\ufeff")), m); err != nil {
		if located, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := located.Position()
			return nil, invalid("line %d: %s", line, located)
		}
		return nil, invalid("%s", err)
	}
	for _, check := range []func() error{m.checkIdentity, m.checkRuntime, m.checkFeatures, m.checkSettings, m.checkTemplate} {
		if err := check(); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func invalid(format string, args ...any) *contract.Error {
	return contract.ErrPluginManifest.Errorf(FileName+": "+format, args...)
}
