package main

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/scripts/internal/repo"
)

const baselineFile = ".ci/baseline"

// oldClient is compiled inside the baseline's tree, to store what no command of abx stores
// without a container engine.
//
//go:embed testdata/oldclient/main.go
var oldClient []byte

// baseline is the released commit, in the user's cache.
type baseline struct {
	commit, dir string
	tree        repo.Checkout
}

func openBaseline(checkout repo.Checkout) (baseline, error) {
	text, err := os.ReadFile(checkout.Path(baselineFile))
	if err != nil {
		return baseline{}, err
	}
	commit := strings.TrimSpace(string(text))
	if !regexp.MustCompile(`^[0-9a-f]{40}$`).MatchString(commit) {
		return baseline{}, fmt.Errorf("%s must hold only a commit's full hash", baselineFile)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return baseline{}, err
	}
	dir := filepath.Join(cache, "abx-baseline", commit)
	b := baseline{commit, dir, repo.Checkout(filepath.Join(dir, "tree"))}
	return b, fillOnce(string(b.tree), func(draft string) error {
		if _, err := checkout.Git("cat-file", "-e", commit); err != nil {
			return fmt.Errorf("this clone lacks the released commit %s: run `git fetch --unshallow`", commit)
		}
		// A repository of its own outlives the clone that it came from.
		for _, args := range [][]string{{"init"}, {"fetch", "--depth=1", string(checkout), commit}, {"checkout", "--detach", commit}} {
			if _, err := repo.Checkout(draft).Git(args...); err != nil {
				return err
			}
		}
		return nil
	})
}

// programs returns the directory of the baseline's own builds.
func (b baseline) programs() (string, error) {
	digest := sha256.Sum256(oldClient)
	dir := filepath.Join(b.dir, fmt.Sprintf("bin-%x", digest[:6]))
	return dir, fillOnce(dir, func(draft string) error {
		modules, err := b.tree.Released()
		if err != nil {
			return err
		}
		// scripts/set-prefix rewrites the source, but not the baseline.
		prefix := strings.TrimSuffix(modules[0].Path(), modules[0].Dir)
		written := regexp.MustCompile(`"(\S+/)client/session"`).FindSubmatch(oldClient)[1]
		source := filepath.Join(draft, "oldclient.go")
		if err := os.WriteFile(source, bytes.ReplaceAll(oldClient, written, []byte(prefix)), 0o644); err != nil {
			return err
		}
		// An overlay puts it where it may import the client's internal packages.
		const place = "./client/internal/oldclient"
		overlay, err := json.Marshal(map[string]map[string]string{"Replace": {b.tree.Path(place, "main.go"): source}})
		if err != nil {
			return err
		}
		overlayFile := filepath.Join(draft, "overlay.json")
		if err := os.WriteFile(overlayFile, overlay, 0o644); err != nil {
			return err
		}
		return build(b.tree, draft, slices.Concat([]string{"-overlay", overlayFile, place, "./server/internal/testbed/scriptedagent"}, programs)...)
	})
}

// fillOnce makes a directory of the cache unless it exists. It appears whole or not at all,
// so a run that is interrupted, or two at once, leave the cache sound.
func fillOnce(dir string, fill func(draft string) error) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(filepath.Dir(dir), "draft")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	if err := fill(draft); err != nil {
		return err
	}
	if err := os.Rename(draft, dir); err != nil && !os.IsExist(err) {
		return err
	}
	return nil
}
