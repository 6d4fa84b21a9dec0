// Command release checks the checkout, sets one version in all modules, commits, and tags
// every released module at that commit. It runs no test, and pushes nothing.
//
//	make release VERSION=v0.1.0
//
// It works in a second working tree, and changes the branch and the tags in one
// transaction at the end, so a release that fails or is interrupted leaves them as they were.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/agent-sandbox-go/abx/scripts/internal/repo"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "Nothing was released:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 1 {
		return errors.New("name the version, as in `make release VERSION=v0.1.0`")
	}
	version := strings.TrimSpace(args[0])
	checkout, err := repo.Current()
	if err != nil {
		return err
	}
	last, err := checkVersion(checkout, version)
	if err != nil {
		return err
	}
	branch, err := checkClean(checkout)
	if err != nil {
		return err
	}
	head, err := checkout.Git("rev-parse", "HEAD")
	if err != nil {
		return err
	}
	draft, remove, err := addTree(checkout, head)
	if err != nil {
		return err
	}
	defer remove()
	if err := checkReleasable(draft, last); err != nil {
		return err
	}
	commit, err := commitVersion(draft, version)
	if err != nil {
		return err
	}
	tags, err := publish(checkout, branch, head, commit, version)
	if err != nil {
		return err
	}
	fmt.Printf("Released %s at %.12s. To publish it:\n  git push --atomic origin %s %s\n",
		version, commit, strings.TrimPrefix(branch, "refs/heads/"), strings.Join(tags, " "))
	return nil
}

// addTree checks a commit out in a temporary directory.
func addTree(checkout repo.Checkout, commit string) (tree repo.Checkout, remove func(), err error) {
	dir, err := os.MkdirTemp("", "abx-release")
	if err != nil {
		return "", nil, err
	}
	tree = repo.Checkout(filepath.Join(dir, "tree"))
	remove = func() {
		_, _ = checkout.Git("worktree", "remove", "--force", string(tree))
		_ = os.RemoveAll(dir)
	}
	if _, err := checkout.Git("worktree", "add", "--detach", string(tree), commit); err != nil {
		remove()
		return "", nil, err
	}
	return tree, remove, nil
}

// publish moves the branch from head to commit and makes the tags, or does neither.
func publish(checkout repo.Checkout, branch, head, commit, version string) (tags []string, err error) {
	modules, err := checkout.Released()
	if err != nil {
		return nil, err
	}
	transaction := fmt.Sprintf("update %s %s %s\n", branch, commit, head)
	for _, module := range modules {
		tags = append(tags, module.Dir+"/"+version)
		transaction += fmt.Sprintf("create refs/tags/%s/%s %s\n", module.Dir, version, commit)
	}
	// The files go first, since that step refuses to overwrite an edit made in the meantime.
	if _, err := checkout.Git("read-tree", "-m", "-u", head, commit); err != nil {
		return nil, err
	}
	update := checkout.Command("git", "update-ref", "-m", "release "+version, "--stdin")
	update.Stdin = strings.NewReader(transaction)
	if _, err := repo.Output(update); err != nil {
		_, undo := checkout.Git("read-tree", "-m", "-u", commit, head)
		return nil, errors.Join(err, undo)
	}
	return tags, nil
}
