// Package template reads template.yaml, which says what a sandbox starts with: its
// environment, user, resources and policy, and the commands that start it.
//
// An app needs only the template's name or path, in the client's Spec.Template. This
// package is for tools that read templates, and for providers that bring a [Profile].
package template

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/agent-sandbox-go/abx/contract"
)

// FileName is the file that makes a directory a template.
const FileName = "template.yaml"

const maxFileBytes = 1 << 20

// Template is a template.yaml that has been checked. Its JSON has the same keys.
type Template struct {
	Name        string   `json:"name"`
	Version     string   `json:"version"`
	Description string   `json:"description,omitempty"`
	Author      string   `json:"author,omitempty"`
	License     string   `json:"license,omitempty"`
	Tags        []string `json:"tags,omitempty"`
	// Aliases are further names by which the template is found.
	Aliases []string `json:"aliases,omitempty"`
	// Capabilities say what the template is meant for. They gate nothing: Policy does.
	Capabilities []string `json:"capabilities"`
	Ports        []int    `json:"ports,omitempty"`
	// Generation is the kind of machine on Alibaba Cloud: 1 or 2.
	Generation int `json:"generation"`

	// Base is the image of a template that has no Dockerfile.
	Base      string            `json:"base,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	User      string            `json:"user,omitempty"`
	Workdir   string            `json:"workdir,omitempty"`
	CPUs      int               `json:"cpu_count,omitempty"`
	MemoryMiB int               `json:"memory_mb,omitempty"`
	// Accounts gives its sandboxes real, separate accounts.
	Accounts bool `json:"accounts,omitempty"`
	// Policy is the server block, as JSON.
	Policy json.RawMessage `json:"server,omitempty"`
	// StartCmd starts with the sandbox, which is ready when ReadyCmd succeeds.
	StartCmd string `json:"start_cmd,omitempty"`
	ReadyCmd string `json:"ready_cmd,omitempty"`
	// Smoke lists the calls that show the template to work.
	Smoke []Smoke `json:"smoke,omitempty"`

	// Warnings are about what is valid, but likely not meant.
	Warnings []string `json:"-"`
}

// Smoke is a call of a named command.
type Smoke struct {
	Command string         `json:"command"`
	Args    map[string]any `json:"args,omitempty"`
	// Expect is nil for any result, a string that the result must contain, or a map whose
	// members the result must have.
	Expect any `json:"expect,omitempty"`
}

// New returns a template that has only a name and the defaults.
func New(name string) *Template {
	return &Template{Name: name, Version: "1.0.0", Generation: 1, Capabilities: []string{"shell", "files", "code"}}
}

// Load reads a YAML file, or a directory's template.yaml. Every error, a missing file
// included, is contract.ErrTemplateParse.
func Load(path string) (*Template, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, FileName)
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, contract.ErrTemplateParse.Errorf("there is no file %s", path).Suggest("Check the path, or make a template with `abx template init`.")
	}
	var data []byte
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	}
	if err != nil {
		return nil, contract.ErrTemplateParse.Errorf("%v", err).Suggest("Check the file's permissions.")
	}
	return Parse(path, data)
}
