// Package git reads the state of a repository with the installed git.
package git

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/engine/tool"
)

const (
	timeout    = 30 * time.Second
	maxListing = 16 << 20
	maxDiff    = 1 << 20
)

// Repository is a work tree, seen from one of its directories.
type Repository struct {
	Tools tool.Runner
	Dir   string
}

func (r Repository) run(ctx context.Context, limit int, args ...string) (tool.Result, error) {
	// Reading takes no lock from the user's own git, and starts no monitor that the repository names.
	argv := slices.Concat([]string{"git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=", "-C", r.Dir}, args)
	result, err := r.Tools.Run(ctx, process.Spec{Kind: tool.Helper, Argv: argv, Timeout: timeout, Env: map[string]string{"LC_ALL": "C"}}, limit)
	switch {
	case err != nil:
	case result.TimedOut():
		err = contract.ErrToolTimeout.Errorf("git took more than %v", timeout)
	case result.Exit.Code != 0:
		err = contract.ErrGit.Errorf("%s", cmp.Or(strings.ToValidUTF8(string(bytes.TrimSpace(result.Stderr)), "?"), "git: "+result.Exit.String()))
	case result.Truncated && limit == maxListing:
		err = contract.ErrGit.Errorf("git lists more than %d bytes of names", limit).Suggest("Have git ignore generated files.")
	}
	return result, err
}

// Root returns the top directory of the work tree.
func (r Repository) Root(ctx context.Context) (string, error) {
	result, err := r.run(ctx, maxListing, "rev-parse", "--show-toplevel")
	return strings.TrimSuffix(string(result.Stdout), "\n"), err
}

// Change is a changed file. Its paths are from the root.
type Change struct {
	Path   string
	From   string // the old path of a rename or a copy
	Status string
}

var statusNames = map[string]string{
	"M": "modified", "A": "added", "D": "deleted", "R": "renamed", "C": "copied", "U": "unmerged", "?": "untracked",
}

// Status returns the branch and the changed files among paths, or all if there are none.
func (r Repository) Status(ctx context.Context, paths []string) (branch string, changes []Change, err error) {
	result, err := r.run(ctx, maxListing, append([]string{"status", "--porcelain", "--branch", "-z", "--"}, paths...)...)
	if err != nil {
		return "", nil, err
	}
	header, rest, _ := strings.Cut(string(result.Stdout), "\x00")
	branch, _, _ = strings.Cut(strings.TrimPrefix(strings.TrimPrefix(header, "## "), "No commits yet on "), "...")
	for len(rest) > 3 {
		letters := strings.TrimSpace(rest[:2])
		change := Change{Status: cmp.Or(statusNames[letters[:1]], letters[:1])}
		if change.Path, rest, _ = strings.Cut(rest[3:], "\x00"); strings.ContainsAny(letters, "RC") {
			change.From, rest, _ = strings.Cut(rest, "\x00")
		}
		changes = append(changes, change)
	}
	return branch, changes, nil
}

// Diff is a patch, cut at 1 MiB, and the size of the whole of it.
type Diff struct {
	Patch                 []byte
	Files                 []string // from the root
	Insertions, Deletions int
}

// Diff returns the unstaged or the staged changes among paths, or all if there are none.
func (r Repository) Diff(ctx context.Context, staged bool, paths []string) (diff Diff, err error) {
	args := []string{"diff", "--no-color", "--no-ext-diff", "--no-textconv"}
	if staged {
		args = append(args, "--cached")
	}
	patch, err := r.run(ctx, maxDiff, slices.Concat(args, []string{"--"}, paths)...)
	if err != nil {
		return diff, err
	}
	if diff.Patch = patch.Stdout; patch.Truncated {
		diff.Patch = append(diff.Patch, "\n... (truncated at 1MB)"...)
	}
	counts, err := r.run(ctx, maxListing, slices.Concat(args, []string{"--numstat", "-z", "--"}, paths)...)
	for rest := string(counts.Stdout); rest != ""; {
		var added, removed, path string
		added, rest, _ = strings.Cut(rest, "\t")
		removed, rest, _ = strings.Cut(rest, "\t")
		if path, rest, _ = strings.Cut(rest, "\x00"); path == "" { // A rename's old and new paths follow.
			_, rest, _ = strings.Cut(rest, "\x00")
			path, rest, _ = strings.Cut(rest, "\x00")
		}
		// A binary file has dashes, and counts no lines.
		insertions, _ := strconv.Atoi(added)
		deletions, _ := strconv.Atoi(removed)
		diff.Files, diff.Insertions, diff.Deletions = append(diff.Files, path), diff.Insertions+insertions, diff.Deletions+deletions
	}
	return diff, err
}
