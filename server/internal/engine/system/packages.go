package system

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

// listingTimeout is only there to end a listing that hangs. One that takes a second in an idle
// emulated machine takes more than ten when the host is busy.
const listingTimeout = time.Minute

//go:embed packages.py
var listPythonPackages string

// Package is an installed package.
type Package struct{ Name, Version string }

// Packages lists what pip or npm has installed, by name. Without python3 or npm there are none.
func (s *System) Packages(ctx context.Context, manager string) (packages []Package, err error) {
	argv := map[string][]string{
		"pip": {"python3", "-c", listPythonPackages},
		"npm": {"npm", "ls", "--json", "--depth=0", "--offline", "--no-update-notifier"},
	}[manager]
	if argv == nil {
		return nil, contract.ErrInvalidArgument.Errorf("manager must be pip or npm")
	}
	result, err := s.run(ctx, listingTimeout, argv...)
	// npm exits with 1 over any flaw in the tree, and lists it all the same.
	var listing struct {
		Dependencies map[string]struct{ Version string }
	}
	switch {
	case errors.Is(err, contract.ErrProgramNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	case result.TimedOut():
		return nil, contract.ErrTimeout.Errorf("%s did not list its packages in %v", argv[0], listingTimeout).Suggest("Run it as a command.")
	case json.Unmarshal(result.Stdout, &listing) != nil:
		return nil, contract.ErrPackageInventory.Errorf("%s did not list its packages: %s", argv[0], bytes.TrimSpace(result.Stderr))
	}
	for name, installed := range listing.Dependencies {
		packages = append(packages, Package{name, installed.Version})
	}
	slices.SortFunc(packages, func(a, b Package) int {
		return cmp.Or(cmp.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name)), cmp.Compare(a.Name, b.Name))
	})
	return packages, nil
}
