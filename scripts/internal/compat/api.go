package compat

import (
	"errors"
	"fmt"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"

	"github.com/agent-sandbox-go/abx/scripts/internal/repo"
)

// API lists the changes to public packages that can break a program.
func API(old, draft repo.Checkout) error {
	if moved, err := prefixMoved(old, draft); err != nil || moved {
		return err
	}
	before, err := loadAPI(old)
	if err != nil {
		return err
	}
	after, err := loadAPI(draft)
	if err != nil {
		return err
	}
	var breaks []error
	for _, change := range apidiff.ModuleChanges(before, after).Changes {
		if !change.Compatible && !isNewRPC(change.Message) {
			breaks = append(breaks, errors.New(change.Message))
		}
	}
	return errors.Join(breaks...)
}

// isNewRPC recognises a method that an interface of Connect's has gained. Those interfaces
// grow with the contract, and an implementation embeds their Unimplemented type to keep up.
func isNewRPC(message string) bool {
	return strings.Contains(message, "v1connect.") && strings.HasSuffix(message, ": added")
}

// loadAPI returns the public packages of all released modules as if they were one, so that
// a type is followed from module to module.
func loadAPI(tree repo.Checkout) (*apidiff.Module, error) {
	modules, err := tree.Released()
	if err != nil {
		return nil, err
	}
	var patterns []string
	for _, module := range modules {
		patterns = append(patterns, "./"+module.Dir+"/...")
	}
	loaded, err := packages.Load(&packages.Config{
		Mode: packages.NeedName | packages.NeedTypes,
		Dir:  string(tree),
		// The server's API is whole only on Linux. Trimmed paths let both trees share the build cache.
		Env:        append(tree.Command("go").Env, "GOOS=linux"),
		BuildFlags: []string{"-trimpath"},
	}, patterns...)
	if err != nil {
		return nil, err
	}
	var public []*types.Package
	for _, pkg := range loaded {
		if len(pkg.Errors) > 0 {
			return nil, fmt.Errorf("%s does not compile: %w", pkg.PkgPath, pkg.Errors[0])
		}
		if pkg.Name != "main" && !slices.Contains(strings.Split(pkg.PkgPath, "/"), "internal") {
			public = append(public, pkg.Types)
		}
	}
	return &apidiff.Module{Path: strings.TrimSuffix(modules[0].Path(), "/"+modules[0].Dir), Packages: public}, nil
}
