package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/sumdb/dirhash"
	modzip "golang.org/x/mod/zip"

	"github.com/agent-sandbox-go/abx/scripts/internal/repo"
)

// commitVersion makes the release's commit in the draft, and returns its hash.
func commitVersion(draft repo.Checkout, version string) (string, error) {
	// A workspace hides a requirement that a module lacks, and its users have no workspace.
	if _, err := repo.Output(draft.Command("scripts/tidy", "--workspace")); err != nil {
		return "", err
	}
	if err := draft.SetVersion(version); err != nil {
		return "", err
	}
	released, err := draft.Released()
	if err != nil {
		return "", err
	}
	if err := setRequirements(draft, released, version); err != nil {
		return "", err
	}
	if err := setWorkspace(draft, version); err != nil {
		return "", err
	}
	if err := setChecksums(draft, version); err != nil {
		return "", err
	}
	if _, err := draft.Git("commit", "--all", "--message", "chore: release "+version); err != nil {
		return "", err
	}
	return draft.Git("rev-parse", "HEAD")
}

func setRequirements(draft repo.Checkout, released []repo.Module, version string) error {
	modules, err := draft.Modules()
	if err != nil {
		return err
	}
	for _, user := range modules {
		for _, sibling := range released {
			if user.Requires(sibling) {
				if err := user.AddRequire(sibling.Path(), version); err != nil {
					return err
				}
			}
		}
		if err := os.WriteFile(draft.Path(user.Dir, "go.mod"), modfile.Format(user.Syntax), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func setWorkspace(draft repo.Checkout, version string) error {
	old, err := draft.Workspace()
	if err != nil {
		return err
	}
	text := string(modfile.Format(old.Syntax))
	for _, replace := range old.Replace {
		if replace.Old.Version != "" && modfile.IsDirectoryPath(replace.New.Path) {
			text = strings.Replace(text, replace.Old.Path+" "+replace.Old.Version+" ", replace.Old.Path+" "+version+" ", 1)
		}
	}
	return os.WriteFile(draft.Path("go.work"), []byte(text), 0o644)
}

// setChecksums writes each released module's checksums into the go.sum of those that require it.
// The go command could do that only once the tags are public. A module's checksum covers its own
// go.sum, so the order matters.
func setChecksums(draft repo.Checkout, version string) error {
	released, err := draft.Released()
	if err != nil {
		return err
	}
	modules, err := draft.Modules()
	if err != nil {
		return err
	}
	for _, sibling := range released {
		lines, err := checksums(draft, sibling, version)
		if err != nil {
			return fmt.Errorf("%s cannot be published: %w", sibling.Dir, err)
		}
		for _, user := range modules {
			replaced := slices.ContainsFunc(user.Replace, func(r *modfile.Replace) bool { return r.Old.Path == sibling.Path() })
			if user.Requires(sibling) && !replaced {
				if err := replaceSums(draft.Path(user.Dir, "go.sum"), sibling.Path(), lines); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// checksums returns the two lines of go.sum for a module as it stands in the draft.
func checksums(draft repo.Checkout, m repo.Module, version string) ([]string, error) {
	// This commit is on no branch. It lets git pack the files just as it will for the go command.
	snapshot, err := draft.Git("stash", "create")
	if err != nil {
		return nil, err
	}
	// The packer takes a clone, but not a second working tree.
	clone, err := os.MkdirTemp("", "abx-module")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(clone)
	if _, err := draft.Git("clone", "--shared", "--no-checkout", ".", clone); err != nil {
		return nil, err
	}
	archive, err := os.CreateTemp(clone, "zip")
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	if err := modzip.CreateFromVCS(archive, module.Version{Path: m.Path(), Version: version}, clone, snapshot, m.Dir); err != nil {
		return nil, err
	}
	content, err := dirhash.HashZip(archive.Name(), dirhash.Hash1)
	if err != nil {
		return nil, err
	}
	goMod, err := dirhash.Hash1([]string{"go.mod"}, func(string) (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(modfile.Format(m.Syntax))), nil
	})
	return []string{
		fmt.Sprintf("%s %s %s\n", m.Path(), version, content),
		fmt.Sprintf("%s %s/go.mod %s\n", m.Path(), version, goMod),
	}, err
}

// replaceSums puts lines in the place of those that a go.sum has for a module path.
func replaceSums(goSum, path string, lines []string) error {
	text, err := os.ReadFile(goSum)
	if err != nil {
		return err
	}
	pathOf := func(line string) string { return line[:max(strings.IndexByte(line, ' '), 0)] }
	for line := range strings.Lines(string(text)) {
		if pathOf(line) != path {
			lines = append(lines, line)
		}
	}
	slices.SortStableFunc(lines, func(a, b string) int { return strings.Compare(pathOf(a), pathOf(b)) })
	return os.WriteFile(goSum, []byte(strings.Join(lines, "")), 0o644)
}
