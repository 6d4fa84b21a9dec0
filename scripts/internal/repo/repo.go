// Package repo tells the release tools about a checkout, and runs programs in it.
package repo

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
)

// versionFile holds the one version of all released modules.
const versionFile = "contract/version.go"

var versionLine = regexp.MustCompile(`(?m)^const Version = "(.*)"`)

// Checkout is the root directory of a working tree.
type Checkout string

// Current returns the checkout that the working directory is in.
func Current() (Checkout, error) {
	root, err := Checkout(".").Git("rev-parse", "--show-toplevel")
	return Checkout(root), err
}

// Path returns the place of a file that is named from the root.
func (c Checkout) Path(names ...string) string {
	return filepath.Join(string(c), filepath.Join(names...))
}

// Command prepares a program to run at the root, in the checkout's own workspace.
func (c Checkout) Command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir = string(c)
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOWORK=")
	return cmd
}

// Git runs git, and returns its output.
func (c Checkout) Git(args ...string) (string, error) { return Output(c.Command("git", args...)) }

// Output runs a command and returns its trimmed output. An error has all that it printed.
func Output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, bytes.TrimSpace(append(stdout, stderr.Bytes()...)))
	}
	return string(bytes.TrimSpace(stdout)), nil
}

// Version returns the version that the contract states.
func (c Checkout) Version() (string, error) {
	source, err := os.ReadFile(c.Path(versionFile))
	if err != nil {
		return "", err
	}
	match := versionLine.FindSubmatch(source)
	if match == nil {
		return "", fmt.Errorf("%s does not declare Version", versionFile)
	}
	return string(match[1]), nil
}

// SetVersion makes the contract state a version.
func (c Checkout) SetVersion(version string) error {
	source, err := os.ReadFile(c.Path(versionFile))
	if err != nil {
		return err
	}
	return os.WriteFile(c.Path(versionFile), versionLine.ReplaceAll(source, fmt.Appendf(nil, "const Version = %q", version)), 0o644)
}

// Module is a Go module of the checkout.
type Module struct {
	// Dir is its directory from the root, with slashes, and the start of its tags.
	Dir string
	*modfile.File
}

// Path returns the module path.
func (m Module) Path() string { return m.Module.Mod.Path }

// Requires reports whether go.mod names another module.
func (m Module) Requires(other Module) bool {
	return slices.ContainsFunc(m.Require, func(r *modfile.Require) bool { return r.Mod.Path == other.Path() })
}

// Modules returns every module that git tracks.
func (c Checkout) Modules() (modules []Module, err error) {
	files, err := c.Git("ls-files", "*/go.mod")
	if err != nil {
		return nil, err
	}
	for _, name := range strings.Fields(files) {
		text, err := os.ReadFile(c.Path(name))
		if err != nil {
			return nil, err
		}
		file, err := modfile.Parse(name, text, nil)
		if err != nil {
			return nil, err
		}
		modules = append(modules, Module{Dir: path.Dir(name), File: file})
	}
	return modules, nil
}

// Workspace returns go.work.
func (c Checkout) Workspace() (*modfile.WorkFile, error) {
	text, err := os.ReadFile(c.Path("go.work"))
	if err != nil {
		return nil, err
	}
	return modfile.ParseWork("go.work", text, nil)
}

// Released returns the modules of the workspace but the examples, each after those that it requires.
func (c Checkout) Released() (ordered []Module, err error) {
	work, err := c.Workspace()
	if err != nil {
		return nil, err
	}
	pending, err := c.Modules()
	if err != nil {
		return nil, err
	}
	pending = slices.DeleteFunc(pending, func(m Module) bool {
		return m.Dir == "examples" || !slices.ContainsFunc(work.Use, func(u *modfile.Use) bool { return path.Clean(u.Path) == m.Dir })
	})
	for len(pending) > 0 {
		next := slices.IndexFunc(pending, func(m Module) bool { return !slices.ContainsFunc(pending, m.Requires) })
		if next < 0 {
			return nil, fmt.Errorf("%s is in, or behind, a circle of modules that require each other", pending[0].Dir)
		}
		ordered = append(ordered, pending[next])
		pending = slices.Delete(pending, next, next+1)
	}
	return ordered, nil
}
