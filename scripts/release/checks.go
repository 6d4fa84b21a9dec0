package main

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/agent-sandbox-go/abx/scripts/internal/compat"
	"github.com/agent-sandbox-go/abx/scripts/internal/repo"
)

// checkVersion refuses a version that Go cannot use or that does not rise.
// It returns the version of the last release, or "" if there was none.
func checkVersion(checkout repo.Checkout, version string) (last string, err error) {
	if version == "" || semver.Canonical(version) != version {
		return "", fmt.Errorf("%q is no version: write it like v1.2.3 or v1.2.3-rc.1", version)
	}
	if major := semver.Major(version); major != "v0" && major != "v1" {
		return "", fmt.Errorf("%s would need new module paths that end in /%s: stay below v2", version, major)
	}
	last, err = checkout.Version()
	if err != nil {
		return "", err
	}
	tags, err := checkout.Git("tag", "--list", "contract/v*")
	if err != nil {
		return "", err
	}
	versions := append(strings.Fields(strings.ReplaceAll(tags, "contract/", "")), last)
	semver.Sort(versions)
	if highest := versions[len(versions)-1]; semver.Compare(version, highest) <= 0 {
		return "", fmt.Errorf("%s does not rise above %s: choose a higher version", version, highest)
	} else if highest != last {
		return "", fmt.Errorf("this branch is at %s, but %s is released: merge that release first", last, highest)
	}
	if last == "v0.0.0" {
		return "", nil
	}
	if _, err := checkout.Git("rev-parse", "--verify", "refs/tags/contract/"+last); err != nil {
		return "", fmt.Errorf("the tag contract/%s is missing, so there is nothing to compare with: run `git fetch --tags`", last)
	}
	return last, nil
}

// checkClean refuses a tree that differs from its commit, and returns its branch.
func checkClean(checkout repo.Checkout) (branch string, err error) {
	changes, err := checkout.Git("status", "--porcelain", "--untracked-files=normal")
	if err != nil {
		return "", err
	}
	if changes != "" {
		return "", fmt.Errorf("the tree is dirty: commit or remove these changes\n%s", changes)
	}
	branch, err = checkout.Git("symbolic-ref", "HEAD")
	if err != nil {
		return "", errors.New("HEAD is on no branch: switch to the one that is to get the release")
	}
	return branch, nil
}

// checkReleasable refuses what would not install, stale generated code, and a break since the last release.
func checkReleasable(draft repo.Checkout, last string) error {
	modules, err := draft.Released()
	if err != nil {
		return err
	}
	for _, module := range modules {
		if len(module.Replace)+len(module.Exclude) > 0 {
			return fmt.Errorf("%s/go.mod has a replace or an exclude, with which `go install` fails: move it to go.work", module.Dir)
		}
	}
	if _, err := repo.Output(draft.Command("scripts/check-generated")); err != nil {
		return err
	}
	if last == "" {
		return nil
	}
	old, remove, err := addTree(draft, "refs/tags/contract/"+last)
	if err != nil {
		return err
	}
	defer remove()
	// The two checks are independent, and one run reports the breaks of both.
	protoBreaks := compat.Proto(old, draft)
	apiBreaks := compat.API(old, draft)
	if err := errors.Join(protoBreaks, apiBreaks); err != nil {
		return fmt.Errorf("programs written for %s would break. Restore what they use, and add beside it.\n%w", last, err)
	}
	return nil
}
